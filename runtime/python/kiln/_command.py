"""The program that comes with the package."""

import os
from pathlib import Path

from kiln._nvrtc import find_in_wheels

PROGRAM = Path(__file__).with_name("kiln")


def environment_for_program() -> dict[str, str]:
    environment = dict(os.environ)
    for nvrtc in find_in_wheels().values():
        # By name, since LD_PRELOAD would split a path at its spaces.
        for variable, entry in (("LD_LIBRARY_PATH", nvrtc.parent), ("LD_PRELOAD", nvrtc.name)):
            environment[variable] = ":".join(filter(None, [environment.get(variable), str(entry)]))
    return environment
