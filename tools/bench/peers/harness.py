"""Measures the contenders of a case beside one another."""

import functools
import gc
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

MIB = 1 << 20

# A contender runs this often, or as often as fits in the time if that is fewer.
MOST_ROUNDS = 31
FEWEST_ROUNDS = 3
SECONDS_EACH = 1.5

Work = Callable[[], Any]


@dataclass
class Contender:
    name: str
    work: Work  # What it returns does not count as memory that it used.
    exact: Callable[[], Sequence[Tensor]] | None = None  # What the work should return.
    baseline: str | None = None  # The contender to compare with, if not the first.
    figures: dict[str, Tensor] = field(default_factory=dict)  # Numbers that the work leaves.


@dataclass
class Case:
    task: str
    shape: str
    contenders: list[Contender]
    # Times so many back to back on the host's clock, with a warm cache. They must be enough that
    # waking the GPU and waiting for the last one hardly count.
    calls: int | None = None


@dataclass
class Result:
    task: str
    shape: str
    contender: str
    milliseconds: float
    baseline: str
    ratio: float  # Of its time to the baseline's.
    peak_mib: float
    errors: list[float]  # For each output, the norm of its error over its norm.
    figures: dict[str, float]


def copy_of(moved_bytes: int) -> Work:
    """A copy that reads half of these bytes and writes the other half."""
    source = torch.zeros(moved_bytes // 2, dtype=torch.uint8, device="cuda")
    return functools.partial(torch.empty_like(source).copy_, source)


def errors_of(outputs: Sequence[Tensor], exact: Sequence[Tensor]) -> list[float]:
    pairs = zip(outputs, exact, strict=True)
    return [((ours - right).norm() / right.norm()).item() for ours, right in pairs]


def measure(case: Case) -> list[Result]:
    """The contenders take turns in random order, so each meets the same swings of the clock."""
    contenders = list(filter(_warm_up, case.contenders))
    timer = functools.partial(_time_on_host, case.calls) if case.calls else _time_on_gpu
    flush = torch.zeros(256 * MIB // 4, device="cuda")
    footprints = {each.name: _footprint(each) for each in contenders}
    calls = case.calls or 1
    rounds = {each.name: _rounds(calls * timer(each.work, flush)()) for each in contenders}
    readings: dict[str, list[Callable[[], float]]] = {name: [] for name in rounds}
    for turn in range(MOST_ROUNDS):
        for each in random.sample(contenders, len(contenders)):
            # Fewer rounds are spread evenly among the others'.
            if turn * rounds[each.name] % MOST_ROUNDS < rounds[each.name]:
                readings[each.name].append(timer(each.work, flush))
    times = {name: statistics.median(read() for read in reads) for name, reads in readings.items()}

    results = []
    for each in contenders:
        baseline = each.baseline or contenders[0].name
        taken = times[each.name]
        measured = taken, baseline, taken / times[baseline], *footprints[each.name]
        figures = {name: figure.item() for name, figure in each.figures.items()}
        results.append(Result(case.task, case.shape, each.name, *measured, figures))
    return results


def _warm_up(contender: Contender) -> bool:
    """A peer that cannot run is reported and left out. Kiln must run."""
    try:
        contender.work()
    except Exception as error:
        if contender.name.startswith("Kiln"):
            raise
        print(f"{contender.name} is left out: {error!r:.300}", file=sys.stderr)
        return False
    return True


def _footprint(contender: Contender) -> tuple[float, list[float]]:
    gc.collect()  # An earlier case's tensors must not be freed during the measurement.
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    outputs = contender.work()
    peak = torch.cuda.max_memory_allocated() - max(before, torch.cuda.memory_allocated())
    return peak / MIB, errors_of(outputs, contender.exact()) if contender.exact else []


def _rounds(milliseconds: float) -> int:
    return max(FEWEST_ROUNDS, min(MOST_ROUNDS, math.ceil(1000 * SECONDS_EACH / milliseconds)))


def _time_on_gpu(work: Work, flush: Tensor) -> Callable[[], float]:
    """Queues the work after an L2 flush. The result waits for it, and gives its milliseconds."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # About a millisecond, which lets Python get ahead of the GPU.
    torch.cuda._sleep(2_000_000)
    flush.sum()
    start.record()
    work()
    end.record()

    def read() -> float:
        end.synchronize()
        return float(start.elapsed_time(end))

    return read


def _time_on_host(calls: int, work: Work, flush: Tensor) -> Callable[[], float]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    torch.cuda.synchronize()
    taken = 1000 * (time.perf_counter() - start) / calls
    return lambda: taken
