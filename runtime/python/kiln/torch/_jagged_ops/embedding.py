"""Rows of a table by jagged ids, one by one or pooled over each segment (a bag)."""

from typing import Any

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.copy import aligned
from kiln.torch._jagged_ops.evaluate import Evaluate, evaluate
from kiln.torch._jagged_ops.operands import Operand, key_of, operands_in
from kiln.torch._jagged_ops.parts import Parts, check_indices, wrapped
from kiln.torch._jagged_ops.table_gradient import Contributions
from kiln.torch._operator import Context
from kiln.torch._schema import Arguments, Tensors, check_tensor


class _LookUp(Evaluate):
    """`mode` is None for an embedding."""

    def saves(self, name: str, arguments: Arguments) -> bool:
        weights = arguments.get(key_of("w"))
        reads_table = arguments["mode"] == "max" or getattr(weights, "requires_grad", False)
        return name != key_of("table") or reads_table

    def backward(
        self, context: Context, saved: Arguments, upstream: Tensors, wanted: list[str]
    ) -> Tensors:
        tensors, numbers = operands_in(saved)
        ids, table, g = tensors["i"], tensors["table"].values, upstream["out"]
        operands: dict[str, Operand] = {"i": ids, "padding": numbers.get("padding", -1)}
        if saved["mode"] == "mean":
            g = g / _per_bag("@embedding_bag.counts", operands, 1, torch.float32)
        gradients = {}
        if key_of("w") in wanted:
            w = tensors["w"].values
            text = "@embedding_bag.weights_gradient"
            given = {**operands, "g": g.unsqueeze(1), "table": table}
            gradients[key_of("w")] = _look_up(text, given, w.shape, w.dtype, ids, dims=[2])
        if key_of("table") in wanted:
            terms = _contributions(saved, tensors, operands, g)
            spare_row = int(numbers.get("padding", 0)) if saved["sparse"] else 0
            gradients[key_of("table")] = (
                terms.sparse(spare_row) if saved["sparse"] else terms.dense()
            )
        return gradients


_look_up_operator = _LookUp(
    "jagged_embedding", mode="str", sparse="bool", scale_grad_by_freq="bool"
)


def _look_up(text: str, operands: dict[str, Any], *out: Any, **options: Any) -> Tensor:
    """As `evaluate`, but a negative id is a fault, as it is in PyTorch."""
    return evaluate(text, operands, *out, strict_subscripts=True, **options)


def _per_bag(text: str, operands: dict[str, Any], width: int, dtype: torch.dtype) -> Tensor:
    return _look_up(text, operands, [operands["i"].shape[0], width], dtype, dims=[1])


def _contributions(
    saved: Arguments, tensors: dict[str, Parts], operands: dict[str, Operand], g: Tensor
) -> Contributions:
    """What each id adds to the table's gradient: row `source` of g, perhaps scaled or masked."""
    ids, table = tensors["i"], tensors["table"].values
    count, width = table.shape

    def per_id(step: str, **more: Operand) -> Tensor:
        """0 in the holes."""
        given, shape = {**operands, **more}, ids.values.shape
        return evaluate(f"@table_gradient.{step}", given, shape, torch.int64, ids).view(-1, 1)

    rows = count - per_id("rows_from_end", end=count)
    # An unused id reads row 0 of g and of the winners, which a batch of no bags lacks.
    g = g.flatten(0, -2) if g.numel() else g.new_zeros(1, width)
    term, columns, tables = "plain", {}, {"g": g}
    if saved["mode"] is None:
        columns["source"] = torch.arange(rows.shape[0], device=rows.device).view(-1, 1)
    else:
        columns["source"] = per_id("bags")
    if saved["mode"] == "max":
        given = {**operands, "table": table}
        winners = _per_bag("@embedding_bag.winners", given, width, torch.int64)
        tables["winner"] = winners if ids.shape[0] else winners.new_zeros(1, width)
        term, columns["place"] = "max", per_id("places")
    elif "w" in tensors:
        term, columns["w"] = "weighted", tensors["w"].values
    elif saved["scale_grad_by_freq"]:
        uses = evaluate(
            "@table_gradient.uses", {"row": rows}, [count + 1, 1], torch.int64, scatters=True
        )
        term, columns["uses"] = "by_frequency", uses[rows.view(-1)]
    return Contributions(rows, term, columns, tables, [count, width], table.dtype)


def embedding(
    input: Parts, weight: Tensor, padding_idx: int | None, scale_grad_by_freq: bool, sparse: bool
) -> Parts:
    operands = _operands(input, weight, padding_idx)
    shape = [*input.values.shape, weight.shape[1]]
    options = {"mode": None, "scale_grad_by_freq": bool(scale_grad_by_freq)}
    return input.over(
        _call(sparse, "@embedding.forward", operands, shape, weight.dtype, input, **options)
    )


def embedding_bag(
    input: Parts,
    weight: Tensor,
    mode: str,
    per_sample_weights: Parts | None,
    padding_idx: int | None,
    sparse: bool,
) -> Tensor:
    operands = _operands(input, weight, padding_idx)
    if mode not in ("sum", "mean", "max") or len(input.shape) != 2:
        raise ArgumentError(
            "embedding_bag: the ids must have no regular axis, and mode be 'sum', 'mean' or 'max'"
        )
    if per_sample_weights is not None:
        if mode == "max" or len(per_sample_weights.shape) != 2:
            raise ArgumentError(
                "embedding_bag: per_sample_weights must be shaped as the ids, and mode not be 'max'"
            )
        operands["w"] = input.over(aligned(per_sample_weights, input).values.unsqueeze(-1))
    elif mode != "max":
        operands["w"] = 1.0
    text = f"@embedding_bag.{'' if padding_idx is None else 'padded_'}{mode}"
    shape = [input.shape[0], weight.shape[1]]
    options = {"dims": [1], "mode": mode, "scale_grad_by_freq": False}
    return _call(sparse, text, operands, shape, weight.dtype, **options)


def _operands(input: Parts, weight: Tensor, padding_idx: int | None) -> dict[str, Operand]:
    check_tensor("weight", weight)
    if weight.dim() != 2:
        raise ArgumentError(f"weight has {weight.dim()} dimensions, but must have 2")
    check_indices("input", input.values)
    operands: dict[str, Operand] = {"table": weight, "i": input.over(input.values.unsqueeze(-1))}
    if padding_idx is not None:
        operands["padding"] = wrapped("padding_idx", padding_idx, weight.shape[0])
    return operands


# A compiled graph cannot return a sparse gradient.
_write_eagerly = torch.compiler.disable(_look_up_operator.write)


def _call(sparse: bool, *arguments: Any, **options: Any) -> Tensor:
    write = _write_eagerly if sparse else _look_up_operator.write
    out: Tensor = write(*arguments, strict_subscripts=True, sparse=bool(sparse), **options)
    return out
