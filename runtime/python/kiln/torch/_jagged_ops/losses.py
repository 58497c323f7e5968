"""The dense losses on the values. Row t of a segment predicts its target t + shift."""

from typing import Any

import torch
from torch import Tensor

import kiln.torch._losses as dense
from kiln._errors import ArgumentError
from kiln._loss_outputs import Returns, names_in
from kiln._results import RESULTS
from kiln.torch._jagged_ops.copy import is_aligned
from kiln.torch._jagged_ops.evaluate import evaluate
from kiln.torch._jagged_ops.parts import Parts, check_indices
from kiln.torch._jagged_ops.reduce import reduce

# The library writes 0 to a bad segment. With this bit flipped that is no class, so its loss is NaN.
_SIGN = -(2**63)


def loss(
    input: Parts,
    linear_weight: Tensor | None,
    target: Parts,
    shift: int,
    reduction: str,
    returns: Returns,
    options: dict[str, Any],
) -> list[Parts]:
    """The outputs named in `returns`, of the linear loss if it has a weight."""
    if len(input.shape) != 3 or input.ragged_dim != 1 or shift < 0:
        raise ArgumentError("each segment must have shape (j, D), and shift be at least 0")
    if reduction not in ("mean", "sum", "none", "segment"):
        raise ArgumentError(
            f"reduction is {reduction!r}, but must be 'mean', 'sum', 'none' or 'segment'"
        )
    names = names_in(returns)
    options = options | {
        "reduction": "none" if reduction == "segment" else reduction,
        "returns": names,
        dense.SEGMENTS: {
            "offsets": input.offsets,
            "lengths": input.lengths,
            "segment_shift": shift,
        },
    }
    labels = _beside(target, input)
    if linear_weight is None:
        outputs = dense.cross_entropy(input.values, labels, **options)
    else:
        outputs = dense.linear_cross_entropy(input.values, linear_weight, labels, **options)

    def result(name: str, values: Tensor) -> Parts:
        if RESULTS["linear_cross_entropy"][name].shape != "reduced" or reduction == "none":
            return input.over(values)
        if reduction == "segment":
            return reduce("sum", input.over(values), 1, keepdim=False)
        return Parts(values)

    return [result(name, values) for name, values in zip(names, outputs, strict=True)]


def _beside(target: Parts, input: Parts) -> Tensor:
    """The target of each row of the input's values."""
    check_indices("target", target.values)
    if is_aligned(target, input):
        return target.values
    operands: dict[str, Any] = {"target": target, "sign": _SIGN}
    return evaluate("@targets.move", operands, [input.rows], torch.int64, input) ^ _SIGN
