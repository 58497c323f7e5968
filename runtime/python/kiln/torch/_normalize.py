"""Softmax and the norms of dense tensors, with PyTorch's signatures. See docs/normalize.md."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.autocast import widened_type
from kiln.torch._operator import Context, Operator, enqueue
from kiln.torch._schema import ROWS, TENSOR, Arguments, Tensors, check_tensor

_NORMS = ("layer_norm", "rms_norm")


class _Rows(Operator):
    def launch(self, arguments: Arguments) -> None:
        for name, value in arguments.items():
            # The library takes up to four strides between rows, and only contiguous statistics.
            if isinstance(value, Tensor) and (value.ndim > 5 or name == "statistics"):
                arguments[name] = value.contiguous()
        enqueue(self.name, arguments)


class _Forward(_Rows):
    differentiable = ("input", "residual", "weight", "bias")
    saved_outputs = ("out", "sum", "statistics")
    constant_outputs = ("statistics",)

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        input: Tensor = arguments["input"]
        if name == "statistics":
            return input.new_empty((*input.shape[:-1], 2), dtype=torch.float32)
        return input.new_empty(input.shape)

    def saves(self, name: str, arguments: Arguments) -> bool:
        return name in ("weight", "bias", "statistics", _source(arguments))

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        addends = [name for name in wanted if name in ("input", "residual")]
        if "out" not in upstream:
            return dict.fromkeys(addends, upstream["sum"])
        kept = ("function", "weight", "bias", "statistics", _source(saved))
        arguments = {name: saved.get(name) for name in kept}
        arguments |= {"grad_output": upstream["out"], "grad_sum": upstream.get("sum")}
        parameters = [name for name in wanted if name not in addends]
        gradients = _backward(arguments, [f"grad_{name}" for name in ("input", *parameters)])
        return {name: gradients[f"grad_{'input' if name in addends else name}"] for name in wanted}


def _source(arguments: Arguments) -> str:
    """The rows that the backward call reads."""
    if arguments["function"] not in _NORMS:
        return "out"
    return "input" if arguments.get("residual") is None else "sum"


class _Backward(_Rows):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        like: Tensor = arguments["grad_output" if name == "grad_input" else name[len("grad_") :]]
        return like.new_empty(like.shape)


_SHARED = {"function": "str", "input": ROWS, "weight": ROWS, "bias": ROWS}
_forward = _Forward("normalize", _SHARED | {"residual": ROWS, "eps": "float"})
_backward = _Backward(
    "normalize_backward",
    _SHARED
    | dict.fromkeys(("out", "sum", "grad_output", "grad_sum"), ROWS)
    | {"statistics": TENSOR},
)


def _in_one_type(
    function: str, input: Tensor, residual: Tensor | None, dtype: torch.dtype | None = None
) -> list[Tensor]:
    """The input, and the residual if there is one."""
    check_tensor("input", input)
    addends = [input]
    if residual is not None:
        check_tensor("residual", residual)
        addends = (
            list(torch.broadcast_tensors(input, residual))
            if residual.shape != input.shape
            else [input, residual]
        )
    dtype = (
        dtype
        or widened_type(function, input)
        or torch.promote_types(input.dtype, addends[-1].dtype)
    )
    return [each if each.dtype == dtype else each.to(dtype) for each in addends]


def _normalize(function: str, addends: list[Tensor], **options: Any) -> list[Tensor]:
    """Along the last axis. With two addends, their sum follows the result."""
    names = ["out", "sum"][: len(addends)]
    if addends[0].shape[-1] == 0:
        return [torch.stack(addends).sum(0) for _ in names]
    arguments = {"function": function, **dict(zip(("input", "residual"), addends, strict=False))}
    outputs = _forward(arguments | options, names, ["statistics"] if function in _NORMS else [])
    return [outputs[name] for name in names]


def _returned(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _softmax(
    function: str, input: Tensor, dim: int, dtype: torch.dtype | None, residual: Tensor | None
) -> Any:
    addends = _in_one_type(function, input, residual, dtype)
    shape = addends[0].shape
    if shape and dim in (-1, len(shape) - 1):
        return _returned(_normalize(function, addends))
    results = _normalize(function, [torch.atleast_1d(each).movedim(dim, -1) for each in addends])
    return _returned([each.movedim(-1, dim).contiguous().view(shape) for each in results])


def softmax(
    input: Tensor, dim: int, dtype: torch.dtype | None = None, *, residual: Tensor | None = None
) -> Any:
    """As torch.softmax. With `residual`, it returns the softmax of their sum, and that sum."""
    return _softmax("softmax", input, dim, dtype, residual)


def log_softmax(
    input: Tensor, dim: int, dtype: torch.dtype | None = None, *, residual: Tensor | None = None
) -> Any:
    """As torch.log_softmax, with the `residual` of `softmax`."""
    return _softmax("log_softmax", input, dim, dtype, residual)


def _norm(
    function: str,
    addends: list[Tensor],
    normalized_shape: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Any:
    last = [normalized_shape] if isinstance(normalized_shape, int) else list(normalized_shape)
    shape = addends[0].shape
    if not last or list(shape[-len(last) :]) != last:
        raise ArgumentError(f"input has shape {list(shape)}, but must end in {last}")
    parameters = {n: each for n, each in (("weight", weight), ("bias", bias)) if each is not None}
    for name, each in parameters.items():
        check_tensor(name, each)
        if list(each.shape) != last:
            raise ArgumentError(f"{name} has shape {list(each.shape)}, but must have {last}")
    if weight is not None and bias is not None and weight.dtype != bias.dtype:
        parameters = {name: each.float() for name, each in parameters.items()}
    if len(last) == 1:
        return _returned(_normalize(function, addends, **parameters, eps=eps))
    flat = {name: each.flatten() for name, each in parameters.items()}
    results = _normalize(function, [each.flatten(-len(last)) for each in addends], **flat, eps=eps)
    return _returned([each.view(shape) for each in results])


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
) -> Any:
    """As F.layer_norm. With `residual`, it returns the norm of their sum, and that sum."""
    addends = _in_one_type("layer_norm", input, residual)
    return _norm("layer_norm", addends, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    residual: Tensor | None = None,
) -> Any:
    """As F.rms_norm, with the `residual` of `layer_norm`."""
    addends = _in_one_type("rms_norm", input, residual)
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm("rms_norm", addends, normalized_shape, weight, None, eps)


def _axis_of(dim: int | None, input: Tensor) -> int:
    """PyTorch's modules choose one if they have none."""
    return (0 if input.ndim in (0, 1, 3) else 1) if dim is None else dim


class Softmax(nn.Softmax):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        return softmax(input, _axis_of(self.dim, input), residual=residual)


class LogSoftmax(nn.LogSoftmax):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        return log_softmax(input, _axis_of(self.dim, input), residual=residual)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Any:
        shape = self.normalized_shape
        return layer_norm(input, shape, self.weight, self.bias, self.eps, residual=residual)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps, residual=residual)
