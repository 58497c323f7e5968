"""Jagged calls as the docs of 0.1.0 show them.

That release recorded tests/released/manifest-torch.jsonl from make_calls(), on the host target.
"""

import torch

from kiln.torch import jagged

OFFSETS = torch.tensor([0, 3, 3, 7])


def nested(values, offsets=OFFSETS):
    return torch.nested.nested_tensor_from_jagged(values, offsets)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def backward(out):
    values = out.values() if out.is_nested else out
    values.backward(torch.ones_like(values))


def make_calls():
    ids = nested(torch.arange(7) % 5)
    table, half_table = leaf(5, 8), leaf(5, 8, dtype=torch.bfloat16)
    backward(jagged.embedding(ids, table, 1, scale_grad_by_freq=True))
    backward(jagged.embedding(nested(ids.values().int()), half_table))
    backward(jagged.embedding_bag(ids, half_table, mode="mean"))
    backward(jagged.embedding_bag(ids, table, mode="sum", per_sample_weights=nested(leaf(7))))
    backward(jagged.embedding_bag(ids, table, mode="mean", per_sample_weights=nested(leaf(7))))

    backward(jagged.select_segments(nested(leaf(7, 8)), torch.tensor([2, 0])))
    backward(jagged.masked_select(nested(leaf(7)), nested(torch.arange(7) % 2 == 0)))
    places = [torch.tensor([0, 2]), torch.tensor([1, 3])]
    for accumulate in (False, True):
        backward(jagged.index_put(nested(leaf(7, 8)), places, leaf(2, 8), accumulate))
    backward(jagged.dropout(nested(leaf(7, 8))))
    backward(jagged.pointwise("x * a * s", x=nested(leaf(7, 8)), s=0.5, a=leaf(3, 1, 8)))
    backward(jagged.rms_norm(nested(leaf(7, 8)), [8], leaf(8)))
    backward(jagged.cross_entropy(nested(leaf(7, 8)), ids, shift=1, reduction="segment"))
