"""Softmax and the norms, which take dense tensors too."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._parts import Parts, call
from kiln.torch.jagged._reduce import Dims, axes_of, cast_kind, empty_result


def softmax(input: Tensor, dim: Dims, dtype: torch.dtype | None = None) -> Tensor:
    return _softmax("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: Dims, dtype: torch.dtype | None = None) -> Tensor:
    return _softmax("log_softmax", input, dim, dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`normalized_shape` may reach the ragged axis, as `input.shape[1:]` does. `weight` may not."""
    return _norm("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm("rms_norm", input, normalized_shape, weight, None, eps)


def _softmax(op: str, input: Tensor, dim: Dims, dtype: torch.dtype | None) -> Tensor:
    input = cast_kind(input, dtype)
    parts = Parts.of(input)
    options = {"op": op, "dims": axes_of(parts, dim)}
    structure, input_dtype = parts.structure, input.dtype

    def backward(upstream: Tensor, _: object, out: Tensor) -> list[Tensor]:
        saved = structure.over(out)
        gradient = saved.empty(input_dtype)
        call(
            "normalize_backward",
            out=saved,
            grad_output=saved.over(upstream),
            grad_input=gradient,
            **options,
        )
        return [gradient.values]

    def run(values: Tensor) -> Step[Tensor]:
        out = parts.empty(dtype)
        call("normalize", input=parts.over(values), out=out, **options)
        return Step(out.values, backward, [out.values])

    return parts.over(differentiable(run, parts.values)).tensor(input)


def _norm(
    op: str,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    parts = Parts.of(input)
    count = len(normalized_shape)
    if count == 0 or tuple(normalized_shape) != tuple(input.shape[-count:]):
        raise ArgumentError(
            f"{op}: normalized_shape is {list(normalized_shape)}, but must be the end of the "
            f"input's shape {list(input.shape)}"
        )
    axes = axes_of(parts, range(-count, 0))
    operands = (parts.values, weight, bias)
    names: tuple[str, ...] = ()
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands):
        names = ("mean", "rstd") if op == "layer_norm" else ("rstd",)
    statistics = {name: empty_result(parts, axes, True, torch.float32) for name in names}
    options = {"op": op, "dims": axes, "eps": eps}
    structure = parts.structure
    of_statistics = {name: each.structure for name, each in statistics.items()}

    def backward(
        upstream: Tensor,
        wanted: Sequence[bool],
        values: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        *saved: Tensor,
    ) -> list[Tensor | None]:
        grad_values, grad_weight, grad_bias = gradients = [
            torch.empty_like(like) if is_wanted and like is not None else None
            for like, is_wanted in zip((values, weight, bias), wanted, strict=True)
        ]
        call(
            "normalize_backward",
            input=structure.over(values),
            weight=weight,
            grad_output=structure.over(upstream),
            grad_input=structure.maybe_over(grad_values),
            grad_weight=grad_weight,
            grad_bias=grad_bias,
            **{name: of_statistics[name].over(x) for name, x in zip(names, saved, strict=True)},
            **options,
        )
        return gradients

    def run(values: Tensor, weight: Tensor | None, bias: Tensor | None) -> Step[Tensor]:
        out = parts.empty()
        given = parts.over(values)
        call("normalize", input=given, weight=weight, bias=bias, out=out, **statistics, **options)
        saved = [values, weight, bias, *(each.values for each in statistics.values())]
        return Step(out.values, backward, saved)

    return parts.over(differentiable(run, *operands)).tensor(input)
