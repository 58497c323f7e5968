"""The `kiln` command."""

import os
import signal
import sys
from pathlib import Path

from kiln._nvrtc import find_in_wheels


def main() -> None:
    environment = dict(os.environ)
    if nvrtc := find_in_wheels():
        # By name, since LD_PRELOAD would split a path at its spaces.
        for variable, entry in (("LD_LIBRARY_PATH", nvrtc.parent), ("LD_PRELOAD", nvrtc.name)):
            environment[variable] = ":".join(filter(None, [environment.get(variable), str(entry)]))
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(Path(__file__).with_name("kiln"), ["kiln", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
