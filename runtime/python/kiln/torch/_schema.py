"""Between a call's arguments by name and the list that a registered operator takes."""

import keyword
from collections.abc import Sequence
from typing import Any

from torch import Tensor

Arguments = dict[str, Any]
Tensors = dict[str, Tensor]
Results = Tensor | tuple[Tensor, ...]  # One output, or those that `returns` lists.

# Types of parameter. Any other is written as in PyTorch's schemas. Each may also be None.
TENSOR = "tensor"
ROWS = "rows"  # A tensor that is copied unless it has stride 1 along its last dimension.
SCALAR = "scalar"  # A number, or a tensor that is converted to fp32.

_OPERANDS = ["str[] tensor_names", "Tensor[] tensors", "str[] number_names", "Scalar[] numbers"]


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


class Schema:
    """With `has_operands`, a call may have more tensors and numbers, under names of its own."""

    def __init__(self, parameters: dict[str, str], has_operands: bool) -> None:
        self.parameters = parameters
        self.has_operands = has_operands
        self.scalars = [name for name, kind in parameters.items() if kind == SCALAR]
        self.rows = [name for name, kind in parameters.items() if kind == ROWS]
        self.tensors = [n for n, kind in parameters.items() if kind in (TENSOR, ROWS, SCALAR)]
        self.only_tensors = frozenset(self.tensors) - frozenset(self.scalars)

    def __str__(self) -> str:
        types = {n: "Tensor" if n in self.tensors else kind for n, kind in self.parameters.items()}
        declarations = [
            *(f"{kind}? {name}{'_' * keyword.iskeyword(name)}" for name, kind in types.items()),
            # A schema has no unions, so a scalar takes a second place for its number.
            *(f"float? {name}_value" for name in self.scalars),
            *(_OPERANDS if self.has_operands else []),
        ]
        return f"({', '.join(declarations)}, str returns) -> Tensor[]"

    def flatten(self, arguments: Arguments, returns: Sequence[str]) -> list[Any]:
        numbers = {n: arguments.get(n) for n in self.scalars}
        numbers = {n: value for n, value in numbers.items() if not isinstance(value, Tensor)}
        flat = [None if name in numbers else arguments.get(name) for name in self.parameters]
        flat += [numbers.get(name) for name in self.scalars]
        if self.has_operands:
            names = [n for n in arguments if n not in self.parameters and arguments[n] is not None]
            for are_tensors in (True, False):
                some = [n for n in names if isinstance(arguments[n], Tensor) == are_tensors]
                flat += [some, [arguments[name] for name in some]]
        return [*flat, " ".join(returns)]

    def unflatten(self, flat: Sequence[Any]) -> tuple[Arguments, list[str]]:
        arguments = dict(zip(self.parameters, flat, strict=False))
        numbers = zip(self.scalars, flat[len(self.parameters) :], strict=False)
        arguments.update((name, number) for name, number in numbers if number is not None)
        if self.has_operands:
            tensor_names, tensors, number_names, values = flat[-5:-1]
            arguments.update(zip([*tensor_names, *number_names], [*tensors, *values], strict=True))
        return arguments, flat[-1].split()

    def gradient_names(self, flat: Sequence[Any]) -> list[str | list[str] | None]:
        """For each place of `flat`, whose gradient goes there. A list of tensors takes a list."""
        names: list[str | list[str] | None] = [*self.parameters]
        names += [None] * (len(flat) - len(names))
        if self.has_operands:
            names[-4] = flat[-5]
        # PyTorch takes any empty list for one of tensors.
        pairs = zip(names, flat, strict=True)
        return [[] if isinstance(value, list) and not value else name for name, value in pairs]
