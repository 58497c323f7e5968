"""The workspace that the largest batch asks for serves every smaller one."""

import random

import pytest
import torch

import kiln
from kiln.torch._jagged_ops.parts import Parts

MOST_ROWS, MOST_SEGMENTS = 16384, 256


def jagged(offsets, rows, *trailing):
    return Parts(torch.empty(rows, *trailing, dtype=torch.bfloat16), offsets)


def dense(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def reduction(dims, width):
    def arguments(offsets, rows):
        kept = [n for axis, n in ((0, len(offsets) - 1), (2, width)) if axis not in dims]
        x = jagged(offsets, rows, width)
        return "jagged_reduce", {"input": x, "op": "var", "dims": dims, "out": dense(*kept)}

    return arguments


def contraction(offsets, rows):
    x, out = jagged(offsets, rows, 64), dense(len(offsets) - 1, 64, 64)
    return "jagged_matmul", {"input": x, "other": x, "transpose_input": True, "out": out}


def own_matrices(offsets, rows):
    x, other = jagged(offsets, rows, 64), dense(len(offsets) - 1, 64, 64)
    return "jagged_matmul", {"input": x, "other": other, "out": x}


def linear_loss(offsets, rows):
    loss = {"input": dense(rows, 64), "linear_weight": dense(1000, 64)}
    loss |= {"target": dense(rows, dtype=torch.int64), "loss": dense(dtype=torch.float32)}
    loss |= {"grad_input": dense(rows, 64), "grad_linear_weight": dense(1000, 64)}
    return "jagged_loss", {"linear_cross_entropy": loss, "offsets": offsets}


CALLS = {"contraction": contraction, "own_matrices": own_matrices, "linear_loss": linear_loss}
for width in (1, 8, 256):
    CALLS |= {f"var{dims}_{width}": reduction(dims, width) for dims in ((1,), (0, 1), (1, 2))}


@pytest.mark.parametrize("name", CALLS)
def test_the_largest_batch_bounds_the_smaller_ones(name):
    def least_bytes(segments, rows):
        function, arguments = CALLS[name](dense(segments + 1, dtype=torch.int64), rows)
        return kiln.get_runtime().workspace_bytes(function, **arguments)[0]

    rng = random.Random(0)
    for _ in range(200):
        segments, rows = (int(most ** rng.random()) for most in (MOST_SEGMENTS, MOST_ROWS))
        for larger in ((MOST_SEGMENTS, MOST_ROWS), (2 * segments, rows), (segments, rows + 300)):
            assert least_bytes(segments, rows) <= least_bytes(*larger), (segments, rows, larger)
