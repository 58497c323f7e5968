"""Concatenation: each source is copied to its place, a view of the output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import copy, offsets_from_lengths
from kiln.torch._jagged_ops.operands import key_of, operands_in, with_operands
from kiln.torch._jagged_ops.padding import as_jagged
from kiln.torch._jagged_ops.parts import STRUCTURE, Parts, count_rows, parts_in
from kiln.torch._jagged_ops.slices import within
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import Arguments, Tensors


class _Cat(Operator):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        first: Tensor = arguments[key_of("0")]
        return first.new_empty(arguments["shape"], dtype=arguments["dtype"])

    def launch(self, arguments: Arguments) -> None:
        sources, out = list(operands_in(arguments)[0].values()), parts_in(arguments, "out")
        axis = arguments["dim"]
        for number, place in enumerate(_places(sources, out, axis)):
            # The first copy zeroes all that it does not fill, unless it sees only some columns.
            keeps = number > 0 and axis in (0, out.ragged_dim)
            enqueue("jagged_copy", {"input": sources[number], "out": place, "keep_holes": keeps})

    def saves(self, name: str, arguments: Arguments) -> bool:
        return not name.endswith(key_of(""))

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        sources = operands_in(saved)[0]
        places = _places(list(sources.values()), parts_in(saved | upstream, "out"), saved["dim"])
        return {
            key_of(name): copy(place, source.values.shape, source)
            for (name, source), place in zip(sources.items(), places, strict=True)
            if key_of(name) in wanted
        }


_cat = _Cat(
    "jagged_cat",
    {**STRUCTURE, "dim": "int", "shape": "SymInt[]", "dtype": "ScalarType"},
    has_operands=True,
)


def _places(sources: Sequence[Parts], out: Parts, axis: int) -> list[Parts]:
    places = []
    if axis == out.ragged_dim:
        skipped = torch.zeros_like(out.starts[1:])
        for source in sources:
            lengths = source.segment_lengths().to(skipped.dtype)
            places.append(within(out, skipped, lengths))
            skipped = skipped + lengths
        return places
    start = 0
    for source in sources:
        extent = source.shape[axis]
        if axis == 0:
            offsets = out.starts.narrow(0, start, extent + 1)
            places.append(Parts(out.values, offsets, None, out.ragged_dim))
        else:
            places.append(out.over(out.values.narrow(axis - 1, start, extent)))
        start += extent
    return places


def cat(tensors: Sequence[Parts], dim: int) -> Parts:
    """A dense tensor stands for full segments of equal length."""
    sources = _all_jagged(tensors)
    out = sources[0]
    axis, shape = out.axis(dim), out.shape
    if axis != 0 and any(source.shape[0] != shape[0] for source in sources):
        raise ArgumentError("the tensors must have the same number of segments")
    if axis in (0, out.ragged_dim):
        each = [source.segment_lengths() for source in sources]
        offsets = offsets_from_lengths(torch.cat(each) if axis == 0 else torch.stack(each).sum(0))
        has_holes = any(source.lengths is not None for source in sources)
        rows = None if has_holes else sum([source.rows for source in sources])
        shape[out.ragged_dim] = count_rows(offsets, rows)
        out = Parts(out.values, offsets, None, out.ragged_dim)
    else:
        shape[axis] = sum([source.shape[axis] for source in sources])
    dtype = out.values.dtype
    for source in sources:
        dtype = torch.promote_types(dtype, source.values.dtype)
    arguments = {**out.structure(), "dim": axis, "shape": shape[1:], "dtype": dtype}
    operands = {str(number): source for number, source in enumerate(sources)}
    return out.over(_cat(with_operands(arguments, operands), ["out"])["out"])


def stack(tensors: Sequence[Parts], dim: int) -> Parts:
    sources = _all_jagged(tensors)
    axis = sources[0].axis(dim, extra=1)
    if axis == 0:
        raise ArgumentError("stack: dim is 0, but the batch must stay first; use cat")
    ragged_dim = sources[0].ragged_dim + (axis <= sources[0].ragged_dim)
    layers = [
        Parts(x.values.unsqueeze(axis - 1), x.offsets, x.lengths, ragged_dim) for x in sources
    ]
    return cat(layers, axis)


def _all_jagged(tensors: Sequence[Parts]) -> list[Parts]:
    ragged_dims = {each.ragged_dim for each in tensors if each.offsets is not None}
    if not ragged_dims:
        raise ArgumentError("tensors must have a jagged tensor")
    if len(ragged_dims) > 1 or len({len(each.shape) for each in tensors}) > 1:
        raise ArgumentError("the tensors must have the same dimensions, and the same one ragged")
    (ragged_dim,) = ragged_dims
    return [as_jagged(x.values, ragged_dim) if x.offsets is None else x for x in tensors]
