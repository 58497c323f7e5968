import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import kiln
import kiln.torch as K
import reference
from reference import CLASSES, FEATURES, assert_agree, assert_gradient, assert_loss, exact, leaf

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.fixture(params=["logits", "linear"])
def case(request, device):
    """Kiln's function, PyTorch's, the operands that have a gradient, and the target."""
    if request.param == "logits":
        *operands, target = reference.logits_problem(device)
        return K.cross_entropy, F.cross_entropy, operands, target
    *operands, target = reference.linear_problem(device)
    return K.linear_cross_entropy, reference.linear_cross_entropy, operands, target


def exact_gradients(theirs, operands, target, **options):
    doubles = list(map(exact, operands))
    return torch.autograd.grad(theirs(*doubles, target, **options).sum(), doubles)


def test_retain_graph_leaves_earlier_gradients_and_the_inputs(case):
    ours, theirs, operands, target = case
    before = [tensor.detach().clone() for tensor in operands]
    loss = ours(*operands, target)
    passes = {k: torch.autograd.grad(k * loss, operands, retain_graph=True) for k in (3, -2, 1)}
    for factor, gradients in passes.items():
        for pair in zip(gradients, exact_gradients(theirs, operands, target), strict=True):
            assert_gradient(pair[0], factor * pair[1])
    assert all(map(torch.equal, operands, before))
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_broadcast_upstream_gradient(case):
    ours, theirs, operands, target = case
    actual = torch.autograd.grad(ours(*operands, target, reduction="none").sum(), operands)
    for pair in zip(
        actual, exact_gradients(theirs, operands, target, reduction="sum"), strict=True
    ):
        assert_gradient(*pair)


def test_loss_may_be_changed_in_place(case):
    ours, theirs, operands, target = case
    assert_agree(lambda *a: ours(*a).div_(3), lambda *a: theirs(*a) / 3, *operands, target)


def test_changed_input_is_noticed(case):
    ours, _, operands, target = case
    loss = ours(*operands, target)
    with torch.no_grad():
        operands[0] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("trained", ["input", "weight", "bias"])
def test_frozen_operands(device, trained):
    input, weight, target = reference.linear_problem(device)
    operands = {"input": input, "weight": weight, "bias": leaf(device, CLASSES)}
    input, weight, bias = (t.requires_grad_(name == trained) for name, t in operands.items())
    functions = K.linear_cross_entropy, reference.linear_cross_entropy
    assert_agree(*functions, input, weight, target, linear_bias=bias)


def test_upstream_gradient_is_not_rounded_to_bf16(device):
    input, weight, target = reference.linear_problem(device, torch.bfloat16)
    weight = weight.detach()  # So the input's gradient is computed early, and scaled later.
    (once,) = torch.autograd.grad(K.linear_cross_entropy(input, weight, target), input)
    (third,) = torch.autograd.grad(K.linear_cross_entropy(input, weight, target) / 3, input)
    assert torch.equal(third, (once.float() * torch.tensor(1 / 3)).bfloat16())


@pytest.mark.parametrize("early", [False, True])
def test_early_gradients(case, early):
    ours, theirs, operands, target = case
    assert_agree(lambda *given: ours(*given, early_gradients=early), theirs, *operands, target)
    loss = ours(*operands, target, early_gradients=early)
    with reference.Recorder() as recorder:
        loss.backward()
    assert len(recorder.calls) == (0 if early else 1)


def test_inplace_backward(device):
    source, target = reference.logits_problem(device)
    (expected,) = exact_gradients(F.cross_entropy, [source], target)
    logits = source * 1
    loss = K.cross_entropy(logits, target, inplace_backward=True)
    assert torch.equal(logits, source)
    other_user = (logits**2).sum()
    (gradient,) = torch.autograd.grad(loss, logits, retain_graph=True)
    assert gradient.data_ptr() == logits.data_ptr()
    assert_gradient(gradient, expected)
    for stale in (loss, other_user):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            stale.backward()


def test_inplace_backward_spares_what_a_checkpoint_saved(device):
    def ours(logits, target):
        return K.cross_entropy(logits.tanh(), target, inplace_backward=True)

    assert_agree(
        lambda *problem: checkpoint(ours, *problem, use_reentrant=False),
        lambda logits, target: F.cross_entropy(logits.tanh(), target),
        *reference.logits_problem(device),
    )


@pytest.mark.parametrize("pack", [lambda x: x, torch.Tensor.detach], ids=["itself", "an alias"])
@pytest.mark.parametrize("saver", ["producer", "other user"])
def test_inplace_backward_spares_what_hooks_saved(device, pack, saver):
    def total(loss, source, target, **options):
        hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x)
        with hooks if saver == "producer" else contextlib.nullcontext():
            logits = source.tanh()
        with hooks if saver == "other user" else contextlib.nullcontext():
            penalty = logits.square().mean()
        return loss(logits.view(logits.shape), target, **options) + penalty

    assert_agree(
        lambda *problem: total(K.cross_entropy, *problem, inplace_backward=True),
        lambda *problem: total(F.cross_entropy, *problem),
        *reference.logits_problem(device),
    )


def test_inplace_backward_overwrites_a_view_but_never_a_leaf(device):
    source, target = reference.logits_problem(device)
    for logits, is_overwritten in ((source.tanh()[None].flatten(0, 1), True), (source, False)):
        loss = K.cross_entropy(logits, target, inplace_backward=True, dim=-1)
        (gradient,) = torch.autograd.grad(loss, logits)
        assert (gradient.data_ptr() == logits.data_ptr()) == is_overwritten


