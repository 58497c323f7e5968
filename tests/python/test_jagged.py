"""kiln.torch.jagged against PyTorch's dense operators on each segment, in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import kiln
from kiln.torch import check_faults, jagged, raise_on_faults
from segments import compare, each, holes_of, leaf, nest, segments

pytestmark = pytest.mark.usefixtures("poisoned")


def test_pointwise_broadcasts_and_differentiates_every_operand(device):
    def ours(x, row, scale, bias, table, padded):
        text = "t = x * scale + bias; gelu(t) * row + table * padded * half"
        return jagged.pointwise(
            text, x=x, row=row, scale=scale, bias=bias, table=table, padded=padded, half=0.5
        )

    def theirs(xs, rows, scale, bias, table, padded):
        return [
            F.gelu(x * scale[b] + bias) * rows[b] + table[: len(x)] * padded[b, : len(x)] / 2
            for b, x in enumerate(xs)
        ]

    dense = [leaf(device, *shape) for shape in [(5, 1, 8), (8,), (72, 8), (5, 70, 1)]]
    compare(ours, theirs, nest(device), nest(device, trailing=(1,), holes=False), *dense)


def test_pointwise_differentiates_whatever_the_names_are(device):
    compare(
        lambda x, w: jagged.pointwise("out = x * grad_output;\t", x=x, grad_output=w),
        each(torch.mul),
        nest(device),
        leaf(device, 8),
    )


def test_random_numbers_are_the_same_in_the_gradient_of_another_structure(device):
    x, y = nest(device), nest(device, holes=False)
    noise = segments(jagged.pointwise("rand(1, 0)", x=x.detach()))
    compare(
        lambda x, y: jagged.pointwise("(x + y) * rand(1, 0)", x=x, y=y),
        lambda xs, ys: [(x + y) * r.cpu() for x, y, r in zip(xs, ys, noise, strict=True)],
        x,
        y,
    )


def test_integers_become_floats_as_in_pytorch(device):
    x = nest(device, [25, 3], trailing=(), make=lambda *shape: torch.randint(8, 16, shape))
    compare(lambda x: jagged.pointwise("x * s", x=x, s=0.5), each(lambda x: x.double() / 2), x)
    compare(lambda x: jagged.prod(x, 1, dtype=torch.float32), each(lambda x: x.double().prod()), x)
    compare(lambda x: jagged.softmax(x, 1, torch.float32), each(lambda x: x.double().softmax(0)), x)
    with pytest.raises(kiln.ArgumentError, match="dtype must be given"):
        jagged.pointwise("x / 2", x=x)


def test_results_share_memory_and_structure_with_pytorch(device):
    x = nest(device, holes=False)
    y = jagged.softmax(x, 1)
    assert y.shape == x.shape and y.offsets() is x.offsets()
    torch.testing.assert_close(
        jagged.sum(y * 2 + x - x, 1)[2], torch.full((8,), 2.0, device=device)
    )


def test_dropout_scales_the_same_survivors_in_both_directions(device):
    x = nest(device, [500, 700], holes=False)
    y = jagged.dropout(x, 0.25)
    kept = y.values() != 0
    assert abs(kept.float().mean() - 0.75) < 0.025
    torch.testing.assert_close(y.values(), x.values() * kept / 0.75)
    torch.testing.assert_close(torch.autograd.grad(y.values().sum(), x)[0].values(), kept / 0.75)
    assert not torch.equal(jagged.dropout(x, 0.25).values(), y.values())


@pytest.mark.parametrize("name", ["sum", "mean", "var", "amax"])
def test_reductions(device, name):
    ours, theirs = getattr(jagged, name), getattr(torch, name)
    x = nest(device, [3, 70, 2])
    compare(lambda x: ours(x, 1), each(lambda x: theirs(x, 0)), x)
    compare(lambda x: ours(x, -1, keepdim=True), each(lambda x: theirs(x, 1)), x)
    compare(ours, lambda xs: theirs(torch.cat(xs)), x)


def test_extremes_have_indices_within_their_segments(device):
    x = nest(device, [3, 70, 2])
    compare(lambda x: jagged.min(x, 1).values, each(lambda x: x.min(0).values), x)
    compare(jagged.max, lambda xs: torch.cat(xs).max(), x)
    compare(lambda x: jagged.argmax(x, 1), each(lambda x: x.argmax(0)), x)
    compare(
        lambda x: jagged.any(jagged.pointwise("x > 1", dtype=torch.bool, x=x), 1),
        each(lambda x: (x > 1).any(0)),
        x,
    )


def test_softmax_along_any_axis(device):
    compare(lambda x: jagged.softmax(x, 1), each(lambda x: x.softmax(0)), nest(device))
    compare(
        lambda x: jagged.log_softmax(x.transpose(1, 2), 2),
        each(lambda x: x.T.log_softmax(1)),
        nest(device, holes=False),
    )
    compare(lambda x: jagged.softmax(x, -1), lambda x: x.softmax(-1), leaf(device, 3, 5, 8))


def test_norms(device):
    x, weight, bias = nest(device), leaf(device, 8), leaf(device, 8)
    compare(
        lambda x, w, b: jagged.layer_norm(x, x.shape[1:], w, b),
        each(lambda x, w, b: F.layer_norm(x, x.shape) * w + b),
        x,
        weight,
        bias,
    )
    compare(
        lambda x, w: jagged.rms_norm(x, [8], w, 1e-3),
        each(lambda x, w: F.rms_norm(x, [8], w, 1e-3)),
        x,
        weight,
    )


@pytest.mark.parametrize("length", [None, 4])
def test_padding(device, length):
    def padded(x):
        return F.pad(x[:length], (0, 0, 0, (length or 70) - len(x[:length])), value=-1)

    compare(lambda x: jagged.to_padded(x, -1, length), each(padded), nest(device))
    offsets = jagged.offsets_from_lengths(torch.tensor([2, 0, 4], device=device))
    compare(
        lambda p: jagged.from_padded(p, offsets), lambda p: [p[0, :2], p[2]], leaf(device, 3, 4, 8)
    )


def test_movement(device):
    x, other = nest(device), nest(device, [1, 0, 0, 4, 9], holes=False)
    twin = nest(device, holes=False)

    def pairwise(join, dim):
        return lambda a, b: [join(pair, dim) for pair in zip(a, b, strict=True)]

    compare(jagged.compact, list, x)
    compare(lambda x: jagged.last_rows(x, 2), each(lambda x: x[-2:]), x)
    compare(lambda *xs: jagged.cat(xs, 0), lambda a, b: a + b, x, other)
    compare(lambda *xs: jagged.cat(xs, 1), pairwise(torch.cat, 0), x, other)
    compare(lambda *xs: jagged.cat(xs, 2), pairwise(torch.cat, 1), x, twin)
    compare(lambda *xs: jagged.stack(xs, 1), pairwise(torch.stack, 0), x, twin)
    compare(lambda x: jagged.select(x, 0, -3), lambda xs: xs[2], x)
    compare(lambda x: jagged.select(x.transpose(1, 2), 1, 3), each(lambda x: x[:, 3]), x)
    compare(lambda x: jagged.chunk(x, 3, -1)[2], each(lambda x: x[:, 6:]), x)
    compare(lambda x: jagged.chunk(x, 2)[1], lambda xs: xs[3:], x)
    assert [len(part) for part in jagged.cat([x, other], 1).unbind()] == [4, 0, 70, 5, 14]


def test_subscripts(device):
    x = nest(device)
    index = torch.tensor([4, 1, -1, 2], device=device)
    compare(jagged.select_segments, lambda xs, index: [xs[i] for i in index], x, index)

    def masked(x):
        return jagged.masked_select(x, jagged.pointwise("x > 0", dtype=torch.bool, x=x))

    compare(masked, each(lambda x: x[x > 0]), nest(device, trailing=()))
    at = [torch.tensor(i, device=device) for i in ([2, 0], [69, -1])]
    for accumulate in (False, True):

        def put(xs, rows, accumulate=accumulate):
            xs = [x.clone() for x in xs]
            for b, row in zip((2, 0), rows, strict=True):
                xs[b][-1] = row + xs[b][-1] * accumulate
            return xs

        compare(
            lambda x, rows, a=accumulate: jagged.index_put(x, at, rows, a),
            put,
            x,
            leaf(device, 2, 8),
        )
    assert not holes_of(jagged.index_put(x, at, leaf(device, 2, 8))).any()


def test_embeddings(device):
    ids = nest(device, trailing=(), make=lambda *shape: torch.randint(6, shape))
    table, weights = leaf(device, 6, 8), nest(device, trailing=())
    compare(
        lambda i, t: jagged.embedding(i, t, 2, scale_grad_by_freq=True),
        lambda i, t: F.embedding(torch.cat(i), t, 2, scale_grad_by_freq=True),
        ids,
        table,
    )
    compare(jagged.embedding_bag, each(lambda i, t: t[i].sum(0) / max(len(i), 1)), ids, table)
    compare(
        lambda i, t, w: jagged.embedding_bag(i, t, mode="sum", per_sample_weights=w),
        lambda ids, t, ws: [w @ t[i] for i, w in zip(ids, ws, strict=True)],
        ids,
        table,
        weights,
    )


def test_a_negative_padding_index_counts_from_the_end(device):
    compare(
        lambda i, t: jagged.embedding(i, t, -1),
        lambda i, t: F.embedding(torch.cat(i), t, -1),
        nest(device, trailing=(), make=lambda *shape: torch.randint(6, shape)),
        leaf(device, 6, 8),
    )


def test_indices_that_change_before_the_backward_pass_are_noticed(device):
    ids = nest(device, trailing=(), make=lambda *shape: torch.randint(6, shape))
    index = torch.tensor([0, 2], device=device)
    x, table = nest(device), leaf(device, 6, 8)
    results = [
        jagged.embedding(ids, table).values(),
        jagged.embedding_bag(ids, table),
        jagged.select_segments(x, index).values(),
        jagged.index_put(x, [index, index], table[0]).values(),
    ]
    ids.values().zero_()
    index.zero_()
    for result in results:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        jagged.dropout,
        jagged.to_padded,
        jagged.compact,
        lambda x: jagged.sum(x, 1),
        lambda x: jagged.rms_norm(x, [8]),
        lambda x: jagged.cat([x, x], 0),
        lambda x: jagged.cat([x, x], 1),
        lambda x: jagged.cat([x, x], 2),
        lambda x: jagged.select_segments(x, x.offsets()[:1]),
        lambda x: jagged.index_put(x, [x.offsets()[:1]] * 2, x.values().new_zeros(())),
    ],
)
def test_checkpointing_frees_the_input(device, function):
    x = nest(device, holes=False)
    storages = []

    def layer(values):
        values = values * 2
        storages.append(StorageWeakRef(values.untyped_storage()))
        return function(torch.nested.nested_tensor_from_jagged(values, x.offsets()))

    result = checkpoint(layer, x.values(), use_reentrant=False)
    assert result.requires_grad and storages[0].expired()


def test_the_loss_of_a_bad_segment_is_nan(device):
    target = nest(device, [3, 2, 1], (), make=lambda *shape: torch.randint(8, shape))
    logits = nest(device, [3, 4, 1])
    with raise_on_faults(False):
        losses = jagged.cross_entropy(logits, target, reduction="segment")
    assert losses.isnan().tolist() == [False, True, False]
    with pytest.raises(kiln.BadDataError, match="segment 1 has the length 4"):
        check_faults(device)


def test_losses_shift_and_sum_within_segments(device):
    target = nest(device, trailing=(), holes=False, make=lambda *shape: torch.randint(8, shape))

    def by_segment(logits, targets):
        pairs = zip(logits, targets, strict=True)
        return [F.cross_entropy(x[:-1], t[1:], reduction="sum") for x, t in pairs]

    compare(
        lambda x, t: jagged.cross_entropy(x, t, shift=1, reduction="segment"),
        by_segment,
        nest(device),
        target,
    )
    compare(
        lambda x, w, t: jagged.linear_cross_entropy(x, w, t, shift=1),
        lambda xs, w, t: sum(by_segment([x @ w.T for x in xs], t)) / 75,
        nest(device),
        leaf(device, 8, 8),
        target,
    )


def test_the_axis_of_the_classes_is_logical(device):
    x = nest(device, holes=False)
    target = nest(device, trailing=(), holes=False, make=lambda *shape: torch.randint(8, shape))
    expected = F.cross_entropy(x.values(), target.values())
    for logits, dim in ((x, 2), (x, -1), (x.transpose(1, 2), 1)):
        torch.testing.assert_close(jagged.cross_entropy(logits, target, dim=dim), expected)
    for dim in (0, 1, -2):
        with pytest.raises(kiln.ArgumentError, match="classes must be on a regular axis"):
            jagged.cross_entropy(x, target, dim=dim)


def test_the_c_functions_loss_is_bound(device):
    logits = torch.zeros(3, 8, device=device)
    sums = torch.empty(2, device=device)
    loss = {"logits": logits, "target": torch.tensor([0, 1, 2], device=device), "reduction": "none"}
    offsets = torch.tensor([0, 2, 3], device=device)
    kiln.get_runtime().call(
        "jagged_loss", cross_entropy=loss, offsets=offsets, shift=1, segment_loss=sums
    )
    torch.testing.assert_close(sums.cpu(), torch.tensor([8.0, 1.0]).log())


def test_bad_input_is_named(device):
    x = nest(device)
    with pytest.raises(kiln.ArgumentError, match="unknown name 'z'"):
        jagged.pointwise("x + z", x=x)
    with pytest.raises(kiln.ArgumentError, match="dim is 3"):
        jagged.sum(x, 3)
    with pytest.raises(kiln.ArgumentError, match="must be jagged"):
        jagged.compact(x.values())
    with pytest.raises(kiln.ArgumentError, match="has a subscript"):
        jagged.pointwise("x[batch, 0]", x=x)
    with pytest.raises(kiln.ArgumentError, match="index is 5, but must be from -5 to 4"):
        jagged.select(x, 0, 5)
    with pytest.raises(kiln.ArgumentError, match="same number of segments"):
        jagged.cat([x, nest(device, [1])], 1)
    with pytest.raises(kiln.ArgumentError, match="target has dtype torch.float32"):
        jagged.cross_entropy(x, nest(device, trailing=()))
    jagged.pointwise("x + y", x=x, y=nest(device, [3, 0, 70, 2, 5]))
    with pytest.raises(kiln.BadDataError, match="segment 3 has the length 1"):
        check_faults(device)
