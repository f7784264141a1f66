"""The command line. `main` finds the command, and shows its failures."""

import errno
import io
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from ..errors import StackfoldError
from ..utils.log import logging_to_terminal
from .parser import COMMANDS, build_parser

_DISK_FULL = (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv, Namespace(started=time.monotonic()))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results hold names in any script. CSV ends its own lines, which Windows would double.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    try:
        # Each command imports only what it needs, so that predict starts at once.
        module = import_module(f".{COMMANDS[arguments.command].module}", __package__)
        with logging_to_terminal():
            return getattr(module, arguments.command.replace("-", "_"))(arguments) or 0
    except StackfoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 1
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        if error.errno in _DISK_FULL:
            place += "\nFinished work is kept. Free some disk space, and run the command again."
        print(f"Error: {error.strerror or error}{place}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. The same command carries on from here.", file=sys.stderr)
        return 130
