"""Stands in for a model's logits, and notes what the model does to them.

Models differ in what follows the head, and in what their configurations call it. Watching the
model's own code serves them all, and shows exactly when the loss cannot be reproduced.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from kiln._errors import Error


class UnsupportedModelError(Error):
    """Kiln cannot reproduce this model's loss."""


def refuse(reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Kiln cannot compute this model's loss: {reason}")


class DeferredLogits:
    """scale * tanh(inner * head(hidden)), or scale * head(hidden) if `inner` is None."""

    def __init__(
        self, head: nn.Module, hidden: Tensor, scale: float = 1.0, inner: float | None = None
    ) -> None:
        self.head = head
        self.hidden = hidden
        self.scale = scale
        self.inner = inner

    def loss_options(self) -> dict[str, Any]:
        """The same function as a softcap and then a temperature."""
        softcap = None if self.inner is None else 1 / self.inner
        temperature = (softcap or 1) / self.scale
        is_one = math.isclose(temperature, 1, rel_tol=1e-9)
        return {"softcap": softcap, "temperature": None if is_one else temperature}

    def __mul__(self, factor: object) -> "DeferredLogits":
        return DeferredLogits(self.head, self.hidden, self.scale * _positive(factor), self.inner)

    __rmul__ = __mul__

    def __truediv__(self, divisor: object) -> "DeferredLogits":
        return self * (1 / _positive(divisor))

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    def tanh(self) -> "DeferredLogits":
        if self.inner is not None:
            _refuse_step("tanh twice")
        return DeferredLogits(self.head, self.hidden, 1.0, self.scale)

    def contiguous(self) -> "DeferredLogits":
        return self

    def to(self, dtype: object) -> "DeferredLogits":
        """Kiln's logits are fp32 already."""
        return self if dtype == torch.float32 else _refuse_step(f"to({dtype})")

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> "DeferredLogits":
        if function is not torch.tanh or kwargs:
            _refuse_step(function.__name__)
        logits: DeferredLogits = args[0]
        return logits.tanh()

    def __getattr__(self, name: str) -> Any:
        if name == "float":
            return self.contiguous
        # Libraries probe objects for all sorts of attributes, but only a tensor's are a use.
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        _refuse_step(name)

    def __getitem__(self, index: object) -> NoReturn:
        _refuse_step("indexing")

    def __setitem__(self, index: object, value: object) -> NoReturn:
        _refuse_step("indexing")

    def __add__(self, other: object) -> NoReturn:
        _refuse_step("addition")

    __radd__ = __sub__ = __rsub__ = __add__


def _positive(factor: object) -> float:
    if not (isinstance(factor, int | float) and factor > 0):
        _refuse_step("a factor that is not a positive number")
    return factor


def _refuse_step(step: str) -> NoReturn:
    refuse(f"it applies {step} to its logits, and only a scale and a softcap can be reproduced")
