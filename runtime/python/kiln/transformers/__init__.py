"""Kiln's loss and attention inside a Hugging Face model."""

from kiln.transformers import _attention
from kiln.transformers._errors import BypassWarning, UnsupportedModelError
from kiln.transformers._loss import pop_metrics
from kiln.transformers._model import use_kiln_loss

__all__ = ["BypassWarning", "UnsupportedModelError", "pop_metrics", "use_kiln_loss"]

_attention.register()
