"""Operators that copy whole segments. Those that must learn a size from the device wait for it."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError, BadDataError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._parts import Parts, Structure, call, check_indices, copy, wrapped

# Where one source goes, as a view of the output's values.
Destination = Callable[[Tensor], Parts]


def offsets_from_lengths(lengths: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    offsets = lengths.new_empty(lengths.numel() + 1, dtype=dtype)
    call("offsets", lengths=lengths, offsets=offsets)
    return offsets


def to_padded(input: Tensor, padding: float = 0, length: int | None = None) -> Tensor:
    """Longer segments are cut off. With no `length` it takes the longest, and may wait for that."""
    parts = Parts.of_jagged(input)
    shape = parts.shape
    if length is None:
        length = getattr(input, "_maybe_max_seqlen", None)
    if length is None:
        # Bad offsets may give any length at all, and the copy reports them.
        length = int(parts.segment_lengths().max().clamp(0, parts.rows)) if shape[0] else 0
    if length < 0:
        raise ArgumentError(f"to_padded: length is {length}, but must be at least 0")
    shape[parts.ragged_dim] = length
    structure, packed = parts.structure, parts.values.shape

    def backward(upstream: Tensor, _: object) -> list[Tensor]:
        whole = structure.over(upstream.new_empty(packed))
        kept = whole._replace(lengths=whole.segment_lengths().clamp(max=length))
        return [copy(Parts(upstream), kept)]

    def run(values: Tensor) -> Step[Tensor]:
        out = values.new_empty(shape)
        call("copy", input=parts.over(values), padding=padding, out=out)
        return Step(out, backward)

    return differentiable(run, parts.values)


def from_padded(
    padded: Tensor, offsets: Tensor, ragged_dim: int = 1, rows: int | None = None
) -> Tensor:
    """`rows` is the last offset, which it otherwise waits for."""
    ragged_dim = Parts(padded).axis(ragged_dim)
    if ragged_dim == 0:
        raise ArgumentError("from_padded: ragged_dim is 0, but the batch cannot be ragged")
    shape = list(padded.shape)
    check_indices("offsets", offsets)
    if offsets.dim() != 1 or len(offsets) == 0:
        raise ArgumentError(
            f"from_padded: offsets has shape {list(offsets.shape)}, but must have one dimension "
            "and an element"
        )
    shape[ragged_dim] = count_rows(offsets, rows)
    place = Structure(offsets, None, ragged_dim).over
    return place(_assemble(shape[1:], [Parts(padded)], [place])).tensor()


def compact(input: Tensor, rows: int | None = None) -> Tensor:
    """Removes the holes. `rows` is the sum of the lengths, which it otherwise waits for."""
    return _compact(Parts.of_jagged(input), rows)


def last_rows(input: Tensor, count: int, rows: int | None = None) -> Tensor:
    """Each segment's last `count` rows, compacted as by `compact`."""
    if count < 0:
        raise ArgumentError(f"last_rows: count is {count}, but must be at least 0")
    parts = Parts.of_jagged(input)
    lengths = parts.segment_lengths()
    kept = lengths.clamp(max=count)
    return _compact(_within(parts, lengths - kept, kept), rows)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Along any axis. For the batch and the ragged one, it waits if an input has holes."""
    sources = _all_parts(tensors)
    first = sources[0]
    axis = first.axis(dim)
    shape = first.shape
    if axis != 0 and any(source.shape[0] != shape[0] for source in sources):
        raise ArgumentError("the tensors must have the same number of segments")
    places: list[Destination] = []
    if axis not in (0, first.ragged_dim):
        extents = [source.shape[axis] for source in sources]
        shape[axis] = sum(extents)
        starts = itertools.accumulate(extents, initial=0)
        places = [
            functools.partial(_columns, first.structure, axis, start, extent)
            for start, extent in zip(starts, extents, strict=False)
        ]
        return first.over(_assemble(shape[1:], sources, places)).tensor(tensors[0])

    lengths = [source.segment_lengths() for source in sources]
    offsets = offsets_from_lengths(torch.cat(lengths) if axis == 0 else torch.stack(lengths).sum(0))
    has_holes = any(source.lengths is not None for source in sources)
    rows = sum(source.shape[first.ragged_dim] for source in sources)
    shape[first.ragged_dim] = count_rows(offsets, None if has_holes else rows)
    whole = first._replace(offsets=offsets, lengths=None)
    if axis == 0:
        edges = itertools.pairwise([0, *itertools.accumulate(map(len, lengths))])
        places = [Structure(offsets[a : b + 1], None, first.ragged_dim).over for a, b in edges]
    else:
        skipped = itertools.accumulate(lengths, initial=torch.zeros_like(lengths[0]))
        pairs = zip(skipped, lengths, strict=False)
        places = [_within(whole, *pair).structure.over for pair in pairs]
    return whole.over(_assemble(shape[1:], sources, places)).tensor()


def stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Along a new regular axis, which may come before the ragged one."""
    sources = _all_parts(tensors)
    axis = sources[0].axis(dim, extra=1)
    if axis == 0:
        raise ArgumentError("stack: dim is 0, but the batch must stay first; use cat")
    layers = [
        source._replace(
            values=source.values.unsqueeze(axis - 1),
            ragged_dim=source.ragged_dim + (axis <= source.ragged_dim),
        ).tensor(tensor)
        for source, tensor in zip(sources, tensors, strict=True)
    ]
    return cat(layers, axis)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view. Along the batch it is one dense segment, and waits for two integers."""
    parts = Parts.of_jagged(input)
    axis = _whole_axis("select", parts, dim)
    index = wrapped("select: index", index, parts.shape[axis])
    if axis > 0:
        return parts._replace(
            values=parts.values.select(axis - 1, index),
            ragged_dim=parts.ragged_dim - (axis < parts.ragged_dim),
        ).tensor(input)
    ends = parts.starts[index : index + 2]
    length = ends.diff() if parts.lengths is None else parts.lengths[index : index + 1]
    start, end, count = torch.cat([ends, length]).tolist()
    _check_range(parts, index, start, end)
    if not 0 <= count <= end - start:
        raise BadDataError(f"segment {index} has the length {count}, but room for {end - start}")
    return parts.values.narrow(parts.ragged_dim - 1, start, count)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    """Views. Along the batch they have offsets from 0, and it waits once."""
    if chunks < 1:
        raise ArgumentError(f"chunk: chunks is {chunks}, but must be at least 1")
    parts = Parts.of_jagged(input)
    axis = _whole_axis("chunk", parts, dim)
    if axis > 0:
        return [parts.over(view).tensor(input) for view in parts.values.chunk(chunks, axis - 1)]
    batch = parts.shape[0]
    edges = [*range(0, max(batch, 1), max(-(-batch // chunks), 1)), batch]
    rows = parts.starts[edges].tolist()
    for last, (start, end) in zip(edges[1:], itertools.pairwise(rows), strict=True):
        _check_range(parts, last - 1, start, end)
    return [
        Parts(
            parts.values.narrow(parts.ragged_dim - 1, start, end - start),
            parts.starts[first : last + 1] - start,
            None if parts.lengths is None else parts.lengths[first:last],
            parts.ragged_dim,
        ).tensor()
        for (first, start), (last, end) in itertools.pairwise(zip(edges, rows, strict=True))
    ]


def count_rows(offsets: Tensor, rows: int | None) -> int:
    """The rows of new values with these offsets. It waits for the last one unless it is given."""
    if rows is None:
        rows = int(offsets[-1])
        if rows < 0:
            raise bad_offset(len(offsets) - 2, rows)
    if rows < 0:
        raise ArgumentError(f"rows is {rows}, but must be at least 0")
    return rows


def bad_offset(segment: int, offset: int) -> BadDataError:
    """For one that the host has read. The words are those of a kernel's fault."""
    return BadDataError(
        f"segment {segment} has the offset {offset}, but offsets must never fall, and must lie "
        "within the values"
    )


