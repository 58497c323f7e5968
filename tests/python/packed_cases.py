"""Each packed function beside what it should give, written with a list of segments.

A case is a function of a Batch. Its reference gets the same batch in float64, on the CPU.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from kiln.torch import packed

WIDTH, LONGEST = 8, 9
LENGTHS = [3, 0, 9, 2, 5]


class Batch(NamedTuple):
    x: torch.Tensor  # [rows, WIDTH]
    w: torch.Tensor  # [rows]
    vectors: torch.Tensor  # [segments, 2, WIDTH]
    table: torch.Tensor  # [LONGEST, WIDTH]
    ids: torch.Tensor  # [rows]
    counts: torch.Tensor  # [segments]
    offsets: torch.Tensor

    def split(self, values=None):
        return (self.x if values is None else values).split(self.offsets.diff().tolist())

    def each(self, function, *values, join=torch.cat):
        return join(list(map(function, *map(self.split, values or [self.x]))))

    def pooled(self, function, *values):
        return self.each(function, *values, join=torch.stack)

    def numbered(self, function, join=torch.cat):
        return join([function(b, x) for b, x in enumerate(self.split())])

    def exact(self):
        return Batch(
            *(
                t.detach().cpu().double().requires_grad_() if t.is_floating_point() else t.cpu()
                for t in self
            )
        )


def make_batch(device, lengths=LENGTHS, grad=True):
    rows, count = sum(lengths), len(lengths)
    shapes = [(rows, WIDTH), (rows,), (count, 2, WIDTH), (LONGEST, WIDTH)]
    return Batch(
        *(torch.randn(shape, device=device, requires_grad=grad) for shape in shapes),
        torch.randint(WIDTH, (rows,), device=device),
        torch.randint(-4, 5, (count,), device=device),
        torch.tensor([0, *lengths], device=device).cumsum(0),
    )


def attend(q, k, v, bias=0):
    scores = q.transpose(0, 1) @ k.permute(1, 2, 0) / q.shape[-1] ** 0.5 + bias
    seen = torch.ones(len(q), len(k)).tril().bool()
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v.transpose(0, 1)).transpose(0, 1)


def heads(x):
    return x.unflatten(1, (2, WIDTH // 2))


def next_items(logits, ids, **options):
    return F.cross_entropy(logits[:-1], ids[1:], **options)


def mean_next_item_loss(b, logits):
    total = b.pooled(lambda z, i: next_items(z, i, reduction="sum"), logits, b.ids).sum()
    return total / (b.offsets.diff() - 1).clamp(min=0).sum()


def left_padded(x):
    return F.pad(x[-4:], (0, 0, 4 - len(x[-4:]), 0), value=-1)


def bag(mode, padding_idx=None):
    options = {"mode": mode, "padding_idx": padding_idx}
    return (
        lambda b: packed.embedding_bag(b.ids, b.offsets, b.table, **options),
        lambda b: F.embedding_bag(b.ids, b.table, b.offsets, include_last_offset=True, **options),
    )


def pooling(name, identity):
    return (
        lambda b: getattr(packed, name)(b.x, b.offsets),
        lambda b: b.pooled(
            lambda x: getattr(torch, name)(x, 0) if len(x) else x.new_full([WIDTH], identity)
        ),
    )


def in_rows(b, values):
    """With zeros after them, as if their number had been given as that of the whole batch."""
    return F.pad(values, (0, 0) * (values.ndim - 1) + (0, len(b.x) - len(values)))


CASES = {
    "pointwise": (
        lambda b: packed.pointwise(
            "gelu(x) * v + t * s", x=(b.x, b.offsets), v=b.vectors[:, :1], t=b.table, s=0.5
        ),
        lambda b: b.numbered(lambda n, x: F.gelu(x) * b.vectors[n, 0] + b.table[: len(x)] / 2),
    ),
    "softmax": (lambda b: packed.softmax(b.x, b.offsets), lambda b: b.each(lambda x: x.softmax(0))),
    "log_softmax_of_rows": (
        lambda b: packed.log_softmax(b.x, b.offsets, 1),
        lambda b: b.x.log_softmax(1),
    ),
    "layer_norm": (
        lambda b: packed.layer_norm(b.x, b.offsets, b.table[0], b.table[1], dim=None),
        lambda b: b.each(lambda x: F.layer_norm(x, x.shape) * b.table[0] + b.table[1]),
    ),
    "rms_norm": (
        lambda b: packed.rms_norm(b.x, b.offsets, b.table[0], 1e-3, dim=-1),
        lambda b: F.rms_norm(b.x, [WIDTH], b.table[0], 1e-3),
    ),
    "sum": pooling("sum", 0),
    "prod": pooling("prod", 1),
    "amax": pooling("amax", -torch.inf),
    "argmin": (
        lambda b: packed.argmin(b.x, b.offsets),
        lambda b: b.pooled(lambda x: x.argmin(0) if len(x) else torch.full([WIDTH], -1)),
    ),
    "max": (lambda b: packed.max(b.x, b.offsets, 1).values, lambda b: b.x.max(1).values),
    "var": (
        lambda b: packed.var(b.x, b.offsets, 1, unbiased=False),
        lambda b: b.x.var(1, unbiased=False),
    ),
    "linear": (
        lambda b: packed.linear(b.x, b.offsets, b.table, b.table[:, 0]),
        lambda b: F.linear(b.x, b.table, b.table[:, 0]),
    ),
    "matmul": (
        lambda b: packed.matmul(b.x, b.offsets, b.vectors.mT),
        lambda b: b.numbered(lambda n, x: x @ b.vectors[n].T),
    ),
    "contraction": (
        lambda b: packed.matmul(heads(b.x), b.offsets, heads(b.x).sin(), transpose=True),
        lambda b: b.pooled(lambda x: torch.einsum("jhk,jhn->hkn", x, x.sin()), heads(b.x)),
    ),
    "attention": (
        lambda b: packed.attention(*[heads(b.x)] * 3, b.offsets, is_causal=True),
        lambda b: b.each(attend, *[heads(b.x)] * 3),
    ),
    "attention_with_a_capture": (
        lambda b: packed.attention(
            heads(b.x),
            heads(b.x.cos()),
            heads(b.x),
            b.offsets,
            b.offsets + 0,
            is_causal=True,
            score_mod="score + s * t[kv_idx, head]",
            captures={"s": 2, "t": b.table},
        ),
        lambda b: b.each(
            lambda x: attend(x, x.cos(), x, 2 * b.table[: len(x), :2].T[:, None]), heads(b.x)
        ),
    ),
    "embedding": (
        lambda b: packed.embedding(b.ids, b.offsets, b.table, 2),
        lambda b: F.embedding(b.ids, b.table, 2),
    ),
    "bag_max": bag("max"),
    "padded_bag_max": bag("max", 1),
    "padded_bag_mean": bag("mean", -2),
    "weighted_bag": (
        lambda b: packed.embedding_bag(
            b.ids, b.offsets, b.table, mode="sum", per_sample_weights=b.w, padding_idx=3
        ),
        lambda b: b.pooled(lambda i, w: (w * (i != 3)) @ b.table[i], b.ids, b.w),
    ),
    "cross_entropy": (
        lambda b: packed.cross_entropy(b.x, b.offsets, b.ids, shift=1, reduction="segment"),
        lambda b: b.pooled(lambda x, i: next_items(x, i, reduction="sum"), b.x, b.ids),
    ),
    "linear_cross_entropy": (
        lambda b: packed.linear_cross_entropy(b.x, b.offsets, b.table, b.ids, shift=1),
        lambda b: mean_next_item_loss(b, b.x @ b.table.T),
    ),
    "to_padded": (
        lambda b: packed.to_padded(b.x, b.offsets, -1, 4),
        lambda b: b.pooled(lambda x: F.pad(x[:4], (0, 0, 0, 4 - len(x[:4])), value=-1)),
    ),
    "left_padded": (
        lambda b: packed.to_padded(b.x, b.offsets, -1, 4, padding_side="left"),
        lambda b: b.pooled(left_padded),
    ),
    "from_padded": (
        lambda b: packed.from_padded(b.vectors, b.offsets, b.x.shape[0], truncated=True),
        lambda b: b.numbered(lambda n, x: F.pad(b.vectors[n], (0, 0, 0, LONGEST))[: len(x)]),
    ),
    "from_left_padded": (
        lambda b: packed.from_padded(
            b.vectors, b.offsets, b.x.shape[0], padding_side="left", truncated=True
        ),
        lambda b: b.numbered(
            lambda n, x: F.pad(b.vectors[n], (0, 0, LONGEST, 0))[LONGEST + 2 - len(x) :]
        ),
    ),
    "last_rows": (
        lambda b: packed.last_rows(b.x, b.offsets, 2, b.x.shape[0]).values,
        lambda b: in_rows(b, b.each(lambda x: x[-2:])),
    ),
    "slice": (
        lambda b: packed.slice(b.x, b.offsets, b.counts, -1, b.x.shape[0]).values,
        lambda b: in_rows(b, b.numbered(lambda n, x: x[b.counts[n] : -1])),
    ),
    "select": (
        lambda b: packed.select(b.x, b.offsets, -3),
        lambda b: b.pooled(lambda x: x[-3] if len(x) >= 3 else x.new_zeros(WIDTH)),
    ),
    "select_by_segment": (
        lambda b: packed.select(b.x, b.offsets, b.counts),
        lambda b: b.numbered(
            lambda n, x: x[b.counts[n]] if -len(x) <= b.counts[n] < len(x) else x.new_zeros(WIDTH),
            torch.stack,
        ),
    ),
    "split_within_bounds": (
        lambda b: packed.split(b.x, b.offsets, 1, (b.x.shape[0], b.x.shape[0]))[1].values,
        lambda b: in_rows(b, b.each(lambda x: x[1:])),
    ),
    "cat": (
        lambda b: packed.cat([b.vectors, (b.x, b.offsets), (b.x * 2, b.offsets)]).values,
        lambda b: b.numbered(lambda n, x: torch.cat([b.vectors[n], x, x * 2])),
    ),
    "cat_segments": (
        lambda b: packed.sum(*packed.cat_segments([(b.x, b.offsets), b.vectors])),
        lambda b: torch.cat([b.pooled(lambda x: x.sum(0)), b.vectors.sum(1)]),
    ),
    "select_segments": (
        lambda b: packed.select_segments(b.x, b.offsets, b.counts[:2] % 2 + 3, b.x.shape[0]).values,
        lambda b: in_rows(b, torch.cat([b.split()[n] for n in b.counts[:2] % 2 + 3])),
    ),
    "masked_select": (
        lambda b: packed.sum(*packed.masked_select(b.w, b.offsets, b.ids > 2, b.x.shape[0])),
        lambda b: b.pooled(lambda w, i: w[i > 2].sum(), b.w, b.ids),
    ),
    "index_put": (
        lambda b: packed.index_put(
            b.x, b.offsets, [b.offsets[:1] + 2, b.offsets[:1] - 1], b.table[0], accumulate=True
        ),
        lambda b: b.x.index_add(0, b.offsets[3:4] - 1, b.table[:1]),
    ),
    "put_segments": (
        lambda b: packed.index_put(b.x, b.offsets, [b.offsets[:1] + 2], b.table),
        lambda b: b.numbered(lambda n, x: b.table[: len(x)] if n == 2 else x),
    ),
}

# These wait for a size, which a graph then holds as a symbol.
WAITING = {
    "to_the_longest": (
        lambda b: packed.to_padded(b.x, b.offsets),
        lambda b: torch.nn.utils.rnn.pad_sequence(b.split(), batch_first=True),
    ),
    "split": (
        lambda b: torch.cat([x for x, _ in packed.split(b.x, b.offsets, b.counts)]),
        lambda b: torch.cat(
            [b.numbered(lambda n, x: x[: b.counts[n]]), b.numbered(lambda n, x: x[b.counts[n] :])]
        ),
    ),
    "truncated_loss": (
        lambda b: packed.cross_entropy(
            *packed.last_rows(b.x, b.offsets, 2), packed.last_rows(b.ids, b.offsets, 2).values
        ),
        lambda b: F.cross_entropy(*(b.each(lambda x: x[-2:], each) for each in (b.x, b.ids))),
    ),
    "compact": (
        lambda b: packed.compact(b.x, b.offsets, b.offsets.diff() // 2).values,
        lambda b: b.each(lambda x: x[: len(x) // 2]),
    ),
}


def results(function, batch, upstream=None):
    """The output, and the gradient of each float of the batch. It also gives the upstream one."""
    out = function(batch)
    if not out.requires_grad:
        return [out], None
    upstream = torch.randn(out.shape) if upstream is None else upstream
    leaves = [each for each in batch if each.requires_grad]
    return [
        out,
        *torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True),
    ], upstream


def assert_right(ours, theirs, batch):
    actual, upstream = results(ours, batch)
    expected, _ = results(theirs, batch.exact(), upstream)
    close = {"check_dtype": False, "check_device": False, "rtol": 1e-5, "atol": 1e-5}
    torch.testing.assert_close(actual, expected[: len(actual)], **close)
    assert len(actual) == len(expected) or not batch.x.requires_grad
