"""Some rows of each segment, packed anew. Those that must learn `rows` wait for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import copy, offsets_from_lengths
from kiln.torch._jagged_ops.parts import Parts, check_indices, count_rows

Position = int | Tensor  # The same in every segment, or one for each.


def within(parts: Parts, skipped: Tensor, lengths: Tensor) -> Parts:
    """The view of `lengths` rows of each segment, after the first `skipped`."""
    return Parts(parts.values, parts.starts + F.pad(skipped, (0, 1)), lengths, parts.ragged_dim)


def tail(parts: Parts, count: int) -> Parts:
    """The view of each segment's last `count` rows."""
    lengths = parts.segment_lengths()
    kept = lengths.clamp(max=count)
    return within(parts, lengths - kept, kept)


def compact(parts: Parts, rows: int | None) -> Parts:
    offsets = offsets_from_lengths(parts.segment_lengths())
    packed = Parts(parts.values, offsets, None, parts.ragged_dim)
    shape = parts.shape
    shape[parts.ragged_dim] = count_rows(offsets, rows)
    return packed.over(copy(parts, shape[1:], packed))


def last_rows(parts: Parts, count: int, rows: int | None) -> Parts:
    if count < 0:
        raise ArgumentError(f"last_rows: count is {count}, but must be at least 0")
    return compact(tail(parts, count), rows)


def slice(parts: Parts, start: Position | None, end: Position | None, rows: int | None) -> Parts:
    lengths = parts.segment_lengths()
    first = _clamped("start", 0 if start is None else start, lengths)
    last = lengths if end is None else _clamped("end", end, lengths)
    # A negative length is passed on, for the copy to report.
    return compact(within(parts, first, (last - first).clamp(min=0).minimum(lengths)), rows)


def split(parts: Parts, counts: Position, rows: tuple[int, int] | None) -> tuple[Parts, Parts]:
    if not (rows is None or isinstance(rows, tuple | list) and len(rows) == 2):
        raise ArgumentError(f"split: rows is {rows!r}, but must be a pair, with that of each part")
    before, after = rows or (None, None)
    return slice(parts, None, counts, before), slice(parts, counts, None, after)


def select_row(parts: Parts, index: Position) -> Tensor:
    """Dense, with zeros for a segment that has no such row."""
    lengths = parts.segment_lengths()
    first = _clamped("index", index, lengths)
    exists = (lengths > index) & (lengths >= -index)
    shape = parts.shape
    shape[parts.ragged_dim] = 1
    return copy(within(parts, first, lengths.minimum(exists)), shape, None).squeeze(
        parts.ragged_dim
    )


def _clamped(name: str, position: Position, lengths: Tensor) -> Tensor:
    """As a bound of a Python slice: a negative one counts from the end, and none lies outside."""
    if not isinstance(position, Tensor):
        moved = lengths + position if position < 0 else lengths.clamp(max=position)
        return moved.clamp(min=0)
    check_indices(name, position)
    if position.ndim != 0 and position.shape != lengths.shape:
        raise ArgumentError(
            f"{name} has shape {list(position.shape)}, but there are {len(lengths)} segments"
        )
    return torch.where(position < 0, lengths + position, position.minimum(lengths)).clamp(min=0)
