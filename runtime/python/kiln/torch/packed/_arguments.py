"""Between the arguments of the packed functions and Parts."""

from typing import NamedTuple

from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.parts import Dims, Parts, check_indices, listed
from kiln.torch._schema import check_tensor

# A jagged operand among others: (values, offsets) or (values, offsets, lengths).
Jagged = tuple[Tensor, Tensor] | tuple[Tensor, Tensor, Tensor | None]


class Packed(NamedTuple):
    """The result of a function that makes new segments."""

    values: Tensor
    offsets: Tensor


def parts(values: Tensor, offsets: Tensor, lengths: Tensor | None = None) -> Parts:
    if not (isinstance(values, Tensor) and isinstance(offsets, Tensor)):
        check_tensor("values", values)
        check_tensor("offsets", offsets)
    if values.is_nested:
        raise ArgumentError("values is a nested tensor; pass its values, or use kiln.torch.jagged")
    if values.ndim == 0 or offsets.ndim != 1 or offsets.numel() == 0:
        raise ArgumentError(
            f"values has shape {list(values.shape)} and offsets {list(offsets.shape)}, but they "
            "must be [rows, ...] and [segments + 1]"
        )
    if offsets.is_floating_point():
        check_indices("offsets", offsets)
    if lengths is not None:
        check_indices("lengths", lengths)
        if lengths.shape != (offsets.numel() - 1,):
            raise ArgumentError(
                f"lengths has shape {list(lengths.shape)}, for {len(offsets) - 1} segments"
            )
    return Parts(values, offsets, lengths)


def operand(given: Jagged | Tensor) -> Parts:
    """A tensor alone is dense."""
    if not isinstance(given, Tensor):
        return parts(*given)
    if given.is_nested:
        raise ArgumentError("an operand is a nested tensor; pass (values, offsets)")
    return Parts(given)


def logical(dim: Dims, values: Tensor) -> list[int]:
    """Axes of the values, or all of them for None, as counted with the batch."""
    rank = values.ndim
    if dim == 0 and type(dim) is int:
        return [1]
    dims = listed(dim) or range(rank)
    for each in dims:
        if not -rank <= each < rank:
            raise ArgumentError(f"dim is {each}, but values has {rank} dimensions")
    return [each % rank + 1 for each in dims]


def packed(result: Parts) -> Packed:
    return Packed(result.values, result.starts)
