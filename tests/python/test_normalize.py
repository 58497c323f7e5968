import pytest
import torch
import torch.nn.functional as F

import kiln
import kiln.torch as kt
from reference import assert_gradient, exact, leaf

SHAPE = (3, 5, 24)

# Each takes a library, the input, the weight and the bias.
CALLS = {
    "softmax": lambda f, x, w, b, **k: f.softmax(x, -1, **k),
    "softmax_along_1": lambda f, x, w, b, **k: f.softmax(x, 1, **k),
    "log_softmax": lambda f, x, w, b, **k: f.log_softmax(x, 2, **k),
    "layer_norm": lambda f, x, w, b, **k: f.layer_norm(x, (24,), w[0], b[0], **k),
    "layer_norm_of_two_axes": lambda f, x, w, b, **k: f.layer_norm(x, (5, 24), None, b, 0.1, **k),
    "rms_norm": lambda f, x, w, b, **k: f.rms_norm(x, (24,), w[0], 1e-3, **k),
}


def problem(device):
    return [leaf(device, *shape) for shape in (SHAPE, SHAPE[1:], SHAPE[1:], SHAPE)]


def assert_agree(actual, expected, leaves, doubles, upstream):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_gradient(ours, theirs)
    found = torch.autograd.grad(actual, leaves, upstream, allow_unused=True)
    wide = [each.double() for each in upstream]
    answers = torch.autograd.grad(expected, doubles, wide, allow_unused=True)
    for gradient, answer in zip(found, answers, strict=True):
        assert (gradient is None) == (answer is None)
        if answer is not None:
            assert_gradient(gradient, answer)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_it_matches_pytorch(device, poisoned, name, residual, compiled):
    leaves = problem(device)
    doubles = list(map(exact, leaves))

    def ours(x, w, b, r):
        return CALLS[name](kt, x, w, b, residual=r) if residual else (CALLS[name](kt, x, w, b),)

    if compiled:
        torch.compiler.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    total = doubles[0] + doubles[3] if residual else doubles[0]
    expected = (CALLS[name](F, total, *doubles[1:3]), total)[: 1 + residual]
    # Autograd passes gradients that are transposed, or expanded.
    upstream = [torch.randn(SHAPE[::-1], device=device).permute(2, 1, 0)]
    upstream += [torch.randn(24, device=device).expand(SHAPE)] * residual
    assert_agree(ours(*leaves), expected, leaves, doubles, upstream)


def test_the_sum_alone_has_a_gradient(device):
    x, w, _, r = problem(device)
    total = kt.rms_norm(x, 24, w[0], residual=r)[1]
    assert all(each.eq(1).all() for each in torch.autograd.grad(total.sum(), (x, r)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "argument"), [("Softmax", 1), ("LogSoftmax", -1), ("LayerNorm", 24), ("RMSNorm", 24)]
)
def test_modules_stand_for_pytorchs(device, name, argument, dtype):
    ours, theirs = (getattr(each, name)(argument).to(device, dtype) for each in (kt, torch.nn))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x = 0.01 * torch.randn(SHAPE, device=device, dtype=dtype)
    torch.testing.assert_close(ours(x), theirs(x))
    with torch.autocast(device):
        assert ours(x).dtype == theirs(x).dtype


def test_edges_are_as_in_pytorch(device):
    masked = torch.tensor([[0, -torch.inf, 1], [-torch.inf] * 3, [torch.nan, 0, 0]], device=device)
    for x in (masked, masked[0, 0], masked[:0], masked[:, :0]):
        for function in ("softmax", "log_softmax"):
            actual, expected = (getattr(each, function)(x, -1) for each in (kt, torch))
            torch.testing.assert_close(actual, expected, equal_nan=True)
    weight = leaf(device, 3)
    assert torch.autograd.grad(kt.layer_norm(masked[:0], 3, weight).sum(), weight)[0].eq(0).all()
    with pytest.raises(
        kiln.ArgumentError, match=r"input has shape \[3, 3\], but must end in \[4\]"
    ):
        kt.rms_norm(masked, 4)


def test_a_recorded_call_is_served_at_any_rows_and_alignment(device, arch, use_runtime, tmp_path):
    def step(rows, skipped):
        x = leaf(device, rows, 24 + skipped)[:, skipped:]
        kt.rms_norm(x, 24, leaf(device, 24)).sum().backward()

    use_runtime(record=tmp_path / "calls.jsonl")
    step(4, 0)
    use_runtime(cache_dir=tmp_path / "cache").prewarm(tmp_path / "calls.jsonl", archs=arch)
    runtime = use_runtime(cache_dir="", cache_path=tmp_path / "cache", jit="off")
    for rows, skipped in ((0, 0), (1, 0), (200, 0), (40, 1)):
        step(rows, skipped)
    assert runtime.counters().misses == 0
