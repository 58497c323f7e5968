"""Matrix products with a jagged operand. See docs/matmul.md."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._movement import aligned
from kiln.torch.jagged._parts import Parts, Structure, autocast, call


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Each segment's product. It is dense if the ragged axis is the one that is contracted."""
    return _product(input, other, None)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if len(Parts.of(input).shape) != 3 or len(Parts.of(mat2, "mat2").shape) != 3:
        raise ArgumentError("bmm: input and mat2 must have 3 dimensions; use matmul")
    return _product(input, mat2, None)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if Parts.of(weight, "weight").offsets is not None or weight.dim() != 2:
        raise ArgumentError("linear: weight must be a dense matrix")
    if weight.shape[1] != (features := Parts.of(input).shape[-1]):
        raise ArgumentError(
            f"linear: weight has shape {list(weight.shape)}, but must end in the input's {features}"
        )
    return _product(input, weight.T, bias)


def _product(input: Tensor, other: Tensor, bias: Tensor | None) -> Tensor:
    left, right = autocast(Parts.of(input)), autocast(Parts.of(other, "other"))
    if bias is not None:
        bias = autocast(Parts.of_dense(bias, "bias")).values
    structure = _result_structure(left, right)
    if left.offsets is not None and right.offsets is not None:
        right = aligned(right, left)
    shape = _result_shape(left.shape, right.shape)
    left, right = map(_for_tensor_cores, _broadcast_one_way(left, right, shape))
    of_left, of_right = left.structure, right.structure

    def backward(
        upstream: Tensor, wanted: Sequence[bool], *operands: Tensor
    ) -> list[Tensor | None]:
        grad_input, grad_other, grad_bias = gradients = [
            torch.empty_like(like) if is_wanted else None
            for like, is_wanted in zip(operands, wanted, strict=True)
        ]
        call(
            "matmul_backward",
            input=of_left.over(operands[0]),
            other=of_right.over(operands[1]),
            grad_output=_for_tensor_cores(structure.over(upstream)),
            grad_input=of_left.maybe_over(grad_input),
            grad_other=of_right.maybe_over(grad_other),
            grad_bias=grad_bias,
        )
        return gradients

    def run(x: Tensor, y: Tensor, bias: Tensor | None) -> Step[Tensor]:
        out = structure.new_rows(x, shape)
        call("matmul", input=of_left.over(x), other=of_right.over(y), bias=bias, out=out)
        return Step(out.values, backward, [x, y, bias])

    out = differentiable(run, left.values, right.values, bias)
    return structure.over(out).tensor(other if left.offsets is None else input)


def _result_structure(left: Parts, right: Parts) -> Structure:
    if left.offsets is None and right.offsets is None:
        raise ArgumentError("matmul: input and other are dense, but one must be jagged")
    if min(left.values.dim(), right.values.dim()) < 2:
        raise ArgumentError("matmul: an operand is a vector, but must end in the axes of a matrix")
    if left.offsets is None:
        return right.structure
    from_end = len(left.shape) - left.ragged_dim
    if right.offsets is not None:
        meets = 2 if from_end == 1 else from_end
        if from_end == 2 or len(right.shape) - right.ragged_dim != meets:
            raise ArgumentError("matmul: the ragged axes of input and other must meet")
    return Structure(None, None, 1) if from_end == 1 else left.structure


def _result_shape(left: list[int], right: list[int]) -> list[int]:
    """The library refuses shapes that disagree."""
    pairs = itertools.zip_longest(reversed(left[:-2]), reversed(right[:-2]), fillvalue=1)
    return [*reversed([b if a == 1 else a for a, b in pairs]), left[-2], right[-1]]


def _broadcast_one_way(left: Parts, right: Parts, shape: list[int]) -> tuple[Parts, Parts]:
    """Leading regular axes merge only if they are broadcast alike. Otherwise both are expanded."""
    model = right if left.offsets is None else left
    ragged = model.ragged_dim - len(model.shape)
    axes = [a for a in range(1 - len(model.shape), -2) if a != ragged and shape[a] != 1]

    def lacks(parts: Parts, axis: int) -> bool:
        return -axis > len(parts.shape) or parts.shape[axis] == 1

    def expanded(parts: Parts) -> Parts:
        rank = max(parts.values.dim(), -axes[0])
        sizes = [shape[a] if a in axes and lacks(parts, a) else -1 for a in range(-rank, 0)]
        values = parts.values[(None,) * (rank - parts.values.dim())]
        return parts.over(values.expand(sizes).contiguous())

    if len({(lacks(left, a), lacks(right, a)) for a in axes}) < 2:
        return left, right
    return expanded(left), expanded(right)


def _for_tensor_cores(parts: Parts) -> Parts:
    """A copy costs far less than a product that must read one element at a time."""
    if parts.offsets is not None:
        return parts.in_rows()
    return parts if 1 in parts.values.stride()[-2:] else parts.over(parts.values.contiguous())
