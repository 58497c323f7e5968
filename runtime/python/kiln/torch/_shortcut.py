"""The commonest call, whose general route would spend longer in Python than on its launch."""

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._operator import enqueue, is_observed

# What torch.compile's code allocates with. It takes half the time of the public functions.
_empty_on_current_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def loss_alone(
    logits: Tensor, target: Tensor | None, ignore_index: int, reduction: str
) -> Tensor | None:
    """The cross entropy of a matrix, or None if the call needs more than the library."""
    if (
        type(logits) is not Tensor
        or type(target) is not Tensor
        or is_observed()
        or logits.requires_grad
        or logits.is_nested
        or logits.ndim != 2
        or target.ndim != 1
    ):
        return None
    shape, strides = ((target.numel(),), (1,)) if reduction == "none" else ((), ())
    if logits.is_cuda and logits.get_device() == torch._C._cuda_getDevice():
        loss: Tensor = _empty_on_current_gpu(shape, strides, torch.float32)
    elif logits.is_meta:
        return None
    else:
        loss = logits.new_empty(shape, dtype=torch.float32)
    arguments = {
        "logits": logits,
        "target": target,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "loss": loss,
    }
    try:
        enqueue("cross_entropy", arguments)
    except ArgumentError:
        # The general route converts types and strides, and otherwise gives the same error.
        return None
    return loss
