"""A bundle: a run's `model/` folder on its own, with a manifest that vouches for every file."""

import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..errors import StackfoldError
from ..settings.schema import NO_WEIGHTS, PRETRAINED
from ..utils.hashing import file_digest, fingerprint, is_unchanged
from .files import read_json, write_json
from .model import ModelFiles

FORMAT_VERSION = 1

_MANIFEST = "bundle.json"


class Provenance(BaseModel):
    """What using a model needs to know of how it was trained."""

    image_column: str | None
    #: For a model fitted from Python: its classes as the caller had them, and its pixel scale.
    python_types: dict[str, Any] | None
    #: The hashes of the training files, so that they are never scored as new.
    trained_on: list[str]


def is_bundle(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


def holds_only_a_bundle(path: Path) -> bool:
    """Whether replacing the folder would lose none of the user's own files."""
    if not is_bundle(path):
        return False
    found = {file.relative_to(path).as_posix() for file in path.rglob("[!.]*") if file.is_file()}
    return found <= {_MANIFEST, *read_json(path / _MANIFEST).get("files", ())}


def write_bundle(source: ModelFiles, provenance: Provenance, folder: Path) -> None:
    """Copy the meta-learner and the members that it uses."""
    meta = source.meta_record()
    assert meta is not None
    target, records = ModelFiles(folder), source.member_records()
    target.write_meta(meta, source.read_meta_arrays(), source.read_conformal())
    owners: dict[str, str] = {}
    borrowed = {}
    for name in meta.choice.inputs:
        old, new, record = source.member(name), target.member(name), records[name]
        # A folder of weights is the user's own path, and the weights are in here anyway.
        origin = NO_WEIGHTS if record.settings.weights == NO_WEIGHTS else PRETRAINED
        settings = record.settings.model_copy(update={"weights": origin})
        new.write_record(record.model_copy(update={"settings": settings}))
        for fold in range(record.n_folds):
            new.write_fold(fold, old.read_fold(fold))
        owner = owners.setdefault(file_digest(old.network_file), name)
        if owner == name:
            shutil.copyfile(old.network_file, new.network_file)
        else:
            borrowed[name] = owner

    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = {
        "provenance": provenance.model_dump(),
        "borrowed": borrowed,
        "files": {path.relative_to(folder).as_posix(): file_digest(path) for path in files},
    }
    manifest = {"format_version": FORMAT_VERSION, "checksum": fingerprint(content), **content}
    write_json(folder / _MANIFEST, manifest)


def read_bundle(folder: Path) -> tuple[ModelFiles, Provenance]:
    if not is_bundle(folder):
        raise StackfoldError(
            f"{folder} is not a bundle: it has no {_MANIFEST}. --model takes the folder that "
            "'stackfold export --format bundle' writes, and --run takes a run."
        )
    try:
        content = dict(read_json(folder / _MANIFEST))
        version = int(content.pop("format_version"))
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(folder, _MANIFEST) from error
    if version > FORMAT_VERSION:
        raise StackfoldError(
            f"{folder} has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this stackfold reads. Upgrade stackfold."
        )
    if content.pop("checksum", None) != fingerprint(content):
        raise _damaged(folder, _MANIFEST)
    for name, digest in content["files"].items():
        if not is_unchanged(folder / name, digest):
            raise _damaged(folder, name)
    return ModelFiles(folder, content["borrowed"]), Provenance(**content["provenance"])


def _damaged(folder: Path, name: str) -> StackfoldError:
    return StackfoldError(
        f"The bundle {folder} is damaged: {name} is missing or changed. Copy or export it again."
    )
