"""Leads the library to an NVRTC that pip installed, where the system's loader does not look."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

# Newest first.
_IN_WHEELS = {13: "nvidia/cu13/lib/libnvrtc.so.13", 12: "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}


def _driver_major() -> int | None:
    """The newest CUDA that the driver runs. Asking does not initialise it."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000


def find_in_wheels() -> Path | None:
    """The newest NVRTC on sys.path whose output the driver accepts."""
    for major, name in _IN_WHEELS.items():
        for folder in sys.path:
            file = Path(folder, name).absolute()
            if os.path.isfile(file) and major <= (_driver_major() or major):
                return file
    return None


def _is_loaded(major: int) -> bool:
    try:
        ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def load_from_wheels() -> None:
    """The library prefers an NVRTC that is in the process already."""
    if any(map(_is_loaded, _IN_WHEELS)) or (nvrtc := find_in_wheels()) is None:
        return
    # If it is broken, the library goes on to the toolkit's, and says so if there is none.
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(nvrtc))
