"""The losses as modules. Their state dicts are those of PyTorch's modules."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from kiln._errors import ArgumentError
from kiln.torch._chunking import Options
from kiln.torch._losses import (
    CROSS_ENTROPY_EXTRAS,
    LINEAR_EXTRAS,
    CrossEntropyExtras,
    LinearExtras,
    check_names,
    check_smoothing,
    cross_entropy,
    linear_cross_entropy,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """As torch.nn.CrossEntropyLoss. Kiln's own options may go to the constructor or to a call."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        **extras: "Unpack[CrossEntropyExtras]",
    ) -> None:
        check_names("CrossEntropyLoss", extras, CROSS_ENTROPY_EXTRAS)
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.extras = extras

    def forward(
        self, input: Tensor, target: Tensor, **extras: "Unpack[CrossEntropyExtras]"
    ) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            **(self.extras | extras),
        )


class LinearCrossEntropyLoss(nn.Module):
    """As torch.nn.LinearCrossEntropyLoss, with the classifier in `linear`.

    Kiln's own options may go to the constructor or to a call.
    """

    weight: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: Options | None = None,
        **extras: "Unpack[LinearExtras]",
    ) -> None:
        check_names("LinearCrossEntropyLoss", extras, LINEAR_EXTRAS)
        if weight is not None and weight.shape != (num_classes,):
            raise ArgumentError(
                f"weight has shape {list(weight.shape)}, but must be [{num_classes}]"
            )
        check_smoothing(label_smoothing)
        super().__init__()
        self.register_buffer("weight", weight)
        outputs = num_classes * math.prod(out_features)
        self.linear = nn.Linear(in_features, outputs, bias=bias, device=device, dtype=dtype)
        self.num_classes = num_classes
        self.out_features = out_features
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.options = options
        self.extras = extras

    def forward(self, input: Tensor, target: Tensor, **extras: "Unpack[LinearExtras]") -> Tensor:
        classes = (self.num_classes, *self.out_features)
        bias = self.linear.bias
        return linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, classes),
            target,
            linear_bias=None if bias is None else bias.unflatten(0, classes),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
            **(self.extras | extras),
        )

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, reduction={self.reduction!r}"
