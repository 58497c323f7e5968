"""Makes a function of the C API an operator that all of PyTorch can see through."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln import _native
from kiln._errors import ArgumentError
from kiln._runtime import get_runtime
from kiln.torch._faults import raise_on_faults
from kiln.torch._schema import Arguments, Schema, Tensors

if not hasattr(Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"kiln.torch needs PyTorch 2.11 or later, not {torch.__version__}")

Context = Any  # Autograd's, which takes any attribute.

_LIBRARY = torch.library.Library("kiln", "FRAGMENT")

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# Who must know of a call: nobody, autograd alone, or PyTorch's dispatcher too.
_DIRECT, _RECORDED, _DISPATCHED = range(3)

# Other tracers show as modes.
_is_compiling = torch.compiler.is_dynamo_compiling

# PyTorch has no public way to ask these.
in_transform = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack
_has_key = torch._C._dispatch_tls_is_dispatch_key_included
_jit_tracer = torch._C._get_tracing_state


def is_observed() -> bool:
    """Whether a compiler, a transform or a mode must see each operator that runs."""
    return (
        _is_compiling()
        or in_transform()
        or _dispatch_modes() > 0
        or (_function_modes() > 0 and _has_key(torch._C.DispatchKey.PreDispatch))
        or _jit_tracer() is not None
        or forward_ad._current_level >= 0
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """If PyTorch 2.11 traces its own function, that is true under torch.compile too."""
    return torch.compiler.is_exporting()


def is_plain(tensor: Tensor) -> bool:
    """Whether PyTorch's dispatcher has nothing to do for it."""
    return type(tensor) in _PLAIN_TYPES and not tensor.is_meta


def strided(gradient: Tensor) -> Tensor:
    """Autograd passes on a sparse gradient, such as that of an embedding, as it is."""
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


def note_tf32(arguments: Arguments, *operands: Tensor | None) -> None:
    """Passes on PyTorch's setting, which like PyTorch's own GEMMs it reads when the call runs."""
    for operand in operands:
        if operand is not None and operand.dtype == torch.float32:
            arguments["allow_tf32"] = torch.backends.cuda.matmul.fp32_precision == "tf32"


def enqueue(function: str, arguments: Arguments) -> None:
    """Calls the C function, on the current stream and with scratch from PyTorch's allocator."""
    try:
        _native.call(get_runtime()._handle, function, arguments, True, raise_on_faults.enabled)
    except MemoryError as error:
        # It is what callers catch in order to try a smaller batch.
        raise torch.OutOfMemoryError(str(error)) from None


class Form(NamedTuple):
    """What a backward pass has in place of a tensor that was not saved."""

    shape: torch.Size
    dtype: torch.dtype


class _Call:
    """A call less its tensors, which an autograd.Function must be given one by one."""

    __slots__ = ("names", "options", "returns")

    def __init__(self, options: Arguments, names: list[str], returns: Sequence[str]) -> None:
        self.options, self.names, self.returns = options, names, returns

    def arguments(self, tensors: Sequence[Tensor]) -> Arguments:
        arguments = self.options.copy()
        arguments.update(zip(self.names, tensors, strict=True))
        return arguments


