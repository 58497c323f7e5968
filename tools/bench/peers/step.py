"""A whole training step of examples/recommender.py, and small jagged calls, on the wall clock."""

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from attention import causal_varlen
from harness import Case, Contender, Work
from kiln.torch import jagged, packed

ITEMS, WIDTH, HEADS, LAYERS, USERS, LONGEST = 32768, 256, 4, 4, 256, 200

_EXAMPLE = Path(__file__).resolve().parents[3] / "examples/recommender.py"


def _step_cases() -> Iterator[Case]:
    example = runpy.run_path(str(_EXAMPLE))
    model = example["Recommender"](ITEMS, WIDTH, HEADS, LAYERS, LONGEST).cuda().bfloat16()
    ids, offsets = next(example["batches"](ITEMS, USERS, LONGEST, "cuda"))
    # PyTorch gets its positions and targets for nothing, as from a data loader.
    histories = ids.split(offsets.diff().tolist())
    positions = torch.cat([torch.arange(len(each)) for each in histories]).cuda()
    targets = torch.cat([F.pad(each, (0, 1), value=-100)[1:] for each in histories])
    attend = causal_varlen(offsets, LONGEST)

    def pytorchs(ids: Tensor, offsets: Tensor) -> Tensor:
        x = F.embedding(ids, model.items) + F.embedding(positions, model.positions)
        return F.cross_entropy(F.linear(model.encode(x, attend), model.items), targets)

    def step(loss_of: Callable[[Tensor, Tensor], Tensor]) -> Work:
        return lambda: torch.autograd.grad(loss_of(ids, offsets), list(model.parameters()))

    ways: dict[str, Any] = {"eager": lambda f: f, "compiled": torch.compile}
    for name, wrap in ways.items():
        contenders = [
            Contender("varlen_attn", step(wrap(pytorchs))),
            Contender("Kiln", step(wrap(model))),
        ]
        yield Case(f"recommender's step, {name}", f"{len(ids)} tokens", contenders, calls=10)


def _call_cases() -> Iterator[Case]:
    offsets = torch.arange(0, 257, 32, device="cuda", dtype=torch.int32)
    values = torch.randn(256, WIDTH, device="cuda").bfloat16()
    leaf, heads = values.clone().requires_grad_(), values.view(256, HEADS, -1)
    x = torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=32, max_seqlen=32)
    vectors = values[:8, None]

    def case(task: str, routes: dict[str, Work]) -> Case:
        contenders = [Contender(name, work) for name, work in routes.items()]
        return Case(f"small {task}", "8 segments of 32 x 256", contenders, calls=200)

    def with_backward(softmax: Callable[[Tensor], Tensor]) -> Work:
        return lambda: torch.autograd.grad(softmax(leaf), leaf, values)

    softmaxes: dict[str, Callable[[Tensor], Tensor]] = {
        "dense": lambda given: torch.softmax(given, 1),
        "Kiln": lambda given: packed.softmax(given, offsets),
    }
    yield case("packed softmax", {n: functools.partial(f, values) for n, f in softmaxes.items()})
    yield case("packed softmax and backward", {n: with_backward(f) for n, f in softmaxes.items()})
    attentions: dict[str, Work] = {
        "varlen_attn": functools.partial(causal_varlen(offsets, 32), heads, heads, heads),
        "Kiln": lambda: packed.attention(heads, heads, heads, offsets, is_causal=True),
    }
    yield case("packed attention", _flash_attention_4(heads, offsets) | attentions)
    yield case(
        "nested softmax", {"PyTorch": lambda: x.softmax(1), "Kiln": lambda: jagged.softmax(x, 1)}
    )
    for task, y in (("nested add", x), ("nested add of a vector to each segment", vectors)):
        ours = functools.partial(jagged.pointwise, "x + y", x=x, y=y)
        yield case(task, {"PyTorch": functools.partial(torch.add, x, y), "Kiln": ours})


def _flash_attention_4(heads: Tensor, offsets: Tensor) -> dict[str, Work]:
    try:
        from flash_attn.cute import flash_attn_varlen_func
    except ImportError:
        return {}
    segments = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets, "causal": True}
    return {"FlashAttention-4": lambda: flash_attn_varlen_func(heads, heads, heads, **segments)}


def cases() -> Iterator[Case]:
    yield from _call_cases()
    yield from _step_cases()
