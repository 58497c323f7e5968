"""Pointwise expressions, reductions and normalisation.

`dim` counts the axes of the values, so 0, the default, runs along each segment.
"""

import torch
from torch import Tensor

from kiln.torch._jagged_ops import normalize, reduce
from kiln.torch._jagged_ops import pointwise as _pointwise
from kiln.torch._jagged_ops.parts import Dims, Parts
from kiln.torch.packed._arguments import Jagged, logical, operand, parts


def pointwise(
    expression: str, /, *, dtype: torch.dtype | None = None, **operands: Jagged | Tensor | float
) -> Tensor:
    """As jagged.pointwise. A jagged operand is a tuple, and the result has the first's rows."""
    given: dict[str, Parts | float] = {
        name: operand(x) if isinstance(x, tuple | list | Tensor) else x
        for name, x in operands.items()
    }
    return _pointwise.pointwise(expression, given, dtype).values


def dropout(
    values: Tensor,
    offsets: Tensor,
    p: float = 0.5,
    training: bool = True,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    """It stores no mask. The seed comes from PyTorch's generator, on the device."""
    return _pointwise.dropout(parts(values, offsets, lengths), p, training).values


def softmax(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    dtype: torch.dtype | None = None,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return normalize.softmax("softmax", input, logical(dim, values), dtype)


def log_softmax(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    dtype: torch.dtype | None = None,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return normalize.softmax("log_softmax", input, logical(dim, values), dtype)


def layer_norm(
    values: Tensor,
    offsets: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dim: Dims = 0,
    lengths: Tensor | None = None,
) -> Tensor:
    """`weight` and `bias` are shaped as the last axes of the values, less the first."""
    input = parts(values, offsets, lengths)
    return normalize.norm("layer_norm", input, logical(dim, values), weight, bias, eps)


def rms_norm(
    values: Tensor,
    offsets: Tensor,
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    dim: Dims = 0,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return normalize.norm("rms_norm", input, logical(dim, values), weight, None, eps)


def sum(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("sum", input, logical(dim, values), keepdim, dtype).values


def prod(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("prod", input, logical(dim, values), keepdim, dtype).values


def mean(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("mean", input, logical(dim, values), keepdim, dtype).values


def var(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    input, correction = parts(values, offsets, lengths), reduce.correction_of(correction, unbiased)
    return reduce.reduce("var", input, logical(dim, values), keepdim, None, correction).values


def amin(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("min", input, logical(dim, values), keepdim).values


def amax(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("max", input, logical(dim, values), keepdim).values


def any(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("any", input, logical(dim, values), keepdim).values


def all(
    values: Tensor,
    offsets: Tensor,
    dim: Dims = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    input = parts(values, offsets, lengths)
    return reduce.reduce("all", input, logical(dim, values), keepdim).values


def min(
    values: Tensor,
    offsets: Tensor,
    dim: int = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> torch.return_types.min:
    found = reduce.select("min", parts(values, offsets, lengths), logical(dim, values), keepdim)
    return torch.return_types.min((found[0].values, found[1].values))


def max(
    values: Tensor,
    offsets: Tensor,
    dim: int = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> torch.return_types.max:
    found = reduce.select("max", parts(values, offsets, lengths), logical(dim, values), keepdim)
    return torch.return_types.max((found[0].values, found[1].values))


def argmin(
    values: Tensor,
    offsets: Tensor,
    dim: int = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    return min(values, offsets, dim, keepdim, lengths=lengths).indices


def argmax(
    values: Tensor,
    offsets: Tensor,
    dim: int = 0,
    keepdim: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    return max(values, offsets, dim, keepdim, lengths=lengths).indices
