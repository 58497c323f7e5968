"""Operators that read or write by index."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln.torch.jagged._autograd import Step, differentiable
from kiln.torch.jagged._movement import count_rows, offsets_from_lengths
from kiln.torch.jagged._parts import Parts, Structure, check_indices, copy, evaluate


def select_segments(input: Tensor, index: Tensor, rows: int | None = None) -> Tensor:
    """The segments that `index` lists, in any order and with repeats.

    `rows` is the sum of their lengths, which it otherwise waits for.
    """
    given = Parts.of_jagged(input)
    check_indices("index", index)
    if index.dim() != 1:
        raise ArgumentError(f"index has {index.dim()} dimensions, but must have 1")
    parts = given.with_ragged_dim(1)
    lengths = Parts(index.new_empty(index.shape, dtype=torch.int64))
    offsets = offsets_from_lengths(
        evaluate("all[i]", lengths, all=parts.segment_lengths(), i=index)
    )
    shape = [count_rows(offsets, rows), *parts.values.shape[1:]]
    column = index.reshape(-1, *[1] * len(shape))
    structure, size = parts.structure, parts.values.shape
    selected = Structure(offsets, None, 1)

    def backward(upstream: Tensor, _: object, column: Tensor) -> list[Tensor]:
        sums = structure.over(upstream.new_zeros(size, dtype=torch.float32))
        return [evaluate("out[i, position] += g", sums, g=selected.over(upstream), i=column)]

    def run(values: Tensor) -> Step[Tensor]:
        out = selected.over(values.new_empty(shape))
        evaluate("x[i, position]", out, x=parts.over(values), i=column)
        return Step(out.values, backward, [column])

    return (
        Parts(differentiable(run, parts.values), offsets).with_ragged_dim(given.ragged_dim).tensor()
    )


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The marked elements of each segment of shape (B, j), in order. It waits for their number."""
    parts = Parts.of_jagged(input)
    if len(parts.shape) != 2:
        raise ArgumentError(
            f"masked_select: input has {len(parts.shape)} dimensions, but must have 2"
        )
    marks = parts.over(
        evaluate("mask", parts.empty(torch.bool), mask=Parts.of_jagged(mask, "mask"))
    )
    ranks = offsets_from_lengths(marks.values)
    offsets = evaluate(
        "ranks[old]", Parts(ranks.new_empty(parts.starts.shape)), ranks=ranks, old=parts.starts
    )
    rank, structure = parts.over(ranks[:-1]), parts.structure

    def backward(upstream: Tensor, _: object, *saved: Tensor) -> list[Tensor]:
        mark, rank = map(structure.over, saved)
        out = mark.empty(upstream.dtype)
        return [evaluate("where(mark, g[rank], 0)", out, mark=mark, g=upstream, rank=rank)]

    def run(values: Tensor) -> Step[Tensor]:
        out = Parts(values.new_empty(int(ranks[-1])))
        evaluate("out[rank] = x if mark", out, x=parts.over(values), mark=marks, rank=rank)
        return Step(out.values, backward, [marks.values, rank.values])

    return Parts(differentiable(run, parts.values), offsets).tensor()


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy with `values` at `indices`, which must reach the ragged axis."""
    parts = Parts.of_jagged(input)
    if not parts.ragged_dim < len(indices) <= len(parts.shape):
        raise ArgumentError(
            f"index_put: there are {len(indices)} indices, but must be from "
            f"{parts.ragged_dim + 1} to {len(parts.shape)}, to reach the ragged axis"
        )
    for index in indices:
        check_indices("each of indices", index)
    leading = torch.broadcast_shapes(*(index.shape for index in indices))
    trailing = parts.shape[len(indices) :]
    keys = {f"i{n}": i.reshape([*i.shape, *[1] * len(trailing)]) for n, i in enumerate(indices)}
    at = f"[{', '.join(keys)}]"
    widens = accumulate and input.is_floating_point()
    structure, names = parts.structure, list(keys)

    def backward(upstream: Tensor, _: object, *saved: Tensor) -> list[Tensor]:
        keys = dict(zip(names, saved, strict=True))
        g = structure.over(upstream)
        taken = evaluate(
            f"g{at}", Parts(upstream.new_empty([*leading, *trailing])), (), g=g, **keys
        )
        kept = g.over(copy(g, g.empty()))
        if not accumulate:
            evaluate(f"out{at} = 0", kept, (), **keys)
        return [kept.values, taken]

    def run(old: Tensor, new: Tensor) -> Step[Tensor]:
        out = parts.empty(torch.float32 if widens else None)
        copy(parts.over(old), out)
        evaluate(f"out{at} {'+=' if accumulate else '='} new", out, (), new=new, **keys)
        return Step(out.values.to(old.dtype), backward, list(keys.values()))

    return parts.over(
        differentiable(run, parts.values, values.expand([*leading, *trailing]))
    ).tensor(input)
