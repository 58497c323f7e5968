"""transformers' masks, as segments, a window and perhaps a mask_mod. None is built whole."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import masking_utils

from kiln.transformers._errors import UnsupportedModelError, refuse_attention

_NO_GROUP = -(2**62)  # Of a key that is padding.
_USED_AS_TENSOR = "its own code uses the mask as a tensor"


class _NoTensorError(UnsupportedModelError, AttributeError):
    """`hasattr` expects the second."""


@dataclass
class Span:
    """The positions of each batch row that take part."""

    starts: Tensor  # [B + 1]: the last is the length of a row.
    lengths: Tensor  # [B]
    rows: Tensor  # 0, 1, ..., B - 1, B - 1

    def offsets(self, pitch: int) -> Tensor:
        """Among packed rows in which batch rows start `pitch` apart."""
        return torch.add(self.starts, self.rows, alpha=pitch)


@dataclass
class Mask:
    """What a model hands to its attention layers in place of a tensor."""

    ndim = 4  # Tells transformers that it is no padding mask.

    is_causal: bool = False
    window: tuple[int | None, int | None] = (None, None)
    align_bottom_right: bool = False
    queries: Span | None = None  # None is the whole of each row.
    keys: Span | None = None
    documents: Tensor | None = None  # The offsets of packed sequences, which replace those two.
    key_documents: Tensor | None = None  # Those of the keys, if they differ.
    groups: tuple[Tensor, Tensor] | None = None  # A query sees only keys with its own number.
    may_be_packed: bool = False  # Nothing has been said of padding or of documents.
    is_more_than_packed: bool = False  # It has padding or chunks.
    by_positions: "Mask | None" = field(default=None, repr=False)  # Kept for the later layers.

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        refuse_attention(_USED_AS_TENSOR)

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoTensorError(f"Kiln cannot compute this model's attention: {_USED_AS_TENSOR}")

    def within(self, query_groups: Tensor, key_groups: Tensor | None = None) -> "Mask":
        """With no `key_groups`, the keys are the queries, and each group is one run of them."""
        if key_groups is not None or not _may_wait():
            groups = query_groups, query_groups if key_groups is None else key_groups
            return replace(self, groups=groups, may_be_packed=False)
        starts = F.pad(query_groups.diff() != 0, (1, 0), value=True).flatten()
        offsets = F.pad(starts, (0, 1), value=True).nonzero().flatten()
        return replace(self, documents=offsets, may_be_packed=False)

    def packed_by(self, position_ids: Tensor) -> "Mask":
        """A sequence starts wherever the positions return to 0."""
        if torch.compiler.is_compiling():
            return self.within((position_ids == 0).cumsum(1))
        self.by_positions = self.by_positions or self.within((position_ids == 0).cumsum(1))
        return self.by_positions


def describe_mask(*, attention_mask: Any = None, **arguments: Any) -> Mask:
    """transformers' mask interface. `generate` passes back a result that it has made ahead."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    mask: Mask = _describe(padding=attention_mask, **arguments)
    return mask


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _describe(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    padding: Tensor | None,
    device: torch.device,
    **_: Any,
) -> Mask:
    """Takes the cheapest form that is exact.

    With no padding, that is the window alone, or the offsets of packed sequences. Padding at the
    ends of each row shortens its segment. Anything else needs groups, and so a mask_mod.
    """
    mask = Mask()
    groupings: list[Callable[[Tensor], Tensor]] = []
    _add_terms(mask_function, mask, groupings)
    is_banded = mask.is_causal or mask.window != (None, None)
    ahead = q_offset - kv_offset  # The key that is level with the first query.
    starts_level = isinstance(ahead, int) and ahead == 0
    mask.align_bottom_right = is_banded and not starts_level
    is_square = starts_level and q_length == kv_length
    mask.may_be_packed = mask.is_causal and is_square and padding is None and not groupings

    # A static cache has keys past the last query.
    zeros = torch.zeros(batch_size, dtype=torch.int64, device=device)
    ends = zeros + (ahead + q_length if mask.align_bottom_right else kv_length)
    if mask.align_bottom_right:
        mask.keys = _span(zeros, ends, kv_length)
    keys = torch.arange(kv_length, device=device)
    valid = None
    if padding is not None:
        valid = masking_utils.prepare_padding_mask(padding, kv_length, kv_offset)
        valid = valid[:, kv_offset : kv_offset + kv_length].bool() & (keys < ends[:, None])
        is_full = _may_wait() and starts_level and bool(valid.all())
        valid = None if is_full else valid
    if valid is not None:
        mask.is_more_than_packed = True
        if not groupings and (run := _one_run(valid, ends if mask.align_bottom_right else None)):
            mask.keys = _span(*run, kv_length)
            if is_banded and starts_level:
                first = run[0].clamp(max=q_length)
                mask.queries = _span(first, q_length - first, q_length)
            return mask
    if valid is None and not groupings:
        return mask

    def groups_at(positions: Tensor) -> Tensor:
        groups = zeros[:, None].expand(-1, len(positions))
        for grouping in groupings:
            groups = groups * 2**30 + grouping(positions)
        return groups

    query_groups = groups_at(torch.arange(q_length, device=device) + q_offset)
    if is_square and valid is None:
        return mask.within(query_groups)
    key_groups = groups_at(keys + kv_offset)
    return mask.within(
        query_groups, key_groups if valid is None else key_groups.where(valid, _NO_GROUP)
    )


