"""Keeps transformers' Trainer from forming logits that nobody wants, and logs the metrics.

A model cannot see its Trainer, so this wraps the class's methods. For any model that is not under
use_kiln_loss, they do what they did.
"""

import functools
from collections.abc import Callable
from typing import Any

from kiln.transformers._loss import CausalLoss, Metrics, changed, loss_of, with_smoothing

Method = Callable[..., Any]


def _compute_loss(original: Method, trainer: Any, loss: CausalLoss, *args: Any, **kw: Any) -> Any:
    """To smooth, the Trainer would hold the labels back and take the logits."""
    config = trainer.model.config.get_text_config()
    # Its smoothed loss leaves out the router's, which the model would add.
    has_router_loss = getattr(config, "output_router_logits", False)
    if trainer.label_smoother is None or trainer.compute_loss_func is not None or has_router_loss:
        return original(trainer, *args, **kw)
    options = with_smoothing(loss.options, trainer.label_smoother.epsilon)
    with changed(trainer, "label_smoother", None), changed(loss, "options", options):
        return original(trainer, *args, **kw)


def _prediction_step(
    original: Method,
    trainer: Any,
    loss: CausalLoss,
    /,
    model: Any,
    inputs: Any,
    prediction_loss_only: bool,
    *args: Any,
    **kw: Any,
) -> Any:
    with changed(loss, "logits_in_eval", loss.logits_in_eval and not prediction_loss_only):
        return original(trainer, model, inputs, prediction_loss_only, *args, **kw)


def _evaluation_loop(
    original: Method, trainer: Any, loss: CausalLoss, *args: Any, **kw: Any
) -> Any:
    output = original(trainer, *args, **kw)
    prefix = kw.get("metric_key_prefix", "eval")
    for name, value in _pop_metrics(trainer, loss, training=False).items():
        output.metrics.setdefault(f"{prefix}_{name}", value)
    return output


def _log(
    original: Method, trainer: Any, loss: CausalLoss, /, logs: Any, *args: Any, **kw: Any
) -> Any:
    if "loss" in logs:
        logs = _pop_metrics(trainer, loss, training=True) | logs
    return original(trainer, logs, *args, **kw)


def _pop_metrics(trainer: Any, loss: CausalLoss, training: bool) -> dict[str, float]:
    if loss.metrics is None:
        return {}
    sums = loss.metrics.pop_sums(training).to(trainer.accelerator.device)
    return Metrics.means(trainer.accelerator.reduce(sums, "sum"))


def _wrapped(original: Method, replacement: Method) -> Method:
    @functools.wraps(original)
    def method(trainer: Any, /, *args: Any, **keywords: Any) -> Any:
        loss = loss_of(trainer.model)
        if loss is None:
            return original(trainer, *args, **keywords)
        return replacement(original, trainer, loss, *args, **keywords)

    return method


@functools.cache
def extend_trainer() -> None:
    from transformers import Trainer  # It takes seconds, so it waits for the first model.

    for replacement in (_compute_loss, _prediction_step, _evaluation_loop, _log):
        name = replacement.__name__.lstrip("_")
        setattr(Trainer, name, _wrapped(getattr(Trainer, name), replacement))
