"""Sends PyTorch's own functions on its jagged tensors to Kiln.

A TorchFunctionMode is what torch.compile traces and guards on, so a graph follows the switch. But
a mode belongs to one thread, and is off while a checkpoint recomputes or is compiled. Those calls
are met in the private function that PyTorch's jagged tensors dispatch through.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nested._internal import ops
from torch.nested._internal.nested_tensor import NestedTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any

from kiln.torch.jagged._nested import is_jagged
from kiln.torch.jagged._overrides import serve

_TAG = "+kiln.jagged"


class _Mode(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = serve(func, args, kwargs) if enable.is_on else None
        # PyTorch 2.11 cannot compile this method under a mode.
        if func is torch.Tensor.unflatten and torch.compiler.is_dynamo_compiling():
            func = torch.unflatten
        return func(*args, **kwargs) if result is None else result


def _dispatch(original: Callable[..., Any], func: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = serve(func, args, kwargs)
    return original(func, *args, **kwargs) if result is None else result


def _run_backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A pass from or to a jagged tensor turns their dispatch off, but a checkpoint needs it."""
    if not tree_any(is_jagged, args):
        return original(*args, **kwargs)
    with torch._C._EnableTorchFunction():
        return original(*args, **kwargs)


# Each private function that is wrapped: its module, its name, a function that must call it by that
# name, and the wrapper.
_HOOKS: list[tuple[Any, str, Any, Callable[..., Any]]] = [
    (ops, "jagged_torch_function", NestedTensor.__torch_function__, _dispatch),
    (torch.autograd, "_engine_run_backward", torch.autograd.grad, _run_backward),
]


def _switch(on: bool) -> None:
    if on != enable.is_on:
        _check_internals()
        for module, name, _, wrapper in _HOOKS:
            found = getattr(module, name)
            setattr(module, name, functools.partial(wrapper, found) if on else found.args[0])
        # A compiled checkpoint's graph looks the same either way to PyTorch's caches on disk.
        tag = torch.compiler.config.cache_key_tag
        torch.compiler.config.cache_key_tag = tag + _TAG if on else tag.removesuffix(_TAG)
        enable.is_on = on

    depth = torch._C._len_torch_function_stack()
    modes = [torch._C._pop_torch_function_stack() for _ in range(depth)][::-1]
    modes = [mode for mode in modes if not isinstance(mode, _Mode)]
    if on:
        # Below the others, so that each `with` block around this call pops its own. Only the mode
        # of torch.set_default_device must stay lowest.
        default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        modes.insert(int(modes[:1] == [default]), _Mode())
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _check_internals() -> None:
    for module, name, caller, _ in _HOOKS:
        if not hasattr(module, name) or name not in caller.__code__.co_names:
            raise RuntimeError(
                f"jagged.enable() cannot serve PyTorch {torch.__version__}, which does not call "
                f"{module.__name__}.{name}; call the functions of kiln.torch.jagged instead"
            )


class enable:
    """Makes PyTorch's functions on jagged tensors run Kiln's kernels where those are better.

    It holds from now on, or within a `with` block. docs/jagged.md lists the functions.
    """

    is_on = False

    def __init__(self) -> None:
        self._was_on = enable.is_on
        _switch(True)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(self._was_on)


def disable() -> None:
    _switch(False)
