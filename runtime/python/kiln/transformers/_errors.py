"""How a user learns that Kiln does not compute a loss, or attention."""

import warnings
from typing import NoReturn

import torch

from kiln._errors import Error


class UnsupportedModelError(Error):
    """Kiln cannot reproduce this model's loss or attention."""


class BypassWarning(UserWarning):
    """Training goes on, but without Kiln's fused loss."""


def refuse(reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Kiln cannot compute this model's loss: {reason}")


def refuse_attention(reason: str) -> NoReturn:
    raise UnsupportedModelError(f"Kiln cannot compute this model's attention: {reason}")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn_of_bypass(message: str) -> None:
    """Under torch.compile it warns while tracing, and so does not break the graph."""
    warnings.warn(message, BypassWarning, stacklevel=1)
