"""Gives a function of the library's calls a gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import torch
from torch import Tensor

from kiln.torch._operator import strided

Out = TypeVar("Out", Tensor, tuple[Tensor, ...])


@dataclass
class Step(Generic[Out]):
    """What a forward pass gives.

    `backward` takes the gradient of `out`, which inputs want one, and `saved`. It may close over a
    Structure, but never over values: autograd could not free, recompute or check them. What the
    gradients depend on must be saved as the very inputs or outputs, and not as copies.
    """

    out: Out
    backward: Callable[..., Sequence[Tensor | None]]
    saved: Sequence[Tensor | None] = ()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Step[Any]], *inputs: Tensor | None) -> Any:
        step = run(*inputs)
        ctx.pull_back = step.backward
        ctx.gives_tuple = isinstance(step.out, tuple)
        ctx.save_for_backward(*step.saved)
        return step.out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors

        def pull_back() -> Sequence[Tensor | None]:
            upstream = tuple(map(strided, gradients)) if ctx.gives_tuple else strided(gradients[0])
            return ctx.pull_back(upstream, ctx.needs_input_grad[1:], *saved)  # type: ignore[no-any-return]

        if torch.is_grad_enabled():
            return None, *_LastDerivative.apply(pull_back, *gradients, *saved)
        return None, *pull_back()


class _LastDerivative(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that differentiating them is an error.

    once_differentiable ties them only to the upstream gradients, and a constant one would make
    them constants too.
    """

    @staticmethod
    def forward(
        ctx: Any, pull_back: Callable[[], Sequence[Tensor | None]], *_: Tensor | None
    ) -> Any:
        return tuple(pull_back())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> NoReturn:
        raise NotImplementedError("Kiln's jagged functions have no second derivative")


def differentiable(run: Callable[..., Step[Out]], *inputs: Tensor | None) -> Out:
    """run(*inputs).out, with its gradient."""
    out: Out = _Differentiable.apply(run, *inputs)
    return out
