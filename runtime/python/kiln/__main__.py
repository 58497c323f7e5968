"""The `kiln` command."""

import os
import signal
import sys
from pathlib import Path

from kiln._nvrtc import find_in_wheels


def main() -> None:
    environment = dict(os.environ)
    if nvrtc := find_in_wheels():
        folders = [environment.get("LD_LIBRARY_PATH"), str(nvrtc.parent)]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(Path(__file__).with_name("kiln"), ["kiln", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
