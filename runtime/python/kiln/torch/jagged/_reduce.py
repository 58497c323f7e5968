"""Reductions. A result is dense if `dim` has the ragged axis, and otherwise jagged."""

from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._parts import Parts, call

Dims = int | Sequence[int] | None


def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return _reduce("sum", cast_kind(input, dtype), dim, keepdim, dtype or _widened(input))


def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return _reduce("prod", cast_kind(input, dtype), dim, keepdim, dtype or _widened(input))


def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return _reduce("mean", input, dim, keepdim, dtype or _float_type(input))


def var(input: Tensor, dim: Dims = None, *, correction: float = 1, keepdim: bool = False) -> Tensor:
    return _reduce("var", input, dim, keepdim, _float_type(input), correction=correction)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce("min", input, dim, keepdim, input.dtype)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce("max", input, dim, keepdim, input.dtype)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce("any", input, dim, keepdim, torch.bool)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce("all", input, dim, keepdim, torch.bool)


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = ...) -> torch.return_types.min: ...
def min(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | torch.return_types.min:
    if dim is None:
        return amin(input, None, keepdim)
    return torch.return_types.min(_select("min", input, dim, keepdim))


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = ...) -> torch.return_types.max: ...
def max(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | torch.return_types.max:
    if dim is None:
        return amax(input, None, keepdim)
    return torch.return_types.max(_select("max", input, dim, keepdim))


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _select("min", input, dim, keepdim)[1]


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _select("max", input, dim, keepdim)[1]


def axes_of(parts: Parts, dim: Dims) -> tuple[int, ...]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(parts.shape))
    return tuple(map(parts.axis, dims))


def empty_result(parts: Parts, axes: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Parts:
    kept = [axis for axis in range(len(parts.shape)) if keepdim or axis not in axes]
    shape = [1 if axis in axes else parts.shape[axis] for axis in kept]
    if parts.offsets is None or parts.ragged_dim in axes or 0 in axes:
        return Parts(parts.values.new_empty(shape, dtype=dtype))
    values = parts.values.new_empty(shape[1:], dtype=dtype)
    return parts._replace(values=values, ragged_dim=kept.index(parts.ragged_dim))


def cast_kind(input: Tensor, dtype: torch.dtype | None) -> Tensor:
    """As in PyTorch, a `dtype` argument turns integers to floats, or back, before the operation."""
    if dtype is None or dtype.is_floating_point == input.is_floating_point():
        return input
    return input.to(dtype)


def _widened(input: Tensor) -> torch.dtype:
    return input.dtype if input.is_floating_point() else torch.int64


def _float_type(input: Tensor) -> torch.dtype:
    return input.dtype if input.is_floating_point() else torch.float32


def _select(op: str, input: Tensor, dim: Dims, keepdim: bool) -> tuple[Tensor, Tensor]:
    parts = Parts.of(input)
    indices = empty_result(parts, axes_of(parts, dim), keepdim, torch.int64)
    return _reduce(op, input, dim, keepdim, input.dtype, indices=indices), indices.tensor(input)


def _reduce(
    op: str,
    input: Tensor,
    dim: Dims,
    keepdim: bool,
    dtype: torch.dtype,
    correction: float | None = None,
    indices: Parts | None = None,
) -> Tensor:
    parts = Parts.of(input)
    axes = axes_of(parts, dim)
    options = {"op": op, "dims": axes, "correction": correction}
    result = empty_result(parts, axes, keepdim, dtype)
    structure, result_structure = parts.structure, result.structure
    found_name = "out" if indices is None else "indices"

    def backward(
        upstream: Tensor, _: object, values: Tensor, found: Tensor | None = None
    ) -> list[Tensor]:
        given = structure.over(values)
        gradient = given.empty()
        saved = {} if found is None else {found_name: result_structure.over(found)}
        call(
            "reduce_backward",
            input=given,
            grad_output=result_structure.over(upstream),
            grad_input=gradient,
            **saved,
            **options,
        )
        return [gradient.values]

    def run(values: Tensor) -> Step[Tensor]:
        call("reduce", input=parts.over(values), out=result, indices=indices, **options)
        found = [(indices or result).values] if op in ("min", "max") else []
        return Step(result.values, backward, [values, *found])

    return result.over(differentiable(run, parts.values)).tensor(input)
