"""Jagged products and attention against PyTorch's dense operators on each segment, in float64."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import check_faults, jagged
from pages import lone_page
from segments import LENGTHS, compare, each, flat, leaf, nest, segments

pytestmark = pytest.mark.usefixtures("poisoned")

BATCH = len(LENGTHS)


def test_linear(device):
    inputs = nest(device, trailing=(2, 8)), leaf(device, 12, 8), leaf(device, 12)
    compare(jagged.linear, each(F.linear), *inputs)


# How a segment [j, ...] is turned, and the dense operand's shape.
@pytest.mark.parametrize(
    ("trailing", "turn", "shape"),
    [
        ((8,), None, (8, 12)),
        ((8,), None, (BATCH, 8, 12)),
        ((8,), None, (1, 8, 12)),
        ((2, 8), None, (BATCH, 1, 8, 4)),
        ((2, 8), (1, 2), (BATCH, 2, 8, 4)),
        ((2, 8), (1, 2), (2, 8, 4)),
        ((1, 8), (1, 2), (BATCH, 3, 8, 4)),
    ],
    ids=str,
)
def test_a_dense_matrix_on_either_side(device, trailing, turn, shape):
    def turned(x, first=0):
        return x if turn is None else x.transpose(turn[0] - first, turn[1] - first)

    def theirs(xs, matrices):
        has_batch = matrices.dim() > xs[0].dim()
        return [
            turned(x, 1) @ (matrices[b % len(matrices)] if has_batch else matrices)
            for b, x in enumerate(xs)
        ]

    inputs = nest(device, trailing=trailing), leaf(device, *shape)
    compare(lambda x, w: jagged.matmul(turned(x), w), theirs, *inputs)
    compare(
        lambda x, w: jagged.matmul(w.mT, turned(x).transpose(-1, -2)),
        lambda xs, w: [product.mT for product in theirs(xs, w)],
        *inputs,
    )


@pytest.mark.parametrize("heads", [(), (2,)])
def test_contracting_the_ragged_axis_of_two_structures(device, heads):
    def ours(x, y):
        x, y = (x.transpose(1, 2), y.transpose(1, 2)) if heads else (x, y)
        return jagged.matmul(x.transpose(-1, -2), y)

    def theirs(xs, ys):
        return [torch.einsum("j...m,j...n->...mn", x, y) for x, y in zip(xs, ys, strict=True)]

    x, y = nest(device, trailing=(*heads, 8)), nest(device, trailing=(*heads, 4), holes=False)
    compare(ours, theirs, x, y)


@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((2,), (1,)), ((2, 1), (1, 3)), ((2, 1, 2, 1), (1, 2, 2, 3))],
    ids=str,
)
def test_a_matrix_for_each_row(device, left, right):
    x, y = (nest(device, [3, 0, 5], trailing) for trailing in [(*left, 3, 4), (*right, 4, 5)])
    compare(jagged.matmul, lambda xs, ys: list(map(torch.matmul, xs, ys)), x, y)


@pytest.mark.parametrize(("left", "right"), [((2, 2), (2,)), ((2, 1, 3), (2, 1))], ids=str)
def test_rows_of_matrices_against_dense_ones_that_are_broadcast_in_part(device, left, right):
    x, w = nest(device, [3, 0, 5], (*left, 3, 4)), leaf(device, *right, 4, 5)
    compare(jagged.matmul, each(torch.matmul), x, w)


def test_products_follow_autocast_and_take_an_expanded_gradient(device):
    x, w = nest(device, holes=False), leaf(device, BATCH, 8, 16)
    with torch.autocast(device, torch.bfloat16):
        out = jagged.bmm(x, w)
    assert out.dtype == torch.bfloat16 and out.shape[:2] == x.shape[:2]
    (gradient,) = torch.autograd.grad(out.values().sum(), w)
    sums = torch.stack([part.bfloat16().float().sum(0) for part in segments(x)])
    torch.testing.assert_close(gradient, sums[:, :, None].expand_as(w), rtol=2**-8, atol=1e-6)


def test_products_refuse_what_has_no_meaning(device):
    x = nest(device)
    for other, message in [
        (x.transpose(1, 2), "ragged axes of input and other must meet"),
        (torch.ones(8, device=device), "is a vector"),
        (torch.ones(BATCH, 7, 2, device=device), "extent 8 along the axis that is contracted"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            jagged.matmul(x, other)
    with pytest.raises(kiln.ArgumentError, match="be jagged, as the ragged axis is contracted"):
        jagged.matmul(torch.ones(2, 3, device=device), x)
    with pytest.raises(kiln.ArgumentError, match="have 5 and 2 segments"):
        jagged.matmul(x.transpose(1, 2), nest(device, [1, 2]))
    with pytest.raises(kiln.ArgumentError, match=r"weight has shape \[4, 7\]"):
        jagged.linear(x, torch.ones(4, 7, device=device))


def heads_first(function):
    """It takes and gives (B, j, H, ...), for one that wants (B, H, j, ...)."""

    def turned(*inputs):
        return function(*(x.transpose(1, 2) if x.is_nested else x for x in inputs)).transpose(1, 2)

    return turned


def by_segment(function):
    """The same for a function of one segment's (H, j, E), which is told its number."""

    def turned(qs, ks, vs, *rest):
        return [
            function(b, *(x.transpose(0, 1) for x in qkv), *rest).transpose(0, 1)
            for b, qkv in enumerate(zip(qs, ks, vs, strict=True))
        ]

    return turned


