"""The command line: its options, and how failures are shown. The work is in `commands`."""

import argparse
import errno
import io
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import StackfoldError
from ..utils.log import logging_to_terminal

_SWITCH = argparse.BooleanOptionalAction
_OPTIONS: dict[str, dict[str, Any]] = {
    "run": {"metavar": "FOLDER", "type": Path, "help": "the run folder (default: under runs/)"},
    "preset": {"help": "fast, balanced (default), best or classic"},
    "config": {"metavar": "FILE", "type": Path, "help": "a YAML file of settings"},
    "overwrite": {"action": "store_true", "help": "replace saved work that no longer fits"},
    "data": {"help": "class folders, a table or tfds:NAME (default: the run's, else the demo)"},
    "images": {"metavar": "FOLDER", "help": "where a table's images are"},
    "tfds-dir": {"metavar": "FOLDER", "help": "the data folder of TensorFlow Datasets"},
    "include": {"action": "append", "metavar": "PATTERN", "help": "use only files that match"},
    "exclude": {"action": "append", "metavar": "PATTERN", "help": "leave out files that match"},
    "image-column": {"metavar": "NAME", "help": "the table's column of images"},
    "label-column": {"metavar": "NAME", "help": "the table's column of labels"},
    "encoding": {"metavar": "NAME", "help": "the table's encoding, unless Unicode or Western"},
    "label-case": {"metavar": "HOW", "help": "merge or keep labels that differ only in case"},
    "group": {"metavar": "COLUMN", "help": "what ties rows together, such as a patient"},
    "group-pattern": {"metavar": "REGEX", "help": "finds the group in each file's name"},
    "duplicates": {"metavar": "KIND", "help": "the copies to look for: near (default) or exact"},
    "white-level": {"metavar": "N", "help": "white in images of over 8 bits (default: inferred)"},
    "test-size": {"metavar": "SHARE", "help": "the share held out (default 0.2); 0 trains on all"},
    "folds": {"metavar": "N", "help": "the number of folds (default 5)"},
    "seed": {"metavar": "N", "help": "fixes the split and the training (default 42)"},
    "backbone": {"action": "append", "metavar": "NAME", "help": "a member to train; repeatable"},
    "depth": {"help": "how much of each network trains: head, tail or full"},
    "epochs": {"metavar": "N", "help": "passes over the data, at tail and full depth"},
    "batch-size": {"metavar": "N", "help": "images at a time: lower it if memory runs out"},
    "image-size": {"metavar": "SIZE", "help": "224 (default), or HxW"},
    "weights": {"help": "pretrained (default), a folder of checkpoints, or none"},
    "device": {"help": "auto (default), cpu or gpu"},
    "executor": {"help": "where folds train: local (default) or ray"},
    "ray-address": {"metavar": "HOST:PORT", "help": "a Ray cluster to join (default: start one)"},
    "workers": {"metavar": "N", "help": "Ray workers (default: one per GPU, else per machine)"},
    "time-limit": {"metavar": "SECONDS", "help": "choose the members and depths that fit"},
    "head": {
        "metavar": "LEARNER",
        "help": "each member's classifier at head depth (default auto)",
    },
    "flips": {"action": _SWITCH, "help": "also use mirrored images; wrong for text or handedness"},
    "class-weights": {
        "action": _SWITCH,
        "help": "train members as if all classes were equally large",
    },
    "learner": {"help": "the meta-learner: auto (default), all, mean, tied, logreg, xgboost, ..."},
    "metric": {"help": "log_loss (default), accuracy, balanced_accuracy, macro_f1 or auc"},
    "positive": {"metavar": "CLASS", "help": "the class to find, for --recall and sensitivity"},
    "recall": {"metavar": "SHARE", "help": "how much of --positive to find; 0 turns it off"},
    "combine": {"action": "append", "metavar": "MEMBER", "help": "stack only these, or all"},
    "image-features": {
        "action": _SWITCH,
        "help": "let the meta-learner see colour, texture and size",
    },
    "model": {"metavar": "BUNDLE", "type": Path, "help": "an exported bundle, in place of a run"},
    "out": {"metavar": "PATH", "type": Path, "help": "where to write the result"},
    "coverage": {
        "metavar": "SHARE",
        "type": float,
        "help": "add a set that holds the truth so often",
    },
    "format": {"default": "bundle", "help": "bundle (default), onnx or keras"},
    "check": {
        "action": "append",
        "metavar": "PATH",
        "type": Path,
        "help": "images to check on (default: the run's)",
    },
}
_RUN = ("run", "preset", "config", "overwrite")
_FILES = ("images", "image-column", "encoding", "include", "exclude")
_DATA = ("data", *_FILES, "label-column", "label-case", "tfds-dir", "white-level")
_SPLIT = ("group", "group-pattern", "duplicates", "test-size", "folds", "seed")
_MEMBERS = ("backbone", "depth", "head", "image-size", "weights")
_TRAINING = ("epochs", "batch-size", "flips", "class-weights")
_META = ("learner", "metric", "positive", "recall", "combine", "image-features")
_PLACE = ("device", "executor", "ray-address", "workers")
_MODEL = ("run", "model", "out")
_JOB = (*_RUN, *_DATA, *_SPLIT, *_MEMBERS, *_TRAINING, *_META, *_PLACE)
_COMMANDS = {
    "run": ("do every stage, skipping what is already done", (*_JOB, "time-limit")),
    "prepare": ("read and check the data, and fix the split and the folds", _JOB),
    "train-oof": ("train members fold by fold, preparing first if needed", (*_JOB, "time-limit")),
    "train-meta": ("fit the meta-learner on the finished members", ("run", "config", *_META)),
    "import-member": (
        "add another tool's predictions as a member",
        ("run", "overwrite", "image-column", "encoding"),
    ),
    "evaluate": (
        "score the held-out test set and write the report, or score new --data",
        (*_MODEL, "overwrite", *_DATA, "group", "group-pattern", "device"),
    ),
    "predict": (
        "label new images",
        (*_MODEL, "overwrite", "coverage", *_FILES, "device", "batch-size"),
    ),
    "explain": ("draw where the stack looked", (*_MODEL, *_FILES, "device")),
    "export": ("write the stack as one model", (*_MODEL, "overwrite", "format", "check")),
    "status": ("show a run's members, finished folds and scores", ("run",)),
    "cache": ("show the trunk cache's place and size, or clear it", ()),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stackfold", description="Train, score and use a stack of pretrained image networks."
    )
    parser.add_argument("--version", action="version", version=f"stackfold {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, options) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in ("predict", "explain"):
            command.add_argument(
                "paths",
                nargs="+",
                type=Path,
                metavar="PATH",
                help="image files, folders or a table",
            )
        if name == "import-member":
            command.add_argument("name", help="what to call the member")
            command.add_argument(
                "tables", nargs="+", type=Path, metavar="TABLE", help="ids and class probabilities"
            )
        if name == "cache":
            command.add_argument("action", nargs="?", choices=["clear"])
        for option in options:
            command.add_argument(f"--{option}", **_OPTIONS[option])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv, argparse.Namespace(started=time.monotonic()))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results hold names in any script.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        # Imported late, so that --help answers at once.
        from . import commands

        with logging_to_terminal():
            return getattr(commands, arguments.command.replace("-", "_"))(arguments) or 0
    except StackfoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 1
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)):
            place += "\nFinished work is kept. Free some disk space, and run the command again."
        print(f"Error: {error.strerror or error}{place}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped. The same command carries on from here.", file=sys.stderr)
        return 130
