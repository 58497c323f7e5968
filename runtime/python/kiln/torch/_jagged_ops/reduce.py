"""Reductions. A result is dense if the axes have the ragged one, and otherwise jagged."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln.torch._jagged_ops.autocast import widened_type
from kiln.torch._jagged_ops.parts import STRUCTURE, Dims, Parts, parts_in
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import TENSOR, Arguments, Tensors


def result_shape(input: Parts, axes: Sequence[int], keepdim: bool) -> list[int]:
    """That of the result's values."""
    shape = input.shape
    shape = [1 if a in axes else shape[a] for a in range(len(shape)) if keepdim or a not in axes]
    return shape if _is_dense(input, axes) else shape[1:]


def as_result(values: Tensor, input: Parts, axes: Sequence[int], keepdim: bool) -> Parts:
    if _is_dense(input, axes):
        return Parts(values)
    dropped = 0 if keepdim else len([axis for axis in axes if axis < input.ragged_dim])
    return Parts(values, input.offsets, input.lengths, input.ragged_dim - dropped)


def _is_dense(input: Parts, axes: Sequence[int]) -> bool:
    return input.offsets is None or input.ragged_dim in axes or 0 in axes


class _Reduce(Operator):
    """Both directions."""

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        input = parts_in(arguments, "input")
        if name == "grad_input":
            return torch.empty_like(input.values)
        shape = result_shape(input, arguments["dims"], arguments["keepdim"])
        dtype = torch.int64 if name == "indices" else arguments["dtype"]
        return input.values.new_empty(shape, dtype=dtype)

    def launch(self, arguments: Arguments) -> None:
        input, axes = parts_in(arguments, "input"), tuple(arguments["dims"])
        call = {"input": input, "op": arguments["op"], "dims": axes}
        call["correction"] = arguments.get("correction")
        for name in ("out", "indices", "grad_output"):
            if arguments.get(name) is not None:
                call[name] = as_result(arguments[name], input, axes, arguments["keepdim"])
        if "grad_input" in arguments:
            call["grad_input"] = input.over(arguments["grad_input"])
        enqueue(self.name, call)


class _Forward(_Reduce):
    differentiable = ("input",)
    saved_outputs = ("out", "indices")

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name != "out" or arguments["op"] in ("min", "max") and not arguments["selects"]

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        if not self.saves("out", saved):
            del saved["out"]
        saved["grad_output"] = upstream["out"]
        return {"input": _backward(saved, ["grad_input"])["grad_input"]}


_PARAMETERS = {"input": TENSOR, **STRUCTURE, "op": "str", "dims": "int[]", "keepdim": "bool"}
_PARAMETERS["correction"] = "float"
_forward = _Forward("jagged_reduce", _PARAMETERS | {"dtype": "ScalarType", "selects": "bool"})
_backward = _Reduce(
    "jagged_reduce_backward", _PARAMETERS | dict.fromkeys(("out", "indices", "grad_output"), TENSOR)
)


def reduce(
    op: str,
    input: Parts,
    dim: Dims,
    keepdim: bool,
    dtype: torch.dtype | None = None,
    correction: float | None = None,
) -> Parts:
    """`op` is one of kiln_reducer. The result has PyTorch's type unless `dtype` is given."""
    if op in ("sum", "prod"):
        input = input.over(cast_kind(input.values, dtype))
    dtype = dtype or widened_type(op, input.values) or _result_type(op, input.values.dtype)
    options = {"dtype": dtype, "correction": correction, "selects": False}
    return _reduce(op, input, dim, keepdim, options, ["out"])[0]


def select(op: str, input: Parts, dim: Dims, keepdim: bool) -> list[Parts]:
    """The minimum or maximum, and its index, where alone its gradient goes."""
    options = {"dtype": input.values.dtype, "selects": True}
    return _reduce(op, input, dim, keepdim, options, ["out", "indices"])


def correction_of(correction: float | None, unbiased: bool | None) -> float:
    """`unbiased` is the older spelling of a correction of 1 or 0."""
    if correction is not None and unbiased is not None:
        raise TypeError("var takes correction or unbiased, but not both")
    return float(unbiased is None or unbiased) if correction is None else float(correction)


def cast_kind(values: Tensor, dtype: torch.dtype | None) -> Tensor:
    """As in PyTorch, a `dtype` argument turns integers to floats, or back, before the operation."""
    if dtype is None or dtype.is_floating_point == values.is_floating_point():
        return values
    return values.to(dtype)


def _result_type(op: str, given: torch.dtype) -> torch.dtype:
    if op in ("any", "all"):
        return torch.bool
    if given.is_floating_point or op in ("min", "max"):
        return given
    return torch.int64 if op in ("sum", "prod") else torch.float32


def _reduce(
    op: str, input: Parts, dim: Dims, keepdim: bool, options: Arguments, returns: list[str]
) -> list[Parts]:
    axes = input.axes(dim)
    arguments = {"input": input.values, "op": op, "dims": axes, "keepdim": bool(keepdim)}
    outputs = _forward(arguments | input.structure() | options, returns)
    return [as_result(outputs[name], input, axes, keepdim) for name in returns]