def operands(device, heads=(4, 2, 2), key_lengths=LENGTHS):
    lengths = LENGTHS, key_lengths, key_lengths
    return [nest(device, n, (h, 8)) for n, h in zip(lengths, heads, strict=True)]


@pytest.mark.parametrize("is_causal", [False, True])
def test_scaled_dot_product_attention(device, is_causal):
    options = {"is_causal": is_causal, "scale": 0.2, "enable_gqa": True}
    compare(
        heads_first(lambda *qkv: jagged.scaled_dot_product_attention(*qkv, **options)),
        by_segment(lambda _, *qkv: F.scaled_dot_product_attention(*qkv, **options)),
        *operands(device, key_lengths=[9, 2, 40, 1, 3]),
    )


@pytest.mark.parametrize("trailing", [(8,), (2, 3, 8)])
def test_attention_with_no_heads_or_along_a_regular_axis(device, trailing):
    compare(
        jagged.scaled_dot_product_attention,
        lambda *all: list(map(F.scaled_dot_product_attention, *all)),
        *(nest(device, trailing=trailing) for _ in range(3)),
    )


def test_flex_attention_differentiates_its_captures_and_lse(device):
    prefix = torch.tensor([2, 0, 30, 0, 9], device=device)

    def ours(q, k, v, table, gain):
        out, lse = jagged.flex_attention(
            q,
            k,
            v,
            "cap * tanh(gain * score / cap) + table[head, clamp(q_idx - kv_idx, 0, 5)]",
            "kv_idx < prefix[batch] or kv_idx <= q_idx",
            captures={"table": table, "gain": gain, "prefix": prefix, "cap": 2.0},
            window=(20, None),
            return_lse=True,
        )
        return jagged.cat([out, jagged.stack([lse], -1)], -1)

    def theirs(b, q, k, v, table, gain):
        i, j = torch.arange(q.shape[1])[:, None], torch.arange(k.shape[1])
        scores = 2 * (gain * q @ k.mT / 8**0.5 / 2).tanh() + table[:, (i - j).clamp(0, 5)]
        shown = ((j < int(prefix[b])) | (j <= i)) & (i - j <= 20)
        scores = scores.masked_fill(~shown, -torch.inf)
        return torch.cat([scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)], -1)

    inputs = *operands(device, heads=(2, 2, 2)), leaf(device, 2, 6), leaf(device)
    compare(heads_first(ours), by_segment(theirs), *inputs)


# Some fit in 32 bits all the way, some in part, and some not at all.
@pytest.mark.parametrize(
    "integer",
    [
        "(kv_idx - q_idx) // 3",
        "(kv_idx - q_idx) % 5 - abs(q_idx - 40) % 3",
        "maximum(-q_idx, minimum(kv_idx - 9, 4)) % 7 * -1",
        "(kv_idx * 1000000007 - q_idx * 3000000001) % 11",
        "(kv_idx - 2147483648 - q_idx) // 2147483648 + kv_idx % -4",
    ],
)
def test_integers_in_a_score_function_are_pythons(device, integer):
    def ours(q, k, v, table):
        score_mod = f"score + ({integer}) / 8 + table[({integer}) % 12 - 6]"
        return jagged.flex_attention(q, k, v, score_mod, captures={"table": table})

    def theirs(_, q, k, v, table):
        names = {"maximum": max, "minimum": min}
        rows = [
            [eval(integer, names | {"q_idx": i, "kv_idx": j}) for j in range(k.shape[1])]
            for i in range(q.shape[1])
        ]
        integers = torch.tensor(rows, dtype=torch.int64).view(q.shape[1], k.shape[1])
        return (q @ k.mT / 8**0.5 + integers / 8 + table[integers % 12 - 6]).softmax(-1) @ v

    compare(heads_first(ours), by_segment(theirs), *operands(device, (1, 1, 1)), leaf(device, 6))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("subscript", "value"),
    [("-7", -7), ("4294967296", 2**32), ("kv_idx", 17), ("int(score * 0) + kv_idx", 17)],
)
def test_a_bad_subscript_gives_nan_and_names_its_row_and_value(device, dtype, subscript, value):
    x = nest(device, [2, 20], holes=False)
    score_mod = f"where(q_idx == 9 and kv_idx == 17, table[{subscript}], score)"
    captures = {"table": torch.ones(6, dtype=dtype, device=device)}
    out = jagged.flex_attention(x, x, x, score_mod, captures=captures)
    with pytest.raises(kiln.BadDataError, match=rf"(?=.*\b11\b)(?=.* {value}\b)"):
        check_faults(device)
    assert out.values().isnan().any(1).nonzero().tolist() == [[11]]


