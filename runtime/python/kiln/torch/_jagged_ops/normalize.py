"""Softmax and the norms, which take dense tensors too."""

import torch
from torch import Tensor

from kiln.torch._jagged_ops.autocast import widened_type
from kiln.torch._jagged_ops.parts import STRUCTURE, Dims, Parts, parts_in
from kiln.torch._jagged_ops.reduce import as_result, cast_kind, result_shape
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import TENSOR, Arguments, Tensors

# What a norm's backward call reads beside its input. A softmax's reads its output alone.
_STATISTICS = {"layer_norm": ("mean", "rstd"), "rms_norm": ("rstd",)}


class _Normalize(Operator):
    """Both directions. `dtype` is that of the output, or of the input's gradient."""

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        if name == "out":
            return torch.empty_like(arguments["input"], dtype=arguments["dtype"])
        if name == "grad_input":
            like = arguments["input" if arguments["op"] in _STATISTICS else "out"]
            return torch.empty_like(like, dtype=arguments["dtype"])
        if name in ("grad_weight", "grad_bias"):
            return torch.empty_like(arguments[name.removeprefix("grad_")])
        input = parts_in(arguments, "input")
        shape = result_shape(input, arguments["dims"], keepdim=True)
        return input.values.new_empty(shape, dtype=torch.float32)

    def launch(self, arguments: Arguments) -> None:
        structure = arguments.pop("offsets"), arguments.pop("lengths"), arguments.pop("ragged_dim")
        arguments["dtype"], arguments["dims"] = None, tuple(arguments["dims"])
        for name in _STATISTICS.get(arguments["op"], ()):
            if arguments.get(name) is not None:
                input = Parts(arguments["input"], *structure)
                arguments[name] = as_result(arguments[name], input, arguments["dims"], keepdim=True)
        for name in ("input", "out", "grad_output", "grad_input"):
            if arguments.get(name) is not None:
                arguments[name] = (arguments[name], *structure)
        enqueue(self.name, arguments)


class _Forward(_Normalize):
    differentiable = ("input", "weight", "bias")
    saved_outputs = ("out", "mean", "rstd")
    constant_outputs = ("mean", "rstd")

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name != _unread(arguments)

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        saved["dtype"], saved["grad_output"] = saved["input"].dtype, upstream["out"]
        del saved[_unread(saved)]
        gradients = _backward(saved, [f"grad_{name}" for name in wanted])
        return {name: gradients[f"grad_{name}"] for name in wanted}


def _unread(arguments: Arguments) -> str:
    return "out" if arguments["op"] in _STATISTICS else "input"


_PARAMETERS = {"input": TENSOR, **STRUCTURE, "op": "str", "dims": "int[]", "dtype": "ScalarType"}
_PARAMETERS |= {"weight": TENSOR, "bias": TENSOR, "eps": "float"}
_forward = _Forward("jagged_normalize", _PARAMETERS)
_backward = _Normalize(
    "jagged_normalize_backward",
    _PARAMETERS | dict.fromkeys(("out", "mean", "rstd", "grad_output"), TENSOR),
)


def softmax(op: str, input: Parts, dim: Dims, dtype: torch.dtype | None) -> Tensor:
    """`op` is softmax or log_softmax. It gives the result's values."""
    values, offsets, lengths, ragged_dim = input
    arguments = {
        "input": cast_kind(values, dtype),
        "offsets": offsets,
        "lengths": lengths,
        "ragged_dim": ragged_dim,
        "op": op,
        "dims": input.axes(dim),
        "dtype": dtype or widened_type(op, values),
    }
    return _forward(arguments, ("out",))["out"]


def norm(
    op: str, input: Parts, dim: Dims, weight: Tensor | None, bias: Tensor | None, eps: float | None
) -> Tensor:
    """`op` is layer_norm or rms_norm. It gives the result's values."""
    arguments = {
        "input": input.values,
        **input.structure(),
        "op": op,
        "dims": input.axes(dim),
        "dtype": widened_type(op, input.values),
        "weight": weight,
        "bias": bias,
        "eps": torch.finfo(torch.float32).eps if eps is None else eps,
    }
    return _forward(arguments, ["out"], _STATISTICS[op])["out"]
