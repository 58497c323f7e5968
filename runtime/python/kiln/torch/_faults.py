"""Bad data on the device, such as a target that is not a class."""

import torch

from kiln._runtime import get_runtime


class raise_on_faults:
    """Whether a call raises kiln.BadDataError for what earlier kernels met, as it does by default.

    With False, bad data only gives NaN until `check_faults` is called. It holds for all threads,
    as autograd has its own: from now on, or within a `with` block.
    """

    enabled = True

    def __init__(self, enabled: bool) -> None:
        self._before = raise_on_faults.enabled
        raise_on_faults.enabled = bool(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        raise_on_faults.enabled = self._before


def check_faults(device: torch.device | str | int | None = None) -> None:
    """Waits for the current stream, and raises kiln.BadDataError if a kernel has met a bad value.

    The default device is the current GPU if PyTorch has used one, and otherwise the CPU.
    """
    if device is None:
        device = "cuda" if torch.cuda.is_initialized() else "cpu"
    device = torch.device(device)
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device)
        get_runtime().check_faults(str(stream.device), stream=stream.cuda_stream)
    else:
        get_runtime().check_faults(str(device))