def test_silu_attention_for_the_last_queries(device):
    def ours(*qkv):
        options = {"is_causal": True, "align_bottom_right": True, "output_scale": 1 / 70}
        return jagged.flex_attention(*qkv, activation="silu", **options)

    def theirs(_, q, k, v):
        return F.silu(q @ k.mT / 8**0.5).tril(k.shape[1] - q.shape[1]) @ v / 70

    inputs = operands(device, heads=(2, 1, 1), key_lengths=[9, 2, 40, 0, 5])
    compare(heads_first(ours), by_segment(theirs), *inputs)


def test_attention_dropout_follows_pytorchs_seed_in_both_directions(device):
    q, k, v = (nest(device, [30, 4]) for _ in range(3))

    def run(seed):
        torch.manual_seed(seed)
        return flat(jagged.scaled_dot_product_attention(q, k, v, dropout_p=0.5))

    out = run(1)
    assert torch.equal(run(1), out) and not torch.equal(run(2), out)
    # The output is linear in the values.
    (gradient,) = torch.autograd.grad(out.square().sum(), v)
    torch.testing.assert_close(flat(gradient) @ flat(v), 2 * out.square().sum())


def test_attention_refuses_what_pytorch_does(device):
    q, k, v = (x.transpose(1, 2) for x in operands(device))
    attend = jagged.scaled_dot_product_attention
    for call, message in [
        (lambda: attend(q, k, v), "needs enable_gqa=True"),
        (lambda: attend(q, q, q, torch.ones(3, 3)), "attn_mask is given"),
        (lambda: attend(q, q.values(), q), "key is dense"),
        (lambda: jagged.flex_attention(*operands(device)), r"must be \(B, H, j, E\)"),
        (lambda: jagged.flex_attention(q, q, q, "score + t", captures={"t": q}), "t is jagged"),
        (lambda: jagged.flex_attention(q, q, q, window=3), "must be a pair"),
        (lambda: jagged.flex_attention(q, q, q, "score + rand(1, 2)"), "does not exist here"),
    ]:
        with pytest.raises(kiln.ArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match="scale must be a number"):
        attend(q, q, q, scale=leaf(device))


# 41 times its reciprocal is less than 1 in fp32.
@pytest.mark.parametrize(
    ("score_mod", "mask_mod"),
    [
        (None, "kv_idx / 41 >= 1"),
        ("where(kv_idx / n >= 1, score, -inf)", None),
        ("score + 200 * floor(kv_idx / 41)", None),
        ("score + table[int(kv_idx / n)]", None),
    ],
)
def test_fast_division_decides_no_step(device, score_mod, mask_mod):
    values = torch.randn(42, 8, device=device).bfloat16()
    x = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 42], device=device))
    captures = {"n": 41, "table": torch.tensor([0.0, 200.0], device=device)}
    used = {name: value for name, value in captures.items() if f" {name}" in (score_mod or "")}
    out = jagged.flex_attention(x, x, x, score_mod, mask_mod, captures=used)
    assert torch.equal(out.values(), values[41].expand(42, 8))


# 21 times the reciprocal of 7 is more than 3 in fp32.
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("sqrt(3 - kv_idx / 7)", lambda j: (3 - j / 7).sqrt()),
        ("acos(kv_idx / 7 - 2 * (kv_idx > 7))", lambda j: (j / 7 - 2 * (j > 7)).acos()),
        ("(-kv_idx) ** (21 / 7) / 4000", lambda j: -(j**3) / 4000),
    ],
    ids=["sqrt", "acos", "power"],
)
def test_fast_division_leaves_no_domain(device, term, expected):
    values = torch.randn(22, 8, device=device).half()
    x = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 22], device=device))
    out = jagged.flex_attention(x, x, x, f"score + {term}")
    wide, positions = values.double(), torch.arange(22, device=device).double()
    right = (wide @ wide.T / 8**0.5 + expected(positions)).softmax(-1) @ wide
    torch.testing.assert_close(out.values().double(), right, atol=4e-3, rtol=2e-3)


