"""What a model's layers call, but for attention: embeddings, products and losses."""

from typing import Any, Literal

from torch import Tensor

from kiln._errors import ArgumentError
from kiln._loss_outputs import Returns
from kiln.torch._jagged_ops import embedding as _embedding
from kiln.torch._jagged_ops import losses
from kiln.torch._jagged_ops import matmul as _matmul
from kiln.torch._jagged_ops.copy import aligned
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._schema import check_tensor
from kiln.torch.jagged._nested import as_tensor, dense, is_jagged, jagged_parts, parts_of


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    ids = jagged_parts(input, dense(weight, "weight"))
    result = _embedding.embedding(ids, weight, padding_idx, scale_grad_by_freq, sparse)
    return as_tensor(result, input)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    *,
    mode: Literal["sum", "mean", "max"] = "mean",
    per_sample_weights: Tensor | None = None,
    padding_idx: int | None = None,
    sparse: bool = False,
) -> Tensor:
    """Pools each segment's rows without storing them. An empty segment gives zeros."""
    ids, factors = jagged_parts(input, dense(weight, "weight"), per_sample_weights), None
    if per_sample_weights is not None:
        factors = jagged_parts(per_sample_weights, weight, name="per_sample_weights")
    return _embedding.embedding_bag(ids, weight, mode, factors, padding_idx, sparse)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Each segment's product. It is dense if the ragged axis is the one that is contracted."""
    result = _matmul.matmul(parts_of(input, other), parts_of(other, input, name="other"))
    return as_tensor(result, input if is_jagged(input) else other)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    check_tensor("input", input)
    check_tensor("mat2", mat2)
    if input.dim() != 3 or mat2.dim() != 3:
        raise ArgumentError("bmm: input and mat2 must have 3 dimensions; use matmul")
    return matmul(input, mat2)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    parts = parts_of(input, weight, dense(bias, "bias"))
    return as_tensor(_matmul.linear(parts, parts_of(weight, name="weight"), bias), input)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    returns: Returns = "loss",
    dim: int | None = None,
    **options: Any,
) -> Any:
    """Row t of a segment predicts its target t + shift. Other options are the dense loss's.

    `dim` is the axis of the classes in the logical shape, and is the last by default.
    """
    parts = jagged_parts(input)
    if dim is not None:
        if parts.axis(dim) in (0, parts.ragged_dim):
            raise ArgumentError(
                f"cross_entropy: dim is {dim}, but the classes must be on a regular axis"
            )
        parts = parts.with_ragged_dim(1)
    return _loss(input, parts, None, target, shift, reduction, returns, options)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    returns: Returns = "loss",
    **options: Any,
) -> Any:
    check_tensor("linear_weight", linear_weight)
    parts = jagged_parts(input, linear_weight, *options.values())
    return _loss(input, parts, linear_weight, target, shift, reduction, returns, options)


def _loss(
    input: Tensor,
    parts: Parts,
    linear_weight: Tensor | None,
    target: Tensor,
    shift: int,
    reduction: str,
    returns: Returns,
    options: dict[str, Any],
) -> Tensor | tuple[Tensor, ...]:
    labels = jagged_parts(target, input, linear_weight, *options.values(), name="target")
    if is_jagged(options.get("given_classes")):
        options["given_classes"] = aligned(parts_of(options["given_classes"]), parts).values
    results = losses.loss(parts, linear_weight, labels, shift, reduction, returns, options)
    tensors = tuple([as_tensor(each, input) for each in results])
    return tensors[0] if isinstance(returns, str) else tensors
