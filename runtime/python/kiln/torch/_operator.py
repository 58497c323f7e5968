"""Makes a function of the C API an operator that all of PyTorch can see through."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln import _native
from kiln._errors import ArgumentError
from kiln._runtime import get_runtime
from kiln.torch._faults import raise_on_faults

if not hasattr(Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"kiln.torch needs PyTorch 2.11 or later, not {torch.__version__}")

Arguments = dict[str, Any]
Tensors = dict[str, Tensor]
Context = Any  # Autograd's, which takes any attribute.

# Types of parameter. Any other is written as in PyTorch's schemas, and may also be None.
TENSOR = "tensor"
ROWS = "rows"  # A tensor that is copied unless it has stride 1 along its last dimension.
SCALAR = "scalar"  # A number, or a tensor that is converted to fp32.

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# Other tracers show as modes.
_is_compiling = torch.compiler.is_dynamo_compiling

# PyTorch has no public way to ask these.
in_transform = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_jit_tracer = torch._C._get_tracing_state


def is_observed() -> bool:
    """Whether a compiler, a transform or a mode must see each operator that runs."""
    return (
        _is_compiling()
        or in_transform()
        or _dispatch_modes() > 0
        or _jit_tracer() is not None
        or forward_ad._current_level >= 0
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether PyTorch's dispatcher has nothing to do for it."""
    return type(tensor) in _PLAIN_TYPES and not tensor.is_meta


def strided(gradient: Tensor) -> Tensor:
    """Autograd passes on a sparse gradient, such as that of an embedding, as it is."""
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


def enqueue(function: str, arguments: Arguments) -> None:
    """Calls the C function, on the current stream and with scratch from PyTorch's allocator."""
    try:
        _native.call(get_runtime()._handle, function, arguments, True, raise_on_faults.enabled)
    except MemoryError as error:
        # It is what callers catch in order to try a smaller batch.
        raise torch.OutOfMemoryError(str(error)) from None


