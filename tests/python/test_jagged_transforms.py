"""kiln.torch.jagged under torch.compile and inference_mode, against its own eager results."""

import pytest
import torch

from kiln.torch import jagged
from segments import compare, each, flat, leaf, nest

pytestmark = pytest.mark.usefixtures("poisoned")


def heads(x):
    return x.unflatten(-1, (2, 4)).transpose(1, 2)


def ids(x):
    return jagged.pointwise("position % 8", dtype=torch.int64, x=jagged.select(x, 2, 0))


# Each takes x of shape (5, j, 8), and w of shape (5, 8, 8).
FUNCTIONS = {
    "pointwise": lambda x, w: jagged.pointwise("silu(x) * v", x=x, v=w[:, :1]),
    "softmax": lambda x, w: jagged.softmax(x, 1),
    "layer_norm": lambda x, w: jagged.layer_norm(x, x.shape[1:], w[0, 0]),
    "sum": lambda x, w: jagged.sum(x, 1),
    "max": lambda x, w: jagged.max(x, 2).values,
    "matmul": lambda x, w: jagged.matmul(x, w),
    "contraction": lambda x, w: jagged.bmm(x.transpose(1, 2), x),
    "self_attention": lambda x, w: jagged.scaled_dot_product_attention(x, x, x, is_causal=True),
    "flex_attention": lambda x, w: jagged.flex_attention(
        *[heads(x)] * 3, "score * s", captures={"s": w[0, 0, 0]}, return_lse=True
    )[1],
    "embedding": lambda x, w: jagged.embedding(ids(x), w[0]),
    "embedding_bag": lambda x, w: jagged.embedding_bag(ids(x), w[0], mode="max"),
    "loss": lambda x, w: jagged.linear_cross_entropy(x, w[0], ids(x), shift=1, reduction="none"),
    "padding": lambda x, w: jagged.from_padded(
        jagged.to_padded(x, length=70), x.offsets(), rows=79
    ),
    "cat": lambda x, w: jagged.sum(jagged.cat([w, x], 1), 1),
    "stack": lambda x, w: jagged.stack([x, x], 2),
    "last_row": lambda x, w: jagged.select(x, 1, -1),
    "last_rows": lambda x, w: jagged.to_padded(jagged.last_rows(x, 2, rows=7), length=2),
    "waiting": lambda x, w: jagged.sum(jagged.split(x, 2)[1], 1),
    "segment": lambda x, w: jagged.select(x, 0, 2).sum(0),
    "chunk": lambda x, w: jagged.chunk(x, 2, 2)[1],
}


def results(function, x, w):
    out = flat(function(x, w))
    upstream = torch.arange(len(out), device=out.device).sin()
    gradients = torch.autograd.grad(out, [x, w], upstream, allow_unused=True)
    return out, [flat(each) for each in gradients if each is not None and flat(each).any()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_compiles_without_breaks(device, name):
    torch.compiler.reset()
    x, w = nest(device, holes=False).detach().requires_grad_(), leaf(device, 5, 8, 8)
    compiled = torch.compile(FUNCTIONS[name], fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(compiled, x, w), results(FUNCTIONS[name], x, w))


# PyTorch's own transpose cannot.
@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"contraction", "flex_attention"}))
def test_inference_mode_takes_tensors_from_outside(device, name):
    x, w = nest(device, holes=False), leaf(device, 5, 8, 8)
    with torch.inference_mode():
        actual = FUNCTIONS[name](x, w)
        actual = actual._values if actual.is_nested else actual
    expected = FUNCTIONS[name](x, w)
    assert torch.equal(actual, expected.values() if expected.is_nested else expected)


def test_a_narrowed_tensor_may_have_one_length_for_all(device):
    x = torch.nested.narrow(leaf(device, 3, 6, 8), 1, 1, 4, layout=torch.jagged)
    compare(lambda x: jagged.softmax(x, 1), each(lambda x: x.softmax(0)), x)
    compare(lambda x: jagged.pointwise("x * x", x=x), each(torch.square), x)
    compare(lambda x: jagged.matmul(x.mT, x), each(lambda x: x.T @ x), x)
    compare(lambda x: jagged.cat([x, x], 2), each(lambda x: x.repeat(1, 2)), x)
    compare(
        lambda x: jagged.scaled_dot_product_attention(x, x, x),
        each(lambda x: (x @ x.T / 8**0.5).softmax(1) @ x),
        x,
    )
