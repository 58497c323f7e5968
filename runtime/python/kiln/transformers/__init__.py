"""Kiln's loss inside a Hugging Face causal language model."""

from kiln.transformers._deferred import UnsupportedModelError
from kiln.transformers._model import use_kiln_loss

__all__ = ["UnsupportedModelError", "use_kiln_loss"]
