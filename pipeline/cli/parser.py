"""The commands and their options. A setting's flag is made from its declaration."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from .. import __version__
from ..settings.config import FIELDS, SUBJECTS
from ..settings.data import DataSettings
from ..settings.fields import Settings
from ..settings.meta import MetaSettings

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORTS = {"serve": 8000, "review": 8001}
DEFAULT_UPLOAD_MB = 50

#: The options that are not settings, since they belong to one command and not to a run.
_OPTIONS: dict[str, dict[str, Any]] = {
    "run": {"metavar": "FOLDER", "type": Path, "help": "the run folder (default: under runs/)"},
    "preset": {"metavar": "NAME", "help": "fast, balanced (default), best or classic"},
    "backbone": {
        "action": "append",
        "metavar": "NAME",
        "help": "a member: a backbone's name, hf:OWNER/NAME, a checkpoint's folder or FILE.onnx; "
        "repeatable",
    },
    "config": {"metavar": "FILE", "type": Path, "help": "a YAML file of settings"},
    "overwrite": {"action": "store_true", "help": "replace saved work that no longer fits"},
    "resplit": {"action": "store_true", "help": "split all images anew, by --seed, and retrain"},
    "model": {"metavar": "BUNDLE", "type": Path, "help": "an exported bundle, in place of a run"},
    "out": {"metavar": "PATH", "type": Path, "help": "where to write the result"},
    "coverage": {
        "metavar": "SHARE",
        "type": float,
        "help": "add a set of classes that holds the truth this often",
    },
    "sort_into": {
        "metavar": "FOLDER",
        "type": Path,
        "help": "also copy each image into a folder for its label",
    },
    "format": {"metavar": "NAME", "help": "bundle (default), onnx, keras or litert"},
    "portable": {"action": "store_true", "help": "ONNX of standard operators, for any runtime"},
    "check": {
        "action": "append",
        "metavar": "PATH",
        "type": Path,
        "help": "images to check on (default: the run's)",
    },
    "port": {
        "metavar": "N",
        "type": int,
        "help": "0 picks a free one (default: {serve} to serve, {review} to review)".format_map(
            DEFAULT_PORTS
        ),
    },
    "host": {"metavar": "ADDRESS", "help": f"where to listen (default: {DEFAULT_HOST})"},
    "allow_host": {
        "action": "append",
        "metavar": "NAME",
        "help": "a further host name by which clients may call the server; repeatable",
    },
    "allow_origin": {
        "action": "append",
        "metavar": "URL",
        "help": "a site whose pages may call the server; repeatable",
    },
    "max_upload": {
        "metavar": "MB",
        "type": float,
        "help": f"the largest image that may be sent (default: {DEFAULT_UPLOAD_MB})",
    },
    "no_browser": {"action": "store_true", "help": "do not open the page in a browser"},
}


@dataclass(frozen=True)
class Command:
    #: The module of this package that has a function of the command's name.
    module: str
    summary: str
    options: Sequence[str]
    positionals: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Options that it declares in its own way.
    own: dict[str, dict[str, Any]] = field(default_factory=dict)


def _file(text: str) -> Path:
    """`Path` would drop the slash that marks a folder."""
    if text.endswith(("/", os.sep)):
        raise argparse.ArgumentTypeError(f"{text} is a folder. Name a file, or use --sort-into")
    return Path(text)


_TRAINING = ("run", "preset", "backbone", "config", "overwrite", "resplit", *FIELDS)
_MODEL = ("run", "model", "out")
_FILES = ("images", "image_column", "encoding", "include", "exclude")
_SERVER = ("port", "host", "allow_host", "max_upload")
_PATHS = {
    "paths": {
        "nargs": "+",
        "type": Path,
        "metavar": "PATH",
        "help": "images, folders, tables or zips",
    }
}
_NAME = {"name": {"help": "the member's name"}}
_TABLES = {"nargs": "+", "type": Path, "metavar": "TABLE", "help": "ids and class probabilities"}

COMMANDS = {
    "run": Command("training", "do every stage, skipping what is already done", _TRAINING),
    "prepare": Command(
        "training",
        "read and check the data, and fix the split and the folds",
        [name for name in _TRAINING if name != "time_limit"],
    ),
    "train-oof": Command(
        "training", "train members fold by fold, preparing first if needed", _TRAINING
    ),
    "train-meta": Command(
        "training",
        "fit the meta-learner on the finished members",
        ("run", "config", *MetaSettings.model_fields),
    ),
    "evaluate": Command(
        "scoring",
        "score the held-out test set and write the report, or score new --data",
        (*_MODEL, "overwrite", *DataSettings.model_fields, "device"),
    ),
    "review": Command(
        "serving",
        "open a local page to label images, correct labels and retrain",
        ("run", "classes", "preset", "config", *_SERVER, "no_browser"),
        {
            "folder": {
                "nargs": "?",
                "type": Path,
                "metavar": "FOLDER",
                "help": "optional: unlabelled images. With --classes, a new run starts from them",
            }
        },
    ),
    "compare": Command(
        "comparing",
        "say whether a model is better than its previous version, or than other models",
        ("run", "model", *DataSettings.model_fields),
        {
            "others": {
                "nargs": "*",
                "type": Path,
                "metavar": "OTHER",
                "help": "a run, a bundle, or the number of one of this run's versions",
            }
        },
    ),
    "predict": Command(
        "predicting",
        "label new images",
        (
            *_MODEL,
            "overwrite",
            "classes",
            "weights",
            "sort_into",
            "coverage",
            "group",
            "group_pattern",
            *_FILES,
            "device",
            "batch_size",
        ),
        _PATHS,
        {"out": {"metavar": "FILE", "type": _file, "help": "the table (default: standard output)"}},
    ),
    "explain": Command(
        "predicting", "draw where the stack looked", (*_MODEL, *_FILES, "device"), _PATHS
    ),
    "export": Command(
        "exporting",
        "write the stack as one model",
        (*_MODEL, "overwrite", "format", "portable", "check"),
    ),
    "serve": Command(
        "serving",
        "keep a model loaded, and answer over HTTP",
        ("run", "model", "coverage", *_SERVER, "allow_origin", "device"),
    ),
    "import-member": Command(
        "training",
        "add another tool's predictions as a member",
        ("run", "overwrite", "image_column", "encoding"),
        {**_NAME, "tables": _TABLES},
    ),
    "remove-member": Command("training", "delete a member and its work", ("run",), _NAME),
    "status": Command("status", "show a run's members, folds, scores and versions", ("run",)),
    "cache": Command(
        "status",
        "show the cache's place and size, or clear it",
        (),
        {"action": {"nargs": "?", "choices": ["clear"]}},
    ),
}


class _Once(argparse.Action):
    """Refuses a second, different value, where argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if self.nargs == 0:
            values = option_string == flag(self.dest)
        earlier = getattr(namespace, self.dest)
        if earlier not in (None, values):
            parser.error(f"{flag(self.dest)} is given twice, as {earlier} and {values}. Keep one.")
        setattr(namespace, self.dest, values)


