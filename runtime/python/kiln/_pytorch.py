"""What DLPack does not say of PyTorch's tensors. It imports PyTorch only when given one."""

import sys
from typing import TYPE_CHECKING

from kiln._errors import ArgumentError

if TYPE_CHECKING:
    from torch import Tensor


def has_own_dispatch(kind: "type[Tensor]") -> bool:
    import torch

    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def materialise(name: str, tensor: "Tensor", written: bool) -> "Tensor":
    """The values of a tensor whose memory does not simply hold them."""
    import torch

    if has_own_dispatch(type(tensor)):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}, but must be a plain tensor")
    # Autograd makes both: zeros with no memory, and views whose sign is flipped on reading.
    is_zero = tensor._is_zerotensor()
    if not is_zero:
        _check_storage(name, tensor)
    if written:
        raise ArgumentError(f"{name} is an output, but is a lazy zero or a negated view")
    if is_zero:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.detach().resolve_neg()


def _check_storage(name: str, tensor: "Tensor") -> None:
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + reach + 1) * tensor.element_size()
    held = tensor.untyped_storage().nbytes()
    if held < needed:
        raise ArgumentError(
            f"{name} needs {needed} bytes of storage, but has {held}; its memory has been freed"
        )
    if not tensor.is_neg():
        raise ArgumentError(f"{name} has no memory of its own, as under a transform of torch.func")


def note_write(tensor: "Tensor") -> None:
    import torch

    torch.autograd.graph.increment_version(tensor)


def refuse_tracing(function: str) -> None:
    """For a call that PyTorch does not see. A trace would hold only its outputs' allocation."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch._C._get_tracing_state() is not None or (proxies and proxies.get_proxy_mode()):
        raise NotImplementedError(f"{function} cannot be recorded by make_fx or torch.jit.trace")
