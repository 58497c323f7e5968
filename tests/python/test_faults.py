"""Bad data on the device: it stops a run, and leaves no output unwritten."""

import contextlib
import random

import pytest
import torch

import kiln
import kiln.torch as K
from kiln.torch import jagged
from segments import leaf, nest

nested = torch.nested.nested_tensor_from_jagged


@pytest.fixture(autouse=True)
def leave_no_fault(device):
    yield
    with contextlib.suppress(kiln.BadDataError):
        K.check_faults(device)


def finish(device):
    if device == "cuda":
        torch.cuda.synchronize()


def batch(device, label=0):
    return leaf(device, 4, 8), torch.tensor([1, 2, label, 3], device=device)


LOSSES = {
    "cross_entropy": K.cross_entropy,
    "without_gradient": lambda x, target: K.cross_entropy(x.detach(), target),
    "linear": lambda x, target: K.linear_cross_entropy(x, x.new_ones(8, 8), target),
    "operator": lambda x, target: torch.func.vmap(K.cross_entropy)(x[None], target[None]),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_later_call_raises_for_a_bad_label(device, loss):
    assert loss(*batch(device, -1)).isnan()
    with pytest.raises(kiln.BadDataError, match="target is -1 in row 2"):
        loss(*batch(device))
    assert loss(*batch(device)).isfinite()


def test_so_does_the_backward_pass(device):
    logits, target = batch(device, 8)
    loss = K.cross_entropy(logits, target)
    finish(device)
    with pytest.raises(kiln.BadDataError, match="target is 8 in row 2"):
        loss.backward()
    assert logits.grad is None


def test_a_program_may_check_for_itself(device):
    with K.raise_on_faults(False):
        K.cross_entropy(*batch(device, -1)).backward()
        finish(device)
        assert K.cross_entropy(*batch(device)).isfinite()
        with pytest.raises(kiln.BadDataError, match="target is -1 in row 2"):
            K.check_faults(device)
        K.cross_entropy(*batch(device, -2))
    finish(device)
    with pytest.raises(kiln.BadDataError, match="target is -2 in row 2"):
        K.cross_entropy(*batch(device))


@pytest.mark.parametrize("look_up", [jagged.embedding, jagged.embedding_bag])
@pytest.mark.parametrize("bad", [-1, -6, 6])
def test_an_id_outside_the_table_is_a_fault(device, look_up, bad):
    ids = nested(torch.tensor([0, bad], device=device), torch.arange(3, device=device))
    rows = look_up(ids, leaf(device, 6, 8))
    rows = rows.values() if rows.is_nested else rows
    assert rows.isnan().all(1).tolist() == [False, True]
    with pytest.raises(kiln.BadDataError, match=f"a subscript is {bad} in row 1"):
        K.check_faults(device)


def with_heads(x):
    return nested(x.values().unsqueeze(1), x.offsets()).transpose(1, 2)


FUNCTIONS = {
    "pointwise": lambda x: jagged.pointwise("x + position", x=x),
    "sum": lambda x: jagged.sum(x, 1),
    "softmax": lambda x: jagged.softmax(x, 1),
    "softmax_of_rows": lambda x: jagged.softmax(x, 2),
    "softmax_of_all": lambda x: jagged.softmax(x, (0, 1)),
    "to_padded": lambda x: jagged.to_padded(x, length=5),
    "linear": lambda x: jagged.linear(x, x.values()[:8]),
    "matmul": lambda x: jagged.matmul(x, x.values()[:8].expand(x.shape[0], 8, 8)),
    "contraction": lambda x: jagged.matmul(x.mT, x),
    "attention": lambda x: jagged.flex_attention(*[with_heads(x)] * 3, window=(1, 0)),
}
POISON = 12345.0


def with_poison(function, values, offsets, monkeypatch, poison):
    """Its result and its gradient, from memory that held `poison`."""
    with monkeypatch.context() as patch:
        for owner, name in ((torch.Tensor, "new_empty"), (torch, "empty_like")):
            make = getattr(owner, name)
            patch.setattr(owner, name, lambda *a, make=make, **k: make(*a, **k).fill_(poison))
        y = function(nested(values, offsets))
        y = y.values() if y.is_nested else y
        return y, *torch.autograd.grad(y, values, torch.ones_like(y))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_output_is_written_whatever_the_offsets_hold(device, function, monkeypatch):
    rows = 1100  # Enough for segments that span many tiles.
    values = leaf(device, rows, 8)
    chance = random.Random(0)
    inside = [0, 1, 9, 300, 700, 1090, rows]
    outside = [-1, -4000, rows + 1, 2**32, 2**62, -(2**63)]
    structures = [[0, 2, 4, rows + 3], [0, 2, -5], [0, rows, 0, rows, 0, rows], [700, 9]]
    while len(structures) < 12:
        offsets = chance.choices(inside + outside * (len(structures) % 2), k=6)
        structures += [offsets] if offsets != sorted(offsets) else []
    for offsets in structures:
        given = torch.tensor(offsets, device=device)
        with K.raise_on_faults(False):
            runs = [with_poison(function, values, given, monkeypatch, p) for p in (POISON, -POISON)]
        torch.testing.assert_close(*runs, rtol=0, atol=0, equal_nan=True, msg=str(offsets))
        with pytest.raises(kiln.BadDataError, match="segment . has the offset"):
            K.check_faults(device)


def test_rows_that_bad_offsets_reach_are_nan_and_earlier_ones_are_right(device):
    values = torch.randn(9, device=device)
    y = jagged.pointwise("x + 1", x=nested(values, torch.tensor([0, 2, 4, 12], device=device)))
    assert torch.equal(y.values()[:4], values[:4] + 1) and y.values()[4:].isnan().all()
    with pytest.raises(kiln.BadDataError, match="segment 2 has the offset 12"):
        K.check_faults(device)

    x = nest(device, [2, 5])
    packed = jagged.compact(x, rows=4).values()
    assert torch.equal(packed[:2], x.values()[1:3]) and packed[2:].isnan().all()
    with pytest.raises(kiln.BadDataError, match="segment 1 has the offset 7"):
        K.check_faults(device)


def test_an_offset_that_the_host_reads_is_checked(device):
    offsets = torch.tensor([0, 2, -5], device=device)
    x = nested(leaf(device, 9, 8), offsets)
    for call in (
        lambda: jagged.from_padded(leaf(device, 2, 4, 8), offsets),
        lambda: jagged.select(x, 0, 1),
        lambda: jagged.chunk(x, 2),
    ):
        with pytest.raises(kiln.BadDataError, match="segment 1 has the offset -5"):
            call()
    with pytest.raises(kiln.ArgumentError, match="rows is -1"):
        jagged.compact(x, rows=-1)
