"""The run folder: its settings, its locks, and the way to its parts."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..data.related.index import TrainingIndex
from ..data.roles import Roles
from ..errors import StackfoldError
from ..settings.config import Config
from ..settings.members import Member
from ..utils.log import logger
from .corrections import CorrectionsFile
from .features import FeatureFiles
from .files import (
    DRAFT_SUFFIX,
    LITTER,
    PRIVATE,
    DamagedFile,
    FileInUse,
    read_json,
    reading,
    write_json,
)
from .inventory import DATA_FILES, DataFiles, Inventory
from .marks import MarksFile
from .model import ModelFiles
from .records import FORMAT_VERSION, MemberRecord, Provenance, Record
from .results import RESULT_FILES, ResultFiles
from .transaction import Transactions
from .versions import Versions

if TYPE_CHECKING:
    from filelock import BaseFileLock

RUNS = Path("runs")
MANIFEST = "run.json"

_START_ANEW = "train into a new --run"
_WORK_FOLDERS = ("features", "model", "meta")
#: Everything that stackfold writes into a run. `python.json` is of format 1.
_ENTRIES = (
    MANIFEST,
    *DATA_FILES,
    *RESULT_FILES,
    *_WORK_FOLDERS,
    "figures",
    "versions",
    "warnings.json",
    "python.json",
)


class TimePlan(Record):
    """The request that a time limit cut down to the run's members."""

    time_limit: float
    wanted: tuple[Member, ...]


