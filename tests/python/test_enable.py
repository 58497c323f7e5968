"""jagged.enable(): PyTorch's own functions on its jagged tensors."""

import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nested._internal import ops
from torch.utils.checkpoint import checkpoint

import kiln
from kiln.torch import jagged
from segments import compare, each, leaf, nest

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.fixture(autouse=True)
def disabled():
    torch.compiler.reset()
    yield
    jagged.disable()


def runs_kiln(function, *arguments):
    def calls():
        counters = kiln.get_runtime().counters()
        return counters.hits + counters.misses + counters.disk_hits

    before = calls()
    function(*arguments)
    return calls() > before


def by_number(function):
    return lambda xs, w: [function(x, w[b]) for b, x in enumerate(xs)]


# PyTorch's call on x of shape (3, j, 8) and w of (3, 8, 8), and the same for one segment.
CALLS = {
    "softmax": (lambda x, w: F.softmax(x, dim=1), lambda x, w: x.softmax(0)),
    "log_softmax": (lambda x, w: x.log_softmax(2), lambda x, w: x.log_softmax(1)),
    "sum": (lambda x, w: torch.sum(x, axis=1), lambda x, w: x.sum(0)),
    "var": (lambda x, w: x.var(1, unbiased=False), lambda x, w: x.var(0, unbiased=False)),
    "max": (lambda x, w: x.max(dim=1).values, lambda x, w: x.amax(0)),
    "layer_norm": (
        lambda x, w: F.layer_norm(x, x.shape[1:]),
        lambda x, w: F.layer_norm(x, x.shape),
    ),
    "add": (lambda x, w: x + w[:, :1], lambda x, w: x + w[0]),
    "reversed": (lambda x, w: w[:, :1] * x, lambda x, w: w[0] * x),
    "alpha": (lambda x, w: torch.sub(x, w[:, :1], alpha=2), lambda x, w: x - 2 * w[0]),
    "matmul": (lambda x, w: x @ w, lambda x, w: x @ w),
    "contraction": (lambda x, w: torch.bmm(x.transpose(1, 2), x), lambda x, w: x.T @ x),
    "attention": (
        lambda x, w: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x, w: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ),
    "cat": (lambda x, w: torch.cat([w, x], dim=1).sum(1), lambda x, w: torch.cat([w, x]).sum(0)),
    "select": (lambda x, w: x.select(1, -1), lambda x, w: x[-1]),
    "to_padded": (
        lambda x, w: x.to_padded_tensor(0.0, (3, 9, 8)),
        lambda x, w: F.pad(x, (0, 0, 0, 9 - len(x))),
    ),
}


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", CALLS)
def test_unchanged_code_runs_kiln(device, name, compiles):
    ours, theirs = CALLS[name]
    if compiles:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    x, w = nest(device, [3, 9, 2], holes=False).detach().requires_grad_(), leaf(device, 3, 8, 8)

    def with_both(x, w):
        out = ours(x, w)
        return (out.values() if out.is_nested else out) + 0 * w.sum()

    with jagged.enable():
        assert runs_kiln(ours, x, w)
        compare(with_both, by_number(theirs), x, w)


def test_holes_are_served_where_pytorch_refuses_or_counts_them(device):
    jagged.enable()
    compare(lambda x: x.sum(), lambda xs: torch.cat(xs).sum(), nest(device))
    compare(F.linear, each(F.linear), nest(device), leaf(device, 4, 8))


def test_cross_entropy(device):
    x = nest(device, holes=False)
    target = torch.nested.nested_tensor_from_jagged(x.values().argmin(1), x.offsets())
    with jagged.enable():
        loss = F.cross_entropy(x.transpose(1, 2), target, label_smoothing=0.1)
    expected = F.cross_entropy(x.values(), target.values(), label_smoothing=0.1)
    torch.testing.assert_close(loss, expected)


def test_the_rest_is_left_to_pytorch(device):
    x, w = nest(device, holes=False), leaf(device, 8, 8)
    jagged.enable()
    for call in (
        lambda: x + x,
        lambda: x * 2 + w[0],
        lambda: x @ w,
        lambda: x.sum(2),
        lambda: F.layer_norm(x, [8]),
        lambda: x.double().softmax(1),
        lambda: torch.cat([x, x], 2),
        lambda: w.softmax(1),
        lambda: x.sum(np.int64(2)),
        lambda: torch.compile(lambda: w.unflatten(1, (2, 4)), fullgraph=True, backend="eager")(),
    ):
        assert not runs_kiln(call)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_function_follows_the_switch(device, backend):
    x = torch.nested.nested_tensor([torch.randn(n, 8) for n in (3, 5)], layout=torch.jagged).to(
        device
    )
    compiled = torch.compile(lambda x: x.softmax(1), fullgraph=True, backend=backend)
    for _ in range(2):
        assert not runs_kiln(compiled, x)
        with jagged.enable():
            assert runs_kiln(compiled, x)


def test_a_checkpoint_recomputes_with_kiln(device):
    jagged.enable()
    compare(
        lambda x: checkpoint(lambda x: (x * 2).softmax(1), x, use_reentrant=False),
        each(lambda x: (x * 2).softmax(0)),
        nest(device, holes=False),
    )


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_so_does_a_compiled_one(device, backend):
    values, offsets = leaf(device, 9, 8), torch.tensor([0, 3, 9], device=device)
    x = torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=3, max_seqlen=6)
    compiled = torch.compile(
        lambda x: checkpoint(lambda x: x.softmax(1), x, use_reentrant=False),
        fullgraph=True,
        backend=backend,
    )
    assert not runs_kiln(compiled, x)
    jagged.enable()
    compare(compiled, each(lambda x: x.softmax(0)), x)


def test_so_does_one_under_a_jagged_tensors_own_backward(device):
    x = nest(device, holes=False).detach().requires_grad_()
    jagged.enable()
    for run in (lambda y: y.backward(x), lambda y: torch.autograd.grad(y, x, x)):
        y = checkpoint(lambda x: x.softmax(1), x, use_reentrant=False)
        assert runs_kiln(run, y)
    torch.testing.assert_close(x.grad.values(), run(jagged.softmax(x, 1))[0].values())


def test_other_threads_are_served(device):
    x, ran = nest(device), []
    jagged.enable()
    thread = threading.Thread(target=lambda: ran.append(runs_kiln(x.softmax, 1)))
    thread.start()
    thread.join()
    assert ran == [True]


def test_it_nests_and_leaves_other_modes_alone(device):
    x, hook = nest(device, holes=False), ops.jagged_torch_function
    with torch.device(device):
        jagged.enable()
    with jagged.enable():
        pass
    assert runs_kiln(x.softmax, 1)
    with torch.device("meta"):
        jagged.disable()
        assert torch.empty(1).is_meta
    assert not runs_kiln(x.softmax, 1)
    torch.set_default_device(device)
    with jagged.enable():
        torch.set_default_device(None)
    assert ops.jagged_torch_function is hook and torch._C._len_torch_function_stack() == 0


def test_an_unknown_pytorch_is_a_clear_error(monkeypatch):
    monkeypatch.delattr(ops, "jagged_torch_function")
    with pytest.raises(RuntimeError, match="cannot serve PyTorch"):
        jagged.enable()
    assert torch._C._len_torch_function_stack() == 0
