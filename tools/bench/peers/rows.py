"""Row kernels beside quack, torch.compile and a copy of as many bytes."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln.torch
from harness import Case, Contender, copy_of

ELEMENTS = 1 << 28

Function = Callable[..., Tensor]


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def _from_quack(module: str, name: str) -> Function:
    def call(*arguments: Any, **options: Any) -> Any:
        return getattr(__import__(f"quack.{module}", fromlist=[name]), name)(*arguments, **options)

    return call


def _with_gradients(function: Function, upstream: Tensor | None, *operands: Tensor) -> Any:
    leaves = [each.detach().requires_grad_() for each in operands]
    return torch.autograd.grad(function(*leaves), leaves, upstream)


def _normalize_cases(columns: int) -> Iterator[Case]:
    x, upstream, weight = (
        _random(ELEMENTS // columns, columns),
        _random(ELEMENTS // columns, columns),
        _random(columns),
    )
    functions: dict[str, tuple[list[Tensor], Function, Function]] = {
        "softmax": ([x], lambda x: kiln.torch.softmax(x, -1), _from_quack("softmax", "softmax")),
        "RMS norm": (
            [x, weight],
            lambda x, weight: kiln.torch.rms_norm(x, columns, weight, 1e-6),
            _from_quack("rmsnorm", "rmsnorm"),
        ),
    }
    for task, (operands, ours, theirs) in functions.items():
        for grad in (False, True):
            contenders = [Contender("copy", copy_of((5 if grad else 2) * x.nbytes))]
            for name, function in (("quack", theirs), ("Kiln", ours)):
                whole = functools.partial(_with_gradients, function, upstream) if grad else function
                contenders.append(Contender(name, functools.partial(whole, *operands)))
            yield Case(task + " and its gradients" * grad, f"{len(x)} x {columns}", contenders)


def _loss_case(task: str, logits: Tensor, target: Tensor, rival: Contender | None) -> Case:
    ours = functools.partial(_with_gradients, lambda x: kiln.torch.cross_entropy(x, target), None)
    contenders = [
        Contender("copy", copy_of(2 * logits.nbytes + target.nbytes)),
        *([rival] if rival else []),
        Contender("Kiln", functools.partial(ours, logits)),
    ]
    return Case(f"{task} and its gradient", " x ".join(map(str, logits.shape)), contenders)


def cases() -> Iterator[Case]:
    for columns in (128, 4096, 65536):
        yield from _normalize_cases(columns)

    for classes in (100, 1000, 32000, 200003):
        logits = _random(ELEMENTS // classes, classes)
        target = torch.randint(classes, logits.shape[:1], device="cuda")
        one_kernel = _from_quack("cross_entropy", "cross_entropy_fwd")
        work = functools.partial(one_kernel, logits, target, return_dx=True)
        yield _loss_case(
            "cross entropy", logits, target, Contender("quack", work) if classes % 2 == 0 else None
        )
    yield _loss_case("probability targets", _random(8192, 32000), _random(8192, 32000).abs(), None)

    image = _random(8, 150, 512, 512)
    target = torch.randint(150, (8, 512, 512), device="cuda")
    compiled = torch.compile(lambda x: F.cross_entropy(x, target))
    rival = Contender("torch.compile", functools.partial(_with_gradients, compiled, None, image))
    yield _loss_case("classes on axis 1", image, target, rival)

    logits = _random(2048, 150000)
    top = functools.partial(kiln.torch.cross_entropy, logits, None, returns="top_classes")
    contenders = [Contender(f"Kiln, k = {k}", functools.partial(top, top_k=k)) for k in (20, 256)]
    yield Case("top-k", "2048 x 150000", [Contender("copy", copy_of(logits.nbytes)), *contenders])