@pytest.mark.parametrize(
    ("mask_mod", "table", "is_fault"),
    [
        ("t[q_idx] == t[kv_idx]", [0] * 4, True),
        ("t[kv_idx]", [True] * 128, True),
        ("kv_idx < t[batch + 1]", [9], True),
        ("kv_idx < 128 and t[kv_idx]", [True] * 128, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_skipping_blocks_hides_no_bad_subscript(device, mask_mod, table, is_fault):
    x = nest(device, [130])
    captures = {"t": torch.tensor(table, device=device)}
    jagged.flex_attention(x, x, x, mask_mod=mask_mod, captures=captures)
    with pytest.raises(kiln.BadDataError) if is_fault else contextlib.nullcontext():
        check_faults(device)


def test_values_with_other_lengths_than_the_keys_are_a_fault(device):
    q = nest(device, [3, 4])
    with kiln.torch.raise_on_faults(False):  # Or a later launch of the same call may report it.
        jagged.scaled_dot_product_attention(q, q, nest(device, [4, 3]))
    with pytest.raises(kiln.BadDataError, match="segment"):
        check_faults(device)


def test_a_recorded_manifest_serves_with_no_compiler(device, arch, tmp_path, use_runtime):
    def step():
        x, table = nest(device, [3, 2]), leaf(device, 3)
        y = jagged.linear(x, leaf(device, 300, 8), leaf(device, 300))
        pairs = nest(device, [3, 2], (2, 2))
        results = [
            jagged.matmul(y.transpose(1, 2), x),
            jagged.matmul(pairs, pairs),
            jagged.flex_attention(
                x, x, x, "score *\ntable[kv_idx]", "2-1", captures={"table": table}
            ),
        ]
        sum(flat(result).sum() for result in results).backward()

    manifest, kernels = tmp_path / "manifest", tmp_path / "kernels"
    use_runtime(record=manifest)
    step()
    kiln.Runtime(cache_dir=kernels).prewarm(manifest, archs=arch)
    server = use_runtime(cache_dir="", cache_path=[kernels], jit="off")
    step()
    counters = server.counters()
    assert counters.disk_hits > 0 and counters.misses == counters.fallbacks == 0


def layer(x, weight):
    """A contraction of what attention makes of a product."""
    q = jagged.linear(x, weight).unflatten(-1, (2, 64)).transpose(1, 2)
    out = jagged.scaled_dot_product_attention(q, q, q, is_causal=True)
    return jagged.matmul(out.transpose(-1, -2), out)


def test_a_graph_replays_with_new_offsets(cuda):
    values = torch.randn(900, 64, device=cuda).bfloat16()
    weight = (torch.randn(128, 64, device=cuda) / 8).bfloat16().requires_grad_()
    offsets = torch.tensor([0, 1, 2, 3], device=cuda)

    def step():
        out = layer(torch.nested.nested_tensor_from_jagged(values, offsets), weight)
        return out.detach(), *torch.autograd.grad(out, weight, out.detach())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph):
        replayed = step()
    for ends in ([0, 700, 700, 900], [5, 6, 300, 880]):
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        assert all(map(torch.equal, replayed, step())) and replayed[0].any()


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("width", [8, 64])
def test_nothing_is_touched_beyond_the_ends_of_a_tensor(cuda, place, width):
    """TMA touches memory near a box even where it writes zeros."""
    offsets = torch.tensor([2, 2, 5, 5, 290, 290], device=cuda)
    weight = torch.randn(5, width, 8, device=cuda).bfloat16()

    def results(values):
        x = torch.nested.nested_tensor_from_jagged(values.requires_grad_(), offsets)
        outs = [jagged.matmul(x, weight), jagged.matmul(x.mT, x)]
        outs.append(jagged.scaled_dot_product_attention(x, x, x))
        outs = list(map(flat, outs))
        return *outs, *torch.autograd.grad(outs, values, outs)

    with lone_page() as page:
        values = page.view(torch.bfloat16).view(-1, 512, width)[place].normal_()
        values = values[:293] if place == 0 else values[-293:]
        assert all(map(torch.equal, results(values), results(values.detach().clone())))


def test_rows_past_four_billion_elements(cuda):
    rows = 2**32 // 64 + 500
    if torch.cuda.mem_get_info()[0] < 70 * 2**30:
        pytest.skip("it needs 70 GiB")
    values = torch.zeros(rows, 64, dtype=torch.bfloat16, device=cuda)
    values[-300:].normal_()
    weight = (torch.randn(128, 64, device=cuda) / 8).bfloat16()
    far = torch.tensor([rows - 300, rows - 100, rows], device=cuda)
    nested = torch.nested.nested_tensor_from_jagged
    near = layer(nested(values[-300:], far - far[0]), weight)
    # The contractions are split differently.
    torch.testing.assert_close(layer(nested(values, far), weight), near)
