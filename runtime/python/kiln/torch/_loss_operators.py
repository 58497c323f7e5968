"""The losses as operators, with their gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._loss_outputs import (
    CROSS_ENTROPY,
    LINEAR_CROSS_ENTROPY,
    LINEAR_DIVERGENCE,
    LossOutputs,
    Returns,
    names_in,
    picked,
)
from kiln.torch import _class_axis, _exponentials, _shards
from kiln.torch._chunking import chunk_size
from kiln.torch._dtensor import PEERS, stage
from kiln.torch._operator import (
    Context,
    Operator,
    enqueue,
    in_transform,
    is_exporting,
    is_observed,
    is_plain,
    note_tf32,
)
from kiln.torch._overwriting import note_overwritten
from kiln.torch._schema import ROWS, SCALAR, TENSOR, Arguments, Results, Tensors
from kiln.torch._soft_gradients import soft_gradients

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
    "class_start": "SymInt",
    "process_group": "str",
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
    "filter_eps": "float",
    "exact_grad_input": "bool",
    "exact_grad_linear_weight": "bool",
    "filter_report": TENSOR,
}
_FORWARD = {"given_classes": ROWS, "top_k": "int"}
_BACKWARD = {"statistics": TENSOR, "grad_output": SCALAR}
_LINEAR_BACKWARD = {
    **_BACKWARD,
    "grad_lse": SCALAR,
    "entropy": TENSOR,
    "grad_entropy": SCALAR,
    "given_classes": ROWS,
    "given_log_probs": TENSOR,
    "grad_given_log_probs": ROWS,
    "exponentials": TENSOR,
}

_DIVERGENCE = {
    "input": ROWS,
    "linear_weight": ROWS,
    "linear_bias": TENSOR,
    "teacher_input": ROWS,
    "teacher_linear_weight": ROWS,
    "teacher_linear_bias": TENSOR,
    **{name: _LOSS[name] for name in ("target", "reduction", "ignore_index", "valid_classes")},
    **dict.fromkeys(("beta", "temperature", "logit_scale", "teacher_logit_scale"), "float"),
    **dict.fromkeys(("softcap", "teacher_softcap"), "float"),
    "divisor": SCALAR,
    "shift": "int",
    "workspace_bytes": "SymInt",
}

_FOR_LOGS = ("accuracy", "mean_logit", "log_sum_sq_probs")

# A jagged loss has these too. Its rows are the values of a jagged tensor.
_SEGMENTS = {"offsets": ROWS, "lengths": ROWS, "segment_shift": "int"}


class _Loss(Operator):
    suffix = ""

    def __init__(self, outputs: LossOutputs, parameters: dict[str, str], is_jagged: bool) -> None:
        name = ("jagged_" if is_jagged else "") + outputs.function + self.suffix
        super().__init__(name, parameters | _SEGMENTS if is_jagged else parameters)
        self.outputs, self.is_jagged = outputs, is_jagged
        self._input = next(iter(parameters))

    def allocate(self, name: str, arguments: Arguments) -> Tensor:
        if name == "exponentials":
            return _exponentials.allocate(arguments)
        if name == "grad_logits":
            return _class_axis.new_gradient(arguments)
        shape, dtype = self.outputs.describe(name, arguments, torch)
        like: Tensor = arguments[self._input]
        return like.new_empty(shape, dtype=dtype)

    def launch(self, arguments: Arguments) -> None:
        if self._input == "logits":
            _class_axis.launch(self._enqueue, arguments)
        else:
            self._enqueue(arguments)

    def _enqueue(self, arguments: Arguments) -> None:
        if arguments.get("chunking_method") is not None:
            arguments["batch_chunk_size"] = chunk_size(arguments)
            arguments["chunking_method"] = None
        arguments["top_k"] = arguments["inplace_backward"] = arguments["process_group"] = None
        if self._input == "input":
            _exponentials.leave_room(arguments)
            note_tf32(arguments, arguments["input"], arguments.get("teacher_input"))
        if not self.is_jagged:
            enqueue(self.name, arguments)
            return
        loss = arguments.copy()
        around = {name: loss.pop(name, None) for name in ("offsets", "lengths", "workspace_bytes")}
        around["shift"] = loss.pop("segment_shift")
        enqueue("jagged_loss" + self.suffix, {self.outputs.function: loss, **around})


class _Backward(_Loss):
    suffix = "_backward"

    def run(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        if arguments.get("process_group") is None:
            return super().run(arguments, returns)
        return _shards.backward(super().run, arguments, returns)

    def launch(self, arguments: Arguments) -> None:
        # A slice under vmap, or a tensor that a hook has packed, may be laid out otherwise.
        for name in ("statistics", "entropy", "given_log_probs", "exponentials"):
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].contiguous()
        super().launch(arguments)


class _Forward(_Loss):
    saved_outputs: tuple[str, ...] = ("statistics", "entropy")

    # What every call that autograd records computes for its backward pass.
    for_backward: tuple[str, ...] = ("statistics",)
    backward_class = _Backward

    # The backward call's argument for the gradient of each output that can have one.
    upstream_names = {"loss": "grad_output"}

    def __init__(
        self, outputs: LossOutputs, forward: dict[str, str], backward: dict[str, str], jagged: bool
    ) -> None:
        super().__init__(outputs, forward, jagged)
        self.backward_operator = self.backward_class(outputs, backward, jagged)
        self.constant_outputs = ("statistics", "exponentials", *_FOR_LOGS, *outputs.gradients)

    def run(self, arguments: Arguments, returns: Sequence[str]) -> Tensors:
        arguments.pop(PEERS, None)
        if arguments.get("process_group") is None:
            return super().run(arguments, returns)
        return _shards.forward(super().run, arguments, returns)

    def compute(self, arguments: Arguments, returns: Returns, early: bool) -> Results:
        """The outputs named in `returns`. `early` lets it work ahead for the backward pass."""
        names = names_in(returns)
        needed = self.outputs.needed(names, self.outputs.forward, arguments)
        if self.is_direct(arguments):
            outputs = self.run(arguments, needed)
        else:
            divisor = arguments.get("divisor")
            # An operator's numbers are constants of the graph, and this one changes each batch.
            if torch.compiler.is_compiling() and not isinstance(divisor, Tensor | None):
                like = arguments[self.differentiable[0]]
                arguments["divisor"] = like.new_ones((), dtype=torch.float32) * divisor
            early = early and torch.is_grad_enabled() and not (in_transform() or is_exporting())
            ahead = self.work_ahead(arguments, names) if early else []
            outputs = self(arguments, [*needed, *self.for_backward, *ahead])
        return picked(outputs, returns)

    def work_ahead(self, arguments: Arguments, returns: Sequence[str]) -> list[str]:
        """More outputs: the gradients, if the backward pass could only multiply them by one number.

        fp16 is too narrow to wait for it: they would underflow before a GradScaler's factor came.
        """
        names = [name for name in self.differentiable if f"grad_{name}" in self.outputs.gradients]
        sources = {n: arguments[n] for n in names if isinstance(arguments[n], Tensor)}
        if (
            arguments["reduction"] == "none"
            or arguments.get("process_group") is not None
            or (arguments.get("batch_invariant") and arguments.get("filter_eps") is not None)
            or [name for name in returns if name in self.upstream_names] != ["loss"]
            or any(tensor.dtype == torch.float16 for tensor in sources.values())
        ):
            return []
        return [f"grad_{name}" for name, tensor in sources.items() if tensor.requires_grad]

    def keep(self, context: Context, outputs: Tensors) -> None:
        # Not saved tensors, so that the first backward pass can scale them and give them away.
        context.early = {name: outputs[name] for name in self.outputs.gradients if name in outputs}

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        if not saved.get(PEERS):
            return self._gradients(context, saved, upstream, wanted)
        with stage(saved[PEERS], "the gradient of a gathered head"):
            return self._gradients(context, saved, upstream, wanted)

    def _gradients(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        for name in upstream:
            if name not in self.upstream_names:
                raise NotImplementedError(f"{self.name}: {name} has no gradient; detach it")
        names = {name: f"grad_{name}" for name in wanted}
        early, context.early = context.early, {}
        # With grad mode on, the backward operator must be in the graph, to refuse its derivative.
        if not torch.is_grad_enabled() and all(name in early for name in names.values()):
            return {name: _scale(early[names[name]], upstream["loss"]) for name in wanted}
        early.clear()
        known = self.backward_operator.schema.parameters
        arguments = {name: value for name, value in saved.items() if name in known}
        arguments["grad_output"] = 0.0
        arguments |= {self.upstream_names[name]: grad for name, grad in upstream.items()}
        gradients = self.call_backward(saved, arguments, list(names.values()))
        return {name: gradients[names[name]] for name in wanted}

    def call_backward(self, saved: Arguments, arguments: Arguments, names: list[str]) -> Tensors:
        return self.backward_operator(arguments, names)


class _CrossEntropy(_Forward):
    differentiable: tuple[str, ...] = ("logits", "target", "temperature")

    def keep(self, context: Context, outputs: Tensors) -> None:
        soft = [name for name in context.wanted if name != "logits"]
        if soft and (self.is_jagged or context.options.get("process_group") is not None):
            raise ArgumentError(
                f"{self.name}: {soft[0]} requires a gradient, which it cannot have in a jagged or "
                f"a sharded loss; pass {soft[0]}.detach()"
            )
        super().keep(context, outputs)

    def _gradients(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        soft = [name for name in wanted if name != "logits"]
        gradients = {}
        # First, as the logits' gradient may overwrite them.
        if soft and list(upstream) == ["loss"]:
            gradients = soft_gradients(self, saved, upstream["loss"], soft)
            if "logits" not in wanted:
                return gradients
        return gradients | super()._gradients(context, saved, upstream, ["logits"])

    def call_backward(self, saved: Arguments, arguments: Arguments, names: list[str]) -> Tensors:
        logits = arguments["logits"]
        if not (
            saved.get("inplace_backward")
            and self.backward_operator.is_direct(arguments)
            and logits.is_contiguous()
            and not logits.is_neg()
        ):
            return super().call_backward(saved, arguments, names)
        self.backward_operator.run(arguments | {"grad_logits": logits}, [])
        note_overwritten(logits)
        return {"grad_logits": logits.detach()}


class _LinearCrossEntropy(_Forward):
    differentiable = ("input", "linear_weight", "linear_bias")
    reports = ("filter_report",)
    saved_outputs = ("statistics", "entropy", "given_log_probs", "exponentials")
    upstream_names = {
        "loss": "grad_output",
        **{name: f"grad_{name}" for name in ("lse", "entropy", "given_log_probs")},
    }

    def work_ahead(self, arguments: Arguments, returns: Sequence[str]) -> list[str]:
        gradients = super().work_ahead(arguments, returns)
        if gradients and not _exponentials.beats_early_gradients(arguments):
            return gradients
        sources = [arguments[name] for name in self.differentiable]
        keeps = (
            any(isinstance(each, Tensor) and each.requires_grad for each in sources)
            and any(name in self.upstream_names for name in returns)
            and _exponentials.can_serve(arguments)
        )
        return ["exponentials"] if keeps else gradients


class _DivergenceBackward(_Backward):
    """The library has no backward call, as it would have to repeat all of the forward one."""

    def launch(self, arguments: Arguments) -> None:
        note_tf32(arguments, arguments["input"], arguments["teacher_input"])
        enqueue("linear_divergence", arguments | {"loss": self.allocate("loss", arguments)})


class _Divergence(_Forward):
    differentiable = _LinearCrossEntropy.differentiable
    saved_outputs = for_backward = ()
    backward_class = _DivergenceBackward

    def __init__(self) -> None:
        super().__init__(
            LINEAR_DIVERGENCE, _DIVERGENCE, _DIVERGENCE | {"grad_output": SCALAR}, False
        )
        self.constant_outputs += ("entropy",)


def _scale(gradient: Tensor, factor: Tensor) -> Tensor:
    """Multiplies in fp32. `*` would first round the factor to a 16-bit gradient's type.

    Zeros stay zeros, so an ignored row has no gradient even if the factor is NaN.
    """
    if is_observed() or not (is_plain(gradient) and is_plain(factor)):
        return torch.where(gradient == 0, 0, gradient.float() * factor).to(gradient.dtype)
    # The factor is usually 1, which the kernel sees and PyTorch's would not.
    flat = gradient if gradient.is_contiguous() else gradient.as_strided((gradient.numel(),), (1,))
    enqueue("scale", {"input": flat, "factor": factor, "out": flat})
    return gradient


cross_entropy, jagged_cross_entropy = (
    _CrossEntropy(
        CROSS_ENTROPY,
        {"logits": TENSOR, **_LOSS, **_FORWARD, "inplace_backward": "bool"},
        {"logits": TENSOR, **_LOSS, **_BACKWARD},
        jagged,
    )
    for jagged in (False, True)
)
linear_cross_entropy, jagged_linear_cross_entropy = (
    _LinearCrossEntropy(
        LINEAR_CROSS_ENTROPY,
        _LINEAR | _FORWARD,
        _LINEAR | _LINEAR_BACKWARD,
        jagged,
    )
    for jagged in (False, True)
)
linear_divergence = _Divergence()