def _add_terms(
    function: Callable[..., Any], mask: Mask, groupings: list[Callable[[Tensor], Tensor]]
) -> None:
    """A mask function is a tree of closures, each known by the function that made it."""
    name = getattr(function, "__qualname__", repr(function))
    is_known = getattr(function, "__module__", "") == masking_utils.__name__
    held = inspect.getclosurevars(function).nonlocals if is_known else {}

    def narrow(*sides: int | None) -> None:
        pairs = zip(mask.window, sides, strict=True)
        left, right = (min((n for n in pair if n is not None), default=None) for pair in pairs)
        mask.window = left, right

    match name.partition(".")[0] if is_known else None:
        case "and_masks":
            for each in held["mask_functions"]:
                _add_terms(each, mask, groupings)
        case "bidirectional_mask_function":
            pass
        case "causal_mask_function":
            mask.is_causal = True
        case "sliding_window_overlay":
            narrow(held["sliding_window"] - 1, None)
        case "sliding_window_bidirectional_overlay":
            narrow(held["sliding_window"], held["sliding_window"])
        case "packed_sequence_mask_function":
            groupings.append(lambda positions: held["packed_sequence_mask"][:, positions])
        case "chunked_overlay":
            padding, size = held["left_padding"][:, None], held["chunk_size"]
            groupings.append(lambda positions: (positions - padding) // size)
            mask.is_more_than_packed = True
        case _:
            refuse_attention(f"its mask has the term {name}, which Kiln cannot express")


def _one_run(valid: Tensor, ends: Tensor | None) -> tuple[Tensor, Tensor] | None:
    """The starts and lengths, if each row's valid keys are adjacent, and reach any `ends`."""
    if not _may_wait():
        return None
    lengths = valid.sum(1)
    starts = valid.int().argmax(1) if ends is None else ends - lengths
    positions = torch.arange(valid.shape[1], device=valid.device) - starts[:, None]
    in_run = (positions >= 0) & (positions < lengths[:, None])
    return (starts, lengths) if torch.equal(valid, in_run) else None


def _span(starts: Tensor, lengths: Tensor, row_length: int) -> Span:
    rows = torch.arange(len(starts) + 1, device=starts.device).clamp(max=len(starts) - 1)
    return Span(F.pad(starts, (0, 1), value=row_length), lengths, rows)


def _may_wait() -> bool:
    """For the GPU, as reading a tensor does."""
    if torch.compiler.is_compiling():
        return False
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
