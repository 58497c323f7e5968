"""A server's decode step: attention over a cache, and the head with sampling."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln.torch
from harness import Case, Contender, copy_of
from kiln.torch import packed

# Classes and features of GPT-2's and SmolLM's heads, and of Qwen3-0.6B's and Llama-3-8B's.
HEADS = ((50304, 512), (49152, 576), (151936, 1024), (128256, 4096))


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _offsets(lengths: Tensor) -> Tensor:
    return F.pad(lengths.cumsum(0), (1, 0)).int()


def _paged(lengths: Tensor, page_size: int, *packed_rows: Tensor) -> list[Tensor]:
    """A table of pages in random order, and then the pages of each operand."""
    counts = (lengths + page_size - 1) // page_size
    used = torch.arange(int(counts.max()), device="cuda") < counts[:, None]
    table = torch.zeros_like(used, dtype=torch.int32)
    table[used] = torch.randperm(int(counts.sum()), device="cuda", dtype=torch.int32)
    slots = (table[..., None] * page_size + torch.arange(page_size, device="cuda")).flatten(1)
    slots = slots[torch.arange(slots.shape[1], device="cuda") < lengths[:, None]]
    pools = [each.new_zeros(int(counts.sum()) * page_size, *each.shape[1:]) for each in packed_rows]
    for pool, each in zip(pools, packed_rows, strict=True):
        pool[slots] = each
    return [table, *(pool.unflatten(0, (-1, page_size)) for pool in pools)]


def _flash4(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> list[Tensor]:
    from flash_attn import cute

    return [cute.flash_attn_varlen_func(query, key, value, causal=True, **options)[0]]


def _attention_case(segments: int, keys: int, heads: int, kv_heads: int, size: int) -> Case:
    lengths = torch.randint(keys // 2, keys * 3 // 2, (segments,), device="cuda", dtype=torch.int32)
    if segments <= 2:
        lengths.fill_(keys)
    offsets, kv_offsets = _offsets(torch.ones_like(lengths)), _offsets(lengths)
    query = _random(segments, heads, size)
    key, value = (_random(int(kv_offsets[-1]), kv_heads, size) for _ in range(2))

    @functools.cache
    def exact() -> list[Tensor]:
        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            scores: Tensor = (
                q.view(kv_heads, -1, size).double() @ k.permute(1, 2, 0).double() / size**0.5
            )
            return (scores.softmax(-1) @ v.transpose(0, 1).double()).view(heads, size)

        splits = lengths.tolist()
        return [torch.stack(list(map(attend, query, key.split(splits), value.split(splits))))]

    def ours(*arguments: Any, **options: Any) -> list[Tensor]:
        return [packed.attention(*arguments, is_causal=True, align_bottom_right=True, **options)]

    varlen = {"cu_seqlens_q": offsets, "cu_seqlens_k": kv_offsets, "max_seqlen_q": 1}
    routes = {
        "FlashAttention-4": functools.partial(
            _flash4, query, key, value, **varlen, max_seqlen_k=int(lengths.max())
        ),
        "Kiln": functools.partial(ours, query, key, value, offsets, kv_offsets),
    }
    for page_size in (16, 256):
        table, *pools = _paged(lengths, page_size, key, value)
        routes[f"Kiln, pages of {page_size}"] = functools.partial(
            ours, query, *pools, offsets, page_table=table, kv_lengths=lengths
        )
    contenders = [Contender(name, route, exact) for name, route in routes.items()]
    shape = f"{segments} x {keys} keys, {heads} on {kv_heads} heads of {size}"
    return Case("decoding", shape, [Contender("copy", copy_of(2 * key.nbytes)), *contenders])


def attention_cases() -> Iterator[Case]:
    yield _attention_case(128, 4000, 32, 8, 128)
    yield _attention_case(2, 100000, 32, 8, 128)
    yield _attention_case(64, 8000, 64, 4, 128)
    yield _attention_case(128, 4000, 64, 8, 64)
    yield _attention_case(8, 2000, 32, 8, 128)


def _gumbel_max(hidden: Tensor, weight: Tensor) -> Tensor:
    logits = F.linear(hidden, weight).float() / 0.8
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)


def head_cases() -> Iterator[Case]:
    compiled = torch.compile(_gumbel_max, dynamic=True)
    for classes, features in HEADS:
        weight = _random(classes, features) * (2 / features**0.5)
        for rows in (1, 32, 256):
            head = _random(rows, features), weight
            seed = torch.randint(classes, (rows,), device="cuda")
            loss = functools.partial(kiln.torch.linear_cross_entropy, *head, seed, reduction="none")
            draw = functools.partial(kiln.torch.linear_sample, *head, temperature=0.8, seed=seed)
            routes = {
                "cuBLAS": functools.partial(F.linear, *head),
                "Kiln, a token's log-probability": loss,
                "Kiln, the best 20": functools.partial(loss, top_k=20, returns="top_classes"),
                "Kiln, sampling": draw,
                "torch.compile, sampling": functools.partial(compiled, *head),
                "Kiln, with top-k and top-p": functools.partial(draw, top_k=50, top_p=0.9),
                "Kiln, with top-p": functools.partial(draw, top_p=0.9),
            }
            contenders = [Contender(*route) for route in routes.items()]
            yield Case("head", f"{rows} x {features} x {classes}", contenders)
