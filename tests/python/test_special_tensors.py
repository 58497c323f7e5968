"""Tensors that are more than their memory, or less, and what autograd knows beside them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import kiln
import kiln.torch as K
from kiln.torch import jagged
from segments import leaf, nest

nested = torch.nested.nested_tensor_from_jagged


def test_the_imaginary_part_of_a_conjugate_has_its_sign(device):
    z = torch.randn(1, 8, 1, dtype=torch.complex64, device=device)
    values = z.conj().imag
    torch.testing.assert_close(jagged.sum(values, 1), -z.imag.sum(1))
    logits, target = torch._neg_view(torch.randn(3, 8, device=device)), torch.arange(3).to(device)
    for cross_entropy in (kiln.cross_entropy, K.cross_entropy):
        torch.testing.assert_close(cross_entropy(logits, target), F.cross_entropy(logits, target))
    with pytest.raises(kiln.ArgumentError, match="grad_logits is an output, but is .* negated"):
        kiln.cross_entropy(logits, target, grad_logits=logits)


@pytest.mark.parametrize("bytes_left", [0, 200])
def test_a_view_of_freed_storage_is_refused(device, bytes_left):
    flat = torch.randn(100, device=device)
    view, target = flat[36:].view(8, 8), torch.arange(8, device=device)
    flat.untyped_storage().resize_(bytes_left)
    good = torch.randn(8, 8, device=device)
    for call in (
        lambda: kiln.cross_entropy(view, target),
        lambda: kiln.cross_entropy(good, target, grad_logits=view),
        lambda: K.cross_entropy(view, target),
        lambda: K.linear_cross_entropy(good, view, target),
        lambda: jagged.softmax(view, 1),
        lambda: jagged.matmul(nest(device), view),
    ):
        with pytest.raises(kiln.ArgumentError, match=f"needs 400 bytes .* but has {bytes_left}"):
            call()


def test_a_weight_that_is_freed_before_the_backward_pass_is_refused(device):
    flat = torch.randn(100, device=device)
    y = jagged.linear(nest(device), flat[36:].view(8, 8))
    flat.untyped_storage().resize_(0)
    with pytest.raises(kiln.ArgumentError, match="its memory has been freed"):
        y.values().sum().backward()


def test_a_tensor_with_its_own_dispatch_is_refused(device):
    with FakeTensorMode():
        logits, target = torch.empty(3, 8, device=device), torch.empty(3, dtype=torch.int64)
        with pytest.raises(kiln.ArgumentError, match="logits is a FakeTensor"):
            kiln.cross_entropy(logits, target)
        assert jagged.softmax(logits, 1).shape == (3, 8)


@pytest.mark.parametrize(
    "trace",
    [
        lambda function, x: make_fx(function)(x),
        lambda function, x: make_fx(function, pre_dispatch=True)(x),
        pytest.param(
            lambda function, x: torch.jit.trace(function, x),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="PyTorch lacks it"),
        ),
    ],
)
def test_a_trace_records_a_call_or_refuses_it(device, trace):
    x = torch.randn(3, 8, device=device)
    with pytest.raises(NotImplementedError, match="cannot be recorded"):
        trace(lambda x: kiln.cross_entropy(x, returns="lse"), x)
    other, target = torch.randn_like(x), torch.arange(3, device=device)
    traced = trace(lambda x: jagged.softmax(x, 1) * kiln.torch.cross_entropy(x, target), x)
    expected = other.softmax(1) * torch.nn.functional.cross_entropy(other, target)
    torch.testing.assert_close(traced(other), expected)


def test_autograd_learns_of_an_output_that_is_written_in_place(device):
    logits = leaf(device, 3, 8).tanh()
    kiln.cross_entropy(logits, torch.arange(3, device=device), grad_logits=logits)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


def test_other_libraries_need_none_of_this(cpu):
    loss = kiln.cross_entropy(np.zeros((1, 8), np.float32), np.zeros(1, np.int64))
    np.testing.assert_allclose(loss, np.log(8), rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rows: jagged.softmax(x, 1),
        lambda x, rows: jagged.var(x, 1),
        lambda x, rows: jagged.rms_norm(x, [8]),
        lambda x, rows: jagged.pointwise("x * x * rows", x=x[:1], rows=rows),
        lambda x, rows: jagged.matmul(rows, x[:, ::2]),
        lambda x, rows: jagged.flex_attention(
            rows, rows, rows, "score * x", captures={"x": x[0, 0]}
        ),
    ],
)
def test_a_second_derivative_is_refused(device, function):
    x = leaf(device, 8, 8)
    y = function(x, nest(device, [2, 3], holes=False).detach())
    y = (y.values() if y.is_nested else y).sum()
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    torch.testing.assert_close(slope, torch.autograd.grad(y, x, retain_graph=True)[0])
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(y + slope.square().sum(), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jagged.sum(x, 1),
        lambda x: jagged.softmax(x, 1),
        lambda x: jagged.layer_norm(x, [8]),
        lambda x: jagged.pointwise("x * position", x=x),
        lambda x: jagged.matmul(x.mT, x),
        lambda x: jagged.scaled_dot_product_attention(x, x, x),
        lambda x: jagged.to_padded(x),
        lambda x: jagged.compact(x),
        lambda x: jagged.cat([x, x], 0),
        lambda x: jagged.select_segments(x, torch.ones_like(x.offsets())),
    ],
)
@pytest.mark.parametrize("part", ["offsets", "lengths"])
def test_a_structure_that_changes_before_the_backward_pass_is_noticed(device, function, part):
    x = nest(device, [1, 3])
    y = function(x)
    getattr(x, part)()[1] -= 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        (y.values() if y.is_nested else y).sum().backward()


def test_so_are_new_offsets(device):
    x = nest(device, [1, 3])
    for y in (jagged.compact(x), jagged.select_segments(x, torch.arange(2, device=device))):
        y.offsets()[1] += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.values().sum().backward()
