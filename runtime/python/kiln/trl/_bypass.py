"""Says when one of TRL's trainers trains without Kiln."""

import functools
from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback

from kiln.transformers._bypass import losses
from kiln.transformers._errors import warn_of_bypass
from kiln.transformers._loss import language_model_of
from kiln.trl._fused_head import why_sft_forms_logits
from kiln.trl._options import is_partitioned


class _FirstStep(TrainerCallback):  # type: ignore[misc]
    """A trainer or its subclass may compute its loss in any way, so this looks at what ran."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        losses.ran = False

    def on_step_end(self, *unused: Any, **also_unused: Any) -> None:
        if losses.ran:
            return
        losses.ran = True  # One warning is enough.
        reason = (
            "ZeRO-3 partitions its head between the forward and the backward pass"
            if is_partitioned(language_model_of(self._trainer.model))
            else "kiln.trl serves the usual losses of SFT, DPO, KTO, RLOO, GRPO and distillation, "
            "in trainers that are made after enable()"
        )
        _warn(self._trainer, reason)


def _warn(trainer: Any, reason: str) -> None:
    warn_of_bypass(f"{type(trainer).__name__} trains without Kiln: {reason}")


def warning_unless_served(train: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(train)
    def method(trainer: Any, *args: Any, **keywords: Any) -> Any:
        from trl import SFTTrainer

        # Kiln then runs, but only for the metrics.
        if isinstance(trainer, SFTTrainer) and (reason := why_sft_forms_logits(trainer)):
            _warn(trainer, reason)
        trainer.add_callback(callback := _FirstStep(trainer))
        try:
            return train(trainer, *args, **keywords)
        finally:
            trainer.remove_callback(callback)

    return method
