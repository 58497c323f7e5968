import functools
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._parts import Parts, copy, evaluate


def pointwise(
    expression: str, /, *, dtype: torch.dtype | None = None, **operands: Tensor | float
) -> Tensor:
    """An expression of docs/expressions.md with no reduction or subscript, in one pass.

    Its last statement is its value, and has the structure of the first jagged operand. `dtype` is
    by default the common one of the operands, and must be given if none is a float.
    """
    tensors = {n: Parts.of(x, n) for n, x in operands.items() if isinstance(x, Tensor)}
    numbers = {n: x for n, x in operands.items() if not isinstance(x, Tensor)}
    lead = next((name for name, parts in tensors.items() if parts.offsets is not None), None)
    if lead is None:
        raise ArgumentError("pointwise: an operand must be jagged")
    if "[" in expression:
        raise ArgumentError(
            "pointwise: the expression has a subscript; use embedding, select_segments or index_put"
        )
    dtype = dtype or _float_type(list(tensors.values()), list(numbers.values()))
    shape = _broadcast(tensors[lead], list(tensors.values()))
    structures = {name: parts.structure for name, parts in tensors.items()}

    def bind(values: Sequence[Tensor]) -> dict[str, Parts]:
        return {n: s.over(v) for (n, s), v in zip(structures.items(), values, strict=True)}

    def backward(upstream: Tensor, wanted: Sequence[bool], *values: Tensor) -> list[Tensor | None]:
        bound, grad_output = bind(values), structures[lead].over(upstream)
        return [
            _gradient(expression, name, grad_output, bound, numbers) if is_wanted else None
            for name, is_wanted in zip(bound, wanted, strict=True)
        ]

    def run(*values: Tensor) -> Step[Tensor]:
        out = tensors[lead].over(tensors[lead].values.new_empty(shape[1:], dtype=dtype))
        return Step(evaluate(expression, out, (), **bind(values), **numbers), backward, values)

    out = differentiable(run, *(parts.values for parts in tensors.values()))
    like = operands[lead]
    assert isinstance(like, Tensor)
    return tensors[lead].over(out).tensor(like)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """It stores no mask. The seed comes from PyTorch's generator, on the device."""
    if not input.is_nested:
        raise ArgumentError("dropout: input is dense, but must be jagged")
    if not 0 <= p <= 1:
        raise ArgumentError(f"dropout: p is {p}, but must be from 0 to 1")
    if not training:
        return input
    seed = torch.randint(2**62, (), device=input.device)
    return pointwise("where(rand(seed, 0) < p, 0, x / (1 - p))", x=input, p=float(p), seed=seed)


def _float_type(tensors: Sequence[Parts], numbers: Sequence[float]) -> torch.dtype:
    """As in PyTorch, tensors with dimensions decide it, then those with none, then numbers."""
    floats = [parts for parts in tensors if parts.values.is_floating_point()]
    deciding = [parts for parts in floats if parts.shape] or floats
    if deciding:
        return functools.reduce(torch.promote_types, (parts.values.dtype for parts in deciding))
    if any(isinstance(number, float) for number in numbers):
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
    """That of one operand, summed along the axes that it is broadcast along."""
    unused = "grad_output"
    while unused in expression or unused in tensors or unused in numbers:
        unused += "_"
    inputs = {**tensors, **numbers, unused: upstream}
    head, separator, last = expression.rstrip("; \t\r\n").rpartition(";")
    earlier, value = head + separator, re.sub(r"^\s*out\s*=", "", last)
    term = f"{unused} * derivative({value}, {name})"

    operand = tensors[name]
    whole, ragged = upstream.shape, upstream.ragged_dim
    shape = [1] * (len(whole) - len(operand.shape)) + operand.shape
    dims = [a for a in range(1, len(whole)) if a != ragged and shape[a] != whole[a]]
    values = operand.values

    def summed(out: Parts) -> Tensor:
        return evaluate(earlier + (f"sum({term})" if dims else term), out, dims, **inputs)

    def moved(out: Parts) -> Tensor:
        # By way of the result's structure, as flat_index and so random numbers depend on it.
        rows = values.new_empty([*shape[1:ragged], whole[ragged], *shape[ragged + 1 :]])
        return copy(upstream.over(summed(upstream.over(rows))), out)

    if operand.offsets is not None:
        shares = operand.offsets is upstream.offsets and operand.lengths is upstream.lengths
        is_aligned = shares and shape[ragged] == whole[ragged]
        return (summed if is_aligned else moved)(operand.empty())
    if shape[ragged] == 1:
        dims += [0, ragged] if shape[0] == 1 else [ragged]
        return summed(Parts(values.new_empty(shape))).view(values.shape)
    if all(extent == 1 for extent in shape[:ragged]):
        # A table of positions, which every segment adds to.
        sums = Parts(values.new_zeros(shape[ragged:], dtype=torch.float32))
        return evaluate(f"{earlier}out[position] += {term}", sums, (), **inputs).view(values.shape)
    padded = moved(Parts(values.new_empty([whole[0], *shape[1:]])))
    return padded.sum_to_size(shape).view(values.shape)
