"""Functions that move rows. `rows` is the result's number of them, and is otherwise waited for."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from kiln.torch._jagged_ops import cat as _cat
from kiln.torch._jagged_ops import padding as _padding
from kiln.torch._jagged_ops import slices, subscripts
from kiln.torch._jagged_ops.slices import Position
from kiln.torch.packed._arguments import Jagged, Packed, operand, packed, parts


def to_padded(
    values: Tensor,
    offsets: Tensor,
    padding: float = 0,
    length: int | None = None,
    *,
    padding_side: Literal["left", "right"] = "right",
    lengths: Tensor | None = None,
) -> Tensor:
    """Longer segments are cut off on the padding's side. With no `length` it waits."""
    return _padding.to_padded(parts(values, offsets, lengths), padding, length, padding_side)


def from_padded(
    padded: Tensor,
    offsets: Tensor,
    rows: int | None = None,
    *,
    padding_side: Literal["left", "right"] = "right",
    truncated: bool = False,
) -> Tensor:
    """With `truncated`, the rows that to_padded has cut off are zeros, and not a fault."""
    return _padding.from_padded(padded, offsets, 1, rows, padding_side, truncated).values


def compact(
    values: Tensor, offsets: Tensor, lengths: Tensor | None = None, rows: int | None = None
) -> Packed:
    """Removes the holes."""
    return packed(slices.compact(parts(values, offsets, lengths), rows))


def last_rows(
    values: Tensor,
    offsets: Tensor,
    count: int,
    rows: int | None = None,
    *,
    lengths: Tensor | None = None,
) -> Packed:
    return packed(slices.last_rows(parts(values, offsets, lengths), count, rows))


def slice(
    values: Tensor,
    offsets: Tensor,
    start: Position | None = None,
    end: Position | None = None,
    rows: int | None = None,
    *,
    lengths: Tensor | None = None,
) -> Packed:
    """segment[start:end] of each segment. A bound is a number, or a tensor with one for each."""
    return packed(slices.slice(parts(values, offsets, lengths), start, end, rows))


def split(
    values: Tensor,
    offsets: Tensor,
    counts: Position,
    rows: tuple[int, int] | None = None,
    *,
    lengths: Tensor | None = None,
) -> tuple[Packed, Packed]:
    """segment[:counts] and segment[counts:]. `rows` has the number for each."""
    head, tail = slices.split(parts(values, offsets, lengths), counts, rows)
    return packed(head), packed(tail)


def select(
    values: Tensor, offsets: Tensor, index: Position, *, lengths: Tensor | None = None
) -> Tensor:
    """segment[index] of each segment, or zeros if it is too short. -1 gives the last rows."""
    return slices.select_row(parts(values, offsets, lengths), index)


def cat(tensors: Sequence[Jagged | Tensor]) -> Packed:
    """Joins the segments of the same number. A tensor alone is dense, of shape [B, L, ...].

    It waits only if one has lengths.
    """
    return packed(_cat.cat([operand(each) for each in tensors], 1))


def cat_segments(tensors: Sequence[Jagged | Tensor]) -> Packed:
    """As `cat`, but along the batch."""
    return packed(_cat.cat([operand(each) for each in tensors], 0))


def select_segments(
    values: Tensor,
    offsets: Tensor,
    index: Tensor,
    rows: int | None = None,
    *,
    lengths: Tensor | None = None,
) -> Packed:
    """The segments that `index` lists, in any order and with repeats."""
    return packed(subscripts.select_segments(parts(values, offsets, lengths), index, rows))


def masked_select(
    values: Tensor,
    offsets: Tensor,
    mask: Tensor,
    rows: int | None = None,
    *,
    lengths: Tensor | None = None,
) -> Packed:
    """The marked elements of a vector of values."""
    input, marks = parts(values, offsets, lengths), parts(mask, offsets, lengths)
    return packed(subscripts.masked_select(input, marks, rows))


def index_put(
    values: Tensor,
    offsets: Tensor,
    indices: Sequence[Tensor],
    source: Tensor,
    accumulate: bool = False,
    *,
    lengths: Tensor | None = None,
) -> Tensor:
    """A copy with `source` at `indices`: of the segments, of positions in them, and so on."""
    return subscripts.index_put(parts(values, offsets, lengths), indices, source, accumulate).values