class _SwitchOnce(_Once, argparse.BooleanOptionalAction):
    """The same for `--flag` and `--no-flag`."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def describe(setting: FieldInfo) -> str:
    """A setting's help, with its choices and its default."""
    text = str(setting.description)
    if get_origin(setting.annotation) is Literal:
        *others, last = get_args(setting.annotation)
        text += f": {', '.join(others)} or {last}"
    if get_origin(setting.annotation) is tuple:
        text += "; repeatable"
    if setting.default is True:
        return f"{text} (default: on)"
    return f"{text} (default: {setting.default})" if setting.default else text


def settings_tables() -> str:
    """Every setting as Markdown, for docs/settings.md."""
    parts = []
    for subject in SUBJECTS.values():
        rows = [
            f"| `{_usage(name)}` | {describe(setting)} |"
            for name, setting in subject.model_fields.items()
        ]
        parts.append("\n".join([f"### {_title(subject)}\n", "| flag | |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stackfold", description="Train, score and use a stack of pretrained image networks."
    )
    parser.add_argument("--version", action="version", version=f"stackfold {__version__}")
    parsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = parsers.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            usage=" ".join(["%(prog)s", *map(str.upper, command.positionals), "[options]"]),
            allow_abbrev=False,
        )
        for positional, declaration in command.positionals.items():
            subparser.add_argument(positional, **declaration)
        _add_options(subparser, command)
    return parser


def _add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    """The usual few come first, and the rest follow under their subjects."""
    names = command.options
    usual = [name for name in names if name in FIELDS and _extra(name)["usual"]]
    for name in usual[:1] + [name for name in names if name in _OPTIONS] + usual[1:]:
        declaration = (_OPTIONS | command.own).get(name) or _declaration(name)
        parser.add_argument(flag(name), **{"action": _Once, **declaration})
    for subject in SUBJECTS.values():
        group = parser.add_argument_group(_title(subject).lower())
        for name in subject.model_fields:
            if name in names and name not in usual:
                group.add_argument(flag(name), **_declaration(name))


def _declaration(name: str) -> dict[str, Any]:
    setting = FIELDS[name]
    summary = describe(setting).replace("%", "%%")
    if setting.annotation is bool:
        return {"action": _SwitchOnce, "help": summary}
    action = "append" if get_origin(setting.annotation) is tuple else _Once
    return {"action": action, "metavar": _extra(name)["metavar"], "help": summary}


def _usage(name: str) -> str:
    return f"{flag(name)} {_extra(name)['metavar']}".strip().replace("|", r"\|")


def _title(subject: type[Settings]) -> str:
    return str(subject.__doc__).split(".")[0]


def _extra(name: str) -> Any:
    return FIELDS[name].json_schema_extra
