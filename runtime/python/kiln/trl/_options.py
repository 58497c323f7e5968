"""How the options of use_kiln_loss apply under TRL, which has objectives of its own."""

import contextlib
from typing import Any

from torch import Tensor

from kiln._errors import ArgumentError
from kiln.transformers._bypass import step
from kiln.transformers._loss import changed, loss_of

# These change a token's loss from minus its log-probability.
OBJECTIVE = ("label_smoothing", "z_loss", "token_scaling")


def options_of(model: Any) -> dict[str, Any]:
    loss = loss_of(model)
    return {} if loss is None else {name: v for name, v in loss.options.items() if v is not None}


def refuse_options(names: list[str], reason: str) -> None:
    if names:
        raise ArgumentError(f"use_kiln_loss has {' and '.join(names)}, but {reason}")


def ending_in_kiln() -> contextlib.AbstractContextManager[None]:
    """Tells use_kiln_loss that it is not being bypassed."""
    return changed(step, "ends_in_kiln", True)


def is_partitioned(model: Any) -> bool:
    """Under ZeRO-3, only TRL's own functions gather the head again for the backward pass."""
    return hasattr(getattr(model.get_output_embeddings(), "weight", None), "ds_id")


def as_classifier(weight: Tensor, hidden: Tensor) -> Tensor:
    """TRL computes in the hidden states' type. Kiln rounds fp32 master weights by itself."""
    return weight if weight.element_size() > hidden.element_size() else weight.to(hidden.dtype)
