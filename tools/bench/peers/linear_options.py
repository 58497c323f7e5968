"""Linear cross entropy as it is run in practice: with options, beside other work, on each route."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

import kiln
import peers
from harness import Case, Contender, Work
from kiln.torch import linear_cross_entropy
from linear_cross_entropy import Problem

# Rows, features and classes: Qwen2.5 7B, Llama 3.2 1B, gpt-oss, Qwen3 0.6B and SmolLM2 135M.
WIDE_SHAPES = [(6144, 3584, 152064), (4096, 2048, 128256), (512, 2880, 201088)]
NARROW_SHAPES = [(8192, 1024, 151936), (16384, 576, 49152)]
GIVEN_CLASSES = 64


def _gradients(
    problem: Problem, leaves: Sequence[Tensor], upstream: Sequence[Tensor], **options: Any
) -> Work:
    """`upstream` has the gradients of the first few outputs."""
    options.setdefault("returns", ("loss",))
    target = options.pop("target", problem.target)
    if len(leaves) == 3:
        options["linear_bias"] = leaves[2]

    def work() -> Sequence[Tensor]:
        outputs = linear_cross_entropy(leaves[0], leaves[1], target, **options)
        return torch.autograd.grad(outputs[: len(upstream)], leaves, upstream)

    return work


def with_options(problem: Problem) -> dict[str, Work]:
    leaves = input, weight = problem.leaves()
    one = [torch.ones((), device="cuda")]
    call = functools.partial(_gradients, problem)
    bias = torch.randn_like(weight[:, 0]).requires_grad_()
    given = torch.randint(len(weight), (len(input), GIVEN_CLASSES), device="cuda")
    rows = {"reduction": "none"}
    return {
        "Kiln": call(leaves, one),
        "Kiln, a bias": call([*leaves, bias], one),
        "Kiln, softcap": call(leaves, one, softcap=30.0),
        "Kiln, smoothing": call(leaves, one, label_smoothing=0.1),
        "Kiln, an upstream factor": call(leaves, [one[0] / 4]),
        "Kiln, master weights": call([input, weight.detach().float().requires_grad_()], one),
        "Kiln, each row's gradient": call(leaves, [problem.upstream[0]], **rows),
        "Kiln, outputs for logs": call(leaves, one, returns=("loss", "entropy", "accuracy")),
        "Kiln, the entropy's gradient": call(
            leaves, list(problem.upstream), returns=("loss", "entropy"), **rows
        ),
        "Kiln, given classes": call(
            leaves,
            [torch.randn(given.shape, device="cuda")],
            target=None,
            given_classes=given,
            returns=("given_log_probs",),
        ),
        "Kiln, fp16": call([each.detach().half().requires_grad_() for each in leaves], one),
    }


def cases() -> Iterator[Case]:
    for shape in WIDE_SHAPES + NARROW_SHAPES:
        problem = Problem.random(*shape)
        works = with_options(problem)
        works = works if shape in WIDE_SHAPES else {"Kiln": works["Kiln"]}
        works |= {name: problem.gradients(loss) for name, loss in peers.quack().items()}
        contenders = [Contender(name, work) for name, work in works.items()]
        bare = Contender("three products", problem.bare_products(3))
        yield Case("linear: options", problem.shape, [bare, *contenders])
    yield _shared_part()
    yield _tiny()


def _from_hidden(input: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(input, weight).float(), target)


def _beside_eager(problem: Problem, has_errors: bool) -> list[Contender]:
    exact = functools.cache(problem.exact_gradients) if has_errors else None
    losses: dict[str, peers.Loss] = {"eager": _from_hidden, "Kiln": linear_cross_entropy}
    return [Contender(name, problem.gradients(loss), exact) for name, loss in losses.items()]


def _shared_part() -> Case:
    """For its errors."""
    problem = Problem.random(2048, 2048, 128256)
    problem.weight = (0.02 * torch.randn(128256, 2048, device="cuda") + 0.25).bfloat16()
    return Case("linear: classes that share a part", problem.shape, _beside_eager(problem, True))


def _tiny() -> Case:
    problem = Problem.random(32, 256, 1024)
    return Case("linear: a tiny call", problem.shape, _beside_eager(problem, False), calls=100)


def beside_a_kernel(multiprocessors: int, work: Work) -> Work:
    """Another stream's kernel holds these multiprocessors throughout, as a collective does."""
    from occupier import occupy

    stream, stop = torch.cuda.Stream(), torch.zeros(1, dtype=torch.int32, device="cuda")
    work()  # Loading a kernel or growing the allocator could wait for the other to end.

    def beside() -> Any:
        stop.zero_()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            occupy(multiprocessors, stop)
        torch.cuda._sleep(50_000)  # Lets it start first.
        result = work()
        stop.fill_(1)
        torch.cuda.current_stream().wait_stream(stream)
        return result

    return beside


def beside_cases() -> Iterator[Case]:
    for shape in WIDE_SHAPES[:2]:
        problem = Problem.random(*shape)
        works = {
            "three products": problem.bare_products(3),
            "Kiln": problem.gradients(linear_cross_entropy),
        }
        for held in (1, 16):
            contenders = [Contender(n, beside_a_kernel(held, work)) for n, work in works.items()]
            yield Case(f"linear: beside a kernel on {held} SMs", problem.shape, contenders)


def on_route(gemm: Literal["portable", "cublas"], work: Work) -> Work:
    runtime = kiln.Runtime(gemm=gemm)

    def routed() -> Any:
        usual = kiln.get_runtime()
        kiln.set_runtime(runtime)
        try:
            return work()
        finally:
            kiln.set_runtime(usual)

    return routed


@contextlib.contextmanager
def _tf32() -> Iterator[None]:
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def route_cases() -> Iterator[Case]:
    for shape in (WIDE_SHAPES[0], NARROW_SHAPES[0]):
        problem = Problem.random(*shape)
        work = problem.gradients(linear_cross_entropy)
        contenders = [
            Contender("three products", problem.bare_products(3)),
            Contender("Kiln on cuBLAS", on_route("cublas", work)),
            Contender("Kiln, portable", on_route("portable", work)),
        ]
        yield Case("linear: routes", problem.shape, contenders)

    problem = Problem.random(8192, 768, 50257)
    problem.input, problem.weight = problem.input.float(), problem.weight.float()
    yield Case("linear: fp32", problem.shape, _beside_eager(problem, False))
    contenders = _beside_eager(problem, False)
    for each in contenders:
        each.work = _tf32()(each.work)
    yield Case("linear: fp32 with TF32 allowed", problem.shape, contenders)
