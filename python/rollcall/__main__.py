"""The `rollcall` command, which the wheel carries as a program of its own."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and the command's workers would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("rollcall"), ["rollcall", *sys.argv[1:]])


if __name__ == "__main__":
    main()
