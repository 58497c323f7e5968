"""Draws tokens from logits, or straight from hidden states. See docs/sampling.md."""

import math
from typing import Any, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from kiln._errors import ArgumentError
from kiln._loss_outputs import Returns, names_in, picked
from kiln.torch._jagged_ops.autocast import narrowed
from kiln.torch._operator import Operator, enqueue
from kiln.torch._schema import ROWS, SCALAR, TENSOR, Arguments, check_tensor


class SampleOptions(TypedDict, total=False):
    """A setting's tensor has one element, or one for each row."""

    valid_classes: int | None
    softcap: float | None
    penalty_classes: Tensor | None
    penalty_factors: Tensor | float | None
    penalty_addends: Tensor | float | None
    allowed: Tensor | None
    temperature: Tensor | float | None
    top_k: Tensor | int | None
    top_p: Tensor | float | None
    min_p: Tensor | float | None
    seed: Tensor | int | None
    seed_offset: Tensor | int | None
    top_count: int | None
    batch_invariant: bool
    class_start: int | None
    workspace_bytes: int | None


_FLOATS = ("temperature", "top_p", "min_p")
_INTEGERS = ("top_k", "seed", "seed_offset")
_PENALTIES = ("penalty_classes", "penalty_factors", "penalty_addends")
_BEST = ("top_classes", "top_log_probs")
_OUTPUTS = ("token", "log_prob", *_BEST, "lse", "score")

_PARAMETERS = {
    **dict.fromkeys(_FLOATS, SCALAR),
    **dict.fromkeys((f"row_{name}" for name in _INTEGERS), TENSOR),
    **dict.fromkeys(_PENALTIES, TENSOR),
    **dict.fromkeys((*_INTEGERS, "valid_classes", "class_start", "top_count"), "SymInt"),
    "allowed": ROWS,
    "softcap": "float",
    "batch_invariant": "bool",
    "workspace_bytes": "SymInt",
}
_OPTIONS = tuple(SampleOptions.__annotations__)


class _Sample(Operator):
    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        source = self.first_tensor(arguments)
        width = (arguments["top_count"],) if name in _BEST else ()
        dtype = torch.int64 if name in ("token", "top_classes") else torch.float32
        return source.new_empty((source.shape[0], *width), dtype=dtype)

    def launch(self, arguments: Arguments) -> None:
        arguments.pop("top_count", None)
        for name in _PENALTIES:
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].contiguous()
        if self.name == "linear_sample":
            for name in ("input", "linear_weight"):
                arguments[name] = _in_aligned_rows(arguments[name])
        enqueue(self.name, arguments)


_sample = _Sample("sample", {"logits": ROWS} | _PARAMETERS)
_linear_sample = _Sample(
    "linear_sample", dict.fromkeys(("input", "linear_weight", "linear_bias"), ROWS) | _PARAMETERS
)


def _in_aligned_rows(matrix: Tensor) -> Tensor:
    step = matrix.stride(0) * matrix.element_size()
    if matrix.ndim != 2 or (step > 0 and (matrix.data_ptr() | step) % 16 == 0):
        return matrix
    width = matrix.shape[1]
    return matrix.new_empty((len(matrix), width + -width % 8))[:, :width].copy_(matrix)


def _flat(name: str, tensor: Tensor, leading: torch.Size, has_width: bool) -> Tensor:
    """With one axis for the rows, which it may share by broadcasting."""
    check_tensor(name, tensor)
    if not has_width and tensor.numel() == 1:
        return tensor.detach()
    width = tensor.shape[-1:] if has_width else ()
    shape = (*leading, *width)
    if tensor.shape != shape:
        pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
        if tensor.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
            raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but must be {list(shape)}")
        tensor = tensor.expand(shape)
    if len(leading) != 1:
        tensor = tensor.reshape(math.prod(leading), *width)
    return tensor.detach() if tensor.requires_grad else tensor


def _settings(options: Arguments, leading: torch.Size, device: torch.device) -> Arguments:
    """The operator's arguments for these options."""
    arguments = {name: value for name, value in options.items() if value is not None}
    if "seed" not in arguments:
        arguments["seed"] = torch.randint(2**62, leading, device=device)
    for name in (*_FLOATS, *_INTEGERS):
        value = arguments.get(name)
        if isinstance(value, Tensor):
            del arguments[name]
            key = name if name in _FLOATS else f"row_{name}"
            arguments[key] = _flat(name, value.to(device), leading, has_width=False)
    if arguments.get("seed", 0) >= 2**63:
        arguments["seed"] -= 2**64
    if "allowed" in arguments:
        arguments["allowed"] = _flat("allowed", arguments["allowed"], leading, has_width=True)
    if "penalty_classes" in arguments:
        classes = _flat("penalty_classes", arguments["penalty_classes"], leading, has_width=True)
        arguments["penalty_classes"] = classes
        for name in _PENALTIES[1:]:
            value = arguments.get(name)
            if isinstance(value, Tensor) and value.ndim > 0:
                value = _flat(name, value.float(), leading, has_width=True)
                arguments[name] = value.expand(classes.shape) if value.shape[1] == 1 else value
            elif value is not None:
                arguments[name] = torch.zeros_like(classes, dtype=torch.float32) + value
    return arguments


def _draw(operator: _Sample, sources: Arguments, returns: Returns, options: Arguments) -> Any:
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"{operator.name}() got an unexpected keyword argument {name!r}")
    names = names_in(returns)
    for name in names:
        if name not in _OUTPUTS:
            raise ArgumentError(f"returns has {name!r}, but may have {', '.join(_OUTPUTS)}")
    name, source = next(iter(sources.items()))
    if source.ndim == 0:
        raise ArgumentError(f"{name} has no dimensions, but must have at least one")
    leading = source.shape[:-1]
    sources[name] = _flat(name, source, leading, has_width=True)
    arguments = sources | _settings(options, leading, source.device)
    if any(name in _BEST for name in names):
        names += _BEST
        count: Any = arguments.setdefault("top_count", arguments.get("top_k", 0))
        if not 1 <= count <= 256:
            raise ArgumentError(f"top_count is {count}, but must be from 1 to 256")
    outputs = operator(arguments, list(dict.fromkeys(["token", *names])))
    if len(leading) != 1:
        outputs = {name: each.view((*leading, *each.shape[1:])) for name, each in outputs.items()}
    return picked(outputs, returns)


def sample(logits: Tensor, *, returns: Returns = "token", **options: Unpack[SampleOptions]) -> Any:
    """A class for each row of [..., V]. No result has a gradient.

    Rows with the same seed and offset get the same noise. With no seed, each row gets its own from
    PyTorch's generator.
    """
    check_tensor("logits", logits)
    return _draw(_sample, {"logits": logits}, returns, dict(options))


def linear_sample(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None = None,
    *,
    returns: Returns = "token",
    **options: Unpack[SampleOptions],
) -> Any:
    """The same for F.linear(input, linear_weight, linear_bias), with its logits in fp32."""
    check_tensor("input", input)
    check_tensor("linear_weight", linear_weight)
    head = {"input": narrowed(input), "linear_weight": narrowed(linear_weight.detach())}
    if linear_weight.dtype == torch.float32:
        head["linear_weight"] = head["linear_weight"].to(head["input"].dtype)
    if linear_bias is not None:
        check_tensor("linear_bias", linear_bias)
        head["linear_bias"] = linear_bias.detach()
    return _draw(_linear_sample, head, returns, dict(options))
