"""Letting a gradient overwrite a tensor that other nodes of the graph may have saved.

Autograd notices such a change by the tensor's version, but not if it was saved through hooks.
"""

import torch
from torch import Tensor
from torch.autograd.graph import Node

# PyTorch has no public way to ask these.
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_next_node_number = torch._C._autograd._get_sequence_nr
_this_pass = torch._C._current_graph_task_id


def may_overwrite(tensor: Tensor) -> bool:
    """Whether a node that is made now may overwrite the tensor in its backward pass.

    Later nodes run before it, so only earlier ones matter. Autograd cannot list those that took the
    tensor, but it numbers all that it makes: there must be none since its own, but for views.
    """
    if torch.compiler.is_compiling() or _saved_tensor_hooks(True):
        return False
    producer = _base_of(tensor).grad_fn
    if producer is None or _saved_through_hooks(producer):
        return False
    node, count = tensor.grad_fn, 1
    while node is not None and node is not producer:
        node, count = node.next_functions[0][0], count + 1
    return bool(_next_node_number() == producer._sequence_nr() + count)


def note_overwritten(tensor: Tensor) -> None:
    """Whatever else saved the tensor now fails, rather than read a gradient in its place."""
    torch.autograd.graph.increment_version(tensor)
    overwriter = _this_pass()

    def refuse_later_pass(_: Tensor) -> None:
        if _this_pass() != overwriter:
            raise RuntimeError(
                "this backward pass reaches logits that were modified by an inplace operation: "
                "an earlier pass overwrote them, as inplace_backward=True lets it"
            )

    _base_of(tensor).register_hook(refuse_later_pass)


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _saved_through_hooks(node: Node) -> bool:
    for name in dir(node):
        if name.startswith("_raw_saved_"):
            saved = getattr(node, name)
            for each in saved if isinstance(saved, tuple) else (saved,):
                if each.unpack_hook is not None:
                    return True
    return False
