"""Every operator, with operands and upstream gradients laid out as autograd lays them out.

The other tests hold contiguous tensors against float64. These hold the rest against those.
"""

import os
import random
import zlib

import pytest
import torch

import kiln.torch as K
from kiln.torch import jagged
from layouts import broadcast, offset, sliced, transposed

pytestmark = pytest.mark.usefixtures("poisoned")

LENGTHS = [3, 0, 12, 1]
BATCH, ROWS, WIDTH = len(LENGTHS), sum(LENGTHS), 8
# Beside the trials in which all tensors have one layout, so many mix them at random.
MIXED_TRIALS = int(os.environ.get("KILN_TEST_SWEEP", "0"))


def special(make):
    return lambda tensor: make(tensor) if tensor.is_floating_point() else tensor


LAYOUTS = {
    "broadcast_everywhere": broadcast(range),
    "broadcast_first": broadcast(lambda rank: range(rank)[:1]),
    "broadcast_middle": broadcast(lambda rank: range(rank)[1:-1]),
    "broadcast_last": broadcast(lambda rank: range(rank)[-1:]),
    "transposed": transposed,
    "sliced": sliced,
    "offset": offset,
    "negated": special(lambda x: torch._neg_view(-x)),
}
# Only gradients come in these.
UPSTREAM_LAYOUTS = {
    "lazy_zeros": lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device),
    "sparse": torch.Tensor.to_sparse,
}


class Operands:
    """Makes the same random values on each use, laid out by `lay_out` and then by `finish`."""

    def __init__(self, device, lay_out, finish):
        self.device, self.lay_out, self.finish = device, lay_out, finish
        self.generator = torch.Generator().manual_seed(1)
        self.offsets = torch.tensor([0, *LENGTHS], device=device).cumsum(0)
        self.leaves = []

    def place(self, values):
        return self.finish(self.lay_out(values.to(self.device)))

    def constant(self, *shape):
        return self.place(torch.rand(shape, generator=self.generator) + 0.5)

    def dense(self, *shape, dtype=torch.float32):
        values = self.place(torch.randn(shape, generator=self.generator).to(dtype))
        self.leaves.append(values.detach().requires_grad_())
        return self.leaves[-1]

    def indices(self, bound, *shape):
        return self.place(torch.randint(bound, shape, generator=self.generator))

    def nest(self, values):
        return torch.nested.nested_tensor_from_jagged(values, self.offsets)

    def jagged(self, *trailing, **options):
        return self.nest(self.dense(ROWS, *(trailing or (WIDTH,)), **options))

    def ids(self):
        return self.nest(self.indices(WIDTH, ROWS))

    def heads(self):
        return self.jagged(2, WIDTH).transpose(1, 2)


def reduction(name, dim):
    return lambda t: getattr(jagged, name)(t.jagged(), dim)


def index_put(t):
    at = [torch.tensor(i, device=t.device) for i in ([2, 0], [11, -1])]
    return jagged.index_put(t.jagged(), at, t.dense(2, WIDTH))


def dropout(t):
    torch.manual_seed(0)
    return jagged.dropout(t.jagged())


def masked_select(t):
    return jagged.masked_select(t.nest(t.dense(ROWS)), t.nest(t.place(torch.arange(ROWS) % 3 == 0)))


OPERATORS = {
    "cross_entropy": lambda t: K.cross_entropy(t.dense(5, WIDTH), t.indices(WIDTH, 5)),
    "cross_entropy_by_row": lambda t: K.cross_entropy(
        t.dense(3, 5, WIDTH),
        t.constant(3, 5, WIDTH),
        t.constant(WIDTH),
        reduction="none",
        temperature=t.constant(3, 5),
        dim=-1,
    ),
    "linear_cross_entropy": lambda t: K.linear_cross_entropy(
        t.dense(2, 3, WIDTH),
        t.dense(6, WIDTH),
        t.indices(6, 2, 3),
        linear_bias=t.dense(6),
        weight=t.constant(6),
        reduction="none",
        returns=("loss", "lse", "entropy"),
    ),
    "jagged_loss": lambda t: jagged.cross_entropy(t.jagged(), t.ids(), reduction="segment"),
    "pointwise": lambda t: jagged.pointwise(
        "x * b + scale * row",
        x=t.jagged(),
        b=t.dense(WIDTH),
        scale=t.dense(),
        row=t.dense(BATCH, 1, WIDTH),
    ),
    "add_a_scalar": lambda t: jagged.pointwise("x + b", x=t.jagged(), b=t.dense()),
    "dropout": dropout,
    "sum_of_rows": reduction("sum", 1),
    "sum_of_all": reduction("sum", None),
    "mean": reduction("mean", (1, 2)),
    "var": reduction("var", 2),
    "prod": reduction("prod", 2),
    "amax": reduction("amax", 2),
    "min": reduction("min", 2),
    "softmax": lambda t: jagged.softmax(t.jagged(2, WIDTH), (1, 3)),
    "log_softmax": lambda t: jagged.log_softmax(t.dense(3, WIDTH), 1),
    "layer_norm": lambda t: jagged.layer_norm(t.jagged(), [WIDTH], t.dense(WIDTH), t.dense(WIDTH)),
    "rms_norm": lambda t: jagged.rms_norm(t.jagged(), [WIDTH], t.dense(WIDTH)),
    "linear": lambda t: jagged.linear(t.jagged(), t.dense(WIDTH, WIDTH), t.dense(WIDTH)),
    "matmul": lambda t: jagged.matmul(t.jagged(), t.dense(BATCH, WIDTH, WIDTH)),
    "contraction": lambda t: jagged.matmul(t.jagged().mT, t.jagged()),
    "matmul_by_row": lambda t: jagged.matmul(t.jagged(4, WIDTH), t.jagged(WIDTH, 4)),
    "attention": lambda t: jagged.flex_attention(
        t.heads(),
        t.heads(),
        t.heads(),
        "score + table[head, kv_idx]",
        captures={"table": t.dense(2, max(LENGTHS))},
        return_lse=True,
    ),
    "to_padded": lambda t: jagged.to_padded(t.jagged()),
    "from_padded": lambda t: jagged.from_padded(t.dense(BATCH, max(LENGTHS), WIDTH), t.offsets),
    "last_rows": lambda t: jagged.last_rows(t.jagged(), 2),
    "cat": lambda t: jagged.cat([t.jagged(), t.jagged()], 1),
    "stack": lambda t: jagged.stack([t.jagged(), t.jagged()], 2),
    "select_segments": lambda t: jagged.select_segments(t.jagged(), t.indices(1, 3) + 2),
    "masked_select": masked_select,
    "index_put": index_put,
    "embedding": lambda t: jagged.embedding(t.ids(), t.dense(WIDTH, WIDTH)),
    "embedding_bag": lambda t: jagged.embedding_bag(
        t.ids(), t.dense(WIDTH, WIDTH), mode="sum", per_sample_weights=t.nest(t.dense(ROWS))
    ),
}


