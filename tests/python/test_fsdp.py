import itertools

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

from processes import run_in_group
from reference import assert_loss

pytest.importorskip("transformers")

from kiln.transformers import use_kiln_loss  # noqa: E402
from models import assert_same_gradients, gradients_of, make_batch, make_model  # noqa: E402

# The model, and the modules beside its layers that are sharded on their own.
LAYOUTS = [
    ("llama", lambda model: []),
    ("gemma2", lambda model: []),  # Tied weights and a softcap.
    ("llama", lambda model: [model.lm_head]),
    ("llama", lambda model: [[model.model.norm, model.lm_head]]),
]


def check_sharded(mesh, kind, units, patch_first):
    model = make_model(kind, "cpu")
    if patch_first:
        use_kiln_loss(model)
    for unit in (*model.model.layers, *units(model), model):
        fully_shard(unit, mesh=mesh, reshard_after_forward=True)
    if not patch_first:
        use_kiln_loss(model)

    # Two steps of each rank's own data. FSDP sums over steps and averages over ranks.
    whole = make_model(kind, "cpu")
    for step, rank in itertools.product(range(2), range(mesh.size())):
        batch = make_batch("cpu", seed=2 * step + rank)
        expected = whole(**batch).loss
        (expected / mesh.size()).backward()
        if rank == dist.get_rank():
            actual = model(**batch)
            assert actual.logits is None
            assert_loss(actual.loss, expected)
            actual.loss.backward()
    gathered = {name: grad.full_tensor() for name, grad in gradients_of(model).items()}
    assert_same_gradients(gathered, gradients_of(whole))


def check_tensor_parallel(mesh):
    model, whole = (
        use_kiln_loss(make_model("llama", "cpu"), metrics=True),
        make_model("llama", "cpu"),
    )
    parallelize_module(model.lm_head, mesh, ColwiseParallel(output_layouts=Replicate()))
    actual, expected = model(**make_batch("cpu")), whole(**make_batch("cpu"))
    assert actual.logits is None
    assert_loss(actual.loss, expected.loss)
    (actual.loss + expected.loss).backward()
    gradients = gradients_of(model)
    gradients["lm_head.weight"] = gradients["lm_head.weight"].full_tensor()
    assert_same_gradients(gradients, gradients_of(whole))


def check_all():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layout, patch_first in itertools.product(LAYOUTS, (False, True)):
        check_sharded(mesh, *layout, patch_first)

    check_tensor_parallel(mesh)


def test_fsdp2_and_tensor_parallelism_in_two_processes(cpu):
    run_in_group(check_all, 2)
