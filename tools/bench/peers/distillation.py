"""The divergence between two heads, beside the student's three GEMMs and the teacher's one."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from harness import Case, Contender
from kiln.torch import linear_divergence
from linear_cross_entropy import Problem

# Rows, the student's and the teacher's features, and classes.
SHAPES = [(4096, 2048, 4096, 151936), (4096, 1536, 3584, 152064)]

# Of the student's input and classifier, and then the teacher's.
Divergence = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def divergences(beta: float) -> dict[str, Divergence]:
    """Those that are installed."""
    found: dict[str, Divergence] = {"Kiln": functools.partial(linear_divergence, beta=beta)}
    with contextlib.suppress(ImportError):
        from trl.trainer.distillation_trainer import _chunked_divergence_loss as chunked

        def trl(input: Tensor, weight: Tensor, teacher: Tensor, teacher_weight: Tensor) -> Tensor:
            mask = input.new_ones(1, len(input), dtype=torch.int64)
            loss: Tensor = chunked(input[None], teacher[None], weight, teacher_weight, mask, beta)[
                0
            ]
            return loss

        found["TRL"] = trl
    with contextlib.suppress(ImportError):
        from liger_kernel.transformers import LigerFusedLinearJSD

        liger = LigerFusedLinearJSD(jsd_beta=beta)
        found["Liger"] = lambda *operands: liger(*operands, None)
    return found


def _case(task: str, beta: float, student: Problem, teacher: Problem) -> Case:
    products = student.bare_products(3), teacher.bare_products(1)
    contenders = [Contender("four products", lambda: [each() for each in products])]
    leaves = student.leaves()

    def work(divergence: Divergence) -> tuple[Tensor, ...]:
        return torch.autograd.grad(divergence(*leaves, teacher.input, teacher.weight), leaves)

    contenders += [Contender(n, functools.partial(work, f)) for n, f in divergences(beta).items()]
    return Case(task, f"{student.shape}, teacher {teacher.input.shape[1]}", contenders)


def cases() -> Iterator[Case]:
    for rows, *widths, classes in SHAPES:
        student, teacher = (Problem.random(rows, width, classes) for width in widths)
        yield _case("forward KL", 0, student, teacher)
        yield _case("Jensen-Shannon", 0.5, student, teacher)
