"""Short content hashes, for files and for settings."""

import hashlib
import json
from pathlib import Path
from typing import Any


def content_digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """A hash of anything that JSON can hold."""
    return content_digest(json.dumps(value, sort_keys=True).encode())


def is_unchanged(path: Path, digest: str) -> bool:
    return path.is_file() and file_digest(path) == digest
