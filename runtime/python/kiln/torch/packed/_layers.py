"""What a model's layers call: embeddings, products, attention and losses."""

from typing import Any, Literal, overload

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false
from typing_extensions import Unpack

from kiln._errors import ArgumentError
from kiln._loss_outputs import Returns
from kiln.torch._jagged_ops import attention as _attention
from kiln.torch._jagged_ops import embedding as _embedding
from kiln.torch._jagged_ops import losses
from kiln.torch._jagged_ops import matmul as _matmul
from kiln.torch._jagged_ops.attention import Options, Pages
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._schema import check_tensor
from kiln.torch.packed._arguments import operand, parts


def embedding(
    input: Tensor,
    offsets: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    ids = parts(input, offsets, lengths)
    return _embedding.embedding(ids, weight, padding_idx, scale_grad_by_freq, sparse).values


def embedding_bag(
    input: Tensor,
    offsets: Tensor,
    weight: Tensor,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    per_sample_weights: Tensor | None = None,
    padding_idx: int | None = None,
    sparse: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    """Pools each segment's rows without storing them. An empty segment gives zeros."""
    ids = parts(input, offsets, lengths)
    factors = None if per_sample_weights is None else parts(per_sample_weights, offsets, lengths)
    return _embedding.embedding_bag(ids, weight, mode, factors, padding_idx, sparse)


def linear(
    values: Tensor,
    offsets: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    """Unlike PyTorch's on the values, it reads no hole."""
    return _matmul.linear(parts(values, offsets, lengths), operand(weight), bias).values


def matmul(
    values: Tensor,
    offsets: Tensor,
    other: Tensor,
    *,
    transpose: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    """Each segment of [rows, ..., K] times its matrix of [B, ..., K, N] gives [rows, ..., N].

    With `transpose`, `other` is packed too, and the rows are contracted: [B, ..., K, N].
    """
    left = parts(values, offsets, lengths)
    last = values.ndim
    if last < 2:
        raise ArgumentError("matmul: values is a vector, but must have shape [rows, ..., K]")
    if transpose:
        right = parts(other, offsets, lengths)
        if other.ndim != last:
            raise ArgumentError(f"matmul: other has {other.ndim} dimensions, but values has {last}")
        return _matmul.matmul(left.with_ragged_dim(last), right.with_ragged_dim(last - 1)).values
    return _matmul.matmul(left.with_ragged_dim(last - 1), operand(other)).with_ragged_dim(1).values


@overload
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    kv_offsets: Tensor | None = ...,
    *,
    lengths: Tensor | None = ...,
    kv_lengths: Tensor | None = ...,
    page_table: Tensor | None = ...,
    score_mod: str | None = ...,
    mask_mod: str | None = ...,
    return_lse: Literal[False] = ...,
    **options: Unpack[Options],
) -> Tensor: ...
@overload
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    kv_offsets: Tensor | None = ...,
    *,
    lengths: Tensor | None = ...,
    kv_lengths: Tensor | None = ...,
    page_table: Tensor | None = ...,
    score_mod: str | None = ...,
    mask_mod: str | None = ...,
    return_lse: Literal[True],
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]: ...
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    kv_offsets: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    score_mod: str | None = None,
    mask_mod: str | None = None,
    return_lse: bool = False,
    **options: Unpack[Options],
) -> Tensor | tuple[Tensor, Tensor]:
    """On [rows, heads, size]. With no `kv_offsets`, the keys have the queries' segments.

    With `page_table` and `kv_lengths`, the keys and values are [pages, page size, heads, size].
    """
    queries = parts(query, offsets, lengths)
    check_tensor("value", value)
    keys: Parts | Pages
    if page_table is not None:
        if kv_offsets is not None or kv_lengths is None:
            raise ArgumentError("attention: page_table needs kv_lengths, and no kv_offsets")
        for name, each in (("key", key), ("page_table", page_table), ("kv_lengths", kv_lengths)):
            check_tensor(name, each)
        keys = Pages(key, page_table, kv_lengths)
    elif kv_offsets is None:
        keys = parts(key, offsets, lengths if kv_lengths is None else kv_lengths)
    else:
        keys = parts(key, kv_offsets, kv_lengths)
    results = _attention.attention(queries, keys, value, score_mod, mask_mod, return_lse, **options)
    return (results["out"], results["lse"]) if return_lse else results["out"]


def cross_entropy(
    input: Tensor,
    offsets: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    returns: Returns = "loss",
    lengths: Tensor | None = None,
    **options: Any,
) -> Any:
    """Row t of a segment predicts its target t + shift. Other options are the dense loss's."""
    logits = parts(input, offsets, lengths)
    return _loss(logits, None, target, shift, reduction, returns, options)


def linear_cross_entropy(
    input: Tensor,
    offsets: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    returns: Returns = "loss",
    lengths: Tensor | None = None,
    **options: Any,
) -> Any:
    check_tensor("linear_weight", linear_weight)
    hidden = parts(input, offsets, lengths)
    return _loss(hidden, linear_weight, target, shift, reduction, returns, options)


def _loss(
    input: Parts,
    linear_weight: Tensor | None,
    target: Tensor,
    shift: int,
    reduction: str,
    returns: Returns,
    options: dict[str, Any],
) -> Tensor | tuple[Tensor, ...]:
    check_tensor("target", target)
    if target.ndim != 1 or guard_or_false(target.shape[0] != input.rows):
        raise ArgumentError(
            f"target has shape {list(target.shape)}, but there are {input.rows} rows"
        )
    results = losses.loss(
        input, linear_weight, input.over(target), shift, reduction, returns, options
    )
    return results[0].values if isinstance(returns, str) else tuple([x.values for x in results])
