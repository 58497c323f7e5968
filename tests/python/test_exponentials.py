"""What the linear loss keeps from its forward call for its backward pass, and its GEMMs' routes."""

import pytest
import torch
import torch.nn.functional as F

import kiln
from kiln.torch import linear_cross_entropy, packed
from kiln.torch._exponentials import _least_workspace

ROWS, FEATURES, CLASSES = 200, 32, 900


def head(device, dtype=torch.bfloat16, rows=ROWS, classes=CLASSES):
    input = torch.randn(rows, FEATURES, device=device).to(dtype).requires_grad_()
    weight = (torch.randn(classes, FEATURES, device=device) / 3).to(dtype).requires_grad_()
    target = torch.randint(classes, (rows,), device=device)
    target[::7] = -100
    return input, weight, target


def kept_bytes(call):
    """The largest fp32 vector that the call saves, and its result."""
    sizes = [0]

    def pack(tensor):
        if tensor.ndim == 1 and tensor.dtype == torch.float32:
            sizes.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = call()
    return max(sizes), result


def exact(input, weight, target, upstream):
    input, weight = (each.detach().double().requires_grad_() for each in (input, weight))
    log_p = (input @ weight.T).log_softmax(-1)
    entropy = -(log_p.exp() * log_p).sum(-1) * (target != -100)
    outputs = [F.nll_loss(log_p, target, reduction="none"), entropy][: len(upstream)]
    return torch.autograd.grad(outputs, (input, weight), [each.double() for each in upstream])


def assert_near(actual, expected, limit=3.5e-3):
    for ours, right in zip(actual, expected, strict=True):
        assert (ours.double() - right).norm() < limit * right.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("outputs", [1, 2])
def test_each_backward_pass_is_right(device, poisoned, dtype, outputs):
    input, weight, target = head(device, dtype)
    size, results = kept_bytes(
        lambda: linear_cross_entropy(
            input, weight, target, reduction="none", returns=("loss", "entropy")
        )
    )
    assert 2 * ROWS * CLASSES <= size <= 3 * ROWS * CLASSES
    for _ in range(2):
        upstream = list(torch.randn(outputs, ROWS, device=device))
        actual = torch.autograd.grad(
            results[:outputs], (input, weight), upstream, retain_graph=True
        )
        limit = 3.5e-3 if dtype == torch.bfloat16 else 5e-4
        assert_near(actual, exact(input, weight, target, upstream), limit)


def test_the_backward_pass_reads_them_and_not_the_logits(device):
    """A classifier that is changed behind autograd's back shows which."""
    input, weight, target = head(device)
    upstream = torch.randn(ROWS, device=device)
    expected = exact(input, weight, target, [upstream])[1]
    loss = linear_cross_entropy(input, weight, target, reduction="none")
    weight.data[torch.isin(torch.arange(CLASSES, device=device), target, invert=True)] = 0
    assert_near(torch.autograd.grad(loss, weight, upstream), [expected])


@pytest.mark.parametrize(
    "options", [{"early_gradients": False}, {"filter_eps": 0.0}, {"workspace_bytes": 1 << 19}]
)
def test_nothing_is_kept_if_it_is_not_wanted_or_cannot_fit(device, options):
    input, weight, target = head(device)
    call = lambda: linear_cross_entropy(input, weight, target, reduction="none", **options)  # noqa: E731
    assert kept_bytes(call)[0] < 2 * CLASSES


def test_a_budget_covers_what_is_kept_and_both_calls(cuda):
    input, weight, target = head(cuda, rows=4096, classes=50000)
    upstream = torch.randn(4096, device=cuda)
    expected = exact(input, weight, target, [upstream])
    for mib in (16, 200, 400, 700):
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        size, loss = kept_bytes(
            lambda mib=mib: linear_cross_entropy(
                input, weight, target, reduction="none", workspace_bytes=mib << 20
            )
        )
        actual = torch.autograd.grad(loss, (input, weight), upstream)
        # The gradients take 4 MiB, and the allocator rounds up.
        assert torch.cuda.max_memory_allocated() - before <= (mib + 8) << 20
        assert (size > 1 << 20) == (mib > 16)
        assert_near(actual, expected)


def test_some_rows_are_kept_in_a_small_budget(device):
    input, weight, target = head(device, rows=2500, classes=6000)
    upstream = torch.randn(2500, device=device)
    arguments = {"input": input, "linear_weight": weight}
    budget = _least_workspace(arguments, 2560) + 1300 * 2 * 6000
    size, loss = kept_bytes(
        lambda: linear_cross_entropy(
            input, weight, target, reduction="none", workspace_bytes=budget
        )
    )
    assert 1000 * 2 * 6000 < size < 1300 * 2 * 6000
    actual = torch.autograd.grad(loss, (input, weight), upstream)
    assert_near(actual, exact(input, weight, target, [upstream]))


@pytest.mark.parametrize("gemm", ["portable", "cublas"])
def test_a_runtime_chooses_its_route(device, use_runtime, gemm):
    input, weight, target = head(device)
    use_runtime(gemm=gemm)
    actual = torch.autograd.grad(linear_cross_entropy(input, weight, target), (input, weight))
    upstream = torch.ones(ROWS, device=device) / (target != -100).sum()
    assert_near(actual, exact(input, weight, target, [upstream]))
    with pytest.raises(kiln.ArgumentError, match=r"KILN_GEMM.*cublass.*auto, portable"):
        kiln.Runtime(gemm="cublass")


def test_fp32_is_rounded_to_tf32_only_if_pytorch_allows_it(cuda):
    input, weight = torch.randn(2048, 256, device=cuda), torch.randn(512, 256, device=cuda) / 8
    offsets = torch.tensor([0, 1000, 2048], device=cuda)
    logits = input.double() @ weight.double().T

    def errors():
        lse = linear_cross_entropy(input, weight, None, returns="lse")
        pairs = (lse, logits.logsumexp(1)), (packed.linear(input, offsets, weight), logits)
        return [(ours - right).abs().max().item() for ours, right in pairs]

    assert max(errors()) < 2e-5
    torch.set_float32_matmul_precision("high")
    try:
        assert all(1e-4 < error < 2e-2 for error in errors())
    finally:
        torch.set_float32_matmul_precision("highest")


def test_cublas_can_start_inside_a_graphs_capture(cuda, use_runtime):
    input, weight, target = (each.detach() for each in head(cuda))
    use_runtime(gemm="cublas")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = linear_cross_entropy(input, weight, target)
    input.mul_(2)
    graph.replay()
    expected = F.cross_entropy(input.double() @ weight.double().T, target)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("gemm", ["auto", "portable"])
def test_other_work_on_the_gpu_changes_no_bit(cuda, use_runtime, gemm):
    use_runtime(gemm=gemm)
    input = torch.randn(3000, 1024, device=cuda).bfloat16().requires_grad_()
    weight = (torch.randn(40000, 1024, device=cuda) / 16).bfloat16().requires_grad_()
    target = torch.randint(40000, (3000,), device=cuda)
    offsets = torch.tensor([0, 1000, 3000], device=cuda)

    def results():
        loss = linear_cross_entropy(input, weight, target)
        product = packed.linear(input, offsets, weight[:4096])
        gradients = torch.autograd.grad(loss + product.float().square().mean(), (input, weight))
        return [loss, product, *gradients]

    alone = results()
    other, stream = torch.randn(256, 1 << 17, device=cuda), torch.cuda.Stream()
    for _ in range(3):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(20):
                other[:8].sort()
                torch.cuda._sleep(100_000)
                other @ other.T
        assert all(map(torch.equal, results(), alone))
    stream.synchronize()
