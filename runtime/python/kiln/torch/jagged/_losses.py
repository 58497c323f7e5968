"""The dense losses on the values, with targets that ignore every row that has none.

Row t of a segment predicts its target t + shift. The reduction "none" gives a jagged loss, and
"segment" the sum of each segment's. Other options are those of the dense loss, but for `returns`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import kiln.torch._losses as dense
from kiln._errors import ArgumentError
from kiln.torch.jagged import _reduce
from kiln.torch.jagged._parts import Parts, call, check_indices, evaluate

# The library writes 0 to a bad segment. With this bit flipped that is no class, so its loss is NaN.
_SIGN = -(2**63)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    ignore_index: int = -100,
    dim: int | None = None,
    **options: Any,
) -> Tensor:
    """`dim` is the axis of the classes in the logical shape, and is the last by default."""
    parts = Parts.of_jagged(input)
    if dim is not None and parts.axis(dim) in (0, parts.ragged_dim):
        raise ArgumentError(
            f"cross_entropy: dim is {dim}, but the classes must be on a regular axis"
        )
    if dim is not None and parts.ragged_dim != 1:
        input = parts.with_ragged_dim(1).tensor(input)
    return _by_segment(dense.cross_entropy, input, target, shift, reduction, ignore_index, options)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    shift: int = 0,
    reduction: str = "mean",
    ignore_index: int | None = None,
    **options: Any,
) -> Tensor:
    def loss(values: Tensor, shifted: Tensor, **given: Any) -> Any:
        return dense.linear_cross_entropy(values, linear_weight, shifted, **given)

    ignore_index = -100 if ignore_index is None else ignore_index
    return _by_segment(loss, input, target, shift, reduction, ignore_index, options)


def _by_segment(
    loss: Callable[..., Any],
    input: Tensor,
    target: Tensor,
    shift: int,
    reduction: str,
    ignore_index: int,
    options: dict[str, Any],
) -> Tensor:
    parts = Parts.of_jagged(input)
    if len(parts.shape) != 3 or parts.ragged_dim != 1 or shift < 0:
        raise ArgumentError("input must have shape (B, j, D), and shift be at least 0")
    if reduction not in ("mean", "sum", "none", "segment"):
        raise ArgumentError(
            f"reduction is {reduction!r}, but must be 'mean', 'sum', 'none' or 'segment'"
        )
    if "returns" in options:
        raise ArgumentError("returns is given, but a jagged loss has no other outputs")
    by_row = reduction in ("none", "segment")
    result: Tensor = loss(
        parts.values,
        _shifted(Parts.of_jagged(target, "target"), parts, shift, ignore_index),
        reduction="none" if by_row else reduction,
        ignore_index=ignore_index,
        **options,
    )
    if by_row:
        result = parts.over(result).tensor(input)
    return _reduce.sum(result, 1) if reduction == "segment" else result


def _shifted(target: Parts, input: Parts, shift: int, ignore_index: int) -> Tensor:
    """The target of each row of the input's values."""
    check_indices("target", target.values)
    rows = input.over(input.values.new_empty(input.shape[1], dtype=torch.int64))
    evaluate("target ^ sign", rows, target=target, sign=_SIGN)
    ignored = ignore_index ^ _SIGN
    shifted = torch.full_like(rows.values, ignored)
    call(
        "evaluate",
        expression="where(shift < length - position, target[batch, position + shift], ignored)",
        inputs={"target": rows, "shift": shift, "ignored": ignored},
        keep_holes=True,
        outputs={"out": input.over(shifted)},
    )
    return shifted ^ _SIGN
