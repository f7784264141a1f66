"""A bundle: a run's `model/` folder on its own, with a manifest that lists every file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import StackfoldError
from ..utils.hashing import file_digest, fingerprint
from .files import LITTER, DamagedFile, copy_file, read_json, write_json
from .model import MemberFiles, ModelFiles
from .records import FORMAT_VERSION, Provenance
from .run import refuse_newer_format
from .tensors import TensorFile

_MANIFEST = "bundle.json"


class DamagedBundle(StackfoldError):
    def __init__(self, folder: Path, file: Path) -> None:
        super().__init__(
            f"The bundle {folder} is damaged: {file} is missing or changed. "
            "Copy or export it again."
        )


def is_bundle(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


def holds_only_a_bundle(path: Path) -> bool:
    """Whether replacing the folder would lose nothing of the user's, hidden or not."""
    if not is_bundle(path):
        return False
    listed = [Path(name) for name in (_MANIFEST, *read_json(path / _MANIFEST).get("files", ()))]
    ours = {*listed, *(folder for file in listed for folder in file.parents)}
    return all(found.relative_to(path) in ours or found.name in LITTER for found in path.rglob("*"))


def write_bundle(
    source: ModelFiles,
    provenance: Provenance,
    folder: Path,
    starting_files: Callable[[MemberFiles], list[TensorFile]],
    fetched_network: Callable[[MemberFiles], TensorFile],
) -> None:
    """Copy the meta-learner and the members that it uses. Equal networks are stored once.

    Unlike a run, a bundle also holds the weights that could be downloaded again.
    """
    target, record = ModelFiles(folder), source.record()
    target.write_stack(record, source.stack())
    pairs = [(source.training_index, target.training_index)]
    for name in record.stack.inputs:
        member = source.member(name)
        copy = target.files_for(member.record)
        copy.write_record()
        pairs += zip(starting_files(member), starting_files(copy), strict=True)
        if member.record.is_fetchable:
            pairs.append((fetched_network(member), copy.network))
        pairs += [(member.fold(k), copy.fold(k)) for k in range(member.record.n_folds)]

    first_copies: dict[str, Path] = {}
    shared = {}
    for old, new in pairs:
        if not old.is_whole():
            raise DamagedFile(old.path)
        first = first_copies.setdefault(old.stated_checksum(), new.path)
        if first == new.path:
            copy_file(old.path, new.path)
        else:
            shared[_name(new.path, folder)] = _name(first, folder)
    write_manifest(folder, provenance, shared)


def write_manifest(folder: Path, provenance: Provenance, shared: dict[str, str]) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = {
        "provenance": provenance.model_dump(),
        "shared": shared,
        "files": {_name(path, folder): _checksum(path) for path in files},
    }
    manifest = {"format_version": FORMAT_VERSION, "checksum": fingerprint(content), **content}
    write_json(folder / _MANIFEST, manifest)


def read_manifest(folder: Path) -> tuple[int, dict[str, Any]]:
    """The bundle's format version, and the rest of its manifest."""
    if not is_bundle(folder):
        raise StackfoldError(
            f"{folder} is not a bundle: it has no {_MANIFEST}. --model takes the folder that "
            "'stackfold export --format bundle' writes, and --run takes a run."
        )
    try:
        content = dict(read_json(folder / _MANIFEST))
        version = int(content.pop("format_version"))
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedBundle(folder, Path(_MANIFEST)) from error
    refuse_newer_format(folder, version)
    if content.pop("checksum", None) != fingerprint(content):
        raise DamagedBundle(folder, Path(_MANIFEST))
    return version, content


def read_bundle(folder: Path) -> tuple[ModelFiles, Provenance]:
    """The contents of the safetensors files are verified later, as they are loaded."""
    _, content = read_manifest(folder)
    for name, checksum in content["files"].items():
        try:
            is_listed_one = _checksum(folder / name) == checksum
        except (DamagedFile, FileNotFoundError):
            is_listed_one = False
        if not is_listed_one:
            raise DamagedBundle(folder, Path(name))
    shared = {folder / name: folder / stand_in for name, stand_in in content["shared"].items()}
    return ModelFiles(folder, shared), Provenance(**content["provenance"])


def _checksum(path: Path) -> str:
    return (
        TensorFile(path).stated_checksum() if path.suffix == ".safetensors" else file_digest(path)
    )


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()
