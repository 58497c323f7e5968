import pytest
import torch

import kiln
import reference
from kiln.torch import linear_cross_entropy
from reference import FEATURES, ROWS, assert_gradient, assert_loss, exact, labels, leaf

CLASSES = 1000
UNLIKELY = slice(100, None)


@pytest.mark.parametrize(
    "options", [{}, {"early_gradients": False}, {"exact_grad_linear_weight": True}], ids=str
)
def test_unlikely_classes_are_dropped_and_reported(device, poisoned, options):
    input = leaf(device, ROWS, FEATURES, dtype=torch.bfloat16)
    classifier = leaf(device, CLASSES, FEATURES, dtype=torch.bfloat16, scale=0.25)
    with torch.no_grad():
        input[:, 0] = 4
        classifier[UNLIKELY, 0] = -4
    target = labels(device, classes=UNLIKELY.start)
    report = torch.empty(2, device=device)
    loss = linear_cross_entropy(
        input, classifier, target, filter_eps="auto", filter_report=report, **options
    )
    loss.backward()

    doubles = exact(input), exact(classifier)
    expected = reference.linear_cross_entropy(*doubles, target)
    expected.backward()
    assert_loss(loss, expected)
    assert_gradient(input.grad, doubles[0].grad)
    assert_gradient(classifier.grad, doubles[1].grad)

    p = (doubles[0] @ doubles[1].T).softmax(1)[target >= 0].mean(0)
    is_dropped = ~classifier.grad.any(1)
    assert is_dropped.any() == ("exact_grad_linear_weight" not in options)
    kept, mass = report.tolist()
    assert 0 < kept <= 0.5
    assert 0.999 * p[is_dropped].sum() <= mass <= p[UNLIKELY].sum()


@pytest.mark.parametrize("filter_eps", ["high", -1, 2, True])
def test_a_bad_threshold_is_refused(device, filter_eps):
    with pytest.raises(kiln.ArgumentError, match="filter_eps is .*, but must be from 0 to 1"):
        linear_cross_entropy(*reference.linear_problem(device), filter_eps=filter_eps)


def test_the_report_reaches_the_callers_tensor_past_hooks_and_changes(device):
    report = torch.full((2,), -7.0, device=device)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        loss = linear_cross_entropy(
            *reference.linear_problem(device),
            filter_eps="auto",
            filter_report=report,
            batch_invariant=True,
        )
    report *= 2
    loss.backward()
    assert report.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter_eps": "auto", "label_smoothing": 0.1}, "no label_smoothing"),
        ({"filter_report": torch.empty(2)}, "filter_eps must be too"),
    ],
)
def test_a_conflict_is_refused_before_the_backward_pass(cpu, options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        linear_cross_entropy(*reference.linear_problem(cpu), reduction="none", **options)
