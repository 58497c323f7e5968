"""Streams, graphs and memory."""

import pytest
import torch
import torch.nn.functional as F

import kiln
import kiln.torch as K
import reference
from reference import assert_gradient, assert_loss, exact, leaf

MIB = 1 << 20


def step(input, weight, target):
    loss = K.linear_cross_entropy(input, weight, target) + K.cross_entropy(input @ weight.T, target)
    return loss, *torch.autograd.grad(loss / 4, (input, weight))


def assert_step(results, input, weight, target):
    input, weight = exact(input), exact(weight)
    loss = 2 * F.cross_entropy(input @ weight.T, target)
    assert_loss(results[0], loss)
    for pair in zip(results[1:], torch.autograd.grad(loss / 4, (input, weight)), strict=True):
        assert_gradient(*pair)


def test_runs_on_the_current_stream_and_never_waits(cuda):
    step(*reference.linear_problem(cuda))
    with torch.cuda.stream(torch.cuda.Stream()):
        input, weight, target = reference.linear_problem(cuda)
        step(input * 2, weight, target)  # So that nothing below has to load or allocate.
        torch.cuda._sleep(1 << 30)
        late = input * 3
        results = step(late, weight, target)
        assert not torch.cuda.current_stream().query()
        assert_step(results, late, weight, target)


def test_graph_replays_with_new_data(cuda):
    with torch.cuda.stream(torch.cuda.Stream()):
        problem = reference.linear_problem(cuda)
        # cuBLAS needs a call on each thread before capture, and Kiln does not.
        torch.autograd.grad((problem[0] @ problem[1].T).square().sum(), problem[:2])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    shared = kiln.get_runtime()
    kiln.set_runtime(kiln.Runtime())
    try:
        with torch.cuda.graph(graph):
            results = step(*problem)
    finally:
        kiln.set_runtime(shared)
    for _ in range(2):
        for tensor, new in zip(problem, reference.linear_problem(cuda), strict=True):
            tensor.detach().copy_(new.detach())
        graph.replay()
        assert_step(results, *problem)


def test_compile_with_graphs(cuda):
    compiled = torch.compile(K.linear_cross_entropy, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        problem = reference.linear_problem(cuda)
        reference.assert_agree(compiled, reference.linear_cross_entropy, *problem)


@pytest.fixture
def large(cuda):
    input = leaf(cuda, 4096, 256, dtype=torch.bfloat16)
    weight = leaf(cuda, 65536, 256, dtype=torch.bfloat16, scale=0.1)
    return input, weight, reference.labels(cuda, 4096, classes=65536)


def test_scratch_is_pytorchs_and_within_its_limit(large):
    input, weight, target = large
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    K.linear_cross_entropy(input, weight, target, workspace_bytes=64 * MIB).backward()
    # No copy of a gradient is made on its way to `.grad`, and nothing else stays.
    gradients = input.nbytes + weight.nbytes
    assert torch.cuda.memory_allocated() - before <= gradients + MIB
    assert 8 * MIB <= torch.cuda.max_memory_allocated() - before - gradients <= 65 * MIB


def test_out_of_memory_is_pytorchs_error(large):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 100 * MIB
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
            K.linear_cross_entropy(*large)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_tensors_on_two_devices(cuda):
    logits, target = reference.logits_problem(cuda)
    with pytest.raises(kiln.ArgumentError, match="target is on the host, but must be on cuda:0"):
        K.cross_entropy(logits, target.cpu())


def late(tensor):
    """The same values, written behind a long kernel on the current stream."""
    result = torch.zeros_like(tensor)
    torch.cuda.synchronize()
    torch.cuda._sleep(1 << 28)
    return result.copy_(tensor)


def test_a_call_on_another_stream_follows_and_precedes_the_current_one(cuda):
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    expected = kiln.cross_entropy(logits, target)
    current, other = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(current):
        loss = kiln.cross_entropy(late(logits), target, stream=other.cuda_stream)
        assert not other.query()
        torch.cuda.synchronize()
        assert loss == expected

        with torch.cuda.stream(other):
            torch.cuda._sleep(1 << 28)
        loss = kiln.cross_entropy(logits, target, stream=other.cuda_stream)
        logits.zero_()
        assert loss == expected


def test_arrays_of_two_libraries_are_each_waited_for(cuda):
    cupy = pytest.importorskip("cupy")
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    expected = kiln.cross_entropy(logits, target).item()
    theirs = cupy.from_dlpack(logits)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        kiln.cross_entropy(theirs, target)
        assert kiln.cross_entropy(theirs, late(target)).item() == expected


def test_another_stream_may_be_capturing(cuda):
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    expected = kiln.cross_entropy(logits, target)
    loss, graph, capturing = torch.zeros_like(expected), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=capturing), torch.cuda.stream(torch.cuda.default_stream()):
        kiln.cross_entropy(logits, target, loss=loss, stream=capturing.cuda_stream)
    graph.replay()
    assert loss == expected


def test_a_call_on_a_side_stream_joins_the_capture(cuda):
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    expected = kiln.cross_entropy(logits * 2, target)
    loss, graph, side = torch.zeros_like(expected), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        kiln.cross_entropy(logits * 2, target, loss=loss, stream=side.cuda_stream)
    loss.zero_()
    graph.replay()
    assert loss == expected


def test_looking_for_faults_never_waits(cuda):
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    K.cross_entropy(logits, target)
    K.cross_entropy(logits, late(torch.full_like(target, -1)))
    K.cross_entropy(logits, target)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    with pytest.raises(kiln.BadDataError, match="target is -1"):
        K.cross_entropy(logits, target)


def test_a_fault_keeps_until_a_graph_is_captured_and_a_replay_reports_too(cuda):
    logits, target = (each.detach() for each in reference.logits_problem(cuda))
    K.cross_entropy(logits, torch.full_like(target, -1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        K.cross_entropy(logits, target)
    for label in (-1, -2, -3):
        with pytest.raises(kiln.BadDataError, match=f"target is {label}"):
            K.cross_entropy(logits, target)
        target.fill_(label - 1 if label > -3 else 0)
        graph.replay()
        torch.cuda.synchronize()
    K.check_faults()
