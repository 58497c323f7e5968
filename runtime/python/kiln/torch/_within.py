"""Log-probabilities that are normalised within a set of classes, as a truncating sampler's are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._loss_outputs import names_in, picked
from kiln.torch._schema import Arguments, Results, check_tensor

# Stands for ln 0. With -inf, a row that has nothing else would get a gradient of NaN.
_NEVER = -1e30

# With any of these, the loss is not just minus the target's log-probability.
_OTHER_TERMS = ("weight", "label_smoothing", "z_loss", "token_scaling")


def within(loss: Callable[..., Any], classes: Tensor, rest: Arguments) -> Results:
    """`loss` takes `rest`. The set is gathered as more given classes, and its lse subtracted."""
    target, given, returns = rest["target"], rest.get("given_classes"), rest["returns"]
    names = names_in(returns)
    _check(classes, names, rest)
    listed = classes if given is None else torch.cat([given.to(classes.dtype), classes], -1)
    needed = [*dict.fromkeys([*names, "given_log_probs", *([] if target is None else ["loss"])])]
    results = loss(**(rest | {"given_classes": listed, "returns": needed}))
    outputs: dict[str, Tensor] = dict(zip(needed, results, strict=True))
    own_count = listed.shape[-1] - classes.shape[-1]
    log_probs, of_set = outputs["given_log_probs"].split([own_count, classes.shape[-1]], -1)

    classes, order = classes.sort(-1)
    is_new = classes.diff(prepend=classes.new_full((*classes.shape[:-1], 1), -1)) != 0
    has_value = None if given is None else given != -1
    if target is not None:
        target = (
            target.narrow(-1, rest["shift"], classes.shape[-2]) if rest.get("shift") else target
        )
        is_new &= classes != target.unsqueeze(-1)
    log_mass = of_set.gather(-1, order).masked_fill(~is_new, _NEVER).logsumexp(-1)
    if target is not None:
        counts = target != (-100 if rest["ignore_index"] is None else rest["ignore_index"])
        # In this form, a loss near 0 keeps its precision.
        own_loss = torch.nn.functional.softplus(log_mass + outputs["loss"])
        log_mass = torch.logaddexp(log_mass, -outputs["loss"]).where(counts, 0)
        outputs["loss"] = own_loss.where(counts, 0)
    if has_value is not None:
        if target is None:
            has_value &= is_new.any(-1, keepdim=True)  # A row with an empty set is as if ignored.
        outputs["given_log_probs"] = (log_probs - log_mass.unsqueeze(-1)).where(has_value, 0)
    return picked(outputs, returns)


def _check(classes: Tensor, names: list[str], rest: Arguments) -> None:
    check_tensor("within_classes", classes)
    target, given = rest["target"], rest.get("given_classes")
    if classes.ndim == 0 or (given is not None and given.shape[:-1] != classes.shape[:-1]):
        raise ArgumentError(
            f"within_classes has shape {list(classes.shape)}, but must list classes for each row"
        )
    if given is None and "given_log_probs" in names:
        raise ArgumentError("returns has 'given_log_probs', so given_classes is needed")
    if target is not None and (rest["reduction"] != "none" or target.is_floating_point()):
        raise ArgumentError('within_classes needs class indices as targets, and reduction="none"')
    if rest["linear_weight"].ndim != 2:
        raise ArgumentError("within_classes needs a classifier with one position")
    for name in _OTHER_TERMS:
        if isinstance(rest.get(name), Tensor) or rest.get(name):
            raise ArgumentError(f"within_classes cannot be used with {name}")
