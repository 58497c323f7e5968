"""What the ranks of a process group exchange when each has a shard of the classes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from kiln._errors import ArgumentError
from kiln._loss_outputs import summary_shape
from kiln.torch._schema import Arguments, Tensors

# Calls the library, and returns the outputs named. It leaves them in the arguments too.
Run = Callable[[Arguments, Sequence[str]], Tensors]


def group_name(extras: Arguments) -> str | None:
    """An operator's schema can hold a group's name, but not the group."""
    group = extras.get("process_group")
    if (group is None) != (extras.get("class_start") is None):
        raise ArgumentError("process_group and class_start must be given together")
    if group is None:
        return None
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"process_group must be a ProcessGroup, not {type(group).__name__}")
    return str(group.group_name)


def forward(run: Run, arguments: Arguments, returns: Sequence[str]) -> Tensors:
    """Summarises this rank's shard, gathers every rank's summary and merges them."""
    group = _group(arguments)
    like = arguments["logits" if "logits" in arguments else "input"]
    shape = summary_shape(arguments, ranks_classes="top_classes" in returns)
    own = arguments["shard_summary"] = like.new_empty(shape, dtype=torch.int32)
    outputs = run(arguments, returns)
    everyone = own.new_empty((group.size(), *shape))
    dist.all_gather_into_tensor(everyone.view(-1), own.view(-1), group)
    run(arguments | {"shard_summaries": everyone}, [])
    return outputs


def backward(run: Run, arguments: Arguments, returns: Sequence[str]) -> Tensors:
    """Only the input's gradient has a part on every rank. The parts are summed in fp32."""
    if "grad_input" not in returns:
        return run(arguments, returns)
    group = _group(arguments)
    input = arguments["input"]
    total = arguments["grad_input"] = input.new_empty(input.shape, dtype=torch.float32)
    outputs = run(arguments, [name for name in returns if name != "grad_input"])
    dist.all_reduce(total, group=group)
    outputs["grad_input"] = total.to(input.dtype)
    return {name: outputs[name] for name in returns}


def _group(arguments: Arguments) -> Any:
    # PyTorch has no public way to ask this.
    return torch._C._distributed_c10d._resolve_process_group(arguments["process_group"])
