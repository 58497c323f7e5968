"""To and from dense tensors that are padded on either side."""

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import copy, first_rows
from kiln.torch._jagged_ops.parts import Parts, check_indices, count_rows, read_integer
from kiln.torch._jagged_ops.slices import tail, within


def to_padded(parts: Parts, padding: float, length: int | None, side: str) -> Tensor:
    shape = parts.shape
    if length is None:
        # Bad offsets may give any length at all, and the copy reports them.
        lengths = parts.segment_lengths().clamp(0, parts.rows)
        length = read_integer(lengths.max()) if shape[0] else 0
        torch._check(length >= 0)
    elif length < 0:
        raise ArgumentError(f"to_padded: length is {length}, but must be at least 0")
    if not _is_left(side):
        shape[parts.ragged_dim] = length
        return copy(parts, shape, None, padding)
    kept = tail(parts.with_ragged_dim(1), length)
    row = kept.values.shape[1:]
    flat = copy(kept, [shape[0] * length, *row], _right_aligned(kept, length), padding)
    return flat.view(shape[0], length, *row).movedim(1, parts.ragged_dim)


def from_padded(
    padded: Tensor, offsets: Tensor, ragged_dim: int, rows: int | None, side: str, truncated: bool
) -> Parts:
    ragged_dim = Parts(padded).axis(ragged_dim)
    if ragged_dim == 0:
        raise ArgumentError("from_padded: ragged_dim is 0, but the batch cannot be ragged")
    check_indices("offsets", offsets)
    if offsets.dim() != 1 or offsets.numel() != padded.shape[0] + 1:
        raise ArgumentError(
            f"from_padded: offsets has shape {list(offsets.shape)}, but must have one dimension, "
            f"with one more element than the {padded.shape[0]} segments"
        )
    length, rows = padded.shape[ragged_dim], count_rows(offsets, rows)
    if not _is_left(side):
        out = Parts(padded, offsets, None, ragged_dim)
        shape = [*padded.shape[1:ragged_dim], rows, *padded.shape[ragged_dim + 1 :]]
        return out.over(copy(Parts(padded), shape, first_rows(out, length) if truncated else out))
    out = Parts(padded.movedim(ragged_dim, 1).flatten(0, 1), offsets)
    source = _right_aligned(first_rows(out, length), length)
    values = copy(source, [rows, *out.values.shape[1:]], tail(out, length) if truncated else out)
    return out.over(values).with_ragged_dim(ragged_dim)


def as_jagged(padded: Tensor, ragged_dim: int) -> Parts:
    """Full segments of equal length."""
    rows = padded.movedim(ragged_dim, 1)
    offsets = torch.arange(rows.shape[0] + 1, device=padded.device) * rows.shape[1]
    return Parts(rows.flatten(0, 1), offsets).with_ragged_dim(ragged_dim)


def _right_aligned(parts: Parts, length: int) -> Parts:
    """The same lengths, with each segment at the end of its own `length` rows."""
    lengths = parts.segment_lengths()
    slots = torch.arange(lengths.numel() + 1, device=lengths.device) * length
    return within(Parts(parts.values, slots), length - lengths, lengths.long())


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ArgumentError(f"padding_side is {side!r}, but must be 'left' or 'right'")
    return side == "left"
