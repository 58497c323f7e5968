"""Users' own operators, for any array library. See docs/custom-operators.md."""

import functools
import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kiln import _native
from kiln._arrays import Array, Home
from kiln._runtime import get_runtime

# A number, a name, or a function with the places of its operands among the earlier steps.
_Step = int | str | tuple[str, Sequence[int]]

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
_DEFAULTS: dict[str, Callable[[str], Any]] = {"fp32": float, "bool": "true".__eq__}

# These also take PyTorch's symbolic sizes, which the library could not.
_UNARY: dict[str, Callable[..., Any]] = {
    "int": int,
    "bool": bool,
    "not": operator.not_,
    "negative": operator.neg,
    "abs": abs,
    "~": operator.invert,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "maximum": max,
    "minimum": min,
}


def _evaluate(steps: Sequence[_Step], values: Mapping[str, Any], place: int = -1) -> Any:
    step = steps[place]
    if isinstance(step, int | str):
        return values[step] if isinstance(step, str) else step
    name, places = step
    a, b, c = (functools.partial(_evaluate, steps, values, each) for each in places)
    if name in _UNARY:
        return _UNARY[name](a())
    if name in _BINARY:
        return _BINARY[name](a(), b())
    if name == "clamp":
        return min(max(a(), b()), c())
    if name == "_select":
        return b() if a() else c()
    return a() and b() if name == "_and" else a() or b()


class Signature:
    """An operator's fields, and the types and shapes of its outputs."""

    def __init__(self, description: str) -> None:
        fields = json.loads(description)
        self.name: str = fields["name"]
        self.summary: str = fields["summary"]
        self.backward: str = fields["backward"]
        self.inputs: dict[str, Any] = fields["inputs"]
        self.outputs: dict[str, Any] = fields["outputs"]
        self.scalars = {name: each["type"] for name, each in fields["scalars"].items()}
        self.defaults = {
            name: _DEFAULTS.get(each["type"], int)(each["default"])
            for name, each in fields["scalars"].items()
            if each["default"]
        }
        # For a type, or the leading dimensions of a size: the first input that has it.
        self._models = {
            each[key]: name
            for name, each in reversed(self.inputs.items())
            for key in ("type", "leading")
        }

    def bind(self, given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name. Those in order are the input tensors, and then the scalars."""
        names = [*self.inputs, *self.scalars]
        if len(given) > len(names):
            raise TypeError(f"{self.name} takes at most {len(names)} arguments: {', '.join(names)}")
        arguments = dict(zip(names, given, strict=False))
        for name, value in named.items():
            if name not in names or name in arguments:
                raise TypeError(f"{self.name} takes {', '.join(names)} once each, and got {name}")
            arguments[name] = value
        for name in self.inputs:
            if not hasattr(arguments.get(name), "shape"):
                raise TypeError(f"{self.name}: {name} must be given, as a tensor")
        return arguments

    def dtype_of(self, output: str, arguments: Mapping[str, Any], library: Any) -> Any:
        name = self.outputs[output]["type"]
        if name in self._models:
            return arguments[self._models[name]].dtype
        dtype = getattr(library, _DTYPES.get(name, name), None)
        if dtype is None:
            raise TypeError(f"{self.name}: {output} is {name}, which {library.__name__} lacks")
        return dtype

    def shape_of(self, output: str, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        """If the inputs do not fit, the shape is empty, and the library will say why."""
        field = self.outputs[output]
        try:
            values = self._values_in(arguments) if field["shape"] else {}
            extents = [_evaluate(steps, values) for steps in field["shape"]]
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return (0,)
        if any(isinstance(extent, float) or extent < 0 for extent in extents):
            return (0,)
        leading = (
            self._leading(self._models[field["leading"]], arguments) if field["leading"] else ()
        )
        return (*leading, *(extent + 0 for extent in extents))  # A bool becomes an integer.

    def _leading(self, name: str, arguments: Mapping[str, Any]) -> Sequence[Any]:
        shape: Sequence[Any] = arguments[name].shape
        return shape[: len(shape) - len(self.inputs[name]["shape"])]

    def _values_in(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = self.defaults | {
            n: arguments[n] for n in self.scalars if arguments.get(n) is not None
        }
        for name, field in self.inputs.items():
            array = arguments[name]
            values.setdefault(field["type"] + "_bytes", array.dtype.itemsize)
            values.setdefault(field["leading"], math.prod(self._leading(name, arguments)))
            for steps, extent in zip(reversed(field["shape"]), reversed(array.shape), strict=False):
                if isinstance(steps[-1], str):
                    values.setdefault(steps[-1], extent)
        return values


_parsed = functools.cache(Signature)


def signature_of(name: str) -> Signature:
    """As the package's runtime has it. The object is the same until the fields change."""
    return _parsed(_native.describe_operator(get_runtime()._handle, name))


def custom(name: str, /, *given: Any, **named: Any) -> Any:
    """Runs an operator of your own, and returns its output, or a tuple of them.

    The arguments are its input tensors and then its scalars, in order or by name.
    """
    signature = signature_of(name)
    inputs = signature.bind(given, named)
    first = next(iter(signature.inputs))
    home = Home(first, inputs[first])
    outputs: dict[str, Array] = {
        each: home.empty(
            signature.shape_of(each, inputs), signature.dtype_of(each, inputs, home.library)
        )
        for each in signature.outputs
    }
    home.call("custom", {"op": name, "inputs": inputs, "outputs": outputs})
    results = tuple(outputs.values())
    return results[0] if len(results) == 1 else results
