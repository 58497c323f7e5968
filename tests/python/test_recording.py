"""One recorded call prewarms every call of its kind, and can be tuned."""

import json
import os
import random
import re
import zlib

import pytest
import torch
import torch.nn.functional as F

import kiln
import kiln.torch as K
from kiln.torch import packed
from layouts import offset, sliced, transposed
from packed_cases import CASES, LONGEST, WIDTH, Batch, assert_right, make_batch

pytestmark = pytest.mark.usefixtures("poisoned")


def divergence(b):
    student, teacher = ((x @ b.table.T).log_softmax(1) for x in (b.x, b.x.detach().cos()))
    return F.kl_div(student, teacher.detach(), reduction="sum", log_target=True)


def best_log_prob(draw):
    return lambda b: draw(b, temperature=0, top_p=0.5, returns="log_prob") + 0 * b.x.sum()


ALL = CASES | {
    "dense_softmax": (lambda b: K.softmax(b.x, -1), lambda b: b.x.softmax(-1)),
    "dense_layer_norm": (
        lambda b: K.layer_norm(b.x, (WIDTH,), b.table[0]),
        lambda b: F.layer_norm(b.x, (WIDTH,), b.table[0]),
    ),
    "sample": (
        best_log_prob(lambda b, **options: K.sample(b.x, **options)),
        lambda b: b.x.detach().log_softmax(1).amax(1),
    ),
    "linear_sample": (
        best_log_prob(lambda b, **options: K.linear_sample(b.x, b.table, **options)),
        lambda b: (b.x @ b.table.T).detach().log_softmax(1).amax(1),
    ),
    "dense_cross_entropy": (
        lambda b: K.cross_entropy(b.x, b.ids, reduction="sum"),
        lambda b: F.cross_entropy(b.x, b.ids, reduction="sum"),
    ),
    "dense_linear_cross_entropy": (
        lambda b: K.linear_cross_entropy(b.x, b.table, b.ids, reduction="none"),
        lambda b: F.cross_entropy(b.x @ b.table.T, b.ids, reduction="none"),
    ),
    "linear_with_two_more_axes": (
        lambda b: packed.linear(b.x.unflatten(1, (2, 2, 2)), b.offsets, b.table[:, :2]),
        lambda b: F.linear(b.x.unflatten(1, (2, 2, 2)), b.table[:, :2]),
    ),
    "linear_divergence": (
        lambda b: K.linear_divergence(
            b.x, b.table, b.x.detach().cos(), b.table.detach(), reduction="sum"
        ),
        divergence,
    ),
}

# These name a row of the third segment, or the last two of five.
NEEDS_FIVE_SEGMENTS = ("select_segments", "index_put", "put_segments")


def lengths_for(name, rng):
    drawn = [[rng.randint(0, LONGEST) for _ in range(rng.randint(2, 12))] for _ in range(4)]
    if name in NEEDS_FIVE_SEGMENTS:
        return [[*each[:2], 1 + each[0] % 2, 0, 0] for each in drawn] + [[9, 9, 2, 1, 1]]
    if name == "linear_cross_entropy":  # Its mean needs a target.
        return [[2, *each] for each in drawn] + [[2]]
    no_bags = [[]] if "bag_max" in name else []
    return [*no_bags, [0], [1], [LONGEST], [0, 0], [1, 1, 1], *drawn]


def laid_out(batch, rng):
    def lay_out(tensor):
        moved = rng.choice([torch.clone, transposed, sliced, offset])(tensor.detach())
        return moved.requires_grad_(tensor.requires_grad)

    return Batch(*map(lay_out, batch[:-1]), batch.offsets)


