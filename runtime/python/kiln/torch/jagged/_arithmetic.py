"""Pointwise expressions, reductions and normalisation. All but the first take dense tensors too.

A reduction's result is dense if `dim` has the ragged axis, and otherwise jagged.
"""

from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops import normalize, reduce
from kiln.torch._jagged_ops import pointwise as _pointwise
from kiln.torch._jagged_ops.parts import Dims, Parts
from kiln.torch.jagged._nested import as_tensor, dense, is_jagged, jagged_parts, parts_of


def pointwise(
    expression: str, /, *, dtype: torch.dtype | None = None, **operands: Tensor | float
) -> Tensor:
    """An expression of docs/expressions.md with no reduction or subscript, in one pass.

    Its last statement is its value, and has the structure of the first jagged operand. `dtype` is
    by default the common one of the operands, and must be given if none is a float.
    """
    given: dict[str, Parts | float] = {
        name: parts_of(x, *operands.values(), name=name) if isinstance(x, Tensor) else x
        for name, x in operands.items()
    }
    result = _pointwise.pointwise(expression, given, dtype)
    jagged = [x for x in operands.values() if isinstance(x, Tensor) and is_jagged(x)]
    return as_tensor(result, jagged[0])


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """It stores no mask. The seed comes from PyTorch's generator, on the device."""
    result = _pointwise.dropout(jagged_parts(input), p, training)
    return as_tensor(result, input) if training else input


def softmax(input: Tensor, dim: Dims, dtype: torch.dtype | None = None) -> Tensor:
    parts = parts_of(input)
    return as_tensor(parts.over(normalize.softmax("softmax", parts, dim, dtype)), input)


def log_softmax(input: Tensor, dim: Dims, dtype: torch.dtype | None = None) -> Tensor:
    parts = parts_of(input)
    return as_tensor(parts.over(normalize.softmax("log_softmax", parts, dim, dtype)), input)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`normalized_shape` may reach the ragged axis, as `input.shape[1:]` does. `weight` may not."""
    return _norm("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return _norm("rms_norm", input, normalized_shape, weight, None, eps)


def _norm(
    op: str,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
) -> Tensor:
    parts = parts_of(input, dense(weight, "weight"), dense(bias, "bias"))
    count = len(normalized_shape)
    if count == 0 or tuple(normalized_shape) != tuple(input.shape[-count:]):
        raise ArgumentError(
            f"{op}: normalized_shape is {list(normalized_shape)}, but must be the end of the "
            f"input's shape {list(input.shape)}"
        )
    values = normalize.norm(op, parts, range(-count, 0), weight, bias, eps)
    return as_tensor(parts.over(values), input)


def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return as_tensor(reduce.reduce("sum", parts_of(input), dim, keepdim, dtype), input)


def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return as_tensor(reduce.reduce("prod", parts_of(input), dim, keepdim, dtype), input)


def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return as_tensor(reduce.reduce("mean", parts_of(input), dim, keepdim, dtype), input)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch also has var(input, unbiased).
        dim, unbiased = None, dim
    correction = reduce.correction_of(correction, unbiased)
    return as_tensor(reduce.reduce("var", parts_of(input), dim, keepdim, None, correction), input)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.reduce("min", parts_of(input), dim, keepdim), input)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.reduce("max", parts_of(input), dim, keepdim), input)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.reduce("any", parts_of(input), dim, keepdim), input)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.reduce("all", parts_of(input), dim, keepdim), input)


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = ...) -> torch.return_types.min: ...
def min(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | torch.return_types.min:
    if dim is None:
        return amin(input, None, keepdim)
    found = reduce.select("min", parts_of(input), dim, keepdim)
    return torch.return_types.min((as_tensor(found[0], input), as_tensor(found[1], input)))


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = ...) -> torch.return_types.max: ...
def max(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | torch.return_types.max:
    if dim is None:
        return amax(input, None, keepdim)
    found = reduce.select("max", parts_of(input), dim, keepdim)
    return torch.return_types.max((as_tensor(found[0], input), as_tensor(found[1], input)))


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.select("min", parts_of(input), dim, keepdim)[1], input)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return as_tensor(reduce.select("max", parts_of(input), dim, keepdim)[1], input)