def moved(parts: Parts, model: Parts) -> Parts:
    """A copy with the very offsets and lengths of `model`, and zeros in its holes."""
    shape = parts.shape
    if shape[0] != model.shape[0]:
        raise ArgumentError(
            f"the jagged tensors have {model.shape[0]} and {shape[0]} segments, "
            "but must have equally many"
        )
    shape[parts.ragged_dim] = model.rows
    place = Structure(model.offsets, model.lengths, parts.ragged_dim).over
    return place(_assemble(shape[1:], [parts], [place]))


def aligned(parts: Parts, model: Parts) -> Parts:
    """The same, with no copy if it has them already."""
    shares = parts.offsets is model.offsets and parts.lengths is model.lengths
    return parts if shares and parts.rows == model.rows else moved(parts, model)


def _all_parts(tensors: Sequence[Tensor]) -> list[Parts]:
    if not tensors:
        raise ArgumentError("tensors is empty, but must have a jagged tensor")
    sources = [Parts.of_jagged(tensor, "each of tensors") for tensor in tensors]
    if len({(len(source.shape), source.ragged_dim) for source in sources}) > 1:
        raise ArgumentError("the tensors must have the same dimensions, and the same one ragged")
    return sources


def _whole_axis(function: str, parts: Parts, dim: int) -> int:
    axis = parts.axis(dim)
    if axis == parts.ragged_dim:
        raise ArgumentError(f"{function}: dim is {dim}, but must not be the ragged axis")
    return axis


