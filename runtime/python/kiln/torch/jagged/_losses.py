"""The dense losses on the values, with targets that ignore every row that has none.

Row t of a segment predicts its target t + shift. The reduction "none" gives a jagged loss, and
"segment" the sum of each segment's. Other options are those of the dense loss.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kiln.torch._losses as dense
from kiln._errors import ArgumentError
from kiln.torch.jagged import _reduce
from kiln.torch.jagged._parts import Parts, call, evaluate


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    ignore_index: int = -100,
    **options: Any,
) -> Tensor:
    loss = functools.partial(dense.cross_entropy, **options)
    return _by_segment(loss, input, target, shift, reduction, ignore_index)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    ignore_index: int = -100,
    **options: Any,
) -> Tensor:
    def loss(values: Tensor, shifted: Tensor, **given: Any) -> Any:
        return dense.linear_cross_entropy(values, linear_weight, shifted, **given, **options)

    return _by_segment(loss, input, target, shift, reduction, ignore_index)


def _by_segment(
    loss: Callable[..., Any],
    input: Tensor,
    target: Tensor,
    shift: int,
    reduction: str,
    ignore_index: int,
) -> Tensor:
    parts = Parts.of_jagged(input)
    if len(parts.shape) != 3 or parts.ragged_dim != 1 or shift < 0:
        raise ArgumentError("input must have shape (B, j, D), and shift be at least 0")
    rows = parts.over(parts.values.new_empty(parts.shape[1], dtype=torch.int64))
    evaluate("target", rows, target=Parts.of_jagged(target, "target"))
    shifted = torch.full_like(rows.values, ignore_index)
    call(
        "evaluate",
        expression="where(shift < length - position, target[batch, position + shift], ignored)",
        inputs={"target": rows, "shift": shift, "ignored": ignore_index},
        keep_holes=True,
        outputs={"out": parts.over(shifted)},
    )
    by_row = reduction in ("none", "segment")
    result: Tensor = loss(
        parts.values, shifted, reduction="none" if by_row else reduction, ignore_index=ignore_index
    )
    if by_row:
        result = parts.over(result).tensor(input)
    return _reduce.sum(result, 1) if reduction == "segment" else result
