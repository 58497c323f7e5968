"""The per-token log-probabilities that SFT, DPO, KTO, RLOO and GRPO are built on.

TRL's own forward stays, with its reading of each model's configuration. Only the function that it
calls on the hidden states is replaced. That gets neither the model nor the labels as they were, so
a wrapper of the forward leaves them in `_call`.
"""

import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln.torch import linear_cross_entropy
from kiln.transformers._bypass import losses
from kiln.transformers._loss import changed, language_model_of, with_smoothing
from kiln.trl._options import (
    OBJECTIVE,
    as_classifier,
    ending_in_kiln,
    is_partitioned,
    options_of,
    refuse_options,
)

Function = Callable[..., Any]

# TRL's optional outputs in its order, each with Kiln's name for it.
_OUTPUTS = {
    "entropy": "entropy",
    "log_sum_sq_probs": "log_sum_sq_probs",
    "mean_logits": "mean_logit",
    "is_top1": "accuracy",
}


class _Call(threading.local):
    labels: Tensor | None = None  # Shifted. They are None outside a forward that Kiln serves.
    options: dict[str, Any] | None = None
    objective: dict[str, Any] | None = None  # SFT's, whose loss is the sum of the tokens' own.


_call = _Call()


def notes_calls(model: Any) -> bool:
    return hasattr(model, "_kiln_notes_calls")


def noting_calls(add_fused_lm_head: Function) -> Function:
    @functools.wraps(add_fused_lm_head)
    def add(model: Any, *args: Any, **keywords: Any) -> None:
        add_fused_lm_head(model, *args, **keywords)
        model.forward = types.MethodType(_noting(model.forward.__func__), model)
        model._kiln_notes_calls = True

    return add


def _noting(fused_forward: Function) -> Function:
    @functools.wraps(fused_forward)
    def forward(model: Any, *args: Any, **keywords: Any) -> Any:
        is_enabled = isinstance(fused_forward.__globals__["_ChunkedLogProbFunction"], LogProbs)
        is_ours = is_enabled and keywords.get("fused_lm_head")
        if not is_ours or is_partitioned(model):
            return fused_forward(model, *args, **keywords)
        labels = keywords.get("shift_labels")
        labels = keywords["labels"][:, 1:] if labels is None else labels
        options = _options_for(model)
        with (
            changed(_call, "labels", labels),
            changed(_call, "options", options),
            ending_in_kiln(),
        ):
            return fused_forward(model, *args, **keywords)

    return forward


def _options_for(model: Any) -> dict[str, Any]:
    if _call.objective is not None:
        return _call.objective
    options = options_of(model)
    refuse_options(
        [name for name in OBJECTIVE if options.get(name)],
        "this trainer needs plain log-probabilities: only SFT's nll loss can take that",
    )
    return options


def compacts_rows(original: Function) -> Function:
    """TRL would wait for the GPU to drop the ignored rows. Kiln drops them on the device."""
    return lambda device: _call.labels is None and original(device)


class LogProbs:
    """Stands in for TRL's autograd function."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def apply(self, *args: Any) -> Any:
        return self._original.apply(*args) if _call.labels is None else _log_probs(*args)


def _log_probs(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    clamped_labels: Tensor,
    temperature: float,
    chunk_size: int,
    softcap: float | None,
    logit_scale: float,
    outputs: tuple[str, ...],
    support_ids: Tensor | None,
    score_ids: Tensor | None,
    vocab_size: int | None = None,
) -> tuple[Tensor | None, ...]:
    assert _call.labels is not None and _call.options is not None
    losses.ran = True
    options = {"valid_classes": vocab_size} | _call.options
    returns = ["loss", *(_OUTPUTS[name] for name in outputs if name in _OUTPUTS)]
    returns += [] if score_ids is None else ["given_log_probs"]
    results = linear_cross_entropy(
        hidden,
        as_classifier(weight, hidden),
        _call.labels.to(hidden.device).reshape(-1),
        linear_bias=bias,
        reduction="none",
        softcap=None if softcap is None else softcap / logit_scale,
        temperature=None if temperature == logit_scale else temperature / logit_scale,
        given_classes=score_ids,
        within_classes=support_ids,
        returns=returns,
        **options,
    )
    found = dict(zip(returns, results, strict=True))
    if "accuracy" in found:
        found["accuracy"] = found["accuracy"].to(torch.bool)
    return -found["loss"], *map(found.get, _OUTPUTS.values()), found.get("given_log_probs")


def why_sft_forms_logits(trainer: Any) -> str | None:
    if trainer.compute_loss_func is not None:
        return "compute_loss_func takes the logits"
    if trainer.label_smoother is not None and trainer.aux_loss_enabled:
        return "with a router's loss, label_smoothing_factor takes the logits"
    return None


def with_sft_objective(compute_loss: Function) -> Function:
    """SFT negates and sums the log-probabilities, so here they can carry the other terms too."""

    @functools.wraps(compute_loss)
    def method(trainer: Any, *args: Any, **keywords: Any) -> Any:
        model = language_model_of(trainer.model)
        is_served = notes_calls(model) and not is_partitioned(model)
        if not is_served or trainer.args.loss_type != "nll" or why_sft_forms_logits(trainer):
            return compute_loss(trainer, *args, **keywords)
        options = options_of(model)
        if trainer.label_smoother is not None:
            options = with_smoothing(options, trainer.label_smoother.epsilon)
        with changed(trainer, "label_smoother", None), changed(_call, "objective", options):
            return compute_loss(trainer, *args, **keywords)

    return method
