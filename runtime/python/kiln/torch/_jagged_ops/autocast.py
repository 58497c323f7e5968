"""The types that torch.autocast gives PyTorch's functions of the same names."""

import torch
from torch import Tensor

# Those that give fp32 under autocast.
_WIDENED = {
    "cuda": ["sum", "prod", "softmax", "log_softmax", "layer_norm"],
    "cpu": ["prod"],
}
# PyTorch 2.11 leaves this one as it is, and later versions do not.
if torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA"):
    _WIDENED["cuda"].append("rms_norm")

# One call for every device, and so the cheapest way out.
_is_on_anywhere = torch._C._is_any_autocast_enabled


def _device_that_casts(values: Tensor) -> str | None:
    if not _is_on_anywhere() or values.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return None
    device = values.device.type
    return device if device in _WIDENED and torch.is_autocast_enabled(device) else None


def narrowed(values: Tensor) -> Tensor:
    """An operand of a product."""
    device = _device_that_casts(values)
    return values if device is None else values.to(torch.get_autocast_dtype(device))


def widened_type(function: str, values: Tensor) -> torch.dtype | None:
    """fp32 if autocast widens the function's result, and otherwise None."""
    device = _device_that_casts(values)
    return torch.float32 if device is not None and function in _WIDENED[device] else None
