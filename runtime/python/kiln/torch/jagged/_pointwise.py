import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._parts import Parts, Step, call, differentiable, evaluate


def pointwise(
    expression: str, /, *, dtype: torch.dtype | None = None, **operands: Tensor | float
) -> Tensor:
    """An expression of docs/expressions.md, in one pass. Its last statement is its value.

    The result has the structure of the first jagged operand. Its dtype is by default the common
    one of the tensors.
    """
    tensors = {n: Parts.of(x, n) for n, x in operands.items() if isinstance(x, Tensor)}
    lead = next((name for name, parts in tensors.items() if parts.offsets is not None), None)
    if lead is None:
        raise ArgumentError("pointwise: an operand must be jagged")
    dtype = dtype or functools.reduce(torch.promote_types, _deciding_dtypes(tensors))
    shape = _broadcast(tensors[lead], list(tensors.values()))
    earlier, separator, last = expression.rstrip("; \n").rpartition(";")

    def bind(values: Sequence[Tensor]) -> dict[str, Parts | Tensor | float]:
        return operands | {n: p.over(v) for (n, p), v in zip(tensors.items(), values, strict=True)}

    def backward(upstream: Tensor, wanted: Sequence[bool], *values: Tensor) -> list[Tensor | None]:
        inputs = bind(values) | {"grad_output": tensors[lead].over(upstream)}
        return [
            _gradient(
                earlier + separator, f"grad_output * derivative({last}, {name})", parts, inputs
            )
            if is_wanted
            else None
            for (name, parts), is_wanted in zip(tensors.items(), wanted, strict=True)
        ]

    def run(*values: Tensor) -> Step:
        out = tensors[lead].over(tensors[lead].values.new_empty(shape[1:], dtype=dtype))
        return Step(evaluate(expression, out, **bind(values)), backward, values)

    out = differentiable(run, *(parts.values for parts in tensors.values()))
    like = operands[lead]
    assert isinstance(like, Tensor)
    return tensors[lead].over(out).tensor(like)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """It stores no mask. The seed comes from PyTorch's generator, on the device."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"dropout: p is {p}, but must be from 0 to 1")
    if not training:
        return input
    seed = torch.randint(2**62, (), device=input.device)
    return pointwise("where(rand(seed, 0) < p, 0, x / (1 - p))", x=input, p=float(p), seed=seed)


def _deciding_dtypes(tensors: dict[str, Parts]) -> list[torch.dtype]:
    """As in PyTorch, a tensor with no dimensions counts only if it alone is a float."""
    has_floats = any(p.values.is_floating_point() for p in tensors.values() if p.shape)
    return [
        p.values.dtype
        for p in tensors.values()
        if p.shape or (p.values.is_floating_point() and not has_floats)
    ]


def _broadcast(lead: Parts, tensors: Sequence[Parts]) -> list[int]:
    """The library refuses shapes that disagree."""
    shape = lead.shape
    for parts in tensors:
        for axis, extent in zip(range(len(shape) - 1, 0, -1), reversed(parts.shape), strict=False):
            if axis != lead.ragged_dim and shape[axis] == 1:
                shape[axis] = extent
    return shape


def _gradient(
    earlier: str, term: str, operand: Parts, inputs: dict[str, Parts | Tensor | float]
) -> Tensor:
    """`term`, summed along the axes that the operand is broadcast along."""
    upstream = inputs["grad_output"]
    assert isinstance(upstream, Parts)
    whole, ragged = upstream.shape, upstream.ragged_dim
    shape = [1] * (len(whole) - len(operand.shape)) + operand.shape
    dims = [a for a in range(1, len(whole)) if a != ragged and shape[a] != whole[a]]
    values = operand.values

    def summed(out: Parts) -> Tensor:
        return evaluate(earlier + (f"sum({term})" if dims else term), out, dims, **inputs)

    if operand.offsets is not None:
        return summed(operand.empty())
    if shape[ragged] == 1:
        dims += [0, ragged] if shape[0] == 1 else [ragged]
        return summed(Parts(values.new_empty(shape))).view(values.shape)
    if max(shape[:ragged]) == 1:
        # A table of positions, which every segment adds to.
        sums = Parts(values.new_zeros(shape[ragged:], dtype=torch.float32))
        return evaluate(f"{earlier}out[position] += {term}", sums, **inputs).view(values.shape)
    rows = upstream.over(values.new_empty([*shape[1:ragged], whole[ragged], *shape[ragged + 1 :]]))
    padded = values.new_empty([whole[0], *shape[1:]])
    call("copy", input=rows.over(summed(rows)), out=padded)
    return padded.sum_to_size(shape).view(values.shape)
