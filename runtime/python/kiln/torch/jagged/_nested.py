"""Between PyTorch's jagged tensors and Parts.

PyTorch's own views between the two take longer than a small kernel, so they are made only when
autograd or a compiler must follow them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import (
    NestedTensor,
    nested_view_from_values_offsets_lengths,
)

from kiln._errors import ArgumentError
from kiln.torch._jagged_ops.parts import Parts
from kiln.torch._operator import is_observed
from kiln.torch._schema import check_tensor

_without_torch_function = torch._C.DisableTorchFunctionSubclass


def is_jagged(value: object) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return isinstance(value, Tensor) and value.is_nested and value.layout == torch.jagged
    return isinstance(value, NestedTensor)


def _is_followed(*tensors: object) -> bool:
    if is_observed():
        return True
    if not torch.is_grad_enabled():
        return False
    with _without_torch_function():
        return any(isinstance(each, Tensor) and each.requires_grad for each in tensors)


def view_of(tensor: Tensor, name: str = "input") -> Parts:
    """Autograd knows that its values are the tensor's."""
    nested: Any = tensor
    if is_jagged(tensor):
        return Parts(nested.values(), nested.offsets(), nested.lengths(), nested._ragged_idx)
    check_tensor(name, tensor)
    if tensor.is_nested:
        raise ArgumentError(f"{name} is nested, but its layout must be torch.jagged")
    return Parts(tensor)


def parts_of(tensor: Tensor, *beside: object, name: str = "input") -> Parts:
    """Of an operand that is only read. `beside` has the call's other operands."""
    if _is_followed(tensor, *beside) or not isinstance(tensor, NestedTensor):
        return view_of(tensor, name)
    return Parts(tensor._values, tensor._offsets, tensor._lengths, tensor._ragged_idx)


def jagged_parts(tensor: Tensor, *beside: object, name: str = "input") -> Parts:
    return must_be_jagged(parts_of(tensor, *beside, name=name), name)


def must_be_jagged(parts: Parts, name: str = "input") -> Parts:
    if parts.offsets is None:
        raise ArgumentError(f"{name} is dense, but must be jagged")
    return parts


def dense(tensor: Any, name: str) -> Any:
    """An optional dense tensor, or a number."""
    if is_jagged(tensor):
        raise ArgumentError(f"{name} is jagged, but must be dense")
    return tensor


def as_view(parts: Parts, like: Tensor | None = None) -> Tensor:
    """`like` has the same segments, and lends the bounds on their lengths that it has cached."""
    if parts.offsets is None:
        return parts.values
    # PyTorch cannot make its view of a tensor from outside inference mode.
    if not is_observed() and torch.is_inference_mode_enabled():
        return _untracked(parts, like)
    shortest = getattr(like, "_maybe_min_seqlen", None)
    longest = getattr(like, "_maybe_max_seqlen", None)
    view: Tensor = nested_view_from_values_offsets_lengths(*parts, shortest, longest)
    return view


def as_tensor(parts: Parts, like: Tensor | None = None) -> Tensor:
    """As `as_view`, for new values."""
    if parts.offsets is None:
        return parts.values
    # A compiled graph fails to return a view of shape (B, j).
    if torch.compiler.is_compiling() and parts.values.ndim == 1:
        return as_view(parts, like).clone()
    if is_observed() or parts.values.requires_grad:
        return as_view(parts, like)
    return _untracked(parts, like)


def _untracked(parts: Parts, like: Tensor | None) -> Tensor:
    values, offsets, lengths, ragged_dim = parts
    with _without_torch_function():
        nested = NestedTensor(values, offsets, lengths=lengths, _ragged_idx=ragged_dim)
    # Given to the constructor, they would be marked as dynamic all over again.
    nested._metadata_cache = getattr(like, "_metadata_cache", {})
    return nested