def results_of(operator, operands, lay_out_upstream):
    """Its outputs, and then the gradients of its operands."""
    outputs = operator(operands)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    values, learning, upstream = [], [], []
    for output in outputs:
        values.append(output.values() if output.is_nested else output)
        if not output.requires_grad:
            continue
        gradient = torch.randn(values[-1].shape, generator=operands.generator).to(values[-1])
        gradient = operands.finish(lay_out_upstream(gradient))
        learning.append(values[-1])
        # PyTorch has no nested tensor of sparse values.
        upstream.append(gradient.to_dense() if output.is_nested else gradient)
    return [*values, *torch.autograd.grad(learning, operands.leaves, upstream)]


def contiguous_copy(tensor):
    copy = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return copy if tensor._is_zerotensor() else copy.copy_(tensor.to_dense())


def assert_layouts_agree(device, name, choose_operands, choose_upstream, trial):
    """Each `choose` gives a layout for the next tensor, from the random numbers that it gets."""

    def run(finish):
        chance = random.Random(zlib.crc32(f"{name} {trial}".encode()))
        operands = Operands(device, lambda x: choose_operands(chance)(x), finish)
        return results_of(OPERATORS[name], operands, lambda x: choose_upstream(chance)(x))

    for number, pair in enumerate(zip(run(lambda x: x), run(contiguous_copy), strict=True)):
        torch.testing.assert_close(
            *pair,
            rtol=1e-5,
            atol=2e-5,
            equal_nan=True,
            msg=lambda text, number=number: f"{trial}, result {number}: {text}",
        )
    K.check_faults(device)


@pytest.mark.parametrize("name", OPERATORS)
def test_any_layout_gives_the_result_of_a_contiguous_copy(device, name):
    def always(layout):
        return lambda chance: layout

    def among(layouts):
        return lambda chance: chance.choice(list(layouts.values()))

    as_it_is = always(lambda x: x)
    for label, layout in LAYOUTS.items():
        assert_layouts_agree(device, name, always(layout), always(layout), label)
    # The first is the gradient of `.sum()`.
    for label in ("broadcast_everywhere", *UPSTREAM_LAYOUTS):
        upstream = always((LAYOUTS | UPSTREAM_LAYOUTS)[label])
        assert_layouts_agree(device, name, as_it_is, upstream, f"upstream {label}")
    for trial in range(MIXED_TRIALS):
        upstream = among(LAYOUTS | UPSTREAM_LAYOUTS)
        assert_layouts_agree(device, name, among(LAYOUTS), upstream, f"mixed {trial}")


def test_a_broadcast_operand_counts_for_each_element(device):
    x = torch.zeros(1, 8, device=device, requires_grad=True)
    jagged.log_softmax(x, 1).sum().backward()
    torch.testing.assert_close(x.grad, torch.zeros_like(x))

    rows = torch.nested.nested_tensor([torch.ones(5, 8)], layout=torch.jagged, device=device)
    b = torch.zeros((), device=device, requires_grad=True)
    jagged.pointwise("x + b", x=rows, b=b).values().sum().backward()
    assert b.grad == 40

    weights = jagged.softmax(torch.ones(1, 1, device=device).expand(1, 8), 1)
    torch.testing.assert_close(weights, torch.full_like(x, 0.125))
