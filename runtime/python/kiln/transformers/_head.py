"""A model's head, made to compute the loss in place of the logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from kiln.transformers._deferred import DeferredLogits, HeadCall
from kiln.transformers._errors import refuse, warn_of_bypass
from kiln.transformers._operands import check_head, linear_operands
from kiln.transformers._subclass import subclass

# Hooks from these gather weights or count work, so any tensor serves them as the output.
_INDIFFERENT = ("torch.distributed.", "torch.utils.module_tracker", "deepspeed.")

_MORE_ARGUMENTS = "its head is called with more than the hidden states"


class LossHead(nn.Module):
    """The loss is computed inside the module's own call, which is when FSDP gathers its weight."""

    plain_class: type

    # The model sets these for a call with labels.
    defers = False
    keeps_logits_without_gradient = False

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Before the hooks, which should run once, for the call that does the work.
        if self.defers and "kiln_loss" not in keywords:
            if len(args) != 1 or keywords:
                refuse(_MORE_ARGUMENTS)
            if self._can_do_without_logits(args[0]):
                return DeferredLogits(HeadCall(self, args[0]))
        return super().__call__(*args, **keywords)

    def forward(
        self, *args: Any, kiln_loss: Callable[..., Tensor] | None = None, **keywords: Any
    ) -> Any:
        if kiln_loss is None:
            return super().forward(*args, **keywords)
        if len(args) != 1 or keywords:  # A hook may have added some, as for PEFT's adapter_names.
            refuse(_MORE_ARGUMENTS)
        return kiln_loss(*linear_operands(self, args[0]))

    def _can_do_without_logits(self, hidden: Tensor) -> bool:
        if self.keeps_logits_without_gradient:
            sources = (hidden, *self.parameters())
            if not (torch.is_grad_enabled() and any(each.requires_grad for each in sources)):
                return False
        if _has_hook_that_needs_logits(self):
            warn_of_bypass(
                "use_kiln_loss forms all the logits, as a hook on the model's head needs them"
            )
            return False
        return True


def _has_hook_that_needs_logits(head: nn.Module) -> bool:
    tables: list[Any] = [
        modules._global_forward_hooks,
        modules._global_backward_hooks,
        modules._global_backward_pre_hooks,
    ]
    for part in head.modules():
        tables += [part._forward_hooks, part._backward_hooks, part._backward_pre_hooks]
        # The layers within an adapter are read and not called, which would pass over these.
        tables += [] if part is head else [part._forward_pre_hooks]
    hooks = [hook for table in tables for hook in table.values()]
    return not all(str(getattr(hook, "__module__", "")).startswith(_INDIFFERENT) for hook in hooks)


def _loss_head(base: type) -> tuple[tuple[type, ...], dict[str, Any]]:
    return (LossHead,), {"plain_class": base}


def as_loss_head(head: Any) -> LossHead:
    if head is None:
        refuse("it has no output embeddings")
    head = getattr(head, "_orig_mod", head)  # Regional compilation wraps it.
    if isinstance(head, LossHead):
        check_head(head, head.plain_class)
    else:
        check_head(head, type(head))
        head.__class__ = subclass(_loss_head, head.__class__)
    assert isinstance(head, LossHead)
    return head
