"""The command line with a planted fault: `python faults.py KIND N ARGUMENTS...`.

The fault strikes while the Nth file is being written, before it appears.
"""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import tiny

from stackfold import cli


def kill():
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def interrupt():
    signal.raise_signal(signal.SIGINT)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def pause():
    print("paused", flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    fault, nth = globals()[sys.argv[1]], int(sys.argv[2])
    writes, replace = itertools.count(1), Path.replace
    Path.replace = lambda *paths: (next(writes) == nth and fault()) or replace(*paths)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tiny.register()
    sys.exit(cli.main(sys.argv[3:]))
