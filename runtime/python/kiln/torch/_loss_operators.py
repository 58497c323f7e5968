"""The two losses as operators, with their gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._loss_outputs import CROSS_ENTROPY, LINEAR_CROSS_ENTROPY, LossOutputs, Returns
from kiln._runtime import get_runtime
from kiln.torch._chunking import chunk_size
from kiln.torch._operator import (
    ROWS,
    SCALAR,
    TENSOR,
    Arguments,
    Context,
    Operator,
    Tensors,
    is_observed,
    is_plain,
)

# What decides the loss, and so its gradient.
_LOSS = {
    "target": ROWS,
    "weight": ROWS,
    "reduction": "str",
    "ignore_index": "int",
    "label_smoothing": "float",
    "softcap": "float",
    "temperature": SCALAR,
    "z_loss": "float",
    "valid_classes": "SymInt",
    "divisor": SCALAR,
    "batch_invariant": "bool",
}
_LINEAR = {
    "input": ROWS,
    "linear_weight": ROWS,
    "linear_bias": TENSOR,
    **_LOSS,
    "shift": "int",
    "token_scaling": "bool",
    "workspace_bytes": "SymInt",
    "batch_chunk_size": "int",
    "chunking_method": "str",
    "acc_policy": "str",
    "acc_dtype": "str",
}
_FORWARD = {"given_classes": ROWS, "top_k": "int"}
_BACKWARD = {"statistics": TENSOR, "grad_output": SCALAR}


class _Loss(Operator):
    def __init__(self, outputs: LossOutputs, suffix: str, parameters: dict[str, str]) -> None:
        super().__init__(outputs.function + suffix, parameters)
        self.outputs = outputs

    def describe(self, name: str, arguments: Arguments) -> tuple[Sequence[int], torch.dtype]:
        return self.outputs.describe(name, arguments, torch)

    def translate(self, arguments: Arguments) -> None:
        if arguments.get("chunking_method") is not None:
            arguments["batch_chunk_size"] = chunk_size(arguments)
            arguments["chunking_method"] = None
        arguments["top_k"] = arguments["inplace_backward"] = None


class _Backward(_Loss):
    def translate(self, arguments: Arguments) -> None:
        super().translate(arguments)
        # A slice under vmap, or a tensor that a hook has packed, may be laid out otherwise.
        for name in ("statistics", "entropy"):
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].contiguous()

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        raise NotImplementedError(f"{self.outputs.function} has no second derivative")


class _Forward(_Loss):
    saved_outputs = ("statistics", "entropy")

    # The backward call's argument for the gradient of each output that can have one.
    upstream_names = {"loss": "grad_output"}

    def compute(
        self, arguments: Arguments, returns: Returns, gradients: Sequence[str] = ()
    ) -> Tensor | tuple[Tensor, ...]:
        """The outputs named in `returns`. The backward pass will find `gradients` ready."""
        names = [returns] if isinstance(returns, str) else returns
        needed = self.outputs.needed(names, self.outputs.forward, arguments)
        if self.is_direct(arguments):
            outputs = self.run(arguments, needed)
        else:
            outputs = self(arguments, [*needed, "statistics", *gradients])
        return outputs[returns] if isinstance(returns, str) else tuple(outputs[n] for n in returns)

    def keep(self, context: Context, outputs: Tensors) -> None:
        constant = ("statistics", "accuracy", *self.outputs.gradients)
        context.mark_non_differentiable(*(outputs[name] for name in constant if name in outputs))

    def backward_arguments(self, saved: Arguments, upstream: Tensors) -> Arguments:
        for name in upstream:
            if name not in self.upstream_names:
                raise NotImplementedError(f"{self.function}: {name} has no gradient; detach it")
        arguments = {name: value for name, value in saved.items() if name not in _FORWARD}
        arguments["grad_output"] = 0.0
        return arguments | {self.upstream_names[name]: grad for name, grad in upstream.items()}


class _CrossEntropy(_Forward):
    differentiable = ("logits",)

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        arguments = self.backward_arguments(saved, upstream)
        arguments["entropy"] = None
        logits = saved["logits"]
        may_overwrite = saved["inplace_backward"] and _backward.is_direct(arguments)
        if not (may_overwrite and logits.is_contiguous()):
            return {"logits": _backward(arguments, ["grad_logits"])["grad_logits"]}
        _backward.run(arguments | {"grad_logits": logits}, [])
        # Whatever else saved the logits now fails, rather than read a gradient as them.
        torch.autograd.graph.increment_version(logits)
        return {"logits": logits.detach()}


class _LinearCrossEntropy(_Forward):
    differentiable = ("input", "linear_weight", "linear_bias")
    upstream_names = {"loss": "grad_output", "lse": "grad_lse", "entropy": "grad_entropy"}

    def keep(self, context: Context, outputs: Tensors) -> None:
        super().keep(context, outputs)
        # Not saved tensors, so that the first backward pass can scale them and give them away.
        context.early = {name: outputs[name] for name in self.outputs.gradients if name in outputs}

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        arguments = self.backward_arguments(saved, upstream)
        names = [f"grad_{name}" for name in wanted]
        gradients, context.early = context.early, {}
        # With grad mode on, the backward operator must be in the graph, to refuse its derivative.
        if torch.is_grad_enabled() or any(name not in gradients for name in names):
            gradients.clear()
            gradients = _linear_backward(arguments, names)
        else:
            gradients = {name: _scale(gradients[name], upstream["loss"]) for name in names}
        return dict(zip(wanted, gradients.values(), strict=True))


def _scale(gradient: Tensor, factor: Tensor) -> Tensor:
    """Multiplies in fp32. `*` would first round the factor to a 16-bit gradient's type."""
    if is_observed() or not (is_plain(gradient) and is_plain(factor)):
        return (gradient.float() * factor).to(gradient.dtype)
    # The factor is usually 1, which the kernel sees and PyTorch's would not.
    get_runtime().call("scale", input=gradient, factor=factor, out=gradient)
    return gradient


cross_entropy = _CrossEntropy(
    CROSS_ENTROPY, "", {"logits": ROWS, **_LOSS, **_FORWARD, "inplace_backward": "bool"}
)
_backward = _Backward(CROSS_ENTROPY, "_backward", {"logits": ROWS, **_LOSS, **_BACKWARD})

linear_cross_entropy = _LinearCrossEntropy(LINEAR_CROSS_ENTROPY, "", _LINEAR | _FORWARD)
_linear_backward = _Backward(
    LINEAR_CROSS_ENTROPY,
    "_backward",
    _LINEAR | _BACKWARD | {"entropy": TENSOR, "grad_lse": SCALAR, "grad_entropy": SCALAR},
)
