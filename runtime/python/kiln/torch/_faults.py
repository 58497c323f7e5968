import torch

from kiln._runtime import get_runtime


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
