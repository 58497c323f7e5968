"""The program, the library and the headers that come with the package."""

import os
from pathlib import Path

from kiln._nvrtc import find_in_wheels


def get_prefix() -> Path:
    """Where the package has Kiln installed for C and C++: the folder of include/ and lib/."""
    return Path(__file__).parent


PROGRAM = get_prefix() / "bin" / "kiln"
HAS_HOST_TARGET = (get_prefix() / "lib" / "libkiln_host.so").exists()


def environment_for_program() -> dict[str, str]:
    environment = dict(os.environ)
    for nvrtc in find_in_wheels().values():
        # By name, since LD_PRELOAD would split a path at its spaces.
        for variable, entry in (("LD_LIBRARY_PATH", nvrtc.parent), ("LD_PRELOAD", nvrtc.name)):
            environment[variable] = ":".join(filter(None, [environment.get(variable), str(entry)]))
    return environment
