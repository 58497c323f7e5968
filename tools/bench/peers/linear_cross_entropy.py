"""Linear cross entropy through autograd, beside bare cuBLAS products of the same sizes."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln.torch
import peers
from harness import MIB, Case, Contender, Work

# Rows, features and classes.
SHAPES = [
    (8192, 4096, 128256),
    (8192, 2304, 256000),
    (16384, 896, 151936),
    (16384, 768, 50257),
]
LONG_SHAPE = (65536, 4096, 128256)

# The fp32 reference takes this many rows at a time.
REFERENCE_ROWS = 2048


@dataclass
class Problem:
    input: Tensor
    weight: Tensor
    target: Tensor

    @classmethod
    def random(cls, rows: int, features: int, classes: int) -> "Problem":
        input = torch.randn(rows, features, device="cuda")
        weight = torch.randn(classes, features, device="cuda") * 2 / features**0.5
        target = torch.randint(classes, (rows,), device="cuda")
        return cls(input.bfloat16(), weight.bfloat16(), target)

    def __post_init__(self) -> None:
        # The gradients of each row's loss and entropy in reinforcement learning.
        self.upstream = torch.randn(2, len(self.input), device=self.input.device)

    @property
    def shape(self) -> str:
        return "{} x {} x {}".format(*self.input.shape, len(self.weight))

    def bare_products(self, count: int) -> Work:
        weight = F.pad(self.weight, (0, 0, 0, -len(self.weight) % 64))
        logits = self.input.new_empty(len(self.input), len(weight))
        products = [
            (self.input, weight.T, logits),
            (logits, weight, torch.empty_like(self.input)),
            (logits.T, self.input, torch.empty_like(weight)),
        ]
        return lambda: [torch.mm(a, b, out=out) for a, b, out in products[:count]]

    def leaves(self) -> tuple[Tensor, Tensor]:
        return self.input.detach().requires_grad_(), self.weight.detach().requires_grad_()

    def loss_alone(self, loss: peers.Loss) -> Work:
        return lambda: [loss(self.input, self.weight, self.target)]

    def gradients(self, loss: peers.Loss, target: Tensor | None = None) -> Work:
        leaves = self.leaves()
        target = self.target if target is None else target
        return lambda: torch.autograd.grad(loss(*leaves, target), leaves)

    def reinforcement(self, frozen: bool) -> Work:
        """Each row's loss and entropy, and then a backward pass with signed gradients for both."""
        input, weight = self.leaves()
        leaves = (input,) if frozen else (input, weight)
        weight.requires_grad_(not frozen)

        def work() -> Sequence[Tensor]:
            outputs = kiln.torch.linear_cross_entropy(
                input, weight, self.target, reduction="none", returns=("loss", "entropy")
            )
            return torch.autograd.grad(outputs, leaves, tuple(self.upstream))

        return work

    def exact_loss(self) -> Sequence[Tensor]:
        weight = self.weight.float()
        parts = zip(
            self.input.split(REFERENCE_ROWS), self.target.split(REFERENCE_ROWS), strict=True
        )
        sums = [F.cross_entropy(x.float() @ weight.T, y, reduction="sum") for x, y in parts]
        return [torch.stack(sums).sum() / len(self.input)]

    def exact_gradients(self, reinforcement: bool = False) -> Sequence[Tensor]:
        input, weight = (tensor.float().requires_grad_() for tensor in (self.input, self.weight))
        for start in range(0, len(input), REFERENCE_ROWS):
            part = slice(start, start + REFERENCE_ROWS)
            log_p = (input[part] @ weight.T).log_softmax(-1)
            losses = F.nll_loss(log_p, self.target[part], reduction="none")
            if reinforcement:
                entropy = -(log_p.exp() * log_p).sum(-1)
                (torch.stack([losses, entropy]) * self.upstream[:, part]).sum().backward()
            else:
                (losses.sum() / len(input)).backward()
        assert input.grad is not None and weight.grad is not None
        return input.grad, weight.grad


def _cases_at(problem: Problem) -> Iterator[Case]:
    ours = kiln.torch.linear_cross_entropy
    losses: dict[str, peers.Loss] = {"Kiln": ours, **peers.linear_cross_entropy()}

    exact = functools.cache(problem.exact_loss)
    contenders = [Contender("one product", problem.bare_products(1))]
    contenders += [Contender(name, problem.loss_alone(f), exact) for name, f in losses.items()]
    yield Case("linear: loss", problem.shape, contenders)

    losses |= peers.quack()
    exact = functools.cache(problem.exact_gradients)
    is_kept = torch.randperm(len(problem.target), device="cuda") % 2 == 0
    half = torch.where(is_kept, problem.target, -100)
    small = functools.partial(ours, workspace_bytes=128 * MIB)
    contenders = [
        Contender("three products", problem.bare_products(3)),
        *(Contender(name, problem.gradients(loss), exact) for name, loss in losses.items()),
        Contender("Kiln in 128 MiB", problem.gradients(small), exact),
        Contender("Kiln, half the rows ignored", problem.gradients(ours, half), baseline="Kiln"),
        Contender("Kiln, RL", problem.reinforcement(False), lambda: problem.exact_gradients(True)),
        Contender("Kiln, RL, frozen classifier", problem.reinforcement(True)),
    ]
    yield Case("linear: loss and gradients", problem.shape, contenders)


def cases() -> Iterator[Case]:
    for shape in SHAPES:
        yield from _cases_at(Problem.random(*shape))


def long_cases() -> Iterator[Case]:
    """A batch whose logits would take 16 GiB."""
    problem = Problem.random(*LONG_SHAPE)
    losses: dict[str, peers.Loss] = {"Kiln": kiln.torch.linear_cross_entropy, **peers.quack()}
    exact = functools.cache(problem.exact_gradients)
    contenders = [Contender("three products", problem.bare_products(3))]
    contenders += [Contender(name, problem.gradients(f), exact) for name, f in losses.items()]
    yield Case("linear: a long batch", problem.shape, contenders)
