"""Jagged operators beside a copy that moves as many bytes, and beside PyTorch's own."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from harness import Case, Contender, copy_of
from kiln.torch import jagged, packed

SEGMENTS, ROWS, WIDTH = 2048, 485763, 256


def _typical_shares() -> Tensor:
    """exp(N(5, 1)) clamped to 1..4096, as of users' histories."""
    generator = torch.Generator().manual_seed(0)
    return (5 + torch.randn(SEGMENTS, generator=generator)).exp().long().clamp(1, 4096)


def _scaled(shares: Tensor, rows: int) -> Tensor:
    """Lengths in these proportions that add up to `rows`."""
    ends = (shares.double().cumsum(0) * rows / shares.sum()).round().long()
    return ends.diff(prepend=ends.new_zeros(1))


def typical_lengths() -> Tensor:
    return _scaled(_typical_shares(), ROWS)


@dataclass
class Batch:
    name: str
    lengths: Tensor
    width: int

    def __post_init__(self) -> None:
        self.shortest, self.longest = map(int, self.lengths.aminmax())
        self.lengths = self.lengths.cuda()
        self.offsets = F.pad(self.lengths.cumsum(0), (1, 0))
        self.values = torch.randn(int(self.offsets[-1]), self.width, device="cuda").bfloat16()
        self.vectors = torch.randn(len(self.lengths), 1, self.width, device="cuda").bfloat16()
        self.nested = torch.nested.nested_tensor_from_jagged(
            self.values, self.offsets, min_seqlen=self.shortest, max_seqlen=self.longest
        )

    def fold(self, values: Tensor, how: str) -> Tensor:
        """For the references: one row for each segment."""
        return torch.segment_reduce(values, how, offsets=self.offsets, unsafe=True)

    def spread(self, rows: Tensor) -> Tensor:
        return rows.repeat_interleave(self.lengths, 0)

    def exact_softmax(self) -> Tensor:
        exponentials = self.values.double().exp()
        return exponentials / self.spread(self.fold(exponentials, "sum"))

    def exact_layer_norm(self) -> Tensor:
        def mean(values: Tensor) -> Tensor:
            return self.spread(self.fold(values.mean(1, keepdim=True), "mean"))

        centred = self.values.double() - mean(self.values.double())
        return centred / (mean(centred.square()) + 1e-5).sqrt()

    def exact_sum_with_vectors(self) -> Tensor:
        return self.values.double() + self.spread(self.vectors[:, 0])


@dataclass
class Operation:
    name: str
    routes: dict[str, Callable[[], Tensor]]  # Kiln's comes first.
    moved_bytes: int
    exact: Callable[[], Tensor] | None = None


def _operations(batch: Batch) -> Iterator[Operation]:
    x, vectors = batch.nested, batch.vectors
    both_ways = 2 * batch.values.nbytes
    yield Operation(
        "softmax",
        {"Kiln": lambda: jagged.softmax(x, 1), "PyTorch": lambda: x.softmax(1)},
        both_ways,
        batch.exact_softmax,
    )
    shape = x.shape[1:]
    yield Operation(
        "layer norm",
        {"Kiln": lambda: jagged.layer_norm(x, shape), "PyTorch": lambda: F.layer_norm(x, shape)},
        both_ways,
        batch.exact_layer_norm,
    )
    for how, name in (("sum", "sum"), ("mean", "mean"), ("max", "amax")):
        yield Operation(
            how,
            {
                "Kiln": functools.partial(getattr(jagged, name), x, 1),
                "PyTorch": functools.partial(getattr(x, name), 1),
                "segment_reduce": functools.partial(batch.fold, batch.values, how),
            },
            batch.values.nbytes + vectors.nbytes,
            functools.partial(batch.fold, batch.values.double(), how),
        )
    yield Operation(
        "add a vector to each segment",
        {"Kiln": lambda: jagged.pointwise("x + v", x=x, v=vectors), "PyTorch": lambda: x + vectors},
        both_ways + int(batch.lengths.count_nonzero()) * vectors[0].nbytes,
        batch.exact_sum_with_vectors,
    )


def _to_padded(batch: Batch) -> Operation:
    x = batch.nested
    return Operation(
        "to padded",
        {"Kiln": lambda: jagged.to_padded(x), "PyTorch": lambda: x.to_padded_tensor(0)},
        batch.values.nbytes + batch.longest * batch.vectors.nbytes,
    )


def _values(route: Callable[[], Tensor]) -> Sequence[Tensor]:
    result = route()
    return [result.values() if result.is_nested else result]


def _case(batch: Batch, operation: Operation, typical: bool) -> Case:
    """Padding the other batches would not fit, and their references would take minutes."""
    reference = operation.exact if typical else None
    exact = functools.cache(functools.partial(_values, reference)) if reference else None
    contenders = [Contender("copy", copy_of(operation.moved_bytes))]
    contenders += [
        Contender(name, functools.partial(_values, route), exact)
        for name, route in operation.routes.items()
        if typical or name == "Kiln"
    ]
    return Case(f"jagged: {operation.name}", batch.name, contenders)


def typical_batch() -> Batch:
    return Batch(f"{ROWS} x {WIDTH}", typical_lengths(), WIDTH)


def cases() -> Iterator[Case]:
    batch = typical_batch()
    for operation in (*_operations(batch), _to_padded(batch)):
        yield _case(batch, operation, typical=True)

    shares = _typical_shares()
    lopsided = shares.clone()
    lopsided[SEGMENTS // 2] += 9 * shares.sum()
    for name, skewed, width in (
        ("a million segments", shares.repeat(500)[:1_000_000], WIDTH),
        ("90% in one segment", lopsided, WIDTH),
        ("width 1", shares, 1),
    ):
        batch = Batch(name, _scaled(skewed, ROWS * WIDTH // width), width)
        for operation in _operations(batch):
            yield _case(batch, operation, typical=False)


def width_cases() -> Iterator[Case]:
    """The same lengths' proportions and number of elements, at other widths."""
    for width in (8, 100, 384, 4096):
        batch = Batch(f"width {width}", _scaled(_typical_shares(), ROWS * WIDTH // width), width)
        yield from _width_cases(batch)


def _width_cases(batch: Batch) -> Iterator[Case]:
    values, offsets = batch.values, batch.offsets
    leaf, upstream = values.detach().requires_grad_(), torch.randn_like(values)
    ids = torch.randint(len(values), (len(values),), device="cuda")
    results = batch.vectors.nbytes
    for task, work, moved_bytes in (
        ("softmax", lambda: packed.softmax(values, offsets), 2 * values.nbytes),
        (
            "softmax and its gradient",
            lambda: torch.autograd.grad(packed.softmax(leaf, offsets), leaf, upstream),
            5 * values.nbytes,
        ),
        ("sum", lambda: packed.sum(values, offsets), values.nbytes + results),
        ("maximum with indices", lambda: packed.max(values, offsets), values.nbytes + 5 * results),
        (
            "embedding bag",
            lambda: packed.embedding_bag(ids, offsets, values, mode="sum"),
            values.nbytes + ids.nbytes + results,
        ),
    ):
        contenders = [Contender("copy", copy_of(moved_bytes)), Contender("Kiln", work)]
        yield Case(f"jagged: {task}", batch.name, contenders)
