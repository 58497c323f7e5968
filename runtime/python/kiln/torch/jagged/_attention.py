"""Attention within each segment, with PyTorch's signatures. See docs/attention.md."""

from typing import Any, Literal, overload

import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.attention import Options, attention
from kiln.torch._jagged_ops.copy import aligned, moved
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch.jagged._nested import as_tensor, dense, jagged_parts


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As PyTorch's, on jagged tensors of shape (B, H, j, E) or (B, j, E)."""
    if attn_mask is not None:
        raise ArgumentError("attn_mask is given, but must be None; use flex_attention's mask_mod")
    options: Any = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
    operands = _operands(query, key, value)
    if all(each.ragged_dim == 1 and len(each.shape) > 3 for each in operands):
        # The rows are only a batch, and attention runs along a regular axis.
        q, k, v = (moved(each, operands[0]).values for each in operands)
        out = F.scaled_dot_product_attention(q, k, v, enable_gqa=enable_gqa, **options)
        return as_tensor(operands[0].over(out), query)
    return _attend(query, operands, None, None, enable_gqa, False, options)[0]


@overload
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = ...,
    mask_mod: str | None = ...,
    *,
    enable_gqa: bool = ...,
    return_lse: Literal[False] = ...,
    **options: Unpack[Options],
) -> Tensor: ...
@overload
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = ...,
    mask_mod: str | None = ...,
    *,
    enable_gqa: bool = ...,
    return_lse: Literal[True],
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]: ...
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = None,
    mask_mod: str | None = None,
    *,
    enable_gqa: bool = False,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention with every option."""
    captures = [dense(each, name) for name, each in (options.get("captures") or {}).items()]
    operands = _operands(query, key, value, *captures)
    results = _attend(query, operands, score_mod, mask_mod, enable_gqa, return_lse, options)
    return (results[0], results[1]) if return_lse else results[0]


def _operands(query: Tensor, key: Tensor, value: Tensor, *captures: object) -> list[Parts]:
    named = {"query": query, "key": key, "value": value}
    return [jagged_parts(x, query, key, value, *captures, name=name) for name, x in named.items()]


def _attend(
    query: Tensor,
    operands: list[Parts],
    score_mod: str | None,
    mask_mod: str | None,
    enable_gqa: bool,
    return_lse: bool,
    options: Options,
) -> list[Tensor]:
    _check_shapes(operands[0], operands[1], operands[2], enable_gqa)
    q, k, v = (each.with_ragged_dim(1) for each in operands)
    results = attention(q, k, aligned(v, k).values, score_mod, mask_mod, return_lse, **options)
    names = ["out", "lse"] if return_lse else ["out"]
    ragged_dim = operands[0].ragged_dim
    return [as_tensor(q.over(results[name]).with_ragged_dim(ragged_dim), query) for name in names]


def _check_shapes(query: Parts, key: Parts, value: Parts, enable_gqa: bool) -> None:
    for name, parts in (("query", query), ("key", key), ("value", value)):
        if (len(parts.shape), parts.ragged_dim) not in ((3, 1), (4, 2)):
            raise ArgumentError(
                f"{name} has {len(parts.shape)} dimensions and is ragged along {parts.ragged_dim}, "
                "but must be (B, H, j, E) or (B, j, E)"
            )
    if (
        not enable_gqa
        and len(query.shape) == len(key.shape) == 4
        and key.shape[1] not in (1, query.shape[1])
    ):
        raise ArgumentError(
            f"query has {query.shape[1]} heads and key {key.shape[1]}, which needs enable_gqa=True"
        )