class Operator:
    """Called with arguments by name and the names of the outputs to allocate, which it returns.

    A subclass describes the outputs and, if there is one, the gradient. A call takes the shortest
    of three routes that is right: straight to the library, through an autograd.Function, or through
    the operator torch.ops.kiln.<function>.
    """

    # The parameters that can have a gradient, and the outputs that `backward` needs.
    differentiable: tuple[str, ...] = ()
    saved_outputs: tuple[str, ...] = ()

    # The parameters that `backward` writes to. Saving them would let a hook swap in a copy.
    reports: tuple[str, ...] = ()

    def __init__(self, function: str, parameters: dict[str, str]) -> None:
        """The first parameter is a tensor that must be given. It decides the device."""
        self.function = function
        self._first = next(iter(parameters))
        self._scalars = [name for name, kind in parameters.items() if kind == SCALAR]
        self._rows = [name for name, kind in parameters.items() if kind == ROWS]
        self._tensors = [n for n, kind in parameters.items() if kind in (TENSOR, ROWS, SCALAR)]
        # A schema has no unions, so a scalar takes a second place, at the end, for its number.
        self._names = list(parameters)
        self._scalar_places = [self._names.index(name) for name in self._scalars]
        types = [
            *(f"{'Tensor' if n in self._tensors else kind}? {n}" for n, kind in parameters.items()),
            *(f"float? {name}_value" for name in self._scalars),
        ]
        self._op = self._register(f"({', '.join(types)}, str returns) -> Tensor[]")
        self._function = self._make_function()
        # Function.apply inspects a signature on every call, and then dispatches for torch.func.
        self._apply_directly = super(torch.autograd.Function, self._function).apply  # type: ignore[misc]

    def describe(self, name: str, arguments: Arguments) -> tuple[Sequence[int], torch.dtype]:
        """An output's shape and type. The tensors may have no data, and symbolic sizes."""
        raise NotImplementedError

    def translate(self, arguments: Arguments) -> None:
        """Replaces the parameters that the C function lacks. Here the tensors are real."""

    def keep(self, context: Context, outputs: Tensors) -> None:
        """Sees the outputs of a call that autograd records."""

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        """The gradients of the `wanted` parameters. `upstream` has only outputs that got one."""
        raise NotImplementedError(f"{self.function} has no gradient")

    def __call__(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        """It may change `arguments`."""
        if torch.compiler.is_compiling():
            # The operator itself would silently drop the tangents.
            if forward_ad._current_level >= 0:
                raise NotImplementedError(f"{self.function} has no forward-mode derivative")
            outputs = self._op(*self._flatten(arguments, returns))
        elif self.is_direct(arguments):
            return self.run(arguments, returns)
        else:
            apply = self._function.apply if in_transform() else self._apply_directly
            outputs = apply(*self._flatten(arguments, returns))
        return dict(zip(returns, outputs, strict=True))

    def is_direct(self, arguments: Arguments) -> bool:
        """Whether nothing in PyTorch needs to know of this call."""
        if is_observed():
            return False
        for name in self._tensors:
            value = arguments.get(name)
            if value is None:
                continue
            if isinstance(value, Tensor):
                if not is_plain(value) or (value.requires_grad and torch.is_grad_enabled()):
                    return False
            elif name not in self._scalars:
                raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        return True

    def run(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        """Calls the library. `arguments` may hold outputs too, which are written in place."""
        for name in self._rows:
            tensor = arguments.get(name)
            if not (tensor is None or tensor.is_contiguous() or tensor.stride(-1) == 1):
                arguments[name] = tensor.contiguous()
        for name in self._scalars:
            value = arguments.get(name)
            if value is not None and isinstance(value, Tensor):
                arguments[name] = value.to(arguments[self._first].device, torch.float32)
        outputs = self._allocate(arguments, returns)
        arguments.update(outputs)
        self.translate(arguments)
        enqueue(self.function, arguments)
        return outputs

    def _allocate(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        outputs = {}
        for name in returns:
            shape, dtype = self.describe(name, arguments)
            outputs[name] = arguments[self._first].new_empty(shape, dtype=dtype)
        return outputs

    def _flatten(self, arguments: Arguments, returns: Sequence[str]) -> list[Any]:
        """The arguments in the order of the schema."""
        flat = [arguments.get(name) for name in self._names]
        for place in self._scalar_places:
            is_number = flat[place] is not None and not isinstance(flat[place], Tensor)
            flat.append(flat[place] if is_number else None)
            if is_number:
                flat[place] = None
        return [*flat, " ".join(returns)]

    def _unflatten(self, flat: Sequence[Any]) -> tuple[Arguments, list[str]]:
        arguments = dict(zip(self._names, flat, strict=False))
        numbers = zip(self._scalars, flat[len(self._names) :], strict=False)
        arguments.update((name, number) for name, number in numbers if number is not None)
        return arguments, flat[-1].split()

    def _set_up_context(self, ctx: Context, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        arguments, ctx.returns = self._unflatten(inputs)
        outputs = dict(zip(ctx.returns, output, strict=True))
        given = [n for n in self._tensors if arguments[n] is not None and n not in self.reports]
        tensors = {n: arguments.pop(n) for n in given if isinstance(arguments[n], Tensor)}
        for name, tensor in tensors.items():
            if tensor.requires_grad and self.differentiable and name not in self.differentiable:
                raise ArgumentError(
                    f"{self.function}: {name} requires a gradient, which only "
                    f"{', '.join(self.differentiable)} can have; pass {name}.detach()"
                )
        tensors |= {name: outputs[name] for name in self.saved_outputs if name in outputs}
        ctx.save_for_backward(*tensors.values())
        ctx.saved_names = list(tensors)
        ctx.options = arguments
        ctx.set_materialize_grads(False)
        self.keep(ctx, outputs)

    def _differentiate(self, ctx: Context, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
        saved = ctx.options | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        pairs = zip(ctx.returns, grads, strict=True)
        upstream = {name: strided(grad) for name, grad in pairs if grad is not None}
        wanted = [n for n, needed in zip(self._names, ctx.needs_input_grad, strict=False) if needed]
        gradients = self.backward(ctx, saved, upstream, wanted) if upstream else {}
        return (*map(gradients.get, self._names), *[None] * (len(self._scalars) + 1))

    def _map(self, call: Any, info: Any, axes: Sequence[int | None], *flat: Any) -> list[Tensor]:
        """The rule for vmap: one call for each slice, with the results stacked."""
        count = info.batch_size
        results = [
            call(*(_slice(value, axis, index) for value, axis in zip(flat, axes, strict=True)))
            for index in range(max(count, 1))
        ]
        return [torch.stack(slices)[:count] for slices in zip(*results, strict=True)]

    def _register(self, schema: str) -> Any:
        def run(*flat: Any) -> list[Tensor]:
            return list(self.run(*self._unflatten(flat)).values())

        def fake(*flat: Any) -> list[Tensor]:
            arguments, returns = self._unflatten(flat)
            # One operand on the meta device sends a call here, and the library never checks it.
            device = arguments[self._first].device
            for name, value in arguments.items():
                if isinstance(value, Tensor) and value.is_meta and value.device != device:
                    raise ArgumentError(f"{self.function}: {name} is on meta, and not on {device}")
            return list(self._allocate(arguments, returns).values())

        def map_slices(*given: Any) -> tuple[list[Tensor], list[int]]:
            results = self._map(self._op, *given)
            return results, [0] * len(results)

        name = f"kiln::{self.function}"
        op = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
        op.register_fake(fake)
        op.register_autograd(self._differentiate, setup_context=self._set_up_context)
        op.register_vmap(map_slices)
        return getattr(torch.ops.kiln, self.function).default

    def _make_function(self) -> Any:
        """It is faster than the operator's own autograd, and torch.func can differentiate it."""

        def forward(*flat: Any) -> tuple[Tensor, ...]:
            arguments, returns = self._unflatten(flat)
            if self.is_direct(arguments):
                return tuple(self.run(arguments, returns).values())
            return tuple(self._op(*flat))

        methods: dict[str, Any] = {
            "forward": forward,
            "setup_context": self._set_up_context,
            "backward": lambda ctx, *grads: self._differentiate(ctx, grads),
            "vmap": lambda *given: (tuple(self._map(self._function.apply, *given)), 0),
        }
        name = "Kiln" + self.function.title().replace("_", "")
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name, (torch.autograd.Function,), members)


def _slice(value: Any, axis: int | None, index: int) -> Any:
    if axis is None:
        return value
    # An empty batch still needs one call, to learn the shapes of the results.
    return value.select(axis, index) if value.shape[axis] else value.sum(axis, dtype=value.dtype)
