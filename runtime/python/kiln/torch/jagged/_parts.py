"""Between PyTorch's jagged tensors and the library's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._pytorch import refuse_tracing
from kiln.torch._operator import enqueue


class Structure:
    """All the parts but the values. A backward pass may keep one, as it notices a change."""

    def __init__(self, offsets: Tensor | None, lengths: Tensor | None, ragged_dim: int) -> None:
        self.offsets, self.lengths, self.ragged_dim = offsets, lengths, ragged_dim
        self._versions = self._current_versions()

    def _current_versions(self) -> list[int]:
        tensors = (self.offsets, self.lengths)
        return [each._version for each in tensors if not (each is None or each.is_inference())]

    def over(self, values: Tensor) -> "Parts":
        if self._current_versions() != self._versions:
            raise RuntimeError(
                "the offsets or lengths of a jagged tensor are needed for a gradient, but have "
                "been modified by an inplace operation"
            )
        return Parts(values, self.offsets, self.lengths, self.ragged_dim)

    def maybe_over(self, values: Tensor | None) -> "Parts | None":
        return None if values is None else self.over(values)

    def new_rows(
        self, like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None
    ) -> "Parts":
        """Empty values for this logical shape, in which each row is contiguous."""
        if self.offsets is None:
            return self.over(like.new_empty(shape, dtype=dtype))
        extents, axis = list(shape[1:]), self.ragged_dim - 1
        rows = like.new_empty([extents.pop(axis), *extents], dtype=dtype)
        # Autograd would forbid changing a view in place.
        return self.over(rows.movedim(0, axis).detach())


class Parts(NamedTuple):
    """A kiln_jagged_tensor: dense if it has no offsets."""

    values: Tensor
    offsets: Tensor | None = None
    lengths: Tensor | None = None
    ragged_dim: int = 1

    @classmethod
    def of(cls, tensor: Tensor, name: str = "input") -> "Parts":
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if not tensor.is_nested:
            return cls(tensor)
        if tensor.layout != torch.jagged:
            raise ArgumentError(f"{name} is nested, but its layout must be torch.jagged")
        nested: Any = tensor
        return cls(nested.values(), nested.offsets(), nested.lengths(), nested._ragged_idx)

    @classmethod
    def of_jagged(cls, tensor: Tensor, name: str = "input") -> "Parts":
        parts = cls.of(tensor, name)
        if parts.offsets is None:
            raise ArgumentError(f"{name} is dense, but must be jagged")
        return parts

    @classmethod
    def of_dense(cls, tensor: Tensor, name: str) -> "Parts":
        parts = cls.of(tensor, name)
        if parts.offsets is not None:
            raise ArgumentError(f"{name} is jagged, but must be dense")
        return parts

    @property
    def shape(self) -> list[int]:
        """The logical one, with all the rows as the ragged extent."""
        batch = [] if self.offsets is None else [self.offsets.numel() - 1]
        return [*batch, *self.values.shape]

    @property
    def rows(self) -> int:
        return self.shape[self.ragged_dim]

    @property
    def structure(self) -> Structure:
        return Structure(self.offsets, self.lengths, self.ragged_dim)

    @property
    def starts(self) -> Tensor:
        """The offsets, of a tensor that is known to be jagged."""
        assert self.offsets is not None
        return self.offsets

    def segment_lengths(self) -> Tensor:
        return self.starts.diff() if self.lengths is None else self.lengths

    def axis(self, dim: int, extra: int = 0) -> int:
        rank = len(self.shape) + extra
        if not -rank <= dim < rank:
            raise ArgumentError(f"dim is {dim}, but there are {rank} dimensions")
        return dim % rank

    def over(self, values: Tensor) -> "Parts":
        return self._replace(values=values)

    def empty(self, dtype: torch.dtype | None = None) -> "Parts":
        return self.over(torch.empty_like(self.values, dtype=dtype))

    def in_rows(self) -> "Parts":
        """A copy, unless the elements along the last regular axis are adjacent."""
        rows = self.values.movedim(self.ragged_dim - 1, 0)
        if rows.stride(-1) == 1 and rows.stride(0) != 0:
            return self
        return self.over(rows.contiguous().movedim(0, self.ragged_dim - 1))

    def with_ragged_dim(self, dim: int) -> "Parts":
        values = self.values.movedim(self.ragged_dim - 1, dim - 1)
        return self._replace(values=values, ragged_dim=dim)

    def tensor(self, like: Tensor | None = None) -> Tensor:
        """With no copy. `like` has the same structure, and lends the bounds that it has cached."""
        if self.offsets is None:
            return self.values
        shortest = getattr(like, "_maybe_min_seqlen", None)
        longest = getattr(like, "_maybe_max_seqlen", None)
        return torch.nested.nested_tensor_from_jagged(
            self.values, self.offsets, self.lengths, self.ragged_dim, shortest, longest
        )


def wrapped(name: str, index: int, count: int) -> int:
    if not -count <= index < count:
        raise ArgumentError(f"{name} is {index}, but must be from {-count} to {count - 1}")
    return index % count


def check_indices(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise ArgumentError(f"{name} has dtype {tensor.dtype}, but must be int32 or int64")


def autocast(parts: Parts) -> Parts:
    """An operand of a product, in the type that torch.autocast would give it."""
    values = parts.values
    device = values.device.type
    is_eligible = values.is_floating_point() and values.dtype != torch.float64
    if not (
        is_eligible
        and torch.amp.is_autocast_available(device)
        and torch.is_autocast_enabled(device)
    ):
        return parts
    return parts.over(values.to(torch.get_autocast_dtype(device)))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call(function: str, **arguments: Any) -> None:
    name = f"jagged_{function}"
    refuse_tracing(name)
    enqueue(name, arguments)


def evaluate(expression: str, out: Parts, dims: Sequence[int] = (), /, **inputs: Any) -> Tensor:
    """Writes `out`, whose values it returns."""
    call("evaluate", expression=expression, inputs=inputs, dims=tuple(dims), outputs={"out": out})
    return out.values


def copy(source: Parts, out: Parts) -> Tensor:
    """Writes `out`, with zeros in its holes, and returns its values."""
    call("copy", input=source, out=out)
    return out.values
