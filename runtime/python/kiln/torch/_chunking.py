"""PyTorch's options for a chunked loss, in Kiln's terms."""

import re
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch

from kiln._errors import ArgumentError

_POLICIES = ("auto", "accurate", "balanced", "compact")


class Options(Protocol):
    """Kiln's LinearCrossEntropyOptions, or PyTorch's."""

    @property
    def batch_chunk_size(self) -> int | None: ...
    @property
    def chunking_method(self) -> str | None: ...
    @property
    def acc_policy(self) -> str: ...
    @property
    def acc_dtype(self) -> torch.dtype | None: ...


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """As torch.nn.LinearCrossEntropyOptions. docs/pytorch.md says what each field does here."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: Literal["auto", "accurate", "balanced", "compact"] = "auto"
    acc_dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        size = self.batch_chunk_size
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ArgumentError(f"batch_chunk_size is {size!r}, but must be above 0, or None")
        if self.acc_policy not in _POLICIES:
            raise ArgumentError(f"acc_policy is {self.acc_policy!r}, but must be in {_POLICIES}")
        method = self.chunking_method
        if method is not None and not re.fullmatch(r"auto|aspect_ratio(:0*[1-9][0-9]*)?", method):
            raise ArgumentError(
                f"chunking_method is {method!r}, but must be 'auto', 'aspect_ratio', "
                "'aspect_ratio:K' with K above 0, or None"
            )


def as_arguments(options: Options) -> dict[str, Any]:
    dtype = options.acc_dtype
    return {
        "batch_chunk_size": options.batch_chunk_size,
        "chunking_method": options.chunking_method,
        "acc_policy": options.acc_policy,
        "acc_dtype": None if dtype is None else str(dtype).removeprefix("torch."),
    }


def chunk_size(arguments: dict[str, Any]) -> int | None:
    """The most rows at a time. PyTorch's aspect ratio makes their logits as large as the input."""
    given: int | None = arguments.get("batch_chunk_size")
    method = arguments.get("chunking_method")
    input, classifier = arguments["input"], arguments["linear_weight"]
    if method in (None, "auto") or 0 in (input.numel(), input.ndim, classifier.numel()):
        return given
    features = input.shape[-1]
    rows = input.numel() // features
    widening = -(-len(classifier) // features)
    power_of_two = 1 << (-(-rows // widening) - 1).bit_length()
    size: int = max(1, min(rows, power_of_two // int(method.partition(":")[2] or 1)))
    if given not in (None, size):
        raise ArgumentError(
            f"batch_chunk_size is {given}, but chunking_method {method!r} gives {size}; pass one"
        )
    return size
