"""Matrix products with a jagged operand. See docs/matmul.md."""

import itertools

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.autocast import narrowed
from kiln.torch._jagged_ops.copy import aligned
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._operator import Context, Operator, enqueue, note_tf32
from kiln.torch._schema import ROWS, TENSOR, Arguments, Tensors


def _parts(arguments: Arguments, name: str, like: str) -> Parts:
    """The jagged tensors share their offsets and lengths. A dense one has no ragged axis."""
    ragged_dim = arguments[f"{like}_ragged_dim"]
    if ragged_dim is None:
        return Parts(arguments[name])
    return Parts(arguments[name], arguments["offsets"], arguments["lengths"], ragged_dim)


class _Forward(Operator):
    differentiable = ("input", "other", "bias")

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        left, right = (_parts(arguments, each, each) for each in ("input", "other"))
        shape, ragged_dim = _result_shape(left.shape, right.shape), arguments["out_ragged_dim"]
        if ragged_dim is None:
            return left.values.new_empty(shape)
        # Each row is contiguous, wherever the ragged axis is.
        axis = ragged_dim - 1
        order = [axis, *(each for each in range(len(shape) - 1) if each != axis)]
        return torch.empty_permuted(
            shape[1:], order, dtype=left.values.dtype, device=left.values.device
        )

    def launch(self, arguments: Arguments) -> None:
        call: Arguments = {n: _parts(arguments, n, n) for n in ("input", "other", "out")}
        note_tf32(call, arguments["input"])
        enqueue(self.name, {**call, "bias": arguments["bias"]})

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        saved["grad_output"] = upstream["out"]
        gradients = _backward(saved, [f"grad_{name}" for name in wanted])
        return {name: gradients[f"grad_{name}"] for name in wanted}


class _Backward(Operator):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        return torch.empty_like(arguments[name.removeprefix("grad_")])

    def launch(self, arguments: Arguments) -> None:
        call: Arguments = {name: _parts(arguments, name, name) for name in ("input", "other")}
        for name in ("input", "other"):
            if f"grad_{name}" in arguments:
                call[f"grad_{name}"] = _parts(arguments, f"grad_{name}", name)
        call["grad_output"] = _for_tensor_cores(_parts(arguments, "grad_output", "out"))
        note_tf32(call, arguments["input"])
        enqueue(self.name, {**call, "grad_bias": arguments.get("grad_bias")})


_PARAMETERS = {"input": TENSOR, "other": TENSOR, "bias": TENSOR, "offsets": ROWS, "lengths": ROWS}
_PARAMETERS |= {f"{name}_ragged_dim": "int" for name in ("input", "other", "out")}
_forward = _Forward("jagged_matmul", _PARAMETERS)
_backward = _Backward("jagged_matmul_backward", _PARAMETERS | {"grad_output": TENSOR})


def linear(input: Parts, weight: Parts, bias: Tensor | None) -> Parts:
    if weight.offsets is not None or weight.values.dim() != 2:
        raise ArgumentError("linear: weight must be a dense matrix")
    if weight.shape[1] != input.shape[-1]:
        raise ArgumentError(
            f"linear: weight has shape {weight.shape}, but must end in the input's "
            f"{input.shape[-1]}"
        )
    return matmul(input, Parts(weight.values.T), bias)


def matmul(left: Parts, right: Parts, bias: Tensor | None = None) -> Parts:
    """Each segment's product. It is dense if the ragged axis is the one that is contracted."""
    left, right = left.over(narrowed(left.values)), right.over(narrowed(right.values))
    ragged_dim = _result_ragged_dim(left, right)
    if left.offsets is not None and right.offsets is not None:
        right = aligned(right, left)
    left, right = _broadcast_one_way(left, right, _result_shape(left.shape, right.shape))
    model = right if left.offsets is None else left
    arguments = {
        "input": _for_tensor_cores(left).values,
        "other": _for_tensor_cores(right).values,
        "bias": None if bias is None else narrowed(bias),
        "offsets": model.offsets,
        "lengths": model.lengths,
        "input_ragged_dim": None if left.offsets is None else left.ragged_dim,
        "other_ragged_dim": None if right.offsets is None else right.ragged_dim,
        "out_ragged_dim": ragged_dim,
    }
    out = _forward(arguments, ["out"])["out"]
    return Parts(out) if ragged_dim is None else model.over(out)


def _result_ragged_dim(left: Parts, right: Parts) -> int | None:
    if left.offsets is None and right.offsets is None:
        raise ArgumentError("matmul: input and other are dense, but one must be jagged")
    if min(left.values.dim(), right.values.dim()) < 2:
        raise ArgumentError("matmul: an operand is a vector, but must end in the axes of a matrix")
    if left.offsets is None:
        return right.ragged_dim
    from_end = len(left.shape) - left.ragged_dim
    if right.offsets is not None:
        meets = 2 if from_end == 1 else from_end
        if from_end == 2 or len(right.shape) - right.ragged_dim != meets:
            raise ArgumentError("matmul: the ragged axes of input and other must meet")
    return None if from_end == 1 else left.ragged_dim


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
