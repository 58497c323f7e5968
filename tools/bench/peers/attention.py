"""Attention beside FlashAttention-4, cuDNN and PyTorch's varlen_attn, which is FlashAttention-2."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn

from harness import Case, Contender
from jagged import typical_lengths
from kiln.torch import packed
from linear_options import on_route

# The reference takes one segment at a time, so errors are those of the first few rows' segments, in
# the first group of heads.
CHECKED_ROWS = 4096

Route = Callable[..., Tensor]  # From Q, K and V to the output.
Modify = Callable[[Tensor, Tensor], Tensor]  # Takes the scores, and each key's lead on each query.


@dataclass
class Shape:
    name: str
    lengths: Tensor
    heads: int
    kv_heads: int
    size: int
    is_causal: bool = True
    value_size: int = 0

    def __post_init__(self) -> None:
        self.offsets = F.pad(self.lengths.cumsum(0), (1, 0)).int().cuda()
        self.longest = int(self.lengths.max())
        self.checked = self.lengths[
            : int((self.lengths.cumsum(0) < CHECKED_ROWS).sum()) + 1
        ].tolist()

    def __str__(self) -> str:
        sizes = f"{self.size} and {self.value_size}" if self.value_size else self.size
        mask = "" if self.is_causal else ", not causal"
        return f"{self.name}, {self.heads} on {self.kv_heads} heads of {sizes}{mask}"

    def tensors(self) -> list[Tensor]:
        """Q, K, V and the output's gradient."""
        heads = self.heads, self.kv_heads, self.kv_heads, self.heads
        sizes = [self.size] * 2 + [self.value_size or self.size] * 2
        rows = int(self.lengths.sum())
        shapes = zip(heads, sizes, strict=True)
        return [torch.randn(rows, *each, device="cuda", dtype=torch.bfloat16) for each in shapes]

    def checked_part(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [each[: sum(self.checked), : each.shape[1] // self.kv_heads] for each in tensors]


def _documents(segments: int, mean: int) -> Tensor:
    shares = (0.6 * torch.randn(segments, generator=torch.Generator().manual_seed(1))).exp()
    return (shares / shares.mean() * mean).long()


def shapes() -> Iterator[Shape]:
    yield Shape("short", typical_lengths(), 8, 8, 128)
    yield Shape("short", typical_lengths() // 2 + 1, 8, 8, 64, is_causal=False)
    for heads in ((32, 8, 128), (32, 32, 96), (14, 2, 64)):
        yield Shape("packed", _documents(22, 1500), *heads)
    yield Shape("8 x 4096", torch.full((8,), 4096), 32, 32, 64)
    yield Shape("4 x 8192", torch.full((4,), 8192), 32, 8, 128)
    yield Shape("4 x 4096", torch.full((4,), 4096), 16, 16, 128, is_causal=False)
    yield Shape("4 x 4096", torch.full((4,), 4096), 16, 16, 192, value_size=128)
    yield Shape("4 x 4096", torch.full((4,), 4096), 16, 8, 256)


def kiln_route(shape: Shape, **options: Any) -> Route:
    attend: Any = packed.attention
    return lambda *qkv: attend(*qkv, shape.offsets, is_causal=shape.is_causal, **options)


def flash4_route(shape: Shape, **options: Any) -> Route:
    """It takes segments of one length as a dense batch, which is faster."""

    def route(*qkv: Tensor) -> Tensor:
        from flash_attn import cute

        options["causal"] = shape.is_causal
        if shape.lengths.min() == shape.longest:
            dense = (each.unflatten(0, (-1, shape.longest)) for each in qkv)
            return cute.flash_attn_func(*dense, **options)[0].flatten(0, 1)  # type: ignore[no-any-return]
        segments = {"cu_seqlens_q": shape.offsets, "cu_seqlens_k": shape.offsets}
        longest = {"max_seqlen_q": shape.longest, "max_seqlen_k": shape.longest}
        return cute.flash_attn_varlen_func(*qkv, **segments, **longest, **options)[0]  # type: ignore[no-any-return]

    return route


def cudnn_route(shape: Shape) -> Route:
    """Only for segments of one length."""

    def route(*qkv: Tensor) -> Tensor:
        q, k, v = (each.unflatten(0, (-1, shape.longest)).transpose(1, 2) for each in qkv)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = F.scaled_dot_product_attention(
                q, k, v, is_causal=shape.is_causal, enable_gqa=True
            )
        return out.transpose(1, 2).flatten(0, 1)

    return route


def causal_varlen(offsets: Tensor, longest: int) -> Route:
    offsets = offsets.int()
    has_flag = "is_causal" in inspect.signature(varlen_attn).parameters
    causal: dict[str, Any] = {"is_causal": True} if has_flag else {"window_size": (-1, 0)}
    route: Any = varlen_attn
    return lambda *qkv: route(*qkv, offsets, offsets, longest, longest, **causal)


def _exact(shape: Shape, modify: Modify) -> Route:
    def attend(*qkv: Tensor) -> Tensor:
        q, k, v = (each.transpose(0, 1) for each in qkv)
        positions = torch.arange(q.shape[1], device="cuda")
        ahead = positions - positions[:, None]
        scores = modify(q @ k.mT / shape.size**0.5, ahead)
        if shape.is_causal:
            scores = scores.masked_fill(ahead > 0, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(0, 1)

    return lambda *qkv: torch.cat(list(map(attend, *(each.split(shape.checked) for each in qkv))))


def _run(route: Route, grad: bool, tensors: Sequence[Tensor]) -> list[Tensor]:
    *qkv, upstream = tensors
    leaves = [each.detach().requires_grad_(grad) for each in qkv]
    out = route(*leaves)
    return [out.detach(), *(torch.autograd.grad(out, leaves, upstream) if grad else ())]


class Contest:
    """Makes the contenders of one shape, with or without gradients."""

    def __init__(self, shape: Shape, grad: bool) -> None:
        self.shape, self.grad, self.tensors = shape, grad, shape.tensors()
        self.exact = functools.cache(self._exact)

    def _exact(self, modify: Modify | None) -> list[Tensor]:
        wide = [each.double() for each in self.shape.checked_part(self.tensors)]
        return _run(_exact(self.shape, modify or (lambda scores, _: scores)), self.grad, wide)

    def contender(self, name: str, route: Route, modify: Modify | None = None) -> Contender:
        def work() -> list[Tensor]:
            return self.shape.checked_part(_run(route, self.grad, self.tensors))

        return Contender(name, work, functools.partial(self.exact, modify))

    def case(self, task: str, contenders: list[Contender]) -> Case:
        return Case(task + " and its gradients" * self.grad, str(self.shape), contenders)


def cases() -> Iterator[Case]:
    for shape in shapes():
        for grad in (False, True):
            routes = {"Kiln": kiln_route(shape), "FlashAttention-4": flash4_route(shape)}
            if shape.lengths.min() == shape.longest:
                routes["cuDNN"] = cudnn_route(shape)
            if grad:
                routes["Kiln, unordered"] = kiln_route(shape, deterministic=False)
                routes["FlashAttention-4, deterministic"] = flash4_route(shape, deterministic=True)
            contest = Contest(shape, grad)
            yield contest.case("attention", [contest.contender(*each) for each in routes.items()])


def score_cases() -> Iterator[Case]:
    """What score functions cost. The slopes and the table get no gradient."""
    slopes = 2 ** -torch.arange(1.0, 9, device="cuda")
    table = torch.randn(8, 128, device="cuda")
    mods: dict[str, tuple[str, dict[str, Any], Modify]] = {
        "Kiln, ALiBi": (
            "score + slopes[head] * (kv_idx - q_idx)",
            {"slopes": slopes},
            lambda scores, ahead: scores + slopes[0] * ahead,
        ),
        "Kiln, softcap": (
            "cap * tanh(score / cap)",
            {"cap": 30.0},
            lambda scores, _: 30 * (scores / 30).tanh(),
        ),
        "Kiln, position table": (
            "score + table[head, clamp(q_idx - kv_idx, 0, 127)]",
            {"table": table},
            lambda scores, ahead: scores + table[0, (-ahead).clamp(0, 127)],
        ),
    }
    for name, lengths in (("short", typical_lengths()), ("4 x 8192", torch.full((4,), 8192))):
        shape = Shape(name, lengths, 8, 8, 128)
        for grad in (False, True):
            contest = Contest(shape, grad)
            contenders = [contest.contender("Kiln", kiln_route(shape))]
            for mod, (score_mod, captures, modify) in mods.items():
                route = kiln_route(shape, score_mod=score_mod, captures=captures)
                contenders.append(contest.contender(mod, route, modify))
            yield contest.case("attention with score functions", contenders)


def portable_cases() -> Iterator[Case]:
    """The main loop of every other GPU."""
    for name, lengths, heads, size in (
        ("short", typical_lengths(), 8, 128),
        ("packed", _documents(22, 1500), 16, 128),
        ("8 x 4096", torch.full((8,), 4096), 16, 64),
        ("4 x 8192", torch.full((4,), 8192), 8, 128),
    ):
        shape = Shape(name, lengths, heads, heads, size)
        for grad in (False, True):
            contest = Contest(shape, grad)
            ours = contest.contender("Kiln, portable", kiln_route(shape))
            ours.work = on_route("portable", ours.work)
            theirs = contest.contender("varlen_attn", causal_varlen(shape.offsets, shape.longest))
            yield contest.case("portable attention", [theirs, ours])
