"""Operators that read or write by index."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import offsets_from_lengths
from kiln.torch._jagged_ops.evaluate import Evaluate, evaluate
from kiln.torch._jagged_ops.operands import Operand, key_of, operands_in, with_operands
from kiln.torch._jagged_ops.parts import STRUCTURE, Parts, check_indices, count_rows, parts_in
from kiln.torch._jagged_ops.pointwise import pointwise
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import TENSOR, Arguments, Tensors

_MAX_SUBSCRIPTS = 4  # Of an expression's table.


class _Gather(Evaluate):
    """The formula reads x[...]. Its backward step is the scatter-add with the same subscripts."""

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name != key_of("x")

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        operands = operands_in(saved)[0]
        x = operands.pop("x")
        operands["g"] = parts_in(saved | upstream, "out")
        text = saved["expression"].replace(".forward", ".backward")
        sums = evaluate(text, operands, x.values.shape, torch.float32, x, scatters=True)
        return {key_of("x"): sums}


class _IndexPut(Operator):
    """The operands are the subscripts."""

    differentiable = ("input", "source")

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        input: Tensor = arguments["input"]
        widens = arguments["accumulate"] and input.is_floating_point()
        return torch.empty_like(input, dtype=torch.float32 if widens else None)

    def launch(self, arguments: Arguments) -> None:
        out, keys = parts_in(arguments, "out"), operands_in(arguments)[0]
        enqueue("jagged_copy", {"input": parts_in(arguments, "input"), "out": out})
        text = f"@index_put.{'add' if arguments['accumulate'] else 'set'}_{len(keys)}"
        inputs = {"new": arguments["source"], **keys}
        enqueue("jagged_evaluate", {"expression": text, "inputs": inputs, "outputs": {"out": out}})

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name not in self.differentiable

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        g, keys = parts_in(saved | upstream, "out"), operands_in(saved)[0]
        shape, gradients = saved["source"].shape, {}
        if "source" in wanted:
            text = f"@index_put.read_{len(keys)}"
            gradients["source"] = _gather.write(text, {"x": g, **keys}, shape, g.values.dtype)
        if "input" in wanted:
            zeros = g.values.new_zeros(()).expand(shape)
            arguments = saved | {"input": g.values, "source": zeros}
            gradients["input"] = self(arguments, ["out"])["out"]
        return gradients


_gather = _Gather("jagged_gather")
_index_put = _IndexPut(
    "jagged_index_put",
    {"input": TENSOR, **STRUCTURE, "source": TENSOR, "accumulate": "bool"},
    has_operands=True,
)


def select_segments(input: Parts, index: Tensor, rows: int | None) -> Parts:
    check_indices("index", index)
    if index.dim() != 1:
        raise ArgumentError(f"index has {index.dim()} dimensions, but must have 1")
    parts = input.with_ragged_dim(1)
    operands: dict[str, Operand] = {"all": parts.segment_lengths(), "i": index}
    lengths = evaluate("@select_segments.lengths", operands, index.shape, torch.int64)
    out = Parts(parts.values, offsets_from_lengths(lengths))
    shape = [count_rows(out.starts, rows), *parts.values.shape[1:]]
    operands = {"x": parts, "i": index.reshape(-1, *[1] * len(shape))}
    values = _gather.write("@select_segments.forward", operands, shape, parts.values.dtype, out)
    return out.over(values).with_ragged_dim(input.ragged_dim)


def masked_select(input: Parts, mask: Parts, rows: int | None) -> Parts:
    if len(input.shape) != 2:
        raise ArgumentError(
            f"masked_select: the segments have {len(input.shape) - 1} dimensions, but must have 1"
        )
    marks = input.over(
        evaluate("@masked_select.marks", {"mask": mask}, input.values.shape, torch.bool, input)
    )
    ranks = offsets_from_lengths(marks.values)
    operands: dict[str, Operand] = {"ranks": ranks, "old": input.starts}
    offsets = evaluate("@masked_select.offsets", operands, input.starts.shape, ranks.dtype)
    shape = [count_rows(ranks, rows)]
    operands = {"mark": marks, "rank": input.over(ranks[:-1])}
    text = "@masked_select.sources"
    out = Parts(evaluate(text, operands, shape, torch.int64, scatters=True), offsets)
    operands = {"x": input.values, "i": out}
    return out.over(
        _gather.write("@masked_select.forward", operands, shape, input.values.dtype, out)
    )


def index_put(input: Parts, indices: Sequence[Tensor], source: Tensor, accumulate: bool) -> Parts:
    if not 0 < len(indices) <= len(input.shape):
        raise ArgumentError(
            f"index_put: there are {len(indices)} indices, but must be from 1 to {len(input.shape)}"
        )
    for index in indices:
        check_indices("each of indices", index)
    leading = torch.broadcast_shapes(*(index.shape for index in indices))
    trailing = input.shape[len(indices) :]
    if len(indices) <= input.ragged_dim:
        return _put_segments(input, indices, source, accumulate)
    if len(indices) > _MAX_SUBSCRIPTS:
        raise ArgumentError(
            f"index_put: there are {len(indices)} indices, but may be at most {_MAX_SUBSCRIPTS}"
        )
    keys = {f"i{n}": i.reshape([*i.shape, *[1] * len(trailing)]) for n, i in enumerate(indices)}
    arguments = {"input": input.values, **input.structure(), "accumulate": bool(accumulate)}
    arguments["source"] = source.expand([*leading, *trailing])
    out = _index_put(with_operands(arguments, keys), ["out"])["out"]
    return input.over(out.to(input.values.dtype))


def _put_segments(
    input: Parts, indices: Sequence[Tensor], source: Tensor, accumulate: bool
) -> Parts:
    """As PyTorch does it on the padded tensor, but padded only if `source` is."""
    shape = input.shape
    from_end = len(shape) - input.ragged_dim
    shape[input.ragged_dim] = source.shape[-from_end] if source.ndim >= from_end else 1
    new = Parts(source.new_zeros(shape).index_put(tuple(indices), source, accumulate))
    if accumulate:
        return pointwise("@index_put.add_segments", {"x": input, "new": new}, input.values.dtype)
    chosen = source.new_zeros([*shape[: len(indices)], *[1] * (len(shape) - len(indices))])
    chosen = chosen.bool().index_put(tuple(indices), chosen.new_ones((), dtype=torch.bool))
    operands = {"x": input, "new": new, "chosen": Parts(chosen)}
    return pointwise("@index_put.set_segments", operands, input.values.dtype)