def _check_range(parts: Parts, segment: int, start: int, end: int) -> None:
    """PyTorch would count a negative start from the end."""
    if not 0 <= start <= end <= parts.rows:
        raise bad_offset(segment, end if 0 <= start <= parts.rows else start)


def _columns(structure: Structure, axis: int, start: int, extent: int, values: Tensor) -> Parts:
    return structure.over(values.narrow(axis - 1, start, extent))


def _within(parts: Parts, skipped: Tensor, lengths: Tensor) -> Parts:
    """The view of `lengths` rows of each segment, after the first `skipped`."""
    return parts._replace(
        offsets=parts.starts + torch.nn.functional.pad(skipped, (0, 1)), lengths=lengths
    )


def _compact(parts: Parts, rows: int | None) -> Tensor:
    packed = parts._replace(offsets=offsets_from_lengths(parts.segment_lengths()), lengths=None)
    shape = parts.shape
    shape[parts.ragged_dim] = count_rows(packed.starts, rows)
    return packed.over(_assemble(shape[1:], [parts], [packed.structure.over])).tensor()


def _assemble(
    shape: Sequence[int], sources: Sequence[Parts], places: Sequence[Destination]
) -> Tensor:
    """New values of this shape, with each source copied to its place."""
    dtype = sources[0].values.dtype
    for source in sources:
        dtype = torch.promote_types(dtype, source.values.dtype)
    forms = [(source.structure, source.values.shape) for source in sources]

    def backward(upstream: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        return [
            copy(place(upstream), structure.over(upstream.new_empty(size))) if is_wanted else None
            for (structure, size), place, is_wanted in zip(forms, places, wanted, strict=True)
        ]

    def run(*values: Tensor) -> Step[Tensor]:
        out = values[0].new_empty(shape, dtype=dtype)
        for number, (source, place) in enumerate(zip(sources, places, strict=True)):
            # The first copy zeroes all that it does not fill, unless it sees only some columns.
            target = place(out)
            keeps = number > 0 and target.values.shape == out.shape
            call("copy", input=source.over(values[number]), out=target, keep_holes=keeps)
        return Step(out, backward)

    return differentiable(run, *(source.values for source in sources))
