"""Rows of a table, by jagged indices. Their gradients are added in fp32, in no fixed order."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._parts import Parts, Step, differentiable, evaluate


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    ids = _ids(input, weight)
    skipped = -1 if padding_idx is None else range(len(weight))[padding_idx]
    shape = weight.shape

    def backward(upstream: Tensor, _: object) -> list[Tensor]:
        sums = Parts(upstream.new_zeros(shape, dtype=torch.float32))
        evaluate("out[i] += g if i != skipped", sums, g=ids.over(upstream), i=ids, skipped=skipped)
        if not scale_grad_by_freq:
            return [sums.values]
        counts = Parts(upstream.new_zeros((shape[0], 1), dtype=torch.int64))
        return [sums.values / evaluate("out[i] += 1", counts, i=ids).clamp(min=1)]

    def run(table: Tensor) -> Step:
        out = ids.over(table.new_empty([*ids.values.shape[:-1], shape[1]]))
        return Step(evaluate("table[i]", out, table=table, i=ids), backward)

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
    factors = None
    if per_sample_weights is not None:
        factors = Parts.of_jagged(per_sample_weights, "per_sample_weights")
        factors = factors.over(factors.values.unsqueeze(-1))
    divided = "/ maximum(length, 1)" if mode == "mean" else ""

    def scale(values: Tensor | None) -> Parts | float:
        return 1.0 if factors is None or values is None else factors.over(values)

    def backward(
        upstream: Tensor, wanted: Sequence[bool], table: Tensor, w: Tensor | None
    ) -> list[Tensor | None]:
        inputs = {"i": ids, "g": upstream.unsqueeze(1)}
        gradients: list[Tensor | None] = [None, None]
        if wanted[0]:
            sums = Parts(torch.zeros_like(table, dtype=torch.float32))
            gradients[0] = evaluate(f"out[i] += g * (w {divided})", sums, w=scale(w), **inputs)
        if wanted[1] and factors is not None:
            gradients[1] = evaluate(
                f"sum(g * table[i]) {divided}", factors.empty(), [2], table=table, **inputs
            )
        return gradients

    def run(table: Tensor, w: Tensor | None) -> Step:
        out = Parts(table.new_empty(ids.shape[0], table.shape[1]))
        evaluate(f"sum(w * table[i]) {divided}", out, [1], i=ids, table=table, w=scale(w))
        return Step(out.values, backward, [table, w])

    return differentiable(run, weight, None if factors is None else factors.values)


def _ids(input: Tensor, weight: Tensor) -> Parts:
    if weight.dim() != 2:
        raise ArgumentError(f"weight has {weight.dim()} dimensions, but must have 2")
    ids = Parts.of_jagged(input)
    return ids.over(ids.values.unsqueeze(-1))
