"""Cross entropy beside a copy that moves as many bytes, and the cost of calling it."""

import functools
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln.torch
import peers
from harness import Case, Contender, Work, copy_of

SHAPES = [
    (262144, 1024),
    (65536, 8192),
    (16384, 32768),
    (16384, 50257),
    (8192, 128256),
    (4096, 262144),
]


def _problem(rows: int, classes: int) -> tuple[Tensor, Tensor]:
    logits = (2 * torch.randn(rows, classes, device="cuda")).bfloat16()
    return logits, torch.randint(classes, (rows,), device="cuda")


def _alone(loss: peers.Loss, logits: Tensor, target: Tensor) -> Work:
    return lambda: [loss(logits, target)]


def _with_gradient(loss: peers.Loss, logits: Tensor, target: Tensor) -> Work:
    # A copy of its own, since a peer may overwrite it.
    leaf = logits.clone().requires_grad_()
    return lambda: torch.autograd.grad(loss(leaf, target), leaf)


def _cases_at(rows: int, classes: int) -> Iterator[Case]:
    logits, target = _problem(rows, classes)
    losses: dict[str, peers.Loss] = {"Kiln": kiln.torch.cross_entropy}
    losses |= peers.cross_entropy(classes)
    for task, passes, make in (("loss", 1, _alone), ("loss and gradient", 2, _with_gradient)):
        exact = functools.cache(make(F.cross_entropy, logits.float(), target))
        contenders = [Contender("copy", copy_of(passes * logits.nbytes))]
        contenders += [
            Contender(n, make(loss, logits, target), exact) for n, loss in losses.items()
        ]
        yield Case(f"cross entropy: {task}", f"{rows} x {classes}", contenders)


def cases() -> Iterator[Case]:
    for shape in SHAPES:
        yield from _cases_at(*shape)


def call_cases() -> Iterator[Case]:
    """A warm call with no autograd. At the last shape the GPU's time is hidden for all."""
    for rows, classes in ((1, 128256), (32, 128256), (32, 1024)):
        problem = _problem(rows, classes)
        losses = peers.cross_entropy(classes)
        losses["Kiln"] = kiln.torch.cross_entropy
        contenders = [Contender(name, functools.partial(f, *problem)) for name, f in losses.items()]
        for name, baseline in (("eager", None), ("Kiln", "eager, each row")):
            work = functools.partial(losses[name], *problem, reduction="none")
            contenders.append(Contender(f"{name}, each row", work, baseline=baseline))
        yield Case("a call from Python", f"{rows} x {classes}", contenders, calls=500)
