"""Jagged products, beside PyTorch's fastest routes to the same results."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from harness import Case, Contender, copy_of
from jagged import ROWS, WIDTH, Batch, typical_batch
from kiln.torch import jagged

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


def cases() -> Iterator[Case]:
    batch = typical_batch()
    yield from _product_cases(batch)
    yield _per_row_case(batch)
