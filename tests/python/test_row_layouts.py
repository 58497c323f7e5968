"""Cross entropy on other axes, at changing widths, with many top classes and learned targets."""

import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import cross_entropy, packed
from reference import assert_agree, exact, labels, leaf


@pytest.mark.parametrize("early_gradients", [True, False])
@pytest.mark.parametrize(
    ("shape", "dtype", "reduction"),
    [
        ((2, 21, 8, 8), torch.bfloat16, "mean"),
        ((2, 21, 7, 9), torch.float32, "none"),
        ((3, 2, 40), torch.float16, "sum"),
    ],
)
def test_classes_on_axis_1_stay_where_they_are(
    device, poisoned, shape, dtype, reduction, early_gradients
):
    logits = leaf(device, *shape, dtype=dtype)
    target = labels(device, shape[0], *shape[2:], classes=shape[1])
    options = {"weight": torch.rand(shape[1], device=device), "label_smoothing": 0.1}

    def ours(*arguments, **options):
        return cross_entropy(*arguments, **options, early_gradients=early_gradients)

    assert_agree(ours, F.cross_entropy, logits, target, reduction=reduction, **options)
    (gradient,) = torch.autograd.grad(ours(logits, target, reduction=reduction).sum(), logits)
    assert gradient.is_contiguous()


@pytest.mark.parametrize(("strided", "size"), [(False, 40), (True, 40), (True, 3), (True, 1)])
def test_one_line_serves_axis_1_at_any_size(device, arch, use_runtime, tmp_path, strided, size):
    line = {"op": "cross_entropy", "classes": 5, "dtype": "fp32", "grad": True, "strided": strided}
    lines = [line, {"op": "scale", "dtype": "fp32"}]
    use_runtime(cache_dir=tmp_path).prewarm(lines, archs=arch)
    use_runtime(cache_dir="", cache_path=tmp_path, jit="off")
    assert_agree(
        cross_entropy, F.cross_entropy, leaf(device, 2, 5, size), labels(device, 2, size, classes=5)
    )


def test_forty_widths_need_a_few_kernels_and_no_history(device, use_runtime):
    runtime = use_runtime(cache_dir="")
    problems = [(leaf(device, 4, n), labels(device, 4, classes=n)) for n in range(300, 500, 5)]
    losses = [cross_entropy(*each) for each in problems]
    assert runtime.counters().compiled <= 8
    use_runtime(cache_dir="")
    assert torch.equal(cross_entropy(*problems[-3]), losses[-3])


@pytest.mark.parametrize("classes", [300, 1000, 9000])
@pytest.mark.parametrize("k", [1, 40, 256])
def test_the_top_classes_are_exact_whatever_the_order_or_ties(device, classes, k):
    rising = torch.arange(classes, device=device).float()
    noise = torch.randn(classes, device=device)
    rows = [
        noise,
        rising,
        -rising,
        rising * 0,
        noise.round(),
        noise.where(rising % 97 == 0, -torch.inf),
    ]
    logits = torch.stack(rows).bfloat16()
    returns = "top_classes", "top_log_probs"
    found, log_probs = cross_entropy(logits, None, top_k=k, returns=returns)
    expected = logits.double().sort(descending=True, stable=True).indices[:, :k]
    assert torch.equal(found, expected)
    answers = logits.double().log_softmax(1).gather(1, expected)
    torch.testing.assert_close(log_probs.double(), answers, rtol=1e-5, atol=1e-5)


def scaled_loss(logits, target, temperature, softcap, z_loss, reduction, **options):
    z = softcap * (logits / softcap).tanh() / temperature[..., None]
    counts = torch.ones(len(z), device=z.device) if target.ndim > 1 else (target != -100).double()
    penalty = z_loss * z.logsumexp(1).square() * counts
    penalty = {"none": penalty, "sum": penalty.sum(), "mean": penalty.sum() / counts.sum()}
    return F.cross_entropy(z, target, reduction=reduction, **options) + penalty[reduction]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("soft", "rows"), [(False, ()), (True, (12,)), (True, ())])
def test_targets_and_temperatures_have_gradients(device, reduction, soft, rows):
    logits = leaf(device, 12, 50, scale=2)
    target = torch.rand(12, 50, device=device, requires_grad=True) if soft else labels(device)
    temperature = (0.5 + torch.rand(rows, device=device)).requires_grad_()
    options = {"softcap": 3.0, "z_loss": 0.01, "label_smoothing": 0.1, "reduction": reduction}
    weight = torch.rand(50, device=device)
    actual = cross_entropy(logits, target, weight, temperature=temperature, **options)
    doubles = list(map(exact, (logits, target, temperature)))
    expected = scaled_loss(*doubles, weight=weight.double(), **options)
    upstream = torch.randn_like(actual)
    leaves = [each for each in (logits, target, temperature) if each.requires_grad]
    answers = torch.autograd.grad(
        expected, [each for each in doubles if each.requires_grad], upstream
    )
    for gradient, answer in zip(
        torch.autograd.grad(actual, leaves, upstream), answers, strict=True
    ):
        torch.testing.assert_close(gradient.double(), answer, rtol=1e-4, atol=1e-5)


def test_a_jagged_loss_refuses_a_learned_temperature_at_once(device):
    logits, offsets = torch.randn(4, 8, device=device), torch.tensor([0, 4], device=device)
    temperature = torch.ones((), device=device, requires_grad=True)
    with pytest.raises(kiln.ArgumentError, match=r"pass temperature.detach\(\)"):
        packed.cross_entropy(logits, offsets, offsets.repeat(2), temperature=temperature)
