"""One function per command: it calls the stages, and prints their results."""

from .training import cache, import_member, prepare, run, status, train_meta, train_oof
from .using import evaluate, explain, export, predict

__all__ = [
    "cache",
    "evaluate",
    "explain",
    "export",
    "import_member",
    "predict",
    "prepare",
    "run",
    "status",
    "train_meta",
    "train_oof",
]
