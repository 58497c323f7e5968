"""Copies between two structures, one of which may be padded. The gradient is the copy back."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.parts import STRUCTURE, Parts, parts_in
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import ROWS, TENSOR, Arguments, Tensors, check_tensor


class _Offsets(Operator):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        lengths: Tensor = arguments["lengths"]
        return lengths.new_empty(lengths.numel() + 1, dtype=arguments["dtype"])

    def launch(self, arguments: Arguments) -> None:
        enqueue(self.name, {"lengths": arguments["lengths"], "offsets": arguments["offsets"]})


class _Copy(Operator):
    differentiable = ("input",)

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        input: Tensor = arguments["input"]
        return input.new_empty(arguments["shape"])

    def launch(self, arguments: Arguments) -> None:
        out, padding = _destination(arguments, arguments["out"]), arguments["padding"]
        call = {"input": parts_in(arguments, "input"), "out": out}
        if out.offsets is None:
            enqueue(self.name, {**call, "padding": padding})
            return
        # The library pads only a dense output.
        if padding != 0:
            out.values.fill_(padding)
        enqueue(self.name, {**call, "keep_holes": padding != 0})

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name != "input"

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        input, out = parts_in(saved, "input"), _destination(saved, upstream["out"])
        if out.offsets is None:
            input = first_rows(input, saved["shape"][input.ragged_dim])
        return {"input": copy(out, input.values.shape, input)}


def _destination(arguments: Arguments, values: Tensor) -> Parts:
    get = arguments.get
    return Parts(values, get("out_offsets"), get("out_lengths"), arguments["ragged_dim"])


_offsets = _Offsets("jagged_offsets", {"lengths": ROWS, "dtype": "ScalarType"})
_copy = _Copy(
    "jagged_copy",
    {"input": TENSOR, **STRUCTURE}
    | {"shape": "SymInt[]", "out_offsets": ROWS, "out_lengths": ROWS, "padding": "Scalar"},
)


def offsets_from_lengths(lengths: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """The prefix sum of lengths, or of a mask, from 0."""
    check_tensor("lengths", lengths)
    return _offsets({"lengths": lengths, "dtype": dtype}, ["offsets"])["offsets"]


def copy(input: Parts, shape: Sequence[int], like: Parts | None, padding: float = 0) -> Tensor:
    """New values with the structure of `like`, or padded with none. `padding` fills the rest."""
    arguments = {"input": input.values, **input.structure(), "shape": list(shape)}
    if like is not None and like.offsets is not None:
        arguments |= {"out_offsets": like.offsets, "out_lengths": like.lengths}
        arguments["ragged_dim"] = like.ragged_dim
    return _copy({**arguments, "padding": padding}, ["out"])["out"]


def first_rows(parts: Parts, count: int) -> Parts:
    """The view of at most `count` rows of each segment."""
    lengths = parts.segment_lengths().clamp(max=count)
    return Parts(parts.values, parts.offsets, lengths, parts.ragged_dim)


def moved(parts: Parts, model: Parts) -> Parts:
    """A copy with the very offsets and lengths of `model`, and zeros in its holes."""
    shape = parts.shape
    if shape[0] != model.shape[0]:
        raise ArgumentError(
            f"the jagged tensors have {model.shape[0]} and {shape[0]} segments, "
            "but must have equally many"
        )
    shape[parts.ragged_dim] = model.rows
    like = Parts(parts.values, model.offsets, model.lengths, parts.ragged_dim)
    return like.over(copy(parts, shape[1:], like))


def is_aligned(parts: Parts, model: Parts) -> bool:
    """Row counts that a graph has read from the device may differ, for all that it knows."""
    return parts.shares(model.offsets, model.lengths) and guard_or_false(parts.rows == model.rows)


def aligned(parts: Parts, model: Parts) -> Parts:
    """As `moved`, with no copy if it has them already."""
    return parts if is_aligned(parts, model) else moved(parts, model)
