"""Jagged products and attention, beside PyTorch's fastest routes to the same results."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from harness import Case, Contender, copy_of
from jagged import ROWS, WIDTH, Batch, typical_batch
from kiln.torch import jagged

HEADS, HEAD_SIZE = 8, 128

# The references take one segment at a time, so errors are those of the first few.
CHECKED_SEGMENTS = 64

Route = Callable[..., Tensor]  # From the values of its operands to those of its result.


def _random(*shape: int, scale: float = 1) -> Tensor:
    return (scale * torch.randn(shape, device="cuda")).bfloat16()


def _nested(batch: Batch, values: Tensor) -> Tensor:
    return torch.nested.nested_tensor_from_jagged(
        values, batch.offsets, min_seqlen=batch.shortest, max_seqlen=batch.longest
    )


def _grouped_mm(batch: Batch, matrices: Tensor) -> Callable[[], list[Tensor]]:
    """It takes fewer than 1024 groups, so it gets several calls, whose results stay apart."""
    calls = []
    for part in torch.arange(len(matrices)).chunk(len(matrices) // 1024 + 1):
        first, end = int(part[0]), int(part[-1]) + 1
        offsets = batch.offsets[first : end + 1]
        rows = batch.values[int(offsets[0]) : int(offsets[-1])]
        calls.append((rows, matrices[first:end], (offsets[1:] - offsets[0]).int()))
    return lambda: [F.grouped_mm(rows, each, offs=ends) for rows, each, ends in calls]


def _product_cases(batch: Batch) -> Iterator[Case]:
    x, values = batch.nested, batch.values
    matrices = _random(len(batch.lengths), WIDTH, WIDTH, scale=WIDTH**-0.5)
    pieces = values.split(batch.lengths.tolist())
    shape = f"{ROWS} x {WIDTH}"

    def case(task: str, routes: dict[str, Route], exact: Route, moved_bytes: int) -> Case:
        def listed(route: Route) -> Callable[[], Sequence[Tensor]]:
            return lambda: [route()]

        reference = functools.cache(listed(exact))
        contenders = [Contender(name, listed(route), reference) for name, route in routes.items()]
        return Case(task, shape, [*contenders, Contender("copy", copy_of(moved_bytes))])

    own = case(
        "jagged: each segment times its matrix",
        {
            "Kiln": lambda: jagged.matmul(x, matrices).values(),
            "PyTorch": lambda: (x @ matrices).values(),
        },
        lambda: torch.cat([a.double() @ b.double() for a, b in zip(pieces, matrices, strict=True)]),
        2 * values.nbytes + matrices.nbytes,
    )
    own.contenders.insert(0, Contender("grouped_mm", _grouped_mm(batch, matrices)))
    yield own
    other = _nested(batch, _random(ROWS, WIDTH))
    others = other.values().split(batch.lengths.tolist())
    yield case(
        "jagged: contracting the ragged axis",
        {"PyTorch": lambda: x.mT @ other, "Kiln": lambda: jagged.matmul(x.mT, other)},
        lambda: torch.stack(
            [a.double().T @ b.double() for a, b in zip(pieces, others, strict=True)]
        ),
        2 * values.nbytes + matrices.nbytes,
    )
    weight, bias = matrices[0], _random(WIDTH)
    yield case(
        "jagged: linear",
        {
            "cuBLAS": lambda: F.linear(values, weight, bias),
            "Kiln": lambda: jagged.linear(x, weight, bias).values(),
        },
        lambda: F.linear(values.double(), weight.double(), bias.double()),
        2 * values.nbytes,
    )


def _per_row_case(batch: Batch) -> Case:
    """Each row is a square matrix."""
    side = math.isqrt(WIDTH)
    a, b = batch.values.view(-1, side, side), _random(ROWS, side, side)
    x, y = _nested(batch, a), _nested(batch, b)
    exact = functools.cache(lambda: [a.double() @ b.double()])
    contenders = [
        Contender("PyTorch", lambda: [(x @ y).values()], exact),
        Contender("Kiln", lambda: [jagged.matmul(x, y).values()], exact),
        Contender("copy", copy_of(3 * a.nbytes)),
    ]
    return Case("jagged: a product for each row", f"{ROWS} x {side} x {side}", contenders)


def _on_nested(batch: Batch, attend: Route, **options: Any) -> Route:
    def route(*values: Tensor) -> Tensor:
        operands = (_nested(batch, each).transpose(1, 2) for each in values)
        return attend(*operands, is_causal=True, **options).transpose(1, 2).values()

    return route


def causal_varlen(offsets: Tensor, longest: int) -> Route:
    offsets = offsets.int()
    has_flag = "is_causal" in inspect.signature(varlen_attn).parameters
    causal: dict[str, Any] = {"is_causal": True} if has_flag else {"window_size": (-1, 0)}
    route: Any = varlen_attn
    return lambda *qkv: route(*qkv, offsets, offsets, longest, longest, **causal)


def _exact(batch: Batch, modify: Callable[[Tensor, Tensor], Tensor]) -> Route:
    """`modify` takes the scores, and each key's position less each query's."""

    def attend(*qkv: Tensor) -> Tensor:
        q, k, v = (each.transpose(0, 1) for each in qkv)
        positions = torch.arange(q.shape[1], device="cuda")
        ahead = positions - positions[:, None]
        scores = modify(q @ k.mT / HEAD_SIZE**0.5, ahead).masked_fill(ahead > 0, -torch.inf)
        return (scores.softmax(-1) @ v).transpose(0, 1)

    lengths = batch.lengths[:CHECKED_SEGMENTS].tolist()
    return lambda *qkv: torch.cat(list(map(attend, *(each.split(lengths) for each in qkv))))


def _attention_cases(batch: Batch) -> Iterator[Case]:
    tensors = [_random(ROWS, HEADS, HEAD_SIZE) for _ in range(4)]
    checked = int(batch.offsets[CHECKED_SEGMENTS])
    slopes = 2 ** -torch.arange(1.0, HEADS + 1, device="cuda")

    def run(route: Route, grad: bool, *given: Tensor) -> Sequence[Tensor]:
        *qkv, upstream = given
        leaves = [each.detach().requires_grad_(grad) for each in qkv]
        out = route(*leaves)
        results = [out.detach(), *(torch.autograd.grad(out, leaves, upstream) if grad else ())]
        return [each[:checked] for each in results]

    table = torch.randn(HEADS, 128, device="cuda")

    def flex(score_mod: str, **captures: Tensor | float) -> Route:
        return _on_nested(batch, jagged.flex_attention, score_mod=score_mod, captures=captures)

    plain = _exact(batch, lambda scores, _: scores)
    routes = {
        "varlen_attn": (causal_varlen(batch.offsets, batch.longest), plain, None),
        "PyTorch": (_on_nested(batch, F.scaled_dot_product_attention), plain, None),
        "Kiln": (_on_nested(batch, jagged.scaled_dot_product_attention), plain, None),
        "Kiln, ALiBi": (
            flex("score + slopes[head] * (kv_idx - q_idx)", slopes=slopes),
            _exact(batch, lambda scores, ahead: scores + slopes[:, None, None] * ahead),
            "Kiln",
        ),
        "Kiln, softcap": (
            flex("cap * tanh(score / cap)", cap=30.0),
            _exact(batch, lambda scores, _: 30 * (scores / 30).tanh()),
            "Kiln",
        ),
        "Kiln, position table": (
            flex("score + table[head, clamp(q_idx - kv_idx, 0, 127)]", table=table),
            _exact(batch, lambda scores, ahead: scores + table[:, (-ahead).clamp(0, 127)]),
            "Kiln",
        ),
    }
    wide = [each[:checked].double() for each in tensors]
    for task, grad in (("attention", False), ("attention and its gradients", True)):
        contenders = [
            Contender(
                name,
                functools.partial(run, route, grad, *tensors),
                functools.partial(run, exact, grad, *wide),
                baseline,
            )
            for name, (route, exact, baseline) in routes.items()
        ]
        yield Case(f"jagged: {task}", f"{ROWS} x {HEADS} x {HEAD_SIZE}", contenders)


def cases() -> Iterator[Case]:
    batch = typical_batch()
    yield from _product_cases(batch)
    yield _per_row_case(batch)
    yield from _attention_cases(batch)
