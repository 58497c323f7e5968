"""Linear cross entropy with gradient filtering and in small workspaces."""

import functools
from collections.abc import Iterator

import torch

import kiln.torch
import peers
from harness import MIB, Case, Contender
from linear_cross_entropy import REFERENCE_ROWS, SHAPES, Problem

BUDGETS_MIB = (32, 64, 128, 256, 512, 1024)


def _peaked(rows: int, features: int, classes: int, exponent: float) -> Problem:
    """Logits like a trained model's: classes follow a power law, and targets follow the softmax."""
    input = torch.randn(rows, features, device="cuda")
    weight = torch.randn(classes, features, device="cuda") * 3 / features**0.5
    input[:, 0] = 8
    weight[:, 0] = -exponent * torch.randperm(classes, device="cuda").log1p() / 8
    input, weight = input.bfloat16(), weight.bfloat16()
    parts = input.split(REFERENCE_ROWS)
    target = torch.cat([(x @ weight.T).float().softmax(-1).multinomial(1)[:, 0] for x in parts])
    return Problem(input, weight, target)


def _case(data: str, problem: Problem, against_exact: bool = False) -> Case:
    """Times are over the three products', or with `against_exact` over those without filtering."""
    exact = functools.cache(problem.exact_gradients)
    contenders = [Contender("three products", problem.bare_products(3))]
    for name, budget in (("Kiln", None), ("Kiln in 256 MiB", 256 * MIB)):
        loss = functools.partial(kiln.torch.linear_cross_entropy, workspace_bytes=budget)
        report = torch.empty(2, device="cuda")
        filtered = functools.partial(loss, filter_eps="auto", filter_report=report)
        contenders += [
            Contender(name, problem.gradients(loss), exact),
            Contender(
                f"{name}, filtered",
                problem.gradients(filtered),
                exact,
                baseline=name if against_exact else None,
                figures={"kept": report[0], "dropped": report[1]},
            ),
        ]
    if not against_exact:
        others = peers.filtered_linear_cross_entropy().items()
        contenders += [Contender(name, problem.gradients(loss), exact) for name, loss in others]
    return Case(f"linear: filtering, {data}", problem.shape, contenders)


def cases() -> Iterator[Case]:
    for exponent in (1.8, 1.5):
        yield _case(f"exponent {exponent}", _peaked(*SHAPES[1], exponent))
    for shape in SHAPES:
        yield _case("flat logits", Problem.random(*shape), against_exact=True)


def workspace_cases() -> Iterator[Case]:
    for shape in SHAPES:
        problem = Problem.random(*shape)
        exact = functools.cache(problem.exact_gradients)
        contenders = [Contender("three products", problem.bare_products(3))]
        for mib in BUDGETS_MIB:
            loss = functools.partial(kiln.torch.linear_cross_entropy, workspace_bytes=mib * MIB)
            contenders.append(Contender(f"Kiln in {mib} MiB", problem.gradients(loss), exact))
        if cut := peers.linear_cross_entropy().get("Cut Cross-Entropy"):
            contenders.append(Contender("Cut Cross-Entropy", problem.gradients(cut), exact))
        yield Case("linear: workspaces", problem.shape, contenders)