def test_inplace_backward_refuses_a_later_pass_through_hooks(device):
    source, target = reference.logits_problem(device)
    logits = source * 1
    loss = K.cross_entropy(logits, target, inplace_backward=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        other_user = logits.square().sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        other_user.backward()


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("is_observed", [False, True])
def test_ignored_rows_get_no_gradient_from_an_upstream_nan(case, early, is_observed):
    ours, _, operands, target = case
    with reference.Recorder() if is_observed else contextlib.nullcontext():
        loss = ours(*operands, torch.full_like(target, -100), early_gradients=early)
        gradients = torch.autograd.grad(loss.exp(), operands)
    assert loss.isnan() and not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["target", "weight", "temperature"])
def test_refuses_gradients_that_it_lacks(case, device, name):
    ours, _, operands, target = case
    shape = {"target": (len(target), CLASSES), "weight": (CLASSES,), "temperature": ()}[name]
    arguments = {"target": target, name: torch.rand(shape, device=device, requires_grad=True)}
    if len(operands) == 1 and name != "weight":
        (gradient,) = torch.autograd.grad(ours(*operands, **arguments), arguments[name])
        assert gradient.any()
        return
    with pytest.raises(kiln.ArgumentError, match=rf"pass {name}\.detach\(\)"):
        ours(*operands, **arguments)
    with torch.no_grad():
        assert ours(*operands, **arguments).isfinite()


def test_output_without_a_gradient_is_not_silently_constant(case):
    ours, theirs, operands, target = case
    loss, best = ours(*operands, target, returns=("loss", "top_log_probs"), top_k=3)
    with pytest.raises(NotImplementedError, match="top_log_probs has no gradient"):
        (loss + best.sum()).backward(retain_graph=True)
    actual = torch.autograd.grad(loss, operands)
    for pair in zip(actual, exact_gradients(theirs, operands, target), strict=True):
        assert_gradient(*pair)


def test_refuses_higher_and_forward_derivatives(case):
    ours, _, (first, *others), target = case
    (gradient,) = torch.autograd.grad(ours(first, *others, target), first, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (gradient * first).sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        dual = forward_ad.make_dual(first.detach(), torch.ones_like(first))
        ours(dual, *(tensor.detach() for tensor in others), target)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_and_the_random_generator(case, reentrant):
    ours, _, operands, target = case

    def step(first, *others):
        return ours(F.dropout(first, 0.3), *others, target)

    def run(function):
        torch.manual_seed(1)
        copies = [tensor.detach().requires_grad_() for tensor in operands]
        (2 * function(*copies)).backward()
        return [tensor.grad for tensor in copies], torch.rand(3, device=target.device)

    checkpointed = run(lambda *tensors: checkpoint(step, *tensors, use_reentrant=reentrant))
    torch.testing.assert_close(checkpointed, run(step), rtol=0, atol=0)
    # The loss draws nothing.
    assert torch.equal(checkpointed[1], run(lambda x, *_: F.dropout(x, 0.3).sum())[1])


def test_inference_mode(case):
    ours, theirs, operands, target = case
    with torch.inference_mode():
        assert_loss(ours(*operands, target), theirs(*map(exact, operands), target))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_master_weights(device, dtype):
    input, weight, target = reference.linear_problem(device)
    with torch.autocast(device, dtype):
        loss = K.linear_cross_entropy(input, weight, target)
    rounded = [input.to(dtype), weight.to(dtype)]
    assert_loss(loss, reference.linear_cross_entropy(*map(exact, rounded), target))
    loss.backward()
    expected = exact_gradients(reference.linear_cross_entropy, rounded, target)
    for tensor, answer in zip((input, weight), expected, strict=True):
        assert tensor.grad.dtype == torch.float32
        assert_gradient(tensor.grad, answer, dtype)


@pytest.mark.parametrize("linear", [False, True])
def test_grad_scaler(device, linear):
    """Without the scaler's factor, nearly all of these gradients would underflow in fp16."""
    rows, features, classes = (8192, 1024, 128256) if device == "cuda" else (12, FEATURES, CLASSES)
    divisor = 8192 if device == "cuda" else 2**22
    input = leaf(device, rows, features, dtype=torch.float16)
    weight = leaf(device, classes, features, dtype=torch.float16, scale=features**-0.5)
    target = reference.labels(device, rows, classes=classes)
    scaler = torch.amp.GradScaler(device)
    with torch.autocast(device, torch.float16):
        if linear:
            loss = K.linear_cross_entropy(input, weight, target, divisor=divisor)
        else:
            loss = K.cross_entropy(F.linear(input, weight), target, divisor=divisor)
    scaler.scale(loss).backward()

    # A block of rows at a time, since the whole in float64 would fill the GPU.
    doubles = exact(input), exact(weight)
    for block, classes in zip(doubles[0].split(512), target.split(512), strict=True):
        reference.linear_cross_entropy(block, doubles[1], classes, reduction="sum").backward()
    for tensor, answer in zip((input, weight), doubles, strict=True):
        assert_gradient(tensor.grad, answer.grad * scaler.get_scale() / divisor)


def test_grad_scaler_sees_overflow(device):
    input, weight, target = reference.linear_problem(device)
    optimizer = torch.optim.SGD([input, weight], lr=1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**30)
    before = weight.detach().clone()
    with torch.autocast(device, torch.float16):
        loss = K.linear_cross_entropy(input, weight, target)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert torch.equal(weight, before)
    assert scaler.get_scale() == 2.0**29
