"""Notices a training step that goes around Kiln's loss.

There are many ways to do that, but they all still run the model's decoder.
"""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from kiln.transformers._errors import warn_of_bypass


class _Step(threading.local):
    ends_in_kiln = False  # Whoever runs a decoder for Kiln's loss sets it meanwhile.


class _Losses:
    ran = False  # Each of Kiln's losses for a model sets it, on any thread.


step, losses = _Step(), _Losses()


def watch(model: Any) -> None:
    if (decoder := model.get_decoder()) is not model:
        decoder.register_forward_hook(_check)


def _check(decoder: nn.Module, inputs: Any, output: Any) -> None:
    if step.ends_in_kiln or not torch.is_grad_enabled():
        return
    if decoder.training:
        _warn()
    elif not torch.compiler.is_compiling():
        # In eval mode it is more often inference without no_grad, so wait for a backward pass.
        hidden = output if isinstance(output, Tensor) else output[0]
        if hidden.requires_grad:
            hidden.register_hook(_warn)


def _warn(*unused: Any) -> None:
    warn_of_bypass(
        "This training step bypasses use_kiln_loss and its options. Either the model got no "
        "labels, as under Trainer's compute_loss_func, or its forward or loss_function was "
        "replaced, as by use_liger_kernel. TRL's trainers need kiln.trl.enable()."
    )
