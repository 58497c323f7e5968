"""The outputs that reinforcement learning and distillation from a teacher's best classes need."""

import functools

import pytest
import torch

import kiln
from kiln.torch import cross_entropy, linear_cross_entropy
from reference import CLASSES, ROWS, assert_agree, assert_loss, exact, linear_problem


def some_classes(device, count):
    """With padding, a repeat and a row that has nothing else."""
    classes = torch.randint(CLASSES, (ROWS, count), device=device)
    classes[:, 1] = classes[:, 0]
    classes[::2, -1] = classes[3] = -1
    return classes


def gather(log_p, classes):
    return log_p.gather(-1, classes.clamp(min=0)).where(classes >= 0, 0)


@pytest.mark.parametrize("compiled", [False, True])
def test_given_classes_have_a_gradient_with_no_target(device, poisoned, compiled):
    given = some_classes(device, 5)
    ours = functools.partial(
        linear_cross_entropy, target=None, given_classes=given, returns="given_log_probs"
    )
    if compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_agree(
        ours, lambda x, w: gather((x @ w.T).log_softmax(-1), given), *linear_problem(device)[:2]
    )


def test_a_student_that_matches_the_teachers_classes_gets_no_noise(device):
    """Each entry is p - q, which must not be a difference of two rounded values."""
    input, weight, _ = linear_problem(device, torch.bfloat16)
    every = torch.arange(CLASSES, device=device).expand(ROWS, -1)
    log_p = linear_cross_entropy(
        input, weight, None, given_classes=every, returns="given_log_probs"
    )
    (gradient,) = torch.autograd.grad(log_p, input, log_p.detach().exp())
    assert gradient.abs().max() < 1e-5


def test_cross_entropy_takes_padding_too(device):
    logits, given = torch.randn(ROWS, CLASSES, device=device), some_classes(device, 5)
    actual = cross_entropy(logits, None, given_classes=given, returns="given_log_probs")
    assert_loss(actual, gather(logits.double().log_softmax(-1), given))
    kiln.torch.check_faults(device)


def test_within_a_set(device, poisoned):
    input, weight, target = linear_problem(device)
    within = some_classes(device, 6)
    within[0, 2] = target[0]
    given = within[:, 2:]
    options = {"reduction": "none", "within_classes": within, "given_classes": given}

    def ours(x, w):
        names = ("loss", "entropy", "given_log_probs")
        return torch.column_stack(linear_cross_entropy(x, w, target, returns=names, **options))

    def theirs(x, w):
        logits, members = x @ w.T, torch.column_stack([within, target])
        in_set = (members[..., None] == torch.arange(CLASSES, device=device)).any(1)
        in_set[target < 0] = True
        log_p = logits.masked_fill(~in_set, -1e9).log_softmax(-1)
        entropy = torch.distributions.Categorical(logits=logits).entropy()
        columns = [-gather(log_p, target[:, None]), entropy, gather(log_p, given)]
        return torch.column_stack(columns) * (target >= 0)[:, None]

    assert_agree(ours, theirs, input, weight)


def test_an_empty_set_with_no_target_gives_zeros(device):
    sets = {
        "within_classes": some_classes(device, 6),
        "given_classes": some_classes(device, 5).abs(),
    }
    log_p = linear_cross_entropy(
        *linear_problem(device)[:2], None, returns="given_log_probs", **sets
    )
    assert not log_p[3].any() and log_p[2].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'reduction="none"'),
        ({"reduction": "none", "z_loss": 0.1}, "cannot be used with z_loss"),
        ({"reduction": "none", "returns": "given_log_probs"}, "given_classes is needed"),
    ],
)
def test_what_a_set_cannot_go_with(cpu, options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        linear_cross_entropy(*linear_problem(cpu), within_classes=some_classes(cpu, 3), **options)


@pytest.mark.parametrize(("softcap", "temperature"), [(3, 0.5), (30, 0.2)])  # The second is peaked.
def test_statistics_for_logs(device, poisoned, softcap, temperature):
    input, weight, target = linear_problem(device)
    names = ("mean_logit", "log_sum_sq_probs")
    mean, squares = linear_cross_entropy(
        input, weight, target, softcap=softcap, temperature=temperature, returns=names
    )
    z = softcap * (exact(input) @ exact(weight).T / softcap).tanh() / temperature
    assert_loss(mean, z.mean(-1) * (target >= 0))
    assert_loss(squares, z.softmax(-1).square().sum(-1).log() * (target >= 0))
    assert not (mean.requires_grad or squares.requires_grad)
