"""Expressions with no reduction or subscript. An operand's gradient is another expression."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import copy
from kiln.torch._jagged_ops.evaluate import Evaluate, evaluate
from kiln.torch._jagged_ops.operands import key_of, operands_in
from kiln.torch._jagged_ops.parts import Parts, parts_in
from kiln.torch._operator import Context
from kiln.torch._schema import Arguments, Tensors


class _Pointwise(Evaluate):
    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        tensors, numbers = operands_in(saved)
        grad_output = parts_in(saved | upstream, "out")
        return {
            key_of(name): _gradient(saved["expression"], name, grad_output, tensors, numbers)
            for name in tensors
            if key_of(name) in wanted
        }


_pointwise = _Pointwise("jagged_pointwise")


def pointwise(
    expression: str, operands: Mapping[str, Parts | float], dtype: torch.dtype | None = None
) -> Parts:
    """The result has the structure of the first jagged operand."""
    tensors = [each for each in operands.values() if isinstance(each, Parts)]
    jagged = [each for each in tensors if each.offsets is not None]
    if not jagged:
        raise ArgumentError("pointwise: an operand must be jagged")
    if "[" in expression:
        raise ArgumentError(
            "pointwise: the expression has a subscript; use embedding, select_segments or index_put"
        )
    lead = jagged[0]
    dtype = dtype or _float_type(tensors, list(operands.values()))
    shape = _broadcast(lead, tensors)[1:]
    return lead.over(_pointwise.write(expression, operands, shape, dtype, lead))


def dropout(input: Parts, p: float, training: bool) -> Parts:
    if not 0 <= p <= 1:
        raise ArgumentError(f"dropout: p is {p}, but must be from 0 to 1")
    if not training:
        return input
    seed = Parts(torch.randint(2**62, (), device=input.values.device))
    operands: dict[str, Parts | float] = {"x": input, "seed": seed, "p": float(p)}
    return pointwise("@dropout.forward", operands)


def _float_type(tensors: Sequence[Parts], operands: Sequence[object]) -> torch.dtype:
    """As in PyTorch, tensors with dimensions decide it, then those with none, then numbers."""
    floats = [each.values for each in tensors if each.values.is_floating_point()]
    deciding = [values for values in floats if values.ndim] or floats
    if deciding:
        dtype = deciding[0].dtype
        for values in deciding[1:]:
            dtype = dtype if values.dtype == dtype else torch.promote_types(dtype, values.dtype)
        return dtype
    if any(isinstance(operand, float) for operand in operands):
        return torch.float32
    # Only the parser knows whether the value is a float, which their own type would truncate.
    raise ArgumentError("pointwise: no operand is a float, so dtype must be given")


def _broadcast(lead: Parts, tensors: Sequence[Parts]) -> list[int]:
    """The library refuses shapes that disagree."""
    shape = lead.shape
    for parts in tensors:
        for axis, extent in zip(range(len(shape) - 1, 0, -1), reversed(parts.shape), strict=False):
            if axis != lead.ragged_dim and shape[axis] == 1:
                shape[axis] = extent
    return shape


def _gradient(
    expression: str,
    name: str,
    upstream: Parts,
    tensors: dict[str, Parts],
    numbers: dict[str, float],
) -> Tensor:
    """That of one operand, summed along the axes that it is broadcast along.

    The library's gradient_routes.cc prewarms each way in which a dense operand's is found here.
    """
    unused = "grad_output"
    while unused in expression or unused in tensors or unused in numbers:
        unused += "_"
    inputs: dict[str, Any] = {**tensors, **numbers, unused: upstream}

    operand = tensors[name]
    whole, ragged = upstream.shape, upstream.ragged_dim
    shape = [1] * (len(whole) - len(operand.shape)) + operand.shape
    dims = [a for a in range(1, len(whole)) if a != ragged and shape[a] != whole[a]]
    values = operand.values

    def summed(shape: Sequence[int], like: Parts | None) -> Tensor:
        return evaluate(
            f"@gradient({name}) {expression}", inputs, shape, values.dtype, like, dims=dims
        )

    def moved(to: Sequence[int], like: Parts | None) -> Tensor:
        # By way of the result's structure, as flat_index and so random numbers depend on it.
        rows = summed([*shape[1:ragged], whole[ragged], *shape[ragged + 1 :]], upstream)
        return copy(upstream.over(rows), to, like)

    if operand.offsets is not None:
        shares = operand.shares(upstream.offsets, upstream.lengths)
        return (summed if shares and shape[ragged] == whole[ragged] else moved)(shape[1:], operand)
    if shape[ragged] == 1:
        dims += [0, ragged] if shape[0] == 1 else [ragged]
        return summed(shape, None).view(values.shape)
    if all(extent == 1 for extent in shape[:ragged]):
        # A table of positions, which every segment adds to.
        text = f"@gradient_by_position({name}) {expression}"
        sums = evaluate(text, inputs, shape[ragged:], torch.float32, scatters=True)
        return sums.view(values.shape)
    return moved([whole[0], *shape[1:]], None).sum_to_size(shape).view(values.shape)
