"""attn_implementation="kiln". See docs/trainers.md."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from kiln.torch import packed
from kiln.torch._flash_attn import score_mod_for
from kiln.torch._jagged_ops.autocast import narrowed
from kiln.transformers._errors import refuse_attention
from kiln.transformers._mask import Mask, Span, describe_mask

# Arguments by which some models change or read the weights.
_REFUSED = ("position_bias", "head_mask", "indices", "block_indices", "cache")


def register() -> None:
    AttentionInterface.register("kiln", _attend)
    AttentionMaskInterface.register("kiln", describe_mask)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    """The operands are [batch, heads, length, size], the result [batch, length, heads, size]."""
    config = getattr(module, "config", None)
    if arguments.get("output_attentions", getattr(config, "output_attentions", False)):
        refuse_attention("output_attentions is set, but Kiln never stores the weights")
    for name in _REFUSED:
        if arguments.get(name) is not None:
            refuse_attention(f"its attention takes {name}")
    mask = _complete(attention_mask, module, query, key, arguments)
    batch, _, length, _ = query.shape
    key, value = narrowed(key), narrowed(value)  # Converting an overlapping view would enlarge it.
    score_mod, captures = score_mod_for(softcap)
    if mask.groups is not None:
        captures["of_query"], captures["of_key"] = (each.to(query.device) for each in mask.groups)

    # A cache has its heads outermost. Only a forward call can read it where it is.
    is_differentiated = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, s_aux)
    )
    in_place = mask.documents is None and not is_differentiated
    in_place = in_place and key.is_contiguous() and value.is_contiguous()
    pack = _overlapping_rows if in_place else _rows
    offsets, lengths = _segments(mask, mask.queries, query, length)
    pitch = key.shape[2] * (key.shape[1] if in_place else 1)
    kv_offsets, kv_lengths = _segments(mask, mask.keys, key, pitch)
    if mask.key_documents is not None:
        kv_offsets = mask.key_documents.to(key.device)
    out = packed.attention(
        *(_rows(query), pack(key), pack(value)),
        offsets=offsets,
        kv_offsets=kv_offsets,
        lengths=lengths,
        kv_lengths=kv_lengths,
        score_mod=score_mod,
        mask_mod=mask.groups and "of_query[batch, q_idx] == of_key[batch, kv_idx]",
        captures=captures,
        scale=scaling,
        is_causal=mask.is_causal,
        window=mask.window,
        align_bottom_right=mask.align_bottom_right,
        dropout_p=dropout,
        sinks=s_aux,
    )
    return out.unflatten(0, (batch, length)), None


def _complete(
    mask: Mask | Tensor | None,
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    arguments: dict[str, Any],
) -> Mask:
    """The mask, with what only the layer's arguments say."""
    if mask is None:
        is_causal = arguments.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        reach = None if (size := arguments.get("sliding_window")) is None else size - 1
        mask = Mask(bool(is_causal), (reach, reach), align_bottom_right=True)
    if not isinstance(mask, Mask):
        refuse_attention(
            f"its attention_mask has shape {list(mask.shape)}, but must be [batch, length]"
        )
    if (offsets := arguments.get("cu_seq_lens_q")) is not None:
        if query.shape[2] != key.shape[2]:
            refuse_attention("cu_seq_lens_q is given, but there are cached keys")
        if mask.is_more_than_packed:
            refuse_attention("cu_seq_lens_q is given together with padding or chunks")
        of_keys = arguments.get("cu_seq_lens_k")
        return Mask(mask.is_causal, mask.window, True, documents=offsets, key_documents=of_keys)
    # Only some models look for packed sequences, and only if there is no cache, even an empty one.
    positions = arguments.get("position_ids")
    if mask.may_be_packed and positions is not None and positions.shape[1:] == query.shape[2:3]:
        return mask.packed_by(positions.expand(len(query), -1))
    return mask


def _segments(
    mask: Mask, span: Span | None, operand: Tensor, pitch: int
) -> tuple[Tensor, Tensor | None]:
    """The offsets and lengths, for packed rows in which batch rows start `pitch` apart."""
    batch, _, length, _ = operand.shape
    if mask.documents is not None:
        return mask.documents.to(operand.device), None
    if span is not None:
        return span.offsets(pitch).to(operand.device), span.lengths.to(operand.device)
    offsets = torch.arange(0, (batch + 1) * pitch, pitch, device=operand.device)
    if pitch == length:
        return offsets, None
    return offsets.clamp(max=(batch - 1) * pitch + length), offsets.new_full((batch,), length)


def _rows(operand: Tensor) -> Tensor:
    return operand.transpose(1, 2).flatten(0, 1)


def _overlapping_rows(operand: Tensor) -> Tensor:
    """A view in which batch row b starts at row b * heads * length. The rows between are holes."""
    _, heads, length, _ = operand.shape
    windows = operand.flatten(0, 2).unfold(0, (heads - 1) * length + 1, 1)
    return windows[..., ::length].transpose(1, 2)
