"""Views. Along the batch their bounds come from the device, so they wait for it."""

import itertools

import torch
from torch import Tensor

from kiln._errors import ArgumentError, BadDataError
from kiln.torch._jagged_ops.parts import Parts, bad_offset, wrapped
from kiln.torch._jagged_ops.slices import select_row
from kiln.torch.jagged._nested import as_view, must_be_jagged, view_of


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Along the batch it is one dense segment.

    Along the ragged axis it is a dense copy, with zeros for a segment that is too short.
    """
    parts = must_be_jagged(view_of(input))
    axis = parts.axis(dim)
    if axis == parts.ragged_dim:
        return select_row(parts, index)
    index = wrapped("select: index", index, parts.shape[axis])
    if axis > 0:
        ragged_dim = parts.ragged_dim - (axis < parts.ragged_dim)
        values = parts.values.select(axis - 1, index)
        return as_view(Parts(values, parts.offsets, parts.lengths, ragged_dim), input)
    ends = parts.starts[index : index + 2]
    length = ends.diff() if parts.lengths is None else parts.lengths[index : index + 1]
    start, end, count = torch.cat([ends, length]).tolist()
    _check_range(parts, index, start, end)
    if torch.compiler.is_compiling():
        torch._check(count >= 0)
        torch._check(start + count <= end)
    elif not 0 <= count <= end - start:
        raise BadDataError(f"segment {index} has the length {count}, but room for {end - start}")
    return parts.values.narrow(parts.ragged_dim - 1, start, count)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    """Along the batch they have offsets from 0."""
    if chunks < 1:
        raise ArgumentError(f"chunk: chunks is {chunks}, but must be at least 1")
    parts = must_be_jagged(view_of(input))
    axis = parts.axis(dim)
    if axis == parts.ragged_dim:
        raise ArgumentError(f"chunk: dim is {dim}, but must not be the ragged axis; use split")
    if axis > 0:
        return [as_view(parts.over(view), input) for view in parts.values.chunk(chunks, axis - 1)]
    batch = parts.shape[0]
    edges = [*range(0, max(batch, 1), max(-(-batch // chunks), 1)), batch]
    rows = parts.starts[edges].tolist()
    views = []
    for (first, start), (last, end) in itertools.pairwise(zip(edges, rows, strict=True)):
        _check_range(parts, last - 1, start, end)
        values = parts.values.narrow(parts.ragged_dim - 1, start, end - start)
        lengths = None if parts.lengths is None else parts.lengths[first:last]
        offsets = parts.starts[first : last + 1] - start
        views.append(as_view(Parts(values, offsets, lengths, parts.ragged_dim)))
    return views


def _check_range(parts: Parts, segment: int, start: int, end: int) -> None:
    """PyTorch would count a negative start from the end."""
    if torch.compiler.is_compiling():
        for low, high in ((0, start), (start, end), (end, parts.rows)):
            torch._check(low <= high)
    elif not 0 <= start <= end <= parts.rows:
        raise bad_offset(segment, end if 0 <= start <= parts.rows else start)
