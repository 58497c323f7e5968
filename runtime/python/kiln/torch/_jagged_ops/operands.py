"""Operands by name, jagged or not, among the flat arguments of an operator.

The operand x is the argument "x.values". If it is jagged it has "x.ragged_dim" too, and unless it
shares the operator's own offsets and lengths, "x.offsets" and "x.lengths".
"""

from collections.abc import Mapping

from torch import Tensor

from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._operator import Form
from kiln.torch._schema import Arguments

Operand = Parts | Tensor | float


def key_of(name: str) -> str:
    return f"{name}.values"


def with_operands(arguments: Arguments, operands: Mapping[str, Operand]) -> Arguments:
    """Adds them to `arguments`, which it returns."""
    for name, operand in operands.items():
        if not isinstance(operand, Parts):
            arguments[key_of(name)] = operand
            continue
        arguments[key_of(name)] = operand.values
        if operand.offsets is not None:
            arguments[f"{name}.ragged_dim"] = operand.ragged_dim
            if not operand.shares(arguments.get("offsets"), arguments.get("lengths")):
                arguments[f"{name}.offsets"] = operand.offsets
                arguments[f"{name}.lengths"] = operand.lengths
    return arguments


def operands_in(arguments: Arguments) -> tuple[dict[str, Parts], dict[str, float]]:
    """The tensors, and the numbers."""
    tensors, numbers = {}, {}
    for key, value in arguments.items():
        if not key.endswith(".values"):
            continue
        name = key.removesuffix(".values")
        ragged_dim = arguments.get(f"{name}.ragged_dim")
        if ragged_dim is not None:
            own = f"{name}." if f"{name}.offsets" in arguments else ""
            lengths = arguments.get(f"{own}lengths")
            lengths = None if lengths is None else lengths.contiguous()
            tensors[name] = Parts(
                value, arguments[f"{own}offsets"].contiguous(), lengths, ragged_dim
            )
        elif isinstance(value, Tensor | Form):
            tensors[name] = Parts(value)  # type: ignore[arg-type]
        else:
            numbers[name] = value
    return tensors, numbers
