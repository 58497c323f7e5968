"""Any expression as an operator with one new output. Its subclasses have gradients.

Kiln's own are named, as "@function.step", so that no manifest depends on their wording. The library
has them in runtime/ops/jagged_evaluate/formulas.cc.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kiln.torch._jagged_ops.operands import Operand, operands_in, with_operands
from kiln.torch._jagged_ops.parts import STRUCTURE, Parts, parts_in
from kiln.torch._operator import Operator, enqueue
from kiln.torch._schema import Arguments


class Evaluate(Operator):
    """The structure is the output's, and `shape` that of its values."""

    def __init__(self, name: str, **more: str) -> None:
        parameters = {"expression": "str", "shape": "SymInt[]", "dtype": "ScalarType"}
        options = {"dims": "int[]", "scatters": "bool", "strict_subscripts": "bool"}
        super().__init__(name, parameters | STRUCTURE | options | more, has_operands=True)

    def write(
        self,
        expression: str,
        operands: Mapping[str, Operand],
        shape: Sequence[int],
        dtype: torch.dtype,
        like: Parts | None = None,
        **options: Any,
    ) -> Tensor:
        """New values, with the structure of `like` or none. With `scatters` they start as zeros."""
        arguments = {"expression": expression, "shape": list(shape), "dtype": dtype, **options}
        arguments |= {"ragged_dim": 1} if like is None else like.structure()
        return self(with_operands(arguments, operands), ["out"])["out"]

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        return self.first_tensor(arguments).new_empty(arguments["shape"], dtype=arguments["dtype"])

    def launch(self, arguments: Arguments) -> None:
        if arguments.get("scatters"):
            arguments["out"].zero_()
        tensors, numbers = operands_in(arguments)
        call = {
            "expression": arguments["expression"],
            "inputs": tensors | numbers,
            "dims": tuple(arguments.get("dims") or ()),
            "outputs": {"out": parts_in(arguments, "out")},
            "strict_subscripts": arguments.get("strict_subscripts"),
        }
        enqueue("jagged_evaluate", call)


evaluate = Evaluate("jagged_evaluate").write
