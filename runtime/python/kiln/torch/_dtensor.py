"""The linear loss with a head that is a DTensor, as under tensor parallelism or FSDP2.

Placements alone cannot tell those apart: both shard the classes. The input can. Along a dimension
of its own mesh, the ranks compute one loss together, and each keeps its classes. Along any other
they may have different rows, so the head is gathered and its gradient averaged, as FSDP does.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from kiln._errors import ArgumentError
from kiln._loss_outputs import names_in
from kiln.torch._roll_call import together
from kiln.torch._schema import Arguments, Results

# Importing it takes most of a second, and there is no DTensor until somebody has.
_MODULE = "torch.distributed.tensor"

# The private keyword for the groups that will average a gathered head's gradient.
PEERS = "_peers"

_NEED_ALL_CLASSES = ("rank", "mean_logit", "log_sum_sq_probs")


def is_dtensor(value: object) -> bool:
    return type(value) is not Tensor and hasattr(value, "device_mesh")


def local(tensor: Any) -> Any:
    """The whole of a tensor, as a plain one."""
    return tensor.full_tensor() if is_dtensor(tensor) else tensor


def gathered(parameter: Any) -> Any:
    """The whole of a parameter, for rows that are this rank's own."""
    if not is_dtensor(parameter):
        return parameter
    average = sys.modules[_MODULE].Partial("avg")
    return parameter.full_tensor(grad_placements=[average] * parameter.device_mesh.ndim)


def groups_of(*tensors: Any) -> list[Any]:
    """Those whose ranks would wait for one that failed. A compiled graph has no roll calls."""
    meshes = [tensor.device_mesh for tensor in tensors if is_dtensor(tensor)]
    return meshes[0].get_all_groups() if meshes and not torch.compiler.is_compiling() else []


def stage(groups: list[Any], intent: str) -> contextlib.AbstractContextManager[None]:
    return together(groups, intent) if groups else contextlib.nullcontext()


def on_local_tensors(loss: Callable[..., Results], rest: Arguments) -> Results:
    """Calls `loss` with plain tensors. The results are replicated on the input's mesh, if any."""
    api: Any = sys.modules[_MODULE]
    input, weight, bias = map(rest.pop, ("input", "linear_weight", "linear_bias"))
    groups = groups_of(weight, input)
    with stage(groups, "gathering a head"):
        _check(weight, bias, rest)
        mesh = weight.device_mesh
        shared = _dimensions_of(input.device_mesh, mesh) if is_dtensor(input) else []
        split = next((i for i in shared if _can_split(weight, i, rest)), None)
    rest = {name: local(value) for name, value in rest.items()}

    layout = [api.Replicate()] * mesh.ndim
    gradient = [api.Replicate() if i in shared else api.Partial("avg") for i in range(mesh.ndim)]
    if split is not None:
        layout[split] = gradient[split] = api.Shard(0)
        rest["process_group"] = mesh.get_group(split)
        rest["class_start"] = mesh.get_local_rank(split) * _shard_size(weight, split)
        rest["valid_classes"] = rest.get("valid_classes") or weight.shape[0]

    def own_part(parameter: Any) -> Any:
        return parameter.redistribute(placements=layout).to_local(grad_placements=gradient)

    operands = local(input), own_part(weight)
    rest["linear_bias"] = None if bias is None else own_part(bias)
    # The shards hold roll calls of their own.
    others = [group for i, group in enumerate(groups) if i != split]
    rest[PEERS] = others if weight.requires_grad else []
    with stage(others, "a loss with a gathered head"):
        results = loss(*operands, **rest)
    if not is_dtensor(input):
        return results
    if isinstance(results, Tensor):
        return cast(Tensor, api.DTensor.from_local(results, input.device_mesh))
    return tuple(api.DTensor.from_local(result, input.device_mesh) for result in results)


def _check(weight: Any, bias: Any, rest: Arguments) -> None:
    if not is_dtensor(weight):
        raise ArgumentError("input is a DTensor, so linear_weight must be one too")
    if rest.get("process_group") is not None or rest.get("class_start") is not None:
        raise ArgumentError("linear_weight is a DTensor, so it gives process_group and class_start")
    if bias is not None and not (is_dtensor(bias) and bias.device_mesh == weight.device_mesh):
        raise ArgumentError("linear_weight is a DTensor, so linear_bias must be one on its mesh")


def _dimensions_of(part: Any, mesh: Any) -> list[int]:
    if part == mesh:
        return list(range(mesh.ndim))
    names, all_names = part.mesh_dim_names or (), mesh.mesh_dim_names or ()
    if not names or any(name not in all_names for name in names):
        raise ArgumentError(f"input is on {part}, which is no part of linear_weight's {mesh}")
    return [all_names.index(name) for name in names]


def _shard_size(weight: Any, dimension: int) -> int:
    size: int = -(-weight.shape[0] // weight.device_mesh.size(dimension))
    return size


def _can_split(weight: Any, dimension: int, rest: Arguments) -> bool:
    """Each rank needs a class, and a probability target would have to be split too."""
    target, names = rest["target"], names_in(rest["returns"])
    ranks = weight.device_mesh.size(dimension)
    return bool(
        weight.placements[dimension].is_shard(0)
        and 0 < (ranks - 1) * _shard_size(weight, dimension) < weight.shape[0]
        and (target is None or not target.is_floating_point())
        and not any(name in _NEED_ALL_CLASSES for name in names)
    )
