"""FlashAttention's interface, on Kiln's attention. See docs/attention.md."""

from typing import Any

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch import packed
from kiln.torch._schema import check_tensor


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = True,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """As FlashAttention-2's, with FlashAttention-4's last four keywords.

    The masks align the last query with the last key. Kiln needs no maximum lengths.
    """
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, tensor)
    if q.ndim != 3:
        raise ArgumentError(f"q has shape {list(q.shape)}, but must be [rows, heads, size]")
    if block_table is not None:
        if seqused_k is None and cu_seqlens_k is not None:
            seqused_k = cu_seqlens_k.diff()
        cu_seqlens_k = None
    elif cu_seqlens_k is None:
        raise ArgumentError("cu_seqlens_k must be given, unless there is a block_table")
    if return_attn_probs and dropout_p:
        raise ArgumentError("return_attn_probs needs a dropout_p of 0, as Kiln stores no weights")
    if not isinstance(window_size, tuple | list) or len(window_size) != 2:
        raise ArgumentError(f"window_size is {window_size!r}, but must be a pair: (left, right)")
    left, right = (None if side is None or side < 0 else side for side in window_size)
    if alibi_slopes is not None:
        _check_slopes(alibi_slopes, len(cu_seqlens_q) - 1, q.shape[1])
    score_mod, captures = score_mod_for(softcap, alibi_slopes)
    attend: Any = packed.attention
    results = attend(
        *(q, k, v, cu_seqlens_q, cu_seqlens_k),
        lengths=seqused_q,
        kv_lengths=seqused_k,
        page_table=block_table,
        score_mod=score_mod,
        captures=captures,
        scale=softmax_scale,
        is_causal=causal,
        window=(left, right),
        align_bottom_right=True,
        dropout_p=dropout_p,
        sinks=learnable_sink,
        deterministic=deterministic,
        return_lse=return_lse or return_attn_probs,
    )
    if not (return_lse or return_attn_probs):
        return results
    out, lse = results
    return (out, lse.T, q.new_empty(0)) if return_attn_probs else (out, lse.T)


def score_mod_for(
    softcap: float | None, slopes: Tensor | None = None
) -> tuple[str | None, dict[str, Tensor | float]]:
    """The expression that caps each score and then adds ALiBi's bias, with its captures."""
    score = "score"
    captures: dict[str, Tensor | float] = {}
    if softcap:
        if not 0 < softcap < torch.inf:
            raise ArgumentError(f"softcap is {softcap}, but must be 0, or positive and finite")
        score, captures["cap"] = "cap * tanh(score / cap)", float(softcap)
    if slopes is not None:
        slope = "slopes[head]" if slopes.ndim == 1 else "slopes[batch, head]"
        score += f" - {slope} * abs(float(kv_idx - (q_idx + (kv_len - q_len))))"
        captures["slopes"] = slopes
    return score if captures else None, captures


def _check_slopes(slopes: Tensor, segments: int, heads: int) -> None:
    check_tensor("alibi_slopes", slopes)
    if slopes.shape not in ((heads,), (segments, heads)):
        raise ArgumentError(
            f"alibi_slopes has shape {list(slopes.shape)}, but must be [{heads}] or "
            f"[{segments}, {heads}]"
        )