@dataclass(frozen=True)
class Run:
    path: Path
    #: For a draft: the run that it will replace, and whose locks it uses.
    draft_of: Path | None = None

    @classmethod
    def find(cls, path: Path | None, needs_data: bool = True) -> Self:
        """The run at `path`, or the only one under `runs/`."""
        paths = [path] if path else [file.parent for file in sorted(RUNS.glob(f"*/{MANIFEST}"))]
        if len(paths) > 1:
            listing = "".join(f"\n  --run {path}" for path in paths)
            raise StackfoldError(f"There are several runs. Choose one:{listing}")
        if not paths or not cls(paths[0]).recovered().exists():
            raise StackfoldError(
                f"There is no run in {path or RUNS}. Start one with 'stackfold run --data FOLDER', "
                "or pass --run with the folder of one."
            )
        if needs_data and not cls(paths[0]).is_prepared():
            raise StackfoldError(
                f"{paths[0]} has no model yet. Label images in 'stackfold review', and press Train."
            )
        return cls(paths[0])

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def is_prepared(self) -> bool:
        """One that `review` starts from class names has only settings until it is trained."""
        return self.exists() and bool(self.manifest()["classes"])

    @property
    def name(self) -> str:
        return (self.draft_of or self.path).resolve().name

    def owns(self, path: Path) -> bool:
        """Whether `path` is, or lies in, something that stackfold keeps here."""
        return any(path.resolve().is_relative_to((self.path / e).resolve()) for e in _ENTRIES)

    # The parts

    @property
    def data(self) -> DataFiles:
        return DataFiles(self.path)

    @property
    def model(self) -> ModelFiles:
        return ModelFiles(self.path / "model")

    def features(self, member: str) -> FeatureFiles:
        return FeatureFiles(self.path / "features" / member)

    @property
    def results(self) -> ResultFiles:
        return ResultFiles(self.path)

    @property
    def versions(self) -> Versions:
        return Versions(self.path)

    @property
    def corrections(self) -> CorrectionsFile:
        return CorrectionsFile((self.draft_of or self.path) / "corrections.csv")

    @property
    def marks(self) -> MarksFile:
        return MarksFile((self.draft_of or self.path) / "marks.csv")

    def warnings(self) -> dict[str, list[str]]:
        """By stage, from the last time that it had work to do."""
        with suppress(DamagedFile):
            return read_json(self.path / "warnings.json")
        return {}

    def write_warnings(self, stage: str, messages: Sequence[str]) -> None:
        with self.lock():
            if (saved := self.warnings()).get(stage, []) != list(messages):
                write_json(self.path / "warnings.json", saved | {stage: list(messages)})

    # Members

    def finished_members(self) -> dict[str, MemberRecord | None]:
        """Those in the run's list that are finished, with the record of any that has a model."""
        return {
            member.name: self.model.member(member.name).record if member.has_model else None
            for member in self.config().members
            if self.features(member.name).is_finished()
        }

    def stored_members(self) -> list[str]:
        """All that have files here, including any that have left the run's list."""
        with_features = (path.name for path in self.path.glob("features/*") if path.is_dir())
        return sorted({*self.model.member_names(), *with_features})

    def saved_record(self, member: str) -> MemberRecord | None:
        with suppress(DamagedFile):
            return self.model.member(member).record
        return None

    def remove_member(self, name: str) -> None:
        if self.features(name).is_finished():
            self.results.remove()
        # Predictions go first: weights without them are only an unfinished member.
        self._remove_folder(self.features(name).folder)
        self._remove_folder(self.model.member_folder(name))

    # The manifest

    def manifest(self) -> dict[str, Any]:
        try:
            manifest = read_json(self.path / MANIFEST)
        except DamagedFile as error:
            raise DamagedFile(self.path / MANIFEST, _START_ANEW) from error
        if not isinstance(manifest, dict) or not {"format_version", "classes"} <= manifest.keys():
            raise StackfoldError(f"{self.path} is not a stackfold run. Pass another --run.")
        refuse_newer_format(self.path, manifest["format_version"])
        return manifest

    def update_manifest(self, **values: Any) -> None:
        """`None` removes a value."""
        before = self.manifest() if self.exists() else {"format_version": FORMAT_VERSION}
        after = {name: value for name, value in (before | values).items() if value is not None}
        if after != before:
            write_json(self.path / MANIFEST, dict(sorted(after.items())))

    def config(self) -> Config:
        """The settings that were last used."""
        manifest = self.manifest()
        try:
            return Config.from_flat(manifest["settings"])
        except (KeyError, TypeError, StackfoldError) as error:
            raise DamagedFile(self.path / MANIFEST, _START_ANEW) from error

    def write_config(self, config: Config) -> None:
        self.update_manifest(settings=config.flat())

    def roles(self) -> Roles | None:
        """How the data is read. `None` for a run from Python, and one that has yet to save them."""
        with reading(self.path / MANIFEST):
            saved = self.manifest().get("roles")
            return saved and Roles.model_validate(saved)

    def write_roles(self, roles: Roles | None) -> None:
        self.update_manifest(roles=roles and roles.model_dump(mode="json"))

    def time_plan(self) -> TimePlan | None:
        with reading(self.path / MANIFEST):
            saved = self.manifest().get("plan")
            return saved and TimePlan.model_validate(saved)

    def provenance(self) -> Provenance:
        manifest = self.manifest()
        return Provenance(
            image_column=manifest["settings"].get("image_column"),
            python_classes=manifest.get("python_classes"),
        )

    def has_trained_on(self, inventory: Inventory) -> bool:
        """Whether the members would see the same pixels, labels and folds in this data."""
        manifest = self.manifest()
        return all(
            manifest.get(name) == value for name, value in _seen_by_members(inventory).items()
        )

    def write_data(
        self, config: Config, inventory: Inventory, index: TrainingIndex, keep_results: bool
    ) -> None:
        """Take this data. Members stay if it is the same to them, and the user's files always."""
        if not keep_results:
            self.results.remove()
        if not self.exists():
            self.update_manifest(classes=[], settings=config.flat())
        elif not self.has_trained_on(inventory):
            for folder in _WORK_FOLDERS:
                self._remove_folder(self.path / folder)
            self.update_manifest(plan=None, python_classes=None)
        self.data.write(inventory)
        self.model.training_index.write(index.arrays())
        self.update_manifest(classes=list(inventory.classes), **_seen_by_members(inventory))

    def copy_to(self, target: Path) -> None:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise StackfoldError(f"{target} is not empty. Save to a new folder.")
        # Without its manifest, a half-made copy cannot be taken for a run.
        ignored = shutil.ignore_patterns(MANIFEST, PRIVATE)
        shutil.copytree(
            self.path, target, ignore=ignored, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        write_json(target / MANIFEST, self.manifest())

    # Locks and drafts

    def refuse_foreign_folder(self) -> None:
        if not self.path.exists():
            return
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else {""}
        if MANIFEST in names:
            self.manifest()
        elif not self._transactions.is_unfinished() and any(
            not name.endswith(DRAFT_SUFFIX) for name in names - LITTER - {PRIVATE}
        ):
            raise StackfoldError(
                f"{self.path} exists and is not a stackfold run, so it is left alone. "
                "Pass --run with a new or empty folder."
            )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Waits its turn. The system frees a lock when its process dies, so none goes stale."""
        from filelock import Timeout

        lock = self._lock_file("run")
        try:
            held = lock.acquire(timeout=2)
        except Timeout:
            logger.info(f"Waiting for another command that is working on {self.path}")
            held = lock.acquire()
        with held:
            self._transactions.finish()
            yield

    @contextmanager
    def member_lock(self, member: str) -> Iterator[None]:
        from filelock import Timeout

        try:
            held = self._lock_file(f"member-{member}").acquire(blocking=False)
        except Timeout:
            raise StackfoldError(
                f"Another process is already training {member} in {self.draft_of or self.path}. "
                "Wait for it, or train another member."
            ) from None
        with held:
            for folder in (self.features(member).folder, self.model.member_folder(member)):
                for draft in folder.rglob(f".*{DRAFT_SUFFIX}"):  # Left by a killed process.
                    draft.unlink()
            yield

    @contextmanager
    def transaction(self, resume_key: str | None = None) -> Iterator["Run"]:
        """A draft to work in. The run changes only if the block ends without an error."""
        with self.lock(), self._transactions.draft(resume_key) as folder:
            yield Run(folder, self.draft_of or self.path)

    def has_unfinished_replacement(self) -> bool:
        return self._transactions.has_resumable_draft()

    def recovered(self) -> Self:
        """Finish a transaction that was cut short as it took effect."""
        if self._transactions.is_unfinished():
            with suppress(FileInUse), self.lock():  # Reading goes on while a table is open.
                pass
        return self

    def _lock_file(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        if self.draft_of is None:
            self.refuse_foreign_folder()
        folder = (self.draft_of or self.path).absolute() / PRIVATE
        folder.mkdir(parents=True, exist_ok=True)
        # One object for each file, so that a thread can take a lock that it already holds.
        return FileLock(folder / f"{name}.lock", is_singleton=True)

    @property
    def _transactions(self) -> Transactions:
        return Transactions(self.path, _ENTRIES, (MANIFEST, "inventory.json", "features", "model"))

    def _remove_folder(self, folder: Path) -> None:
        if folder.exists():
            # Renaming first means that a crash cannot leave half a member looking whole.
            removed = self.path / PRIVATE / f"removing-{folder.parent.name}-{folder.name}"
            shutil.rmtree(removed, ignore_errors=True)
            removed.parent.mkdir(exist_ok=True)
            shutil.rmtree(folder.rename(removed))


def _seen_by_members(inventory: Inventory) -> dict[str, Any]:
    return {
        "data_fingerprint": inventory.dataset().fingerprint,
        "decoding": inventory.decoding.model_dump(mode="json", exclude_defaults=True),
    }


def refuse_newer_format(path: Path, version: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise StackfoldError(
            f"{path} has format version {version}, and this stackfold reads versions up to "
            f"{FORMAT_VERSION}. Upgrade stackfold."
        )
