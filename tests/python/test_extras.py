"""What kiln.torch offers beyond PyTorch's arguments, and how it reports errors."""

import pytest
import torch
import torch.nn.functional as F

import kiln
import kiln.torch as K
import reference
from reference import CLASSES, FEATURES, ROWS, assert_agree, assert_loss, labels, leaf

pytestmark = pytest.mark.usefixtures("poisoned")


def through_logits(input, linear_weight, target, **options):
    return K.cross_entropy(input @ linear_weight.T, target, dim=-1, **options)


both_losses = pytest.mark.parametrize("loss", [through_logits, K.linear_cross_entropy])


@both_losses
@pytest.mark.parametrize("on_device", [False, True])
def test_options(device, loss, on_device):
    def theirs(input, weight, target, softcap, temperature, z_loss, valid_classes, divisor):
        z = softcap * torch.tanh(input @ weight[:valid_classes].T / softcap)
        z = z / (temperature[:, None] if on_device else temperature)
        penalty = z_loss * (z.logsumexp(-1)[target >= 0] ** 2).sum()
        return (F.cross_entropy(z, target, reduction="sum") + penalty) / divisor

    input, weight, _ = reference.linear_problem(device)
    options = {"softcap": 5, "temperature": 0.7, "z_loss": 0.01, "valid_classes": 40, "divisor": 7}
    if on_device:
        options |= {"temperature": torch.rand(ROWS, device=device) + 1, "divisor": torch.tensor(7)}
    assert_agree(loss, theirs, input, weight, labels(device, classes=40), **options)


@both_losses
def test_other_outputs(device, loss):
    input, weight, target = reference.linear_problem(device)
    target = target.clamp(min=0)
    given = torch.randint(CLASSES, (ROWS, 4), device=device)
    names = ("lse", "entropy", "given_log_probs", "top_log_probs", "top_classes", "argmax", "rank")
    results = loss(input, weight, target, returns=names, given_classes=given, top_k=3)

    z = input.double() @ weight.double().T
    log_p = z.log_softmax(-1)
    floats = z.logsumexp(-1), -(log_p.exp() * log_p).sum(-1), log_p.gather(1, given)
    for actual, expected in zip(results, (*floats, log_p.topk(3).values), strict=False):
        assert_loss(actual, expected)
    indices = z.topk(3).indices, z.argmax(-1), 1 + (z > z.gather(1, target[:, None])).sum(-1)
    torch.testing.assert_close(results[4:], indices)


def test_shift_with_gradients_of_lse_and_entropy(device):
    def ours(input, weight, target):
        names = ("loss", "lse", "entropy")
        options = {"reduction": "none", "shift": 1, "returns": names}
        return torch.stack(K.linear_cross_entropy(input, weight, target, **options))

    def theirs(input, weight, target):
        z, target = (input @ weight.T)[:, :-1], target[:, 1:]
        loss = F.cross_entropy(z.mT, target, reduction="none")
        entropy = -(z.softmax(-1) * z.log_softmax(-1)).sum(-1)
        return torch.stack([loss, z.logsumexp(-1), entropy]) * (target >= 0)

    input, weight = leaf(device, 3, 4, FEATURES), leaf(device, CLASSES, FEATURES)
    assert_agree(ours, theirs, input, weight, labels(device, 3, 4))


def test_lse_alone_has_a_gradient(device):
    def ours(input, weight):
        return K.linear_cross_entropy(input, weight, target, returns="lse")

    input, weight, target = reference.linear_problem(device)
    target = target.clamp(min=0)
    assert_agree(ours, lambda input, weight: (input @ weight.T).logsumexp(-1), input, weight)


@both_losses
def test_bad_target_is_nan_until_checked(device, loss):
    input, weight, target = reference.linear_problem(device)
    target[4] = CLASSES
    losses = loss(input, weight, target, reduction="none")
    assert losses.isnan().nonzero().tolist() == [[4]]
    with pytest.raises(kiln.BadDataError, match=f"target is {CLASSES} in row 4"):
        K.check_faults(device)
    K.check_faults(device)


@both_losses
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"reduction": "average"}, ValueError, "reduction is 'average', but must be 'mean', 'sum'"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing is 1.5, but must be from 0 to 1"),
        ({"softcap": "30"}, TypeError, "softcap must be a number, not str"),
        ({"temperature": "hot"}, TypeError, "temperature must be a number, not str"),
        ({"ignore_index": 2**70}, ValueError, "ignore_index is .*out of range"),
        ({"weight": [1.0]}, TypeError, "weight must be a tensor, not list"),
        ({"soft_cap": 30}, TypeError, "unexpected keyword argument 'soft_cap'"),
        ({"returns": "los"}, ValueError, "returns has 'los'"),
        ({"returns": "top_classes"}, ValueError, "top_k is needed"),
        ({"returns": "top_classes", "top_k": 10**12}, ValueError, "from 1 to 256"),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_bad_options(device, loss, options, error, message, grad):
    with pytest.raises(error, match=message), torch.set_grad_enabled(grad):
        loss(*reference.linear_problem(device), **options)


def test_modules_check_their_options_when_made():
    with pytest.raises(TypeError, match="unexpected keyword argument 'ignore_idx'"):
        K.CrossEntropyLoss(ignore_idx=3)
    for name, value in (("label_smoothing", 3), ("weight", torch.ones(3))):
        with pytest.raises(kiln.ArgumentError, match=name):
            K.LinearCrossEntropyLoss(FEATURES, CLASSES, **{name: value})


def test_bad_tensors(device):
    logits, target = reference.logits_problem(device)
    with pytest.raises(kiln.ArgumentError, match=r"target has shape \[11\], but must have"):
        K.cross_entropy(logits, target[1:])
    with pytest.raises(kiln.ArgumentError, match="logits has dtype fp64"):
        K.cross_entropy(logits.double(), target)
    with pytest.raises(kiln.ArgumentError, match="logits has shape"):
        K.cross_entropy(logits[0, 0], target[0])
    with pytest.raises(TypeError, match="target must be a tensor, not list"):
        K.cross_entropy(logits, [0] * ROWS)


@pytest.mark.parametrize("limit", [0, 100])
def test_workspace_below_the_minimum(device, limit):
    with pytest.raises(kiln.ArgumentError, match="needs at least"):
        K.linear_cross_entropy(*reference.linear_problem(device), workspace_bytes=limit)


def test_workspace_limit_is_not_an_allocation(device):
    problem = reference.linear_problem(device)
    loss = K.linear_cross_entropy(*problem, workspace_bytes=1 << 60)
    assert torch.equal(loss, K.linear_cross_entropy(*problem))
