"""A jagged tensor as plain tensors, and the checks that the operators share."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kiln._errors import ArgumentError, BadDataError
from kiln.torch._schema import ROWS, Arguments, check_tensor

Dims = int | Sequence[int] | None

# The parameters of an operator whose tensors all have one structure.
STRUCTURE = {"offsets": ROWS, "lengths": ROWS, "ragged_dim": "int"}


class Parts(NamedTuple):
    """A kiln_jagged_tensor: dense if it has no offsets."""

    values: Tensor
    offsets: Tensor | None = None
    lengths: Tensor | None = None
    ragged_dim: int = 1

    @property
    def shape(self) -> list[int]:
        """The logical one, with all the rows as the ragged extent."""
        batch = [] if self.offsets is None else [self.offsets.numel() - 1]
        return [*batch, *self.values.shape]

    @property
    def rows(self) -> int:
        return self.shape[self.ragged_dim]

    @property
    def starts(self) -> Tensor:
        """The offsets, of a tensor that is known to be jagged."""
        assert self.offsets is not None
        return self.offsets

    def structure(self) -> Arguments:
        return {"offsets": self.offsets, "lengths": self.lengths, "ragged_dim": self.ragged_dim}

    def shares(self, offsets: Tensor | None, lengths: Tensor | None) -> bool:
        return self.offsets is offsets and self.lengths is lengths

    def segment_lengths(self) -> Tensor:
        return self.starts.diff() if self.lengths is None else self.lengths

    def axis(self, dim: int, extra: int = 0) -> int:
        rank = self.values.ndim + (self.offsets is not None) + extra
        if not -rank <= dim < rank:
            raise ArgumentError(f"dim is {dim}, but there are {rank} dimensions")
        return dim % rank

    def axes(self, dim: Dims) -> tuple[int, ...]:
        return tuple([self.axis(each) for each in listed(dim) or range(len(self.shape))])

    def over(self, values: Tensor) -> "Parts":
        return Parts(values, self.offsets, self.lengths, self.ragged_dim)

    def with_ragged_dim(self, dim: int) -> "Parts":
        if dim == self.ragged_dim:
            return self
        values = self.values.movedim(self.ragged_dim - 1, dim - 1)
        return Parts(values, self.offsets, self.lengths, dim)

    def in_rows(self) -> "Parts":
        """A copy, unless the elements along the last regular axis are adjacent."""
        rows = self.with_ragged_dim(1)
        return rows.over(in_rows(rows.values)).with_ragged_dim(self.ragged_dim)


def listed(dim: Dims) -> Sequence[int]:
    """It is empty for all axes. An axis may be any kind of integer, such as NumPy's."""
    if dim is None:
        return ()
    return dim if isinstance(dim, tuple | list | range) else [operator.index(dim)]  # type: ignore[arg-type]


def parts_in(arguments: Arguments, name: str) -> Parts:
    """An argument of an operator that has the parameters of STRUCTURE."""
    get = arguments.get
    return Parts(arguments[name], get("offsets"), get("lengths"), arguments["ragged_dim"])


def in_rows(values: Tensor) -> Tensor:
    strides = values.stride()
    return values if strides[-1] == 1 and strides[0] != 0 else values.contiguous()


def wrapped(name: str, index: int, count: int) -> int:
    if not -count <= index < count:
        raise ArgumentError(f"{name} is {index}, but must be from {-count} to {count - 1}")
    return index % count


def check_indices(name: str, tensor: Tensor) -> None:
    check_tensor(name, tensor)
    if tensor.dtype not in (torch.int32, torch.int64):
        raise ArgumentError(f"{name} has dtype {tensor.dtype}, but must be int32 or int64")


def count_rows(offsets: Tensor, rows: int | None) -> int:
    """The rows of new values with these offsets. It waits for the last one unless it is given."""
    if rows is None:
        rows = read_integer(offsets[-1])
        if torch.compiler.is_compiling():
            torch._check(rows >= 0)  # A graph cannot branch on it.
        elif rows < 0:
            raise bad_offset(len(offsets) - 2, rows)
    elif rows < 0:
        raise ArgumentError(f"rows is {rows}, but must be at least 0")
    return rows


def read_integer(tensor: Tensor) -> int:
    """Unlike int(), it leaves the value symbolic when traced."""
    return tensor.item()  # type: ignore[return-value]


def bad_offset(segment: int, offset: int) -> BadDataError:
    """For one that the host has read. The words are those of a kernel's fault."""
    return BadDataError(
        f"segment {segment} has the offset {offset}, but offsets must never fall, and must lie "
        "within the values"
    )
