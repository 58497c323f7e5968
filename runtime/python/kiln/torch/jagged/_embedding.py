"""Rows of a table, by jagged indices. Their gradients are added in fp32, in no fixed order."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._parts import Parts, call, check_indices, wrapped


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    ids = _ids(input, weight)
    structure, shape = ids.structure, weight.shape
    skipped = -1 if padding_idx is None else wrapped("padding_idx", padding_idx, shape[0])

    def backward(upstream: Tensor, _: object, indices: Tensor) -> list[Tensor]:
        sums = Parts(upstream.new_zeros(shape, dtype=torch.float32))
        g, i = structure.over(upstream), structure.over(indices)
        text = "out[i] += g if where(i < 0, i + rows, i) != skipped"
        _look_up(text, sums, g=g, i=i, rows=shape[0], skipped=skipped)
        if not scale_grad_by_freq:
            return [sums.values]
        counts = Parts(upstream.new_zeros((shape[0], 1), dtype=torch.int64))
        return [sums.values / _look_up("out[i] += 1", counts, i=i).clamp(min=1)]

    def run(table: Tensor) -> Step[Tensor]:
        out = ids.over(table.new_empty([*ids.values.shape[:-1], shape[1]]))
        return Step(_look_up("table[i]", out, table=table, i=ids), backward, [ids.values])

    return ids.over(differentiable(run, weight)).tensor(input)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    *,
    mode: Literal["sum", "mean"] = "mean",
    per_sample_weights: Tensor | None = None,
) -> Tensor:
    """Pools each segment's rows without storing them. An empty segment gives zeros."""
    ids = _ids(input, weight)
    if mode not in ("sum", "mean") or len(ids.shape) != 3:
        raise ArgumentError(
            "embedding_bag: input must have shape (B, j), and mode be 'sum' or 'mean'"
        )
    structure, of_factors, factors = ids.structure, ids.structure, None
    if per_sample_weights is not None:
        given = Parts.of_jagged(per_sample_weights, "per_sample_weights")
        of_factors, factors = given.structure, given.values.unsqueeze(-1)
    divided = "/ maximum(length, 1)" if mode == "mean" else ""

    def scale(values: Tensor | None) -> Parts | float:
        return 1.0 if values is None else of_factors.over(values)

    def backward(
        upstream: Tensor, wanted: Sequence[bool], indices: Tensor, table: Tensor, w: Tensor | None
    ) -> list[Tensor | None]:
        g, i = upstream.unsqueeze(1), structure.over(indices)
        gradients: list[Tensor | None] = [None, None]
        if wanted[0]:
            sums = Parts(torch.zeros_like(table, dtype=torch.float32))
            gradients[0] = _look_up(f"out[i] += g * (w {divided})", sums, i=i, g=g, w=scale(w))
        if wanted[1] and w is not None:
            out = of_factors.over(w).empty()
            gradients[1] = _look_up(f"sum(g * table[i]) {divided}", out, [2], i=i, g=g, table=table)
        return gradients

    def run(table: Tensor, w: Tensor | None) -> Step[Tensor]:
        out = Parts(table.new_empty(ids.shape[0], table.shape[1]))
        _look_up(f"sum(w * table[i]) {divided}", out, [1], i=ids, table=table, w=scale(w))
        return Step(out.values, backward, [ids.values, table, w])

    return differentiable(run, weight, factors)


def _ids(input: Tensor, weight: Tensor) -> Parts:
    if weight.dim() != 2:
        raise ArgumentError(f"weight has {weight.dim()} dimensions, but must have 2")
    ids = Parts.of_jagged(input)
    check_indices("input", input)
    return ids.over(ids.values.unsqueeze(-1))


def _look_up(expression: str, out: Parts, dims: Sequence[int] = (), **inputs: Any) -> Tensor:
    """As `evaluate`, but a negative id is a fault, as it is in PyTorch."""
    call(
        "evaluate",
        expression=expression,
        inputs=inputs,
        dims=tuple(dims),
        outputs={"out": out},
        strict_subscripts=True,
    )
    return out.values
