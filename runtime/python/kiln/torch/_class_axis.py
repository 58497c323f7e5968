"""Logits whose classes are not on their innermost axis, as in segmentation."""

from collections.abc import Callable

import torch
from torch import Tensor

from kiln._errors import NotCachedError
from kiln.torch._schema import Arguments

# A thread takes each row. With more bytes in one, or fewer rows together, a copy is faster.
_MOST_ROW_BYTES = 1024
_FEWEST_ADJACENT_ROWS = 32

_NEED_ADJACENT_CLASSES = ("top_k", "class_start", "offsets")


def _stays_in_place(arguments: Arguments) -> bool:
    logits: Tensor = arguments["logits"]
    target = arguments.get("target")
    return (
        3 <= logits.ndim <= 5
        and logits.stride(-1) >= _FEWEST_ADJACENT_ROWS
        and logits.stride(-2) == 1
        and logits.shape[-1] * logits.element_size() <= _MOST_ROW_BYTES
        and not (target is not None and target.is_floating_point())
        and not arguments.get("batch_invariant")
        and all(arguments.get(name) is None for name in _NEED_ADJACENT_CLASSES)
    )


def new_gradient(arguments: Arguments) -> Tensor:
    logits: Tensor = arguments["logits"]
    return (
        torch.empty_like(logits) if _stays_in_place(arguments) else logits.new_empty(logits.shape)
    )


def launch(enqueue: Callable[[Arguments], None], arguments: Arguments) -> None:
    logits: Tensor = arguments["logits"]
    if logits.is_contiguous() or logits.stride(-1) == 1:
        return enqueue(arguments)
    if _stays_in_place(arguments):
        try:
            return enqueue(arguments.copy())
        except NotCachedError:
            pass  # A manifest with no line for strided classes still serves their copy.
    gradient = arguments.get("grad_logits")
    copies = {"logits": logits.contiguous()}
    if gradient is None or gradient.is_contiguous():
        return enqueue(arguments | copies)
    copies["grad_logits"] = logits.new_empty(logits.shape)
    enqueue(arguments | copies)
    gradient.copy_(copies["grad_logits"])
