import itertools

import pytest
import torch

import kiln
from kiln.torch import flash_attn_varlen_func, packed
from reference import exact, leaf

QUERIES, KEYS = [5, 0, 70, 3], [9, 4, 70, 1]
HEADS, KV_HEADS, SIZE = 4, 2, 8


def offsets_of(lengths, device):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)


def problem(device, dtype=torch.float32):
    q = leaf(device, sum(QUERIES), HEADS, SIZE, dtype=dtype)
    k, v = (leaf(device, sum(KEYS), KV_HEADS, SIZE, dtype=dtype) for _ in range(2))
    return q, k, v, offsets_of(QUERIES, device), offsets_of(KEYS, device), max(QUERIES), max(KEYS)


def reference(q, k, v, causal=False, window_size=(-1, -1), softcap=0, **options):
    """The output and the log-sum-exp, as FlashAttention's docs define them."""
    outs, lses = [], []
    slopes, sink = options.get("alibi_slopes"), options.get("learnable_sink")
    for b, operands in enumerate(zip(q.split(QUERIES), k.split(KEYS), v.split(KEYS), strict=True)):
        qs, ks, vs = (x.repeat_interleave(HEADS // x.shape[1], 1).transpose(0, 1) for x in operands)
        scores = qs @ ks.mT * options.get("softmax_scale", SIZE**-0.5)
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        ahead = torch.arange(KEYS[b]) - torch.arange(KEYS[b] - QUERIES[b], KEYS[b])[:, None]
        ahead = ahead.to(q.device)
        if slopes is not None:
            scores = scores - slopes.expand(len(KEYS), -1)[b, :, None, None] * ahead.abs()
        left, right = (side if side >= 0 else 1000 for side in window_size)
        hidden = (ahead > (0 if causal else right)) | (-ahead > left)
        last = scores.new_full((HEADS,), -1e30) if sink is None else sink
        last = last[:, None, None].expand(-1, QUERIES[b], 1)
        scores = torch.cat([scores.masked_fill(hidden, -torch.inf), last], -1)
        outs.append((scores.softmax(-1)[..., :-1] @ vs).transpose(0, 1))
        lses.append(scores.logsumexp(-1))
    lse = torch.cat(lses, 1)
    return torch.cat(outs), lse.where(lse > -1e29, -torch.inf)


OPTIONS = {
    "plain": lambda device: {},
    "causal": lambda device: {"causal": True, "softmax_scale": 0.5},
    "window": lambda device: {"window_size": (3, 1)},
    "softcap_and_alibi": lambda device: {
        "softcap": 1.5,
        "alibi_slopes": torch.rand(len(KEYS), HEADS, device=device),
    },
    "alibi": lambda device: {"causal": True, "alibi_slopes": torch.rand(HEADS, device=device)},
    "sinks": lambda device: {"causal": True, "learnable_sink": leaf(device, HEADS)},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_it_matches_the_reference(device, poisoned, name):
    arguments, options = problem(device), OPTIONS[name](device)
    leaves = [*arguments[:3], *(options[n] for n in options if n == "learnable_sink")]
    actual = flash_attn_varlen_func(*arguments, **options, return_lse=True)
    wide = {name: exact(value) for name, value in options.items()}
    doubles = [*map(exact, arguments[:3]), *(wide[n] for n in wide if n == "learnable_sink")]
    expected = reference(*doubles[:3], **wide)
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-5)

    upstream = [torch.randn_like(each) for each in actual]
    torch.testing.assert_close(
        torch.autograd.grad(actual, leaves, upstream),
        torch.autograd.grad(expected, doubles, [each.double() for each in upstream]),
        check_dtype=False,
        rtol=1e-4,
        atol=1e-5,
    )


def in_pages(device, *packed_rows):
    """A table, and one cache that interleaves the operands' pages of 16, with NaN where unused."""
    table = torch.randperm(len(KEYS) * 5, device=device).view(len(KEYS), 5).int()
    cache = packed_rows[0].new_full((table.numel(), 2, 16, KV_HEADS, SIZE), torch.nan)
    for side, rows in enumerate(packed_rows):
        for pages, segment in zip(table, rows.detach().split(KEYS), strict=True):
            for page, part in zip(pages, segment.split(16), strict=False):
                cache[page, side, : len(part)] = part
    return table, *cache.unbind(1)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_block_table_matches_the_reference(device, poisoned, name):
    (q, k, v, *rest), options = problem(device), OPTIONS[name](device)
    table, *pages = in_pages(device, k, v)
    actual = flash_attn_varlen_func(q, *pages, *rest, block_table=table, **options, return_lse=True)
    expected = reference(*map(exact, (q, k, v)), **{n: exact(x) for n, x in options.items()})
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-5)
    with pytest.raises(NotImplementedError, match="page_table has no gradient"):
        actual[0].sum().backward()


@torch.no_grad()
def test_a_captured_step_follows_new_lengths_over_shared_pages(cuda):
    query, key, value = (
        torch.randn(shape, device=cuda, dtype=torch.bfloat16)
        for shape in ((43, 8, 128), (600, 16, 2, 128), (600, 16, 2, 128))
    )
    table = torch.randint(600, (4, 1000), device=cuda)
    offsets, lengths = offsets_of([1, 1, 1, 40], cuda), torch.full((4,), 50, device=cuda)

    def attend():
        return flash_attn_varlen_func(
            query, key, value, offsets, causal=True, block_table=table, seqused_k=lengths
        )

    attend()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = attend()
    for queries, keys in (
        ([1, 1, 1, 40], [16000, 1, 700, 90]),
        ([30, 2, 1, 10], [30, 9000, 5, 10]),
    ):
        offsets.copy_(offsets_of(queries, cuda))
        lengths.copy_(torch.tensor(keys))
        graph.replay()
        for q, actual, pages, n in zip(
            query.split(queries), out.split(queries), table, keys, strict=True
        ):
            k, v = (x[pages].flatten(0, 1)[:n].transpose(0, 1).double() for x in (key, value))
            mask = torch.ones(len(q), n, device=cuda, dtype=torch.bool).tril(n - len(q))
            expected = torch.nn.functional.scaled_dot_product_attention(
                q.transpose(0, 1).double(), k, v, mask, enable_gqa=True
            )
            assert (actual.transpose(0, 1) - expected).norm() < 4e-3 * expected.norm()


def test_dropout_follows_pytorchs_generator(device):
    arguments = problem(device)
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(flash_attn_varlen_func(*arguments, 0.5))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_return_attn_probs_gives_the_log_sum_exp(device):
    arguments = problem(device)
    out, lse, weights = flash_attn_varlen_func(*arguments, return_attn_probs=True)
    torch.testing.assert_close((out, lse), flash_attn_varlen_func(*arguments, return_lse=True))
    assert weights.numel() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout_p": 0.1, "return_attn_probs": True}, "needs a dropout_p of 0"),
        ({"block_table": torch.zeros(4, 1, dtype=torch.int32)}, "must have an axis of heads"),
        ({"alibi_slopes": torch.zeros(3)}, r"must be \[4\] or \[4, 4\]"),
        ({"softcap": -1.0}, "softcap is -1.0"),
        ({"window_size": 3}, "must be a pair"),
        ({"learnable_sink": torch.zeros(3)}, r"sinks has shape \[3\]"),
    ],
)
def test_what_it_cannot_honour_is_refused(cpu, options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        flash_attn_varlen_func(*problem(cpu), **options)


def test_it_compiles_whole(device):
    arguments = problem(device)
    sinks = leaf(device, HEADS)

    def attend(*arguments):
        return flash_attn_varlen_func(*arguments, causal=True, learnable_sink=sinks).square().sum()

    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    leaves = [*arguments[:3], sinks]
    torch.testing.assert_close(
        torch.autograd.grad(compiled(*arguments), leaves),
        torch.autograd.grad(attend(*arguments), leaves),
    )


def test_long_gradients_repeat_beside_other_work_and_agree_on_every_route(cuda):
    offsets = offsets_of([3000, 700, 1900], cuda)
    q, k, v = (leaf(cuda, 5600, heads, 128, dtype=torch.bfloat16) for heads in (6, 2, 2))
    upstream = torch.randn_like(q)

    def gradients(**options):
        out = packed.attention(q, k, v, offsets, is_causal=True, **options)
        return torch.autograd.grad(out, (q, k, v), upstream)

    expected = gradients()
    other = torch.randn(4096, 4096, device=cuda, dtype=torch.bfloat16)
    for _ in range(5):
        with torch.cuda.stream(torch.cuda.Stream()):
            other @ other
        assert all(map(torch.equal, gradients(), expected))
    for options in ({"deterministic": False}, {"workspace_bytes": 1 << 20}):
        for actual, answer in zip(gradients(**options), expected, strict=True):
            assert (actual - answer).float().norm() < 1e-3 * answer.float().norm()
