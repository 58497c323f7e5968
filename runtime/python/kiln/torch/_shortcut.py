"""The commonest call, whose general route would spend longer in Python than on its launches."""

import functools

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._operator import Arguments, enqueue, is_observed


def loss_alone(logits: Tensor, target: Tensor | None, arguments: Arguments) -> Tensor | None:
    """The cross entropy of a matrix, or None if the call needs more than the library."""
    if (
        type(logits) is not Tensor
        or type(target) is not Tensor
        or is_observed()
        or logits.requires_grad
        or logits.is_meta
        or logits.is_nested
        or logits.is_neg()
        or logits.ndim != 2
        or target.ndim != 1
    ):
        return None
    if arguments["reduction"] == "none":
        loss = torch.empty_like(target, dtype=torch.float32)
    else:
        loss = torch.empty_like(_scalar_on(logits.device))
    arguments["loss"] = loss
    try:
        enqueue("cross_entropy", arguments)
    except ArgumentError:
        # The general route converts types and strides, and otherwise gives the same error.
        del arguments["loss"]
        return None
    return loss


@functools.cache
def _scalar_on(device: torch.device) -> Tensor:
    """A pattern for empty_like, which is faster than `empty`."""
    return torch.empty((), dtype=torch.float32, device=device)
