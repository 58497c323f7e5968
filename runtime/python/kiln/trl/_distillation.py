"""The divergence that DistillationTrainer is built on."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln.torch import linear_divergence
from kiln.transformers._bypass import losses
from kiln.transformers._loss import changed, language_model_of
from kiln.trl._options import (
    as_classifier,
    ending_in_kiln,
    is_partitioned,
    options_of,
    refuse_options,
)

Function = Callable[..., Any]

# The options of use_kiln_loss that a divergence has too.
_SHARED = ("workspace_bytes", "valid_classes", "early_gradients")


class _Call(threading.local):
    options: dict[str, Any] | None = None  # None outside a step that Kiln serves.


_call = _Call()


def with_student(compute_loss: Function) -> Function:
    @functools.wraps(compute_loss)
    def method(trainer: Any, student: Any, *args: Any, **keywords: Any) -> Any:
        model = language_model_of(student)
        if is_partitioned(model):
            return compute_loss(trainer, student, *args, **keywords)
        options = options_of(model)
        others = [name for name, value in options.items() if name not in _SHARED and value]
        refuse_options(others, "distillation has no such option")
        shared = {name: options[name] for name in _SHARED if name in options}
        with changed(_call, "options", shared), ending_in_kiln():
            return compute_loss(trainer, student, *args, **keywords)

    return method


def divergence_loss(original: Function) -> Function:
    return lambda *args, **kw: (original if _call.options is None else _divergence)(*args, **kw)


def _divergence(
    hidden: Tensor,
    teacher_hidden: Tensor,
    weight: Tensor,
    teacher_weight: Tensor,
    mask: Tensor,
    beta: float,
    *,
    num_items_in_batch: Tensor | int,
    student_lm_head_bias: Tensor | None,
    teacher_lm_head_bias: Tensor | None,
    student_logit_scale: float,
    teacher_logit_scale: float,
    student_final_logit_softcapping: float | None,
    teacher_final_logit_softcapping: float | None,
    temperature: float,
    vocab_size: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the sum of the student's entropies, and the number of tokens that count."""
    assert _call.options is not None
    losses.ran = True
    counts = mask != 0
    options: dict[str, Any] = {"valid_classes": vocab_size} | _call.options
    loss, entropy = linear_divergence(
        hidden,
        as_classifier(weight, hidden),
        teacher_hidden,
        as_classifier(teacher_weight, teacher_hidden),
        beta=beta,
        target=counts.to(torch.int32),
        ignore_index=0,
        divisor=num_items_in_batch,
        linear_bias=student_lm_head_bias,
        teacher_linear_bias=teacher_lm_head_bias,
        logit_scale=student_logit_scale,
        teacher_logit_scale=teacher_logit_scale,
        softcap=student_final_logit_softcapping,
        teacher_softcap=teacher_final_logit_softcapping,
        temperature=temperature,
        returns=("loss", "entropy"),
        **options,
    )
    return loss, entropy.sum(), counts.sum()