class Operator:
    """Called with arguments by name and the names of the outputs to allocate, which it returns.

    A subclass allocates the outputs, launches the kernels and gives the gradient. A call takes the
    shortest of three routes that is right: straight to the library, through an autograd.Function,
    or through the operator torch.ops.kiln.<name>.
    """

    # The parameters that can have a gradient, as operands always can.
    differentiable: tuple[str, ...] = ()

    # The outputs that `backward` needs, and those that have no gradient.
    saved_outputs: tuple[str, ...] = ()
    constant_outputs: tuple[str, ...] = ()

    # The parameters that `backward` writes to. Saving them would let a hook swap in a copy.
    reports: tuple[str, ...] = ()

    def __init__(self, name: str, parameters: dict[str, str], has_operands: bool = False) -> None:
        self.name = name
        self.schema = Schema(parameters, has_operands)
        self._op = self._register()
        self._function = self._make_function()
        self._run_recorded = self._make_plain_function()

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        """An output, unwritten. The tensors may have no data, and symbolic sizes."""
        raise NotImplementedError

    def launch(self, arguments: Arguments) -> None:
        """Writes the outputs, which are among the arguments. Here the tensors are real."""
        raise NotImplementedError

    def saves(self, name: str, arguments: Arguments) -> bool:
        """Whether `backward` reads the values of this input or output. If not, it gets a Form."""
        return True

    def keep(self, context: Context, outputs: Tensors) -> None:
        """Sees the outputs of a call that autograd records."""

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        """The gradients of the `wanted` parameters. `upstream` has only outputs that got one.

        It must compute them with operators, so that a compiler can trace it. Those operators
        inherit this refusal.
        """
        raise NotImplementedError(f"{self.name.removesuffix('_backward')} has no second derivative")

    def __call__(
        self, arguments: Arguments, returns: Sequence[str], for_backward: Sequence[str] = ()
    ) -> Tensors:
        """`for_backward` names outputs to add if one may follow. It may change `arguments`."""
        route = self._route(arguments)
        if route == _DIRECT:
            return self.run(arguments, returns)
        if torch.is_grad_enabled() or is_exporting():
            returns = [*returns, *for_backward]
        if route == _RECORDED:
            wanted = [n for n, x in arguments.items() if isinstance(x, Tensor) and x.requires_grad]
            outputs = self._run_recorded((arguments, returns, wanted), *map(arguments.get, wanted))
            return dict(zip(returns, outputs, strict=True))
        if torch.compiler.is_compiling() or _jit_tracer() is not None:
            # The operator itself would silently drop the tangents.
            if forward_ad._current_level >= 0:
                raise NotImplementedError(f"{self.name} has no forward-mode derivative")
            outputs = self._op(*self.schema.flatten(arguments, returns))
        else:
            names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
            tensors = [arguments.pop(name) for name in names]
            outputs = self._function.apply(_Call(arguments, names, returns), *tensors)
        return dict(zip(returns, outputs, strict=True))

    def is_direct(self, arguments: Arguments) -> bool:
        """Whether nothing in PyTorch needs to know of this call."""
        return self._route(arguments) == _DIRECT

    def _route(self, arguments: Arguments) -> int:
        if is_observed():
            return _DISPATCHED
        names = self.schema.only_tensors
        return _native.route(arguments, names, _PLAIN_TYPES, torch.is_grad_enabled())

    def run(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        """Calls the library. `arguments` may hold outputs too, which are written in place."""
        for name in self.schema.rows:
            tensor = arguments.get(name)
            if not (tensor is None or tensor.is_contiguous() or tensor.stride(-1) == 1):
                arguments[name] = tensor.contiguous()
        for name in self.schema.scalars:
            value = arguments.get(name)
            if value is not None and isinstance(value, Tensor):
                arguments[name] = value.to(self.first_tensor(arguments).device, torch.float32)
        outputs = {}
        for name in returns:
            outputs[name] = self.allocate(name, arguments)
        arguments.update(outputs)
        self.launch(arguments)
        return outputs

    def first_tensor(self, arguments: Arguments) -> Tensor:
        """It decides the device."""
        names = itertools.chain(self.schema.tensors, arguments)
        return next(value for value in map(arguments.get, names) if isinstance(value, Tensor))

    def _record(self, ctx: Context, arguments: Arguments, outputs: Tensors) -> None:
        ctx.wanted = [n for n, x in arguments.items() if isinstance(x, Tensor) and x.requires_grad]
        self._save(ctx, arguments, outputs)

    def _save(self, ctx: Context, arguments: Arguments, outputs: Tensors) -> None:
        """It takes `arguments` for its own."""
        for name in ctx.wanted if self.differentiable else ():
            if name not in self.differentiable and name in self.schema.parameters:
                raise ArgumentError(
                    f"{self.name}: {name} requires a gradient, which only "
                    f"{', '.join(self.differentiable)} can have; pass {name}.detach()"
                )
        constants = []
        for name, output in outputs.items():
            if name in self.saved_outputs:
                arguments[name] = output
            if name in self.constant_outputs:
                constants.append(output)
        saved = {}
        stand_ins: Arguments = {}
        for name, value in arguments.items():
            if value is not None and isinstance(value, Tensor) and name not in self.reports:
                if self.saves(name, arguments):
                    saved[name], stand_ins[name] = value, None
                else:
                    stand_ins[name] = Form(value.shape, value.dtype)
        arguments.update(stand_ins)
        ctx.save_for_backward(*saved.values())
        ctx.options, ctx.saved_names, ctx.returns = arguments, list(saved), list(outputs)
        ctx.set_materialize_grads(False)
        if constants:
            ctx.mark_non_differentiable(*constants)
        self.keep(ctx, outputs)

    def _differentiate(self, ctx: Context, grads: Sequence[Tensor | None]) -> Tensors:
        saved = ctx.options.copy()
        saved.update(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        pairs = zip(ctx.returns, grads, strict=True)
        upstream = {name: strided(grad) for name, grad in pairs if grad is not None}
        return self.backward(ctx, saved, upstream, ctx.wanted) if upstream else {}

    def _register(self) -> Any:
        schema = self.schema

        def run(*flat: Any) -> list[Tensor]:
            return list(self.run(*schema.unflatten(flat)).values())

        def fake(*flat: Any) -> list[Tensor]:
            arguments, returns = schema.unflatten(flat)
            # One operand on the meta device sends a call here, and the library never checks it.
            device = self.first_tensor(arguments).device
            for name, value in arguments.items():
                if isinstance(value, Tensor) and value.is_meta and value.device != device:
                    raise ArgumentError(f"{self.name}: {name} is on meta, and not on {device}")
            return [self.allocate(name, arguments) for name in returns]

        def set_up_context(ctx: Context, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
            arguments, returns = schema.unflatten(inputs)
            ctx.places = schema.gradient_names(inputs)
            self._record(ctx, arguments, dict(zip(returns, output, strict=True)))

        def backward(ctx: Context, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
            find = self._differentiate(ctx, grads).get
            return tuple([*map(find, n)] if isinstance(n, list) else find(n) for n in ctx.places)

        def map_slices(info: Any, axes: Any, *flat: Any) -> tuple[list[Tensor], list[int]]:
            results = _map(self._op, info, axes, flat)
            return results, [0] * len(results)

        op = torch.library.custom_op(f"kiln::{self.name}", run, mutates_args=(), schema=str(schema))
        op.register_fake(fake)
        op.register_autograd(backward, setup_context=set_up_context)
        op.register_vmap(map_slices)
        overload = getattr(torch.ops.kiln, self.name).default
        self._shorten(overload)
        return overload

    def _shorten(self, overload: Any) -> None:
        """A compiled graph calls the operator on plain tensors, with nothing to record.

        Autograd's kernel would hand that call on, and so cross into Python a second time.
        """
        run = torch.compiler.disable(self.run)

        def shortcut(general: Any, keys: Any, *flat: Any) -> Any:
            arguments, returns = self.schema.unflatten(flat)
            if self.is_direct(arguments):
                return list(run(arguments, returns).values())
            return general.call_boxed(keys, *flat)

        for key in ("AutogradCUDA", "AutogradCPU"):
            kernel = functools.partial(shortcut, torch.library.get_kernel(overload, key))
            _LIBRARY.impl(self.name, kernel, key, with_keyset=True)

    def _make_plain_function(self) -> Any:
        """For the usual eager call, whose host time matters. It gets only what needs a gradient."""

        def forward(
            ctx: Context, call: tuple[Arguments, Sequence[str], list[str]], *_: Tensor
        ) -> tuple[Tensor, ...]:
            arguments, returns, ctx.wanted = call
            given = arguments.copy()
            outputs = self.run(arguments, returns)
            self._save(ctx, given, outputs)
            return tuple(outputs.values())

        def backward(ctx: Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            return None, *map(self._differentiate(ctx, grads).get, ctx.wanted)

        # Function.apply would inspect a signature on every call, and then dispatch for torch.func.
        function = self._function_with(forward=forward, backward=backward)
        return super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def _make_function(self) -> Any:
        """Unlike the operator's own autograd, torch.func can differentiate it."""

        def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
            arguments = call.arguments(tensors)
            if self.is_direct(arguments):
                return tuple(self.run(arguments, call.returns).values())
            return tuple(self._op(*self.schema.flatten(arguments, call.returns)))

        def set_up_context(ctx: Context, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
            call, *tensors = inputs
            ctx.places = call.names
            self._record(ctx, call.arguments(tensors), dict(zip(call.returns, output, strict=True)))

        def backward(ctx: Context, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            return None, *map(self._differentiate(ctx, grads).get, ctx.places)

        def map_slices(info: Any, axes: Any, *given: Any) -> tuple[tuple[Tensor, ...], int]:
            return tuple(_map(self._function.apply, info, axes, given)), 0

        return self._function_with(
            forward=forward, setup_context=set_up_context, backward=backward, vmap=map_slices
        )

    def _function_with(self, **methods: Any) -> Any:
        name = "Kiln" + self.name.title().replace("_", "")
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name, (torch.autograd.Function,), members)


def _map(call: Any, info: Any, axes: Sequence[Any], given: Sequence[Any]) -> list[Tensor]:
    """The rule for vmap: one call for each slice, with the results stacked."""
    count = info.batch_size
    results = [call(*_slice(list(given), list(axes), index)) for index in range(max(count, 1))]
    return [torch.stack(slices)[:count] for slices in zip(*results, strict=True)]


def _slice(value: Any, axis: Any, index: int) -> Any:
    if axis is None:
        return value
    if not isinstance(value, Tensor):
        return [_slice(*pair, index) for pair in zip(value, axis, strict=True)]
    # An empty batch still needs one call, to learn the shapes of the results.
    return value.select(axis, index) if value.shape[axis] else value.sum(axis, dtype=value.dtype)
