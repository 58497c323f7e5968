"""Puts Kiln's functions in the place of TRL's own."""

import sys
from collections.abc import Callable
from typing import Any

from kiln._errors import Error
from kiln.trl import _bypass, _distillation, _fused_head

# TRL's names here are private to it, so only the releases that have been tested are served.
_VERSIONS = ("1.20", "1.21")

# Each attribute that has been replaced: its owner, its name and what it was.
_originals: list[tuple[Any, str, Any]] = []


class enable:
    """Makes TRL's SFT, DPO, KTO, RLOO, GRPO and distillation trainers use Kiln's losses.

    Call it before making the trainer. It holds for the process, or within a `with` block.
    """

    def __init__(self) -> None:
        self._was_enabled = bool(_originals)
        if not self._was_enabled:
            _replace_all()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        if not self._was_enabled:
            disable()


def disable() -> None:
    """Gives TRL its own functions back, for trainers that already exist too."""
    while _originals:
        setattr(*_originals.pop())


def _replace_all() -> None:
    import trl

    if ".".join(trl.__version__.split(".")[:2]) not in _VERSIONS:
        raise Error(f"kiln.trl serves TRL {' and '.join(_VERSIONS)}, and not {trl.__version__}")
    from trl.trainer import base_trainer, distillation_trainer, sft_trainer, utils

    _replace(utils, "_use_triton", _fused_head.compacts_rows)
    _replace(utils, "_ChunkedLogProbFunction", _fused_head.LogProbs)
    _replace(sft_trainer.SFTTrainer, "compute_loss", _fused_head.with_sft_objective)
    _replace(distillation_trainer, "_chunked_divergence_loss", _distillation.divergence_loss)
    _replace(distillation_trainer.DistillationTrainer, "_compute_loss", _distillation.with_student)
    _replace(base_trainer._BaseTrainer, "train", _bypass.warning_unless_served)
    # Each trainer's module has imported it by value. Those still to come will get the new one.
    add_head = utils.add_fused_lm_head
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "trl" and vars(module).get("add_fused_lm_head") is add_head:
            _replace(module, "add_fused_lm_head", _fused_head.noting_calls)


def _replace(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    _originals.append((owner, name, original))
    setattr(owner, name, wrap(original))
