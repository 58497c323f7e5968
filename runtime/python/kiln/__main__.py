"""The `kiln` command."""

import os
import signal
import sys

from kiln._command import PROGRAM, environment_for_program


def main() -> None:
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(PROGRAM, ["kiln", *sys.argv[1:]], environment_for_program())


if __name__ == "__main__":
    main()
