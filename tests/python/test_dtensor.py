"""Heads that are DTensors, in real processes."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.testing._internal.distributed.fake_pg import FakeStore

import kiln
import reference
from kiln.torch import linear_cross_entropy, linear_divergence
from processes import run_in_group
from reference import FEATURES, ROWS, assert_gradient, assert_loss, exact, labels, leaf

CLASSES = 51  # So that the shards differ in size.


def make_head():
    torch.manual_seed(0)
    return nn.Linear(FEATURES, CLASSES)


def batch_of(replica):
    torch.manual_seed(1 + replica)
    return leaf("cpu", ROWS, FEATURES), labels("cpu")


def check_step(head, replica=0, replicas=1, wrap=lambda input: input):
    """Each replica has its own rows, and the head's gradient is their average."""
    whole = make_head().double()
    for each in range(replicas):
        input, target = batch_of(each)
        double = exact(input)
        expected = reference.linear_cross_entropy(double, whole.weight, target, whole.bias)
        (expected / replicas).backward()
        if each == replica:
            loss = linear_cross_entropy(wrap(input), head.weight, target, linear_bias=head.bias)
            assert isinstance(loss, DTensor) == isinstance(wrap(input), DTensor)
            assert_loss(loss.to_local() if isinstance(loss, DTensor) else loss, expected)
            loss.backward()
            assert_gradient(input.grad, double.grad * replicas)
    for ours, theirs in zip(head.parameters(), whole.parameters(), strict=True):
        assert ours.grad.placements == ours.placements
        assert_gradient(ours.grad.full_tensor(), theirs.grad)


def check_tensor_parallel(mesh):
    check_step(parallelize_module(make_head(), mesh, ColwiseParallel()))
    for layout in (Replicate(), Shard(0)):
        head = parallelize_module(make_head(), mesh, ColwiseParallel())

        def wrap(input, layout=layout):
            return DTensor.from_local(input, mesh).redistribute(mesh, [layout])

        with reference.Recorder() as recorder:
            check_step(head, wrap=wrap)
        assert all(args[1].shape[0] < CLASSES for _, args in recorder.calls) and recorder.calls


def check_divergence(mesh):
    head, whole = fully_shard(make_head(), mesh=mesh), make_head()
    teacher = torch.randn(CLASSES, FEATURES)
    for rank in range(mesh.size()):
        input = batch_of(rank)[0]
        expected = linear_divergence(input, whole.weight, input, teacher)
        (expected / mesh.size()).backward()
        if rank == dist.get_rank():
            own = input, expected
    sharded = distribute_tensor(teacher, mesh, [Shard(0)])
    loss = linear_divergence(own[0], head.weight, own[0], sharded)
    assert_loss(loss, own[1])
    loss.backward()
    assert_gradient(head.weight.grad.full_tensor(), whole.weight.grad.double())


def check_errors(head, wrap, check):
    """The last rank fails at each stage in turn. All must raise, and then be in step again."""
    input, target = batch_of(0)
    is_culprit = dist.get_rank() == dist.get_world_size() - 1
    faults = {
        "workspace_bytes is 10": {"workspace_bytes": 10},
        "misspelt": {"misspelt": 1},
        "linear_bias must be one on its mesh": {"linear_bias": torch.zeros(CLASSES)},
    }
    for message, options in faults.items():
        with pytest.raises((kiln.Error, TypeError), match=message):
            linear_cross_entropy(
                wrap(input), head.weight, target, **(options if is_culprit else {})
            )
    for hidden in (input, input.detach()):
        loss = linear_cross_entropy(wrap(hidden), head.weight, target)
        if is_culprit:  # Its next call, which is the backward one, raises for this.
            kiln.torch.cross_entropy(torch.zeros(ROWS, reference.CLASSES), torch.full((ROWS,), -1))
        with pytest.raises(kiln.Error, match="target is -1"):
            loss.backward()
    head.zero_grad()
    check(head)


def check_mismatches(mesh):
    head = parallelize_module(make_head(), mesh, ColwiseParallel())
    input, target = (each[dist.get_rank() :] for each in batch_of(0))
    with pytest.raises(kiln.Error, match="is at a forward call with a summary of"):
        linear_cross_entropy(DTensor.from_local(input, mesh), head.weight, target)
    with pytest.raises(kiln.ArgumentError, match="linear_weight must be one too"):
        linear_cross_entropy(DTensor.from_local(input, mesh), make_head().weight, target)


def check_layout(head, replica, replicas, wrap):
    check = functools.partial(check_step, replica=replica, replicas=replicas, wrap=wrap)
    check(head)
    check_errors(head, wrap, check)


def check_one_dimension():
    mesh = init_device_mesh("cpu", (2,))
    check_tensor_parallel(mesh)
    check_mismatches(mesh)
    head = parallelize_module(make_head(), mesh, ColwiseParallel())
    check_layout(head, 0, 1, lambda x: DTensor.from_local(x, mesh))
    check_layout(fully_shard(make_head(), mesh=mesh), dist.get_rank(), 2, lambda x: x)
    check_divergence(mesh)


def check_two_dimensions():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
    head = parallelize_module(make_head(), mesh["model"], ColwiseParallel())
    fully_shard(head, mesh=mesh["data"])
    check_layout(
        head, mesh.get_local_rank("data"), 2, lambda x: DTensor.from_local(x, mesh["model"])
    )


def test_tensor_parallelism_or_fsdp2(cpu):
    run_in_group(check_one_dimension, 2)


def test_both_together(cpu):
    run_in_group(check_two_dimensions, 4)


def check_dry_run():
    dist.destroy_process_group()
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    shard = {"process_group": dist.group.WORLD, "class_start": 0, "valid_classes": 2 * CLASSES}
    assert (
        linear_cross_entropy(batch_of(0)[0], make_head().weight, labels("cpu"), **shard).ndim == 0
    )


def test_a_group_with_no_store(cpu):
    run_in_group(check_dry_run, 1)
