import functools

import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import linear_divergence
from reference import CLASSES, FEATURES, ROWS, assert_agree, assert_loss, exact, labels, leaf


def reference(
    input, weight, teacher_input, teacher_weight, beta=0.0, target=None, reduction="mean"
):
    log_p = (input @ weight.T).log_softmax(-1)
    log_q = (teacher_input @ teacher_weight.T).log_softmax(-1)
    kl = functools.partial(F.kl_div, reduction="none", log_target=True)
    if beta in (0, 1):
        terms = kl(log_q, log_p) if beta else kl(log_p, log_q)
    else:
        log_m = ((1 - beta) * log_p.exp() + beta * log_q.exp()).log()
        terms = beta * kl(log_m, log_q) + (1 - beta) * kl(log_m, log_p)
    counts = torch.ones_like(terms[:, 0]) if target is None else target != -100
    rows = terms.sum(-1) * counts
    return {"none": rows, "sum": rows.sum(), "mean": rows.sum() / counts.sum()}[reduction]


def problem(device, dtype=torch.float32):
    student = (
        leaf(device, ROWS, FEATURES, dtype=dtype),
        leaf(device, CLASSES, FEATURES, dtype=dtype, scale=0.5),
    )
    teacher = leaf(device, ROWS, 24, dtype=dtype), leaf(device, CLASSES, 24, dtype=dtype, scale=0.4)
    return *student, *(each.detach() for each in teacher)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("reduction", "dtype"), [("mean", torch.float32), ("none", torch.bfloat16)]
)
def test_loss_and_gradients(device, poisoned, beta, reduction, dtype):
    options = {"beta": beta, "target": labels(device), "reduction": reduction}
    assert_agree(linear_divergence, reference, *problem(device, dtype), **options)


@pytest.mark.parametrize("mib", [None, 1800, 300])
def test_a_real_vocabulary_in_blocks_and_parts(cuda, poisoned, mib):
    rows, classes = 2300, 131073
    student = (
        leaf(cuda, rows, 64, dtype=torch.bfloat16),
        leaf(cuda, classes, 64, dtype=torch.bfloat16, scale=0.3),
    )
    teacher = [each.detach().roll(1, 0) for each in student]
    target = torch.where(torch.rand(rows, device=cuda) < 0.3, -100, 0)
    ours = functools.partial(linear_divergence, workspace_bytes=mib and mib << 20)
    assert_agree(ours, reference, *student, *teacher, beta=0.5, target=target)


def test_compiles(device):
    compiled = torch.compile(linear_divergence, fullgraph=True, backend="aot_eager")
    assert_agree(compiled, reference, *problem(device), beta=0.5, target=labels(device))


def test_any_strides_and_a_second_backward_pass(device):
    input, weight, teacher_input, teacher_weight = problem(device)
    operands = input, weight, teacher_input[:1].expand(ROWS, -1), teacher_weight.T.contiguous().T
    loss = linear_divergence(*operands, target=(target := labels(device)))
    assert_loss(loss, reference(*map(exact, operands), target=target))
    first, second = (torch.autograd.grad(loss, input, retain_graph=True)[0] for _ in range(2))
    torch.testing.assert_close(first, second)


def test_only_the_students_loss_has_a_gradient(device):
    operands = [each.requires_grad_() for each in problem(device)]
    loss, entropy = linear_divergence(*operands, returns=("loss", "entropy"))
    logits = exact(operands[0]) @ exact(operands[1]).T
    assert_loss(entropy, torch.distributions.Categorical(logits=logits).entropy())
    assert not entropy.requires_grad
    loss.backward()
    assert [each.grad is not None for each in operands] == [True, True, False, False]


def test_reverse_kl_in_fp16_from_a_teacher_with_a_finite_mask(device):
    input, weight, *teacher = problem(device, torch.float16)
    mask = torch.zeros(CLASSES, device=device).index_fill(0, torch.arange(10, device=device), -1e4)
    masked = (
        torch.cat([teacher[0], torch.ones_like(teacher[0][:, :1])], 1),
        torch.column_stack([teacher[1], mask]),
    )
    assert_agree(
        lambda x, w: linear_divergence(x, w, *teacher, beta=1, teacher_linear_bias=mask),
        lambda x, w: reference(x, w, *map(exact, masked), beta=1),
        input,
        weight,
    )


def test_plain_arrays(cpu):
    operands = [each.detach() for each in problem(cpu)]
    loss = kiln.linear_divergence(*(each.numpy() for each in operands), beta=1)
    assert_loss(torch.as_tensor(loss), reference(*map(exact, operands), beta=1))


def test_bad_arguments(cpu):
    with pytest.raises(TypeError, match="unexpected keyword argument 'z_loss'"):
        linear_divergence(*problem(cpu), z_loss=1)
    with pytest.raises(TypeError, match="teacher_input must be a tensor"):
        linear_divergence(*problem(cpu)[:2], None, None)
    with pytest.raises(kiln.ArgumentError, match="workspace_bytes is 10, but"):
        linear_divergence(*problem(cpu), workspace_bytes=10)
