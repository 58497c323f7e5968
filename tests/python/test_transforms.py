"""torch.compile, torch.export, vmap and torch.func."""

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

import kiln.torch as K
import reference
from kiln.torch import _exponentials
from reference import CLASSES, FEATURES, ROWS, assert_agree, assert_loss, exact, labels, leaf


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def both(logits_loss, linear_loss):
    def losses(input, weight, target):
        per_row = logits_loss(input @ weight.T, target, reduction="none")
        return per_row + linear_loss(input, weight, target) / 3

    return losses


ours = both(K.cross_entropy, K.linear_cross_entropy)
theirs = both(F.cross_entropy, reference.linear_cross_entropy)


def test_opcheck(device, monkeypatch):
    """Checks each operator with the arguments that the package really gives it."""
    # The kept exponentials have padding that nothing writes or reads, and opcheck compares it.
    allocate = _exponentials.allocate
    monkeypatch.setattr(_exponentials, "allocate", lambda arguments: allocate(arguments).zero_())
    input, weight, target = reference.linear_problem(device)
    with reference.Recorder() as recorder:
        ours(input, weight, target).sum().backward()
        K.linear_cross_entropy(input, weight, target, reduction="none").sum().backward()
    assert len({op for op, _ in recorder.calls}) == 4
    for op, args in recorder.calls:
        forward = "backward" not in op.name()
        copies = [
            arg.detach().requires_grad_(arg.requires_grad and forward)
            if isinstance(arg, torch.Tensor)
            else arg
            for arg in args
        ]
        torch.library.opcheck(op, copies)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_compile_whole_graph(device, backend):
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    assert_agree(compiled, theirs, *reference.linear_problem(device))


def test_compile_once_for_every_row_count(device):
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    weight = leaf(device, CLASSES, FEATURES)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (9, 12, 31):
            assert_agree(
                compiled, theirs, leaf(device, rows, FEATURES), weight, labels(device, rows)
            )


def test_compile_once_for_every_divisor(device):
    compiled = torch.compile(K.cross_entropy, fullgraph=True, dynamic=True, backend="aot_eager")
    logits, target = reference.logits_problem(device)
    total = F.cross_entropy(exact(logits), target, reduction="sum")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for divisor in (3, 4, 9):
            assert_loss(compiled(logits, target, divisor=divisor), total / divisor)


def test_compile_modules_and_extras(device):
    options = K.LinearCrossEntropyOptions(chunking_method="aspect_ratio", acc_dtype=torch.float32)
    head = K.LinearCrossEntropyLoss(FEATURES, CLASSES, options=options, device=device, shift=1)
    criterion = K.CrossEntropyLoss(inplace_backward=True, dim=-1)

    def step(input, target, count):
        logits = head.linear(input)
        loss, entropy = K.cross_entropy(logits.mT, target, returns=("loss", "entropy"))
        loss = loss + criterion(2 * logits, target) + entropy.detach().mean()
        return loss + checkpoint(head, input, target, divisor=count, use_reentrant=False)

    arguments = leaf(device, 3, 4, FEATURES), labels(device, 3, 4), torch.tensor(5, device=device)
    results = []
    for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        loss = function(*arguments)
        results.append((loss, *torch.autograd.grad(loss, (arguments[0], head.linear.weight))))
    torch.testing.assert_close(*results)


def test_a_compiled_linear_loss_needs_no_backward_call(device):
    """That would cost a fourth GEMM."""
    graphs = []
    backend = aot_autograd(fw_compiler=lambda g, _: graphs.append(g.code) or make_boxed_func(g))
    compiled = torch.compile(K.linear_cross_entropy, fullgraph=True, backend=backend)
    compiled(*reference.linear_problem(device)).backward()
    forward, backward = graphs
    assert "kiln" in forward and "kiln" not in backward


def test_compile_with_retain_graph(device):
    problem = reference.linear_problem(device)
    loss = torch.compile(K.linear_cross_entropy, fullgraph=True, backend="aot_eager")(*problem)
    first = torch.autograd.grad(3 * loss, problem[:2], retain_graph=True)
    torch.testing.assert_close(first, torch.autograd.grad(3 * loss, problem[:2]))


def test_export(device):
    module = K.LinearCrossEntropyLoss(FEATURES, CLASSES, device=device)
    example = torch.randn(ROWS, FEATURES, device=device), labels(device)
    program = torch.export.export(module, example).module()
    other = torch.randn(ROWS, FEATURES, device=device), labels(device)
    assert torch.equal(program(*other), module(*other))
    assert "grad_linear_weight" not in program.code


def test_meta_tensors():
    input, weight, target = (t.to("meta") for t in reference.linear_problem("cpu"))
    losses = ours(input, weight, target)
    assert (losses.shape, losses.device.type) == ((ROWS,), "meta")
    assert torch.autograd.grad(losses.sum(), weight)[0].shape == weight.shape
    with pytest.raises(ValueError, match="linear_weight is on meta, and not on cpu"):
        K.linear_cross_entropy(torch.zeros(ROWS, FEATURES), weight, labels("cpu"))


def test_compile_refuses_forward_mode(device):
    def derivative(logits):
        return torch.func.jvp(lambda z: K.cross_entropy(z, target), (logits,), (logits,))

    logits, target = reference.logits_problem(device)
    with pytest.raises(NotImplementedError, match="jvp|forward-mode"):
        torch.compile(derivative, backend="aot_eager")(logits.detach())


@pytest.mark.parametrize("axes", [(0, None, 0), (None, 2, None), (None, None, 1)], ids=str)
def test_vmap(device, axes):
    problems = [reference.linear_problem(device) for _ in range(3)]
    batch = [
        parts[0] if axis is None else torch.stack(parts, axis)
        for axis, parts in zip(axes, zip(*problems, strict=True), strict=True)
    ]
    assert_agree(torch.vmap(ours, axes), torch.vmap(theirs, axes), *batch)


def test_vmap_of_an_empty_batch(device):
    input, weight, target = reference.linear_problem(device)
    mapped = torch.vmap(K.linear_cross_entropy, (None, None, 0))
    assert mapped(input, weight, target.expand(0, -1), reduction="none").shape == (0, ROWS)


def test_compile_vmap(device):
    problem = leaf(device, 2, ROWS, FEATURES), leaf(device, CLASSES, FEATURES), labels(device)
    mapped = torch.compile(torch.vmap(ours, (0, None, None)), fullgraph=True, backend="aot_eager")
    assert_agree(mapped, torch.vmap(theirs, (0, None, None)), *problem)


def test_per_sample_gradients(device):
    def per_sample(losses, *problem):
        function = torch.func.grad_and_value(lambda *given: losses(*given).sum(), argnums=1)
        return torch.vmap(function, (0, None, 0))(*problem)

    problem = leaf(device, 3, ROWS, FEATURES), leaf(device, CLASSES, FEATURES)
    problem = *(tensor.detach() for tensor in problem), labels(device, 3, ROWS)
    actual, expected = per_sample(ours, *problem), per_sample(theirs, *map(exact, problem))
    reference.assert_gradient(actual[0], expected[0])
    assert_loss(actual[1], expected[1])


def test_jacobian(device):
    problem = [tensor.detach() for tensor in reference.linear_problem(device)]
    expected = torch.func.jacrev(theirs)(*map(exact, problem))
    reference.assert_gradient(torch.func.jacrev(ours)(*problem), expected)
