"""Changing the import is the whole migration."""

import dataclasses
import inspect

import pytest
import torch
import torch.nn.functional as F

import kiln
import kiln.torch as K
import reference
from reference import CLASSES, FEATURES, ROWS, assert_agree, assert_loss, exact, labels, leaf

pytestmark = pytest.mark.usefixtures("poisoned")

needs_pytorchs_linear_loss = pytest.mark.skipif(
    not hasattr(F, "linear_cross_entropy"), reason="this PyTorch has no linear_cross_entropy"
)


@pytest.mark.parametrize(
    "name",
    [
        "cross_entropy",
        "CrossEntropyLoss",
        pytest.param("linear_cross_entropy", marks=needs_pytorchs_linear_loss),
        pytest.param("LinearCrossEntropyLoss", marks=needs_pytorchs_linear_loss),
        pytest.param("LinearCrossEntropyOptions", marks=needs_pytorchs_linear_loss),
    ],
)
def test_parameters_start_with_pytorchs(name):
    def parameters(owner):
        found = inspect.signature(getattr(owner, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    theirs = parameters(F if name.islower() else torch.nn)
    assert parameters(K)[: len(theirs)] == theirs


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_reductions_and_types(device, dtype, reduction):
    problem = reference.logits_problem(device, dtype)
    assert_agree(K.cross_entropy, F.cross_entropy, *problem, reduction=reduction)
    problem = reference.linear_problem(device, dtype)
    assert_agree(
        K.linear_cross_entropy, reference.linear_cross_entropy, *problem, reduction=reduction
    )


@pytest.mark.parametrize("positions", [(), (3,), (2, 3)])
@pytest.mark.parametrize("probabilities", [False, True])
def test_classes_are_on_axis_one(device, positions, probabilities):
    # As many rows as classes, so that a mistaken axis is no error.
    logits = leaf(device, CLASSES, CLASSES, *positions)
    target = labels(device, CLASSES, *positions)
    if probabilities:
        target = torch.randn_like(logits).softmax(1)
    options = {"weight": torch.rand(CLASSES, device=device), "label_smoothing": 0.1}
    assert_agree(K.cross_entropy, F.cross_entropy, logits, target, reduction="none", **options)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("transposed", [False, True])
def test_without_autograd(device, reduction, transposed):
    logits = torch.randn(CLASSES, CLASSES, device=device)
    logits = logits.T if transposed else logits
    target = labels(device, CLASSES).clamp(min=3)
    options = {"reduction": reduction, "ignore_index": 3, "label_smoothing": 0.2}
    expected = F.cross_entropy(logits.double(), target, **options)
    assert_loss(K.cross_entropy(logits, target, **options), expected)


def test_one_row(device):
    target = torch.tensor(3, device=device)
    assert_agree(K.cross_entropy, F.cross_entropy, leaf(device, CLASSES), target)
    input, weight = leaf(device, FEATURES), leaf(device, CLASSES, FEATURES)
    assert_agree(K.linear_cross_entropy, reference.linear_cross_entropy, input, weight, target)


def test_another_axis(device):
    def theirs(logits, target, dim):
        return F.cross_entropy(logits.movedim(dim, 1), target)

    assert_agree(K.cross_entropy, theirs, leaf(device, 3, 4, CLASSES), labels(device, 3, 4), dim=-1)


@pytest.mark.filterwarnings("ignore:size_average and reduce")
def test_positional_and_legacy_arguments(device):
    logits, target = reference.logits_problem(device)
    target = target.clamp(min=0)
    assert_agree(K.cross_entropy, F.cross_entropy, logits, target, None, False, 0)
    assert_agree(K.cross_entropy, F.cross_entropy, logits, target.to(torch.uint8), reduce=False)


def test_strided_operands(device):
    input, weight, _ = reference.linear_problem(device)
    target = labels(device, 2 * ROWS)[::2]
    options = {
        "linear_bias": leaf(device, 2 * CLASSES)[::2],
        "weight": torch.rand(2 * CLASSES, device=device)[::2],
    }
    transposed = [tensor.T.contiguous().T for tensor in (input, weight)]
    assert_agree(
        K.linear_cross_entropy, reference.linear_cross_entropy, *transposed, target, **options
    )


def test_lazily_negated_logits(device):
    logits = torch._neg_view(torch.randn(ROWS, CLASSES, device=device))
    target = labels(device)
    assert_loss(K.cross_entropy(logits, target), F.cross_entropy(logits.double(), target))


@pytest.mark.parametrize("rows", [0, ROWS])
def test_no_row_counts(device, rows):
    input, weight = leaf(device, rows, FEATURES), leaf(device, CLASSES, FEATURES)
    target = torch.full((rows,), -100, device=device)
    for loss in (
        K.linear_cross_entropy(input, weight, target),
        K.cross_entropy(input @ weight.T, target),
    ):
        assert loss.isnan()
        assert not any(grad.any() for grad in torch.autograd.grad(loss, (input, weight)))


def test_cross_entropy_module(device):
    weight = torch.rand(CLASSES, device=device)
    options = {"label_smoothing": 0.1, "reduction": "none"}
    ours = K.CrossEntropyLoss(torch.ones(CLASSES), **options).to(device)
    theirs = torch.nn.CrossEntropyLoss(weight, **options)
    ours.load_state_dict(theirs.state_dict())
    assert_agree(ours, theirs.double(), *reference.logits_problem(device))


@pytest.mark.parametrize("positions", [(), (2,)])
def test_linear_module(device, positions):
    module = K.LinearCrossEntropyLoss(
        FEATURES, CLASSES, out_features=positions, bias=True, device=device
    )
    weight, bias = exact(module.linear.weight), exact(module.linear.bias)
    input, target = leaf(device, ROWS, FEATURES), labels(device, ROWS, *positions)
    logits = F.linear(input.double(), weight, bias).view(ROWS, CLASSES, *positions)
    expected, actual = F.cross_entropy(logits, target), module(input, target)
    assert_loss(actual, expected)
    (actual + expected).backward()
    reference.assert_gradient(module.linear.weight.grad, weight.grad)
    reference.assert_gradient(module.linear.bias.grad, bias.grad)


@needs_pytorchs_linear_loss
def test_linear_module_loads_pytorchs_state(device):
    options = {"bias": True, "weight": torch.rand(CLASSES), "ignore_index": 3}
    theirs = torch.nn.LinearCrossEntropyLoss(FEATURES, CLASSES, **options).to(device)
    ours = K.LinearCrossEntropyLoss(FEATURES, CLASSES, **options).to(device)
    ours.load_state_dict(theirs.state_dict())
    ours.options = torch.nn.LinearCrossEntropyOptions(chunking_method="aspect_ratio:2")
    input, target = leaf(device, ROWS, FEATURES), labels(device).clamp(min=3)
    assert_agree(ours, theirs.double(), input, target)


@pytest.mark.parametrize(
    "options",
    [
        {"allow_retain_graph": True, "acc_policy": "compact", "acc_dtype": torch.float32},
        {"chunking_method": "aspect_ratio:2"},
        {"chunking_method": "aspect_ratio", "batch_chunk_size": 64},
        {"chunking_method": None, "batch_chunk_size": 7},
    ],
    ids=str,
)
def test_chunking_options(device, options):
    def ours(*problem):
        return K.linear_cross_entropy(*problem, options=K.LinearCrossEntropyOptions(**options))

    problem = leaf(device, 200, FEATURES), leaf(device, CLASSES, FEATURES), labels(device, 200)
    assert_agree(ours, reference.linear_cross_entropy, *problem)


@pytest.mark.parametrize(
    "change",
    [
        {"batch_chunk_size": 0},
        {"batch_chunk_size": 3},
        {"chunking_method": "aspect_ratio:0"},
        {"acc_policy": "fast"},
        {"acc_dtype": torch.float64},
    ],
    ids=str,
)
def test_bad_chunking_options(device, change):
    options = K.LinearCrossEntropyOptions(chunking_method="aspect_ratio")
    with pytest.raises(kiln.ArgumentError, match=next(iter(change))):
        options = dataclasses.replace(options, **change)
        K.linear_cross_entropy(*reference.linear_problem(device), options=options)
