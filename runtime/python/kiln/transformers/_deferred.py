"""Stands in for a model's logits, and notes what the model does to them.

Models differ in what follows the head, and in what their configurations call it. Watching the
model's own code serves them all, and shows exactly when the loss cannot be reproduced.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from kiln.transformers._errors import refuse


class HeadCall:
    """A call of the head that was put off, and the autocast that it would have run under."""

    def __init__(self, head: nn.Module, hidden: Tensor) -> None:
        self.head = head
        self.hidden = hidden
        self._dtype = torch.get_autocast_dtype(hidden.device.type)
        self._is_autocast = torch.is_autocast_enabled(hidden.device.type)

    def __call__(self, **keywords: Any) -> Tensor:
        with torch.autocast(self.hidden.device.type, self._dtype, self._is_autocast):
            result: Tensor = self.head(self.hidden, **keywords)
        return result


class DeferredLogits:
    """scale * tanh(inner * logits), or scale * logits if `inner` is None."""

    def __init__(self, call: HeadCall, scale: float = 1.0, inner: float | None = None) -> None:
        self.call = call
        self.scale = scale
        self.inner = inner

    def loss_options(self) -> dict[str, Any]:
        """The same function as a softcap and then a temperature."""
        softcap = None if self.inner is None else 1 / self.inner
        temperature = (softcap or 1) / self.scale
        is_one = math.isclose(temperature, 1, rel_tol=1e-9)
        return {"softcap": softcap, "temperature": None if is_one else temperature}

    def __mul__(self, factor: object) -> "DeferredLogits":
        return DeferredLogits(self.call, self.scale * _positive(factor), self.inner)

    __rmul__ = __mul__

    def __truediv__(self, divisor: object) -> "DeferredLogits":
        return self * (1 / _positive(divisor))

    @property
    def device(self) -> torch.device:
        return self.call.hidden.device

    def tanh(self) -> "DeferredLogits":
        if self.inner is not None:
            _refuse_step("tanh twice")
        return DeferredLogits(self.call, 1.0, self.scale)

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
