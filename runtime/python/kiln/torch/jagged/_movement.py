"""Functions that move rows. `rows` is the result's number of them, and is otherwise waited for."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from kiln.torch._jagged_ops import cat as _cat
from kiln.torch._jagged_ops import padding as _padding
from kiln.torch._jagged_ops import slices, subscripts
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._jagged_ops.slices import Position
from kiln.torch.jagged._nested import as_tensor, dense, is_jagged, jagged_parts, parts_of


def to_padded(
    input: Tensor,
    padding: float = 0,
    length: int | None = None,
    *,
    padding_side: Literal["left", "right"] = "right",
) -> Tensor:
    """Longer segments are cut off on the padding's side.

    With no `length` it takes the longest, and waits for that unless the tensor has it cached.
    """
    if length is None:
        length = getattr(input, "_maybe_max_seqlen", None)
    return _padding.to_padded(jagged_parts(input), padding, length, padding_side)


def from_padded(
    padded: Tensor,
    offsets: Tensor,
    ragged_dim: int = 1,
    rows: int | None = None,
    *,
    padding_side: Literal["left", "right"] = "right",
    truncated: bool = False,
) -> Tensor:
    """With `truncated`, the rows that to_padded has cut off are zeros, and not a fault."""
    padded = dense(padded, "padded")
    return as_tensor(
        _padding.from_padded(padded, offsets, ragged_dim, rows, padding_side, truncated)
    )


def compact(input: Tensor, rows: int | None = None) -> Tensor:
    """Removes the holes."""
    return as_tensor(slices.compact(jagged_parts(input), rows))


def last_rows(input: Tensor, count: int, rows: int | None = None) -> Tensor:
    return as_tensor(slices.last_rows(jagged_parts(input), count, rows))


def slice(
    input: Tensor,
    start: Position | None = None,
    end: Position | None = None,
    rows: int | None = None,
) -> Tensor:
    """start:end along the ragged axis. A bound is a number, or one for each segment."""
    return as_tensor(slices.slice(jagged_parts(input), start, end, rows))


def split(
    input: Tensor, counts: Position, rows: tuple[int, int] | None = None
) -> tuple[Tensor, Tensor]:
    """The slices :counts and counts:. `rows` has the number for each."""
    head, tail = slices.split(jagged_parts(input), counts, rows)
    return as_tensor(head), as_tensor(tail)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Along any axis. A dense tensor stands for segments of equal length.

    For the batch and the ragged axis, it waits if an input has lengths.
    """
    return _joined(_cat.cat(_all_parts(tensors), dim), tensors)


def stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Along a new regular axis, which may come before the ragged one."""
    return _joined(_cat.stack(_all_parts(tensors), dim), tensors)


def _all_parts(tensors: Sequence[Tensor]) -> list[Parts]:
    return [parts_of(each, name="each of tensors") for each in tensors]


def _joined(result: Parts, tensors: Sequence[Tensor]) -> Tensor:
    first: Any = tensors[0]
    return as_tensor(
        result, first if is_jagged(first) and first.offsets() is result.offsets else None
    )


def select_segments(input: Tensor, index: Tensor, rows: int | None = None) -> Tensor:
    """The segments that `index` lists, in any order and with repeats."""
    return as_tensor(subscripts.select_segments(jagged_parts(input), index, rows))


def masked_select(input: Tensor, mask: Tensor, rows: int | None = None) -> Tensor:
    """The marked elements of each segment of shape (B, j), in order."""
    marks = jagged_parts(mask, name="mask")
    return as_tensor(subscripts.masked_select(jagged_parts(input), marks, rows))


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy with `values` at `indices`. If those stop short of the ragged axis, it is padded."""
    parts = jagged_parts(input, dense(values, "values"))
    return as_tensor(subscripts.index_put(parts, indices, values, accumulate), input)
