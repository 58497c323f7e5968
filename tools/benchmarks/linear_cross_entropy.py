"""Times linear cross entropy beside bare cuBLAS products and torch.compile, in one process.

It also reports peak memory, and the error against fp32 PyTorch. libkiln.so must be on
LD_LIBRARY_PATH.
"""

import argparse
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from kiln_c import Kiln
from torch import Tensor

Work = Callable[[], object]

SHAPES = [
    (8192, 4096, 128256),
    (8192, 2304, 256000),
    (16384, 896, 151936),
    (16384, 768, 50257),
    (65536, 4096, 128256),
]
ROUNDS = 31
MIB = 1 << 20

# torch.compile keeps all the logits, and is left out where they pass this.
MOST_LOGIT_BYTES = 8 << 30


def measure(works: dict[str, Work]) -> dict[str, tuple[float, float]]:
    """The median milliseconds and peak MiB of each.

    They take turns, each after an L2 flush. The GPU is at its power limit, so the order is shuffled
    and there are enough rounds to outlast the swings of its clock.
    """
    flush = torch.zeros(256 * MIB // 4, device="cuda")
    memory = {}
    for name, work in works.items():
        work()
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        result = work()
        memory[name] = (
            torch.cuda.max_memory_allocated() - max(before, torch.cuda.memory_allocated())
        ) / MIB
        del result
    events: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in random.sample(list(works.items()), len(works)):
            pair = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            flush.sum()
            pair[0].record()
            work()
            pair[1].record()
            events[name].append(pair)
    torch.cuda.synchronize()
    return {
        name: (statistics.median(a.elapsed_time(b) for a, b in events[name]), memory[name])
        for name in works
    }


@dataclass
class Problem:
    kiln: Kiln
    x: Tensor
    w: Tensor
    target: Tensor

    def __post_init__(self) -> None:
        rows = len(self.x)
        self.dx, self.dw = torch.empty_like(self.x), torch.empty_like(self.w)
        self.loss = torch.empty((), device="cuda")
        self.upstream = torch.randn(2, rows, device="cuda")
        self.losses, self.entropy = torch.empty(2, rows, device="cuda")
        self.statistics = torch.empty(rows, 4, device="cuda")

    def bare_products(self, count: int) -> Work:
        w = F.pad(self.w, (0, 0, 0, -len(self.w) % 64))
        logits, dw = self.x.new_empty(len(self.x), len(w)), torch.empty_like(w)
        products = [(self.x, w.T, logits), (logits, w, self.dx), (logits.T, self.x, dw)][:count]
        return lambda: [torch.mm(a, b, out=out) for a, b, out in products]

    def compiled(self) -> Work:
        x, w = self.x.detach().requires_grad_(), self.w.detach().requires_grad_()
        loss = torch.compile(
            lambda x, w, target: F.cross_entropy((x @ w.T).float(), target), dynamic=False
        )
        return lambda: torch.autograd.grad(loss(x, w, self.target), (x, w))

    def mean(self, target: Tensor, gradients: bool = True, workspace_bytes: int = 0) -> Work:
        tensors = {"input": self.x, "linear_weight": self.w, "target": target, "loss": self.loss}
        if gradients:
            tensors |= {"grad_input": self.dx, "grad_linear_weight": self.dw}
        return lambda: self.kiln.linear_cross_entropy("mean", False, workspace_bytes, **tensors)

    def reinforcement(self, frozen: bool) -> Work:
        """Each row's loss and entropy, then a backward call with signed gradients for both."""
        forward = {
            "input": self.x,
            "linear_weight": self.w,
            "target": self.target,
            "loss": self.losses,
            "entropy": self.entropy,
            "statistics": self.statistics,
        }
        backward = forward | {
            "grad_output": self.upstream[0],
            "grad_entropy": self.upstream[1],
            "grad_input": self.dx,
        }
        if not frozen:
            backward["grad_linear_weight"] = self.dw

        def both() -> None:
            self.kiln.linear_cross_entropy("none", False, 0, **forward)
            self.kiln.linear_cross_entropy("none", True, 0, **backward)

        return both

    def errors(self, reinforcement: bool) -> str:
        """Of the gradients that the last call left."""
        w = self.w.float().requires_grad_()
        dx = []
        for start in range(0, len(self.x), 2048):
            part = slice(start, start + 2048)
            x = self.x[part].float().requires_grad_()
            log_p = (x @ w.T).log_softmax(-1)
            losses = F.nll_loss(log_p, self.target[part], reduction="none")
            if reinforcement:
                entropy = -(log_p.exp() * log_p).sum(-1)
                (
                    losses * self.upstream[0, part] + entropy * self.upstream[1, part]
                ).sum().backward()
            else:
                (losses.sum() / len(self.x)).backward()
            dx.append(x.grad)
        pairs = {"dX": (self.dx, torch.cat(dx)), "dW": (self.dw, w.grad)}
        return ", ".join(
            f"{name} {(ours - exact).norm() / exact.norm():.1e}"
            for name, (ours, exact) in pairs.items()
        )


def report(kiln: Kiln, shape: tuple[int, int, int], with_compile: bool) -> None:
    rows, features, classes = shape
    x = torch.randn(rows, features, device="cuda").bfloat16()
    w = (torch.randn(classes, features, device="cuda") * 2 / features**0.5).bfloat16()
    target = torch.randint(classes, (rows,), device="cuda")
    problem = Problem(kiln, x, w, target)

    # Each with what it is compared to.
    rows_of_table = {
        "three products": (problem.bare_products(3), "three products"),
        "default": (problem.mean(target), "three products"),
    }
    if 2 * rows * classes <= MOST_LOGIT_BYTES:
        half = torch.where(torch.randperm(rows, device="cuda") % 2 == 0, target, -100)
        rows_of_table |= {
            "half the rows ignored": (problem.mean(half), "default"),
            "RL": (problem.reinforcement(frozen=False), "three products"),
            "RL, frozen classifier": (problem.reinforcement(frozen=True), "three products"),
            "128 MiB workspace": (
                problem.mean(target, workspace_bytes=128 * MIB),
                "three products",
            ),
            "one product": (problem.bare_products(1), "one product"),
            "loss only": (problem.mean(target, gradients=False), "one product"),
        }
        if with_compile:
            rows_of_table["torch.compile"] = problem.compiled(), "three products"
    results = measure({name: work for name, (work, _) in rows_of_table.items()})

    print(f"{rows} x {features} x {classes}")
    for name, (work, baseline) in rows_of_table.items():
        taken, memory = results[name]
        ratio = taken / results[baseline][0]
        line = f"  {name:<22} {taken:8.2f} ms  {ratio:.3f} x {baseline:<15}{memory:6.0f} MiB"
        if name in ("default", "RL"):
            work()
            line += "  " + problem.errors(reinforcement=name == "RL")
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    kiln = Kiln()
    for shape in SHAPES:
        report(kiln, shape, not arguments.no_compile)


if __name__ == "__main__":
    main()
