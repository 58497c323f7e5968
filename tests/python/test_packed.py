"""kiln.torch.packed against PyTorch on each segment in float64, by every route that runs it."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import kiln
from kiln.torch import check_faults, packed
from packed_cases import CASES, LENGTHS, WAITING, Batch, assert_right, make_batch, results
from reference import Recorder

pytestmark = pytest.mark.usefixtures("poisoned")

ALL = CASES | WAITING
every_case = pytest.mark.parametrize("name", ALL)


@pytest.fixture(autouse=True)
def no_faults(device):
    torch.compiler.reset()
    yield
    check_faults(device)


@every_case
def test_eager(device, name):
    assert_right(*ALL[name], make_batch(device))


@every_case
def test_one_graph_serves_every_row_and_segment_count(device, name):
    ours, theirs = ALL[name]
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for lengths in (LENGTHS, [1, 7, 4, 4, 2, 0, 6]):
            assert_right(compiled, theirs, make_batch(device, lengths))


def test_inductor(device):
    def joined(which):
        return lambda b: torch.cat(
            [case[which](b).flatten() for case in CASES.values()]
        ).nan_to_num(neginf=0)

    assert_right(
        torch.compile(joined(0), fullgraph=True, dynamic=True), joined(1), make_batch(device)
    )


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(Batch(*tensors))


@every_case
def test_export(device, name):
    ours, theirs = ALL[name]
    rows, segments = ({0: torch.export.Dim.AUTO} for _ in range(2))
    shapes = ((rows, rows, segments, None, rows, segments, segments),)
    example = tuple(make_batch(device, grad=False))
    program = torch.export.export(Wrapped(ours), example, dynamic_shapes=shapes).module()
    assert_right(lambda b: program(*b), theirs, make_batch(device, [1, 7, 4, 4, 2, 0, 6]))


@pytest.mark.parametrize("name", CASES)
def test_opcheck(device, name):
    """With the arguments that the package really gives each operator.

    An empty segment's mean is NaN, which opcheck takes for a mismatch.
    """
    with Recorder() as recorder:
        ours = CASES[name][0]
        ours(batch := make_batch(device, [3, 1, 9, 2, 5] if name == "layer_norm" else LENGTHS))
        forward = len(recorder.calls)
        results(ours, batch)
    assert forward > 0
    for number, (op, args) in list(enumerate(recorder.calls))[forward:]:

        def fresh(tensor, is_forward=number < 2 * forward):
            return tensor.detach().requires_grad_(tensor.requires_grad and is_forward)

        torch.library.opcheck(op, torch.utils._pytree.tree_map_only(torch.Tensor, fresh, args))


def save_kilns(context, op, *args, **kwargs):
    is_kilns = op.namespace == "kiln"
    return CheckpointPolicy.MUST_SAVE if is_kilns else CheckpointPolicy.PREFER_RECOMPUTE


@every_case
def test_checkpoints(device, name):
    ours, theirs = ALL[name]
    selective = functools.partial(create_selective_checkpoint_contexts, save_kilns)
    for options in ({}, {"context_fn": selective}):
        saved = functools.partial(checkpoint, ours, use_reentrant=False, **options)
        assert_right(saved, theirs, make_batch(device))


@every_case
def test_inference_mode(device, name):
    outside = make_batch(device, grad=False)
    ours, theirs = ALL[name]
    assert_right(torch.inference_mode()(ours), theirs, outside)


@pytest.mark.parametrize("name", ["softmax", "pointwise", "attention", "cat"])
def test_vmap_of_grad(device, name):
    batch = make_batch(device, grad=False)

    def slopes(function, b, xs):
        return torch.vmap(torch.func.grad(lambda x: function(b._replace(x=x)).sin().sum()))(xs)

    xs = torch.randn(2, *batch.x.shape, device=device)
    expected = slopes(CASES[name][1], batch.exact(), xs.cpu().double()).detach()
    torch.testing.assert_close(slopes(CASES[name][0], batch, xs).cpu(), expected.float())


@pytest.mark.parametrize("name", CASES)
def test_a_graph_replays_with_new_offsets(device, name):
    if device != "cuda":
        pytest.skip("it needs a GPU")
    ours, batch = CASES[name][0], make_batch(device)
    upstream = torch.randn(ours(batch).shape, device=device)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results(ours, batch, upstream)
    with torch.cuda.graph(graph):
        replayed = [each.detach() for each in results(ours, batch, upstream)[0]]
    batch.offsets.copy_(torch.tensor([0, 5, 6, 10, 12, 19]))
    graph.replay()
    torch.testing.assert_close(replayed, results(ours, batch, upstream)[0])


@pytest.mark.parametrize(
    "name",
    ["sum", "prod", "mean", "var", "amax", "softmax", "log_softmax", "layer_norm", "rms_norm"],
)
def test_autocast_gives_pytorchs_types(device, name):
    batch = make_batch(device)
    x = batch.x.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        dense = getattr(F, name)(x, [8]) if "norm" in name else getattr(torch, name)(x, 0)
        assert getattr(packed, name)(x, batch.offsets).dtype == dense.dtype


@pytest.mark.parametrize("name", ["linear", "matmul", "attention"])
def test_autocast_narrows_products(device, name):
    with torch.autocast(device, torch.bfloat16):
        assert CASES[name][0](make_batch(device)).dtype == torch.bfloat16


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_round_trips(device, side):
    b = make_batch(device)
    whole = packed.to_padded(b.x, b.offsets, padding_side=side)
    assert torch.equal(packed.from_padded(whole, b.offsets, padding_side=side), b.x)
    kept = packed.slice(b.x, b.offsets, *((-4, None) if side == "left" else (0, 4)))
    cut = packed.to_padded(b.x, b.offsets, 1, 4, padding_side=side)
    assert torch.equal(packed.from_padded(cut, kept.offsets, padding_side=side), kept.values)
    packed.from_padded(cut, b.offsets, padding_side=side)
    with pytest.raises(kiln.BadDataError, match="segment [24]"):
        check_faults(device)


def test_losses_return_more(device):
    b = make_batch(device)
    options = {"shift": 1, "reduction": "segment", "returns": ("loss", "lse", "accuracy")}
    loss, lse, hits = packed.linear_cross_entropy(b.x, b.offsets, b.table, b.ids, **options)
    logits, exact = b.exact().x @ b.exact().table.T, b.exact()
    expected = exact.each(lambda z: F.pad(z[:-1].logsumexp(1), (0, min(len(z), 1))), logits)
    torch.testing.assert_close(lse.cpu(), expected.float())
    right = exact.pooled(lambda z, i: (z[:-1].argmax(1) == i[1:]).sum(), logits, exact.ids)
    assert loss.shape == (5,) and hits.tolist() == right.tolist()


def test_a_capture_with_no_expression_gets_no_gradient(device):
    b = make_batch(device)
    packed.attention(b.x, b.x, b.x, b.offsets, captures={"w": b.w}).sum().backward()
    assert b.w.grad is None and b.x.grad is not None


def test_bad_input_is_named(device):
    b = make_batch(device)
    for call, message in [
        (lambda: packed.softmax(b.x, b.offsets, 2), "dim is 2, but values has 2"),
        (lambda: packed.sum(b.x, b.offsets[None]), r"offsets \[1, 6\]"),
        (lambda: packed.sum(b.x, b.offsets.float()), "offsets"),
        (lambda: packed.last_rows(b.x, b.offsets, 1, lengths=b.offsets), "lengths has shape"),
        (lambda: packed.split(b.x, b.offsets, 1, rows=5), "must be a pair"),
        (lambda: packed.pointwise("x", x=b.x), "must be jagged"),
        (lambda: packed.slice(b.x, b.offsets, b.offsets), r"start has shape \[6\]"),
        (lambda: packed.to_padded(b.x, b.offsets, padding_side="top"), "padding_side is 'top'"),
        (lambda: packed.cat([b.vectors]), "must have a jagged"),
        (lambda: packed.cross_entropy(b.x, b.offsets, b.counts), r"target has shape \[5\]"),
        (lambda: packed.embedding_bag(b.ids, b.offsets, b.table, mode="min"), "mode be"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match="offsets must be a tensor, not list"):
        packed.softmax(b.x, [0, 19])