def lines_in(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


@pytest.fixture
def serve(use_runtime, arch, device, tmp_path):
    """Records a function's calls, prewarms them, and leaves a runtime that has those alone."""

    def record_and_prewarm(make_calls):
        manifest, kernels = tmp_path / "manifest.jsonl", tmp_path / "kernels"
        shared = os.environ["KILN_CACHE_DIR"]
        use_runtime(record=manifest)
        make_calls()
        use_runtime(cache_dir=kernels, cache_path=shared).prewarm(manifest, archs=arch)
        runtime = use_runtime(cache_dir="", cache_path=kernels, jit="off")
        runtime.load(manifest, device)
        return manifest

    return record_and_prewarm


@pytest.mark.parametrize("name", ALL)
def test_one_call_prewarms_any_lengths_and_layouts(device, serve, name):
    ours, exact = ALL[name]

    def theirs(b):
        # With a gradient, even if no row counts.
        return exact(b) if name == "argmin" else exact(b) + 0 * b.x.sum()

    serve(lambda: assert_right(ours, theirs, make_batch(device)))
    rng = random.Random(zlib.crc32(name.encode()))
    for lengths in lengths_for(name, rng):
        batch = make_batch(device, lengths)
        for each in (batch, laid_out(batch, rng), laid_out(batch, rng)):
            assert_right(ours, theirs, each)
    K.check_faults(device)
    assert kiln.get_runtime().counters().misses == 0


@pytest.mark.parametrize("recorded, served", [(3, 1), (1, 3)])
def test_a_padded_length_of_one_needs_no_line_of_its_own(device, serve, recorded, served):
    def check(length):
        offsets = torch.tensor([0, length, length + 1], device=device)
        x, a = (torch.randn(s, device=device) for s in ((length + 1, WIDTH), (2, length, WIDTH)))
        rows = torch.cat([a[0], a[1, :1]])
        assert torch.equal(packed.from_padded(a, offsets), rows)
        assert torch.equal(packed.pointwise("x + a", x=(x, offsets), a=a), x + rows)

    serve(lambda: check(recorded))
    check(served)


SHAPES = [(2, 3, WIDTH), (2, 1, WIDTH), (1, 3, WIDTH), (1, 1, WIDTH)]


@pytest.mark.parametrize("recorded", SHAPES, ids=str)
def test_the_gradient_of_a_dense_operand_is_served_at_any_extents(device, serve, recorded):
    def check(shape):
        lengths = [3, 2][: shape[0]]
        offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
        x = torch.randn(sum(lengths), WIDTH, device=device)
        a = torch.randn(shape, device=device, requires_grad=True)
        out = packed.pointwise("x * a", x=(x, offsets), a=a)
        rows = torch.cat([a.expand(-1, 3, -1)[b, :length] for b, length in enumerate(lengths)])
        gradients = [torch.autograd.grad(each, a, x.cos()) for each in (out, x * rows)]
        torch.testing.assert_close(*gradients)

    manifest = serve(lambda: check(recorded))
    assert "derivative" not in manifest.read_text()
    for shape in SHAPES:
        check(shape)


def test_a_dense_reduction_is_served_at_a_length_of_one(device, serve):
    def check(length):
        x, out = (
            torch.randn(4, length, WIDTH, device=device),
            torch.empty(4, 1, WIDTH, device=device),
        )
        arguments = {"inputs": {"x": x}, "dims": (1,), "outputs": {"out": out}}
        kiln.get_runtime().call("jagged_evaluate", expression="sum(x)", **arguments)
        torch.testing.assert_close(out, x.sum(1, keepdim=True))

    serve(lambda: check(5))
    check(1)


def test_widths_that_share_a_kernel_today_have_a_line_each(device, use_runtime, tmp_path):
    use_runtime(record=tmp_path / "manifest.jsonl")
    offsets = torch.tensor([0, 9], device=device)
    for width in (8, 16):
        x = torch.randn(9, 1, width, device=device)
        packed.softmax(x, offsets)
        packed.attention(x, x, x, offsets)
        packed.linear(x, offsets, x[:, 0])
    assert len(lines_in(tmp_path / "manifest.jsonl")) == 6


def test_lines_name_the_call_and_keep_its_largest_sizes(device, use_runtime, tmp_path):
    manifest = tmp_path / "manifest.jsonl"
    for batches in ([[1, 2], [40, 0, 60], [5]], [[7, 7]]):
        use_runtime(record=manifest)  # As another process would.
        for lengths in batches:
            b = make_batch(device, lengths, grad=False)
            packed.rms_norm(b.x, b.offsets, b.table[0], dim=-1)
            packed.embedding_bag(b.ids, b.offsets, b.table)
            packed.cross_entropy(b.x, b.offsets, b.ids, shift=1)
            packed.attention(*[b.x.view(-1, 2, 4)] * 3, b.offsets)
    lines = {line["op"]: line for line in lines_in(manifest) if not line.get("decode")}
    assert len(lines_in(manifest)) == len(lines) + 1 == 5
    assert lines["jagged_rms_norm"]["input"] == "fp32[3,j100,8]"
    assert "i:int64[3,j100,1]" in lines["jagged_embedding_bag"]["inputs"]
    assert lines["jagged_cross_entropy"]["typical_rows"] == 100
    attention = lines["jagged_attention"]
    assert [attention[key] for key in ("rows", "segments", "heads", "head_size")] == [100, 3, 2, 4]
    assert not any("expression" in line for line in lines.values())


@pytest.mark.parametrize("name", ["cross_entropy", "linear_cross_entropy"])
def test_a_jagged_loss_asks_for_one_line(device, arch, use_runtime, tmp_path, name):
    batch = make_batch(device, grad=False)
    use_runtime(cache_dir=tmp_path, jit="off")
    with pytest.raises(kiln.NotCachedError) as miss:
        CASES[name][0](batch)
    line = re.search("{.*}", str(miss.value))[0]
    use_runtime(cache_dir=tmp_path, cache_path=os.environ["KILN_CACHE_DIR"]).prewarm(
        line, archs=arch
    )
    use_runtime(cache_dir=tmp_path, jit="off")
    assert_right(*CASES[name], batch)


def test_an_option_at_its_neutral_value_is_served(device, arch, use_runtime, tmp_path):
    line = {"op": "cross_entropy", "classes": WIDTH, "dtype": "fp32", "label_smoothing": 0.0}
    runtime = use_runtime(cache_dir=tmp_path, jit="off")
    runtime.prewarm(line | {"rows": 19}, archs=arch)
    b = make_batch(device, grad=False)
    for loss in (K.cross_entropy, kiln.cross_entropy):
        actual = torch.as_tensor(loss(b.x, b.ids, label_smoothing=0.0))
        torch.testing.assert_close(actual, F.cross_entropy(b.x, b.ids))


def test_load_says_which_tuning_is_not_in_effect(device, use_runtime, tmp_path):
    line, table = {"op": "cross_entropy", "classes": 64, "rows": 4}, tmp_path / "table.json"
    kiln.tune(line, device=device, table=table, budget=1e-9)
    table.write_text(re.sub('"kernels":"[0-9a-f]+"', '"kernels":"earlier"', table.read_text()))
    with pytest.warns(kiln.TuningWarning, match="it is stale"):
        use_runtime(tuning=table).load(line, device)


def test_decode_and_a_small_workspace_are_tuned_apart(device, use_runtime, tmp_path):
    manifest, table = tmp_path / "manifest.jsonl", tmp_path / "table.json"
    use_runtime(record=manifest)
    keys, kv_offsets = (
        torch.randn(40, 1, 8, device=device),
        torch.tensor([0, 15, 40], device=device),
    )
    for offsets in (kv_offsets, torch.arange(3, device=device)):
        packed.attention(keys[: offsets[-1]], keys, keys, offsets, kv_offsets)
    x, weight = torch.randn(1100, 8, device=device), torch.randn(512, 8, device=device)
    for budget in (None, 1 << 20):
        target = torch.zeros(1100, dtype=torch.int64, device=device)
        K.linear_cross_entropy(x.requires_grad_(), weight, target, workspace_bytes=budget)

    lines = lines_in(manifest)
    assert [line.get("decode", line.get("workspace_bytes")) for line in lines] == [
        *(None, True),
        *(None, 1 << 20),
    ]
    for line in lines:
        rows = {"rows": line.pop("typical_rows")} if "typical_rows" in line else {}
        kiln.tune(line | rows, device=device, table=table, budget=1e-9)
    examples = [entry["example"] for entry in json.loads(table.read_text())["entries"]]
    assert [each["rows"] for each in examples] == [40, 2, 1100, 1100]
    assert (examples[1]["kv_rows"], examples[3]["workspace_bytes"]) == (40, 1 << 20)


TUNED = ["pointwise", "rms_norm", "contraction", "linear", "weighted_bag", "from_padded"]
TUNED += ["select_segments", "masked_select", "index_put", "attention_with_a_capture"]


@pytest.mark.parametrize("name", ALL if os.environ.get("KILN_TEST_FULL") else TUNED)
def test_every_recorded_line_is_timed(device, use_runtime, tmp_path, name):
    manifest = tmp_path / "manifest.jsonl"
    use_runtime(record=manifest)
    batch = make_batch(device, grad=name in ("linear", "masked_select"))
    ALL[name][0](batch)
    for line in lines_in(manifest):
        if line["op"] == "jagged_offsets":
            continue
        # A budget that is spent at once leaves one heat.
        table = tmp_path / "table.json"
        table.unlink(missing_ok=True)
        result = kiln.tune(line, device=device, table=table, budget=1e-9)[0]
        assert result.ending in ("unfinished", "default", "improved") and result.trials > 0, result
        (entry,) = json.loads(table.read_text())["entries"]
        assert entry["kiln_version"] == kiln.__version__ and entry["compiler"] and entry["date"]
        sizes = {key: line[key] for key in ("input", "inputs", "rows") if key in line}
        assert sizes.items() <= entry["example"].items()
