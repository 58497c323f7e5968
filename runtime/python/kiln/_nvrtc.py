"""Shows the library the NVRTCs that pip installed, where the system's loader does not look.

The library chooses among them, as it knows the driver and the GPU.
"""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

_IN_WHEELS = {13: "nvidia/cu13/lib/libnvrtc.so.13", 12: "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}


def find_in_wheels() -> dict[int, Path]:
    """The first NVRTC on sys.path of each major version."""
    found: dict[int, Path] = {}
    for folder in sys.path:
        for major, name in _IN_WHEELS.items():
            if os.path.isfile(file := Path(folder, name).absolute()):
                found.setdefault(major, file)
    return found


def _is_loaded(major: int) -> bool:
    try:
        ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def load_from_wheels() -> None:
    """Adds none that would take the place of one that is in the process already."""
    oldest_loaded = min(filter(_is_loaded, _IN_WHEELS), default=sys.maxsize)
    for major, file in find_in_wheels().items():
        if major < oldest_loaded:
            # If it is broken, the library goes on to the toolkit's, and says so if there is none.
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(file))
