"""Makes a user's operator one of PyTorch's. See docs/custom-operators.md."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln._custom import Signature, signature_of
from kiln._errors import ArgumentError
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import TENSOR, Arguments, Results, Tensors

_SCALARS = {"fp32": "float", "int32": "SymInt", "int64": "SymInt", "bool": "bool"}
_GRAD = "grad_"


def _unused_name(name: str) -> str:
    """PyTorch keeps an operator for good, so one whose fields have changed needs another name."""
    names = itertools.chain([f"custom_{name}"], (f"custom_{name}_{n}" for n in itertools.count(2)))
    return next(each for each in names if not hasattr(torch.ops.kiln, each))


class _Custom(Operator):
    def __init__(self, signature: Signature, backward: "_Custom | None") -> None:
        self.signature, self._backward = signature, backward
        self._reads = [*backward.signature.inputs, *backward.signature.scalars] if backward else []
        if backward:
            self._check_backward(backward.signature)
            self.differentiable = tuple(n.removeprefix(_GRAD) for n in backward.signature.outputs)
            self.saved_outputs = tuple(n for n in signature.outputs if n in self._reads)
            self.constant_outputs = tuple(
                n for n in signature.outputs if _GRAD + n not in self._reads
            )
        scalars = {name: _SCALARS[kind] for name, kind in signature.scalars.items()}
        parameters = dict.fromkeys(signature.inputs, TENSOR) | scalars
        super().__init__(_unused_name(signature.name), parameters)

    def _check_backward(self, backward: Signature) -> None:
        forward = self.signature
        readable = [*forward.inputs, *forward.outputs, *(_GRAD + n for n in forward.outputs)]
        writable = [_GRAD + name for name in forward.inputs]
        for kind, names, known in (
            ("input", backward.inputs, readable),
            ("output", backward.outputs, writable),
            ("scalar", backward.scalars, list(forward.scalars)),
        ):
            for name in names:
                if name not in known:
                    raise ArgumentError(
                        f"{backward.name} has the {kind} {name}, but as the backward of "
                        f"{forward.name} may have only {', '.join(known) or 'tensors'}"
                    )

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        return self.first_tensor(arguments).new_empty(
            self.signature.shape_of(name, arguments),
            dtype=self.signature.dtype_of(name, arguments, torch),
        )

    def launch(self, arguments: Arguments) -> None:
        signature = self.signature
        inputs = {name: arguments[name].contiguous() for name in signature.inputs}
        inputs.update((name, arguments.get(name)) for name in signature.scalars)
        outputs = {name: arguments[name] for name in signature.outputs}
        enqueue("custom", {"op": signature.name, "inputs": inputs, "outputs": outputs})

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name in self._reads

    def keep(self, context: Context, outputs: Tensors) -> None:
        context.forms = {name: (x.shape, x.dtype) for name, x in outputs.items()}

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        if self._backward is None:
            raise NotImplementedError(f"{self.signature.name} declares no backward")
        # A scalar that is left out must mean the same in both.
        known = self.signature.defaults | {n: x for n, x in saved.items() if x is not None}
        arguments = {name: known[name] for name in self._reads if name in known}
        for name, (shape, dtype) in context.forms.items():
            if _GRAD + name in self._reads:
                arguments[_GRAD + name] = (
                    upstream[name]
                    if name in upstream
                    else next(iter(upstream.values())).new_zeros(shape, dtype=dtype)
                )
        gradients = self._backward(arguments, list(self._backward.signature.outputs))
        return {name: gradients[_GRAD + name] for name in wanted}


@functools.cache
def _operator_for(signature: Signature, backward: Signature | None) -> _Custom:
    return _Custom(signature, _operator_for(backward, None) if backward else None)


def custom_operator(name: str) -> Callable[..., Any]:
    """The function for an operator of your own, with autograd, vmap and torch.compile.

    It takes the input tensors and then the scalars, in order or by name, and returns the output or
    a tuple of them.
    """
    signature = signature_of(name)
    try:
        backward = signature_of(signature.backward) if signature.backward else None
    except ArgumentError as error:
        raise ArgumentError(f"{name} needs its backward operator too: {error}") from None
    op = _operator_for(signature, backward)
    returns = list(signature.outputs)

    def call(*given: Any, **named: Any) -> Results:
        results = tuple(op(signature.bind(given, named), returns).values())
        return results[0] if len(results) == 1 else results

    call.__name__ = call.__qualname__ = name
    call.__doc__ = signature.summary
    return call
