"""Attention within each segment. See docs/attention.md."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, overload

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Unpack

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._movement import aligned, moved
from kiln.torch.jagged._parts import Parts, autocast, call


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
    options: Any = {
        "dropout_p": dropout_p,
        "is_causal": is_causal,
        "scale": scale,
        "enable_gqa": enable_gqa,
    }
    operands = _operands(query, key, value)
    if all(each.ragged_dim == 1 and len(each.shape) > 3 for each in operands):
        # The rows are only a batch, and attention runs along a regular axis.
        q, k, v = (moved(each, operands[0]).values for each in operands)
        return operands[0].over(F.scaled_dot_product_attention(q, k, v, **options)).tensor(query)
    return flex_attention(query, key, value, return_lse=False, **options)


class _Options(TypedDict, total=False):
    """The keywords of flex_attention, for its overloads."""

    captures: Mapping[str, Tensor | float] | None
    scale: float | None
    enable_gqa: bool
    is_causal: bool
    window: tuple[int | None, int | None]
    align_bottom_right: bool
    activation: Literal["softmax", "silu"]
    output_scale: float | None
    dropout_p: float


@overload
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = None,
    mask_mod: str | None = None,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = None,
    mask_mod: str | None = None,
    *,
    return_lse: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Tensor, Tensor]: ...
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: str | None = None,
    mask_mod: str | None = None,
    *,
    captures: Mapping[str, Tensor | float] | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    is_causal: bool = False,
    window: tuple[int | None, int | None] = (None, None),
    align_bottom_right: bool = False,
    activation: Literal["softmax", "silu"] = "softmax",
    output_scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention with every option. `captures` has what the two expressions name.

    `window` is the most keys that a query sees before and after the one that is level with it.
    """
    q, k, v = map(autocast, _operands(query, key, value))
    _check_shapes(q, k, v, enable_gqa)
    q, k, v = q.in_rows(), k.in_rows(), aligned(v, k).in_rows()
    named = dict(captures or {})
    tensors = {n: Parts.of_dense(x, n).values for n, x in named.items() if isinstance(x, Tensor)}
    numbers = {n: x for n, x in named.items() if n not in tensors}
    inputs = (q.values, k.values, v.values, *tensors.values())
    is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
    has_statistics = is_recorded and activation == "softmax"
    if not isinstance(window, Sequence) or len(window) != 2:
        raise ArgumentError(f"window is {window!r}, but must be a pair: (before, after)")
    window_left, window_right = window
    options = {
        "scale": scale,
        "is_causal": is_causal,
        "align_bottom_right": align_bottom_right,
        "window_left": window_left,
        "window_right": window_right,
        "activation": activation,
        "output_scale": output_scale,
        "dropout_p": dropout_p or None,
        "random_state": torch.randint(2**62, (2,), device=query.device) if dropout_p else None,
        "score_mod": score_mod,
        "mask_mod": mask_mod,
    }
    of_queries, of_keys, names = q.structure, k.structure, list(tensors)

    def bind(values: Sequence[Tensor]) -> dict[str, Any]:
        return options | {
            "query": of_queries.over(values[0]),
            "key": of_keys.over(values[1]),
            "value": of_keys.over(values[2]),
            "captures": {**dict(zip(names, values[3:], strict=True)), **numbers},
        }

    def backward(
        upstream: Sequence[Tensor],
        wanted: Sequence[bool],
        out: Tensor | None,
        statistics: Tensor | None,
        *values: Tensor,
    ) -> list[Tensor | None]:
        gradients = [
            _empty_gradient(like, is_capture=place >= 3) if is_wanted else None
            for place, (like, is_wanted) in enumerate(zip(values, wanted, strict=True))
        ]
        call(
            "attention_backward",
            out=of_queries.maybe_over(out),
            statistics=of_queries.maybe_over(statistics),
            grad_output=of_queries.over(upstream[0]).in_rows(),
            grad_lse=of_queries.over(upstream[1]) if return_lse else None,
            grad_query=of_queries.maybe_over(gradients[0]),
            grad_key=of_keys.maybe_over(gradients[1]),
            grad_value=of_keys.maybe_over(gradients[2]),
            grad_captures=dict(zip(names, gradients[3:], strict=True)),
            **bind(values),
        )
        return gradients

    def run(*values: Tensor) -> Step[tuple[Tensor, ...]]:
        leading = q.shape[:-1]
        out = of_queries.new_rows(values[0], [*leading, v.shape[-1]])
        lse = of_queries.new_rows(values[0], leading, torch.float32) if return_lse else None
        statistics = (
            of_queries.new_rows(values[0], [*leading, 2], torch.float32) if has_statistics else None
        )
        call("attention", out=out, lse=lse, statistics=statistics, **bind(values))
        kept = [out.values, statistics.values] if statistics else [None, None]
        results = (out.values, lse.values) if lse else (out.values,)
        return Step(results, backward, [*kept, *values])

    results = [q.over(each).tensor(query) for each in differentiable(run, *inputs)]
    return (results[0], results[1]) if return_lse else results[0]


def _operands(query: Tensor, key: Tensor, value: Tensor) -> list[Parts]:
    named = {"query": query, "key": key, "value": value}
    return [Parts.of_jagged(tensor, name) for name, tensor in named.items()]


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


def _empty_gradient(like: Tensor, is_capture: bool) -> Tensor:
    """Autograd rounds a capture's to its type."""
    return like.new_empty(like.shape, dtype=torch.float32) if is_capture else torch.empty_like(like)
