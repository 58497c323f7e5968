"""What the ranks of a process group exchange when each has a shard of the classes."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from kiln._errors import ArgumentError
from kiln._loss_outputs import summary_shape
from kiln.torch._roll_call import sharing_errors, together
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


def sharing_errors_if_sharded(extras: Arguments) -> contextlib.AbstractContextManager[None]:
    """For a whole call, so that the other ranks also learn of an argument that is refused."""
    group = extras.get("process_group")
    if group is None or torch.compiler.is_compiling() or not isinstance(group, dist.ProcessGroup):
        return contextlib.nullcontext()
    return sharing_errors([group])


def forward(run: Run, arguments: Arguments, returns: Sequence[str]) -> Tensors:
    """Summarises this rank's shard, gathers every rank's summary and merges them."""
    group = _group(arguments)
    like = arguments["logits" if "logits" in arguments else "input"]
    with sharing_errors([group]):
        shape = summary_shape(arguments, ranks_classes="top_classes" in returns)
    with together([group], f"a forward call with a summary of {list(shape)}"):
        own = arguments["shard_summary"] = like.new_empty(shape, dtype=torch.int32)
        outputs = run(arguments, returns)
        everyone = own.new_empty((group.size(), *shape))
    with together([group], "a merge"):
        dist.all_gather_into_tensor(everyone.view(-1), own.view(-1), group)
        run(arguments | {"shard_summaries": everyone}, [])
    return outputs


def backward(run: Run, arguments: Arguments, returns: Sequence[str]) -> Tensors:
    """Only the input's gradient has a part on every rank. The parts are summed in fp32."""
    group = _group(arguments)
    if "grad_input" not in returns:
        with together([group], "a backward call with no gradient for the input"):
            return run(arguments, returns)
    input = arguments["input"]
    with together([group], f"a backward call for an input of {list(input.shape)}"):
        total = arguments["grad_input"] = input.new_empty(input.shape, dtype=torch.float32)
        outputs = run(arguments, [name for name in returns if name != "grad_input"])
    dist.all_reduce(total, group=group)
    outputs["grad_input"] = total.to(input.dtype)
    return {name: outputs[name] for name in returns}


def _group(arguments: Arguments) -> Any:
    # PyTorch has no public way to ask this.
    return torch._C._distributed_c10d._resolve_process_group(arguments["process_group"])
