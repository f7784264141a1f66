"""The run folder."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from ..data.dataset import Checked, Dataset, Exclusion, Row, Sample
from ..errors import StackfoldError
from ..settings.schema import Config, Member
from .bundle import Provenance
from .features import FeatureFiles
from .files import (
    DRAFT_SUFFIX,
    read_array,
    read_csv,
    read_json,
    reading,
    write_array,
    write_csv,
    write_json,
)
from .model import ModelFiles
from .results import ResultFiles

FORMAT_VERSION = 1
RUNS = Path("runs")

_LOCKS = ".stackfold"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Plan(BaseModel):
    """The request for which a time limit chose the run's members."""

    time_limit: float
    wanted: tuple[Member, ...]


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(file.parent) for file in sorted(RUNS.glob("*/run.json"))]

    @classmethod
    def find(cls, path: Path | None) -> Self:
        """The run at `path`, or the only one under `runs/`."""
        runs = cls.all() if path is None else [cls(path)]
        if len(runs) > 1:
            listing = "".join(f"\n  --run {run.path}" for run in runs)
            raise StackfoldError(f"There are several runs. Choose one:{listing}")
        if not runs or not runs[0].exists():
            raise StackfoldError(
                f"There is no run in {path or RUNS}. Start one with 'stackfold run --data FOLDER', "
                "or pass --run with the folder of one."
            )
        return runs[0]

    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    def is_prepared(self) -> bool:
        return self.exists() and self._manifest()["data_fingerprint"] is not None

    @property
    def model(self) -> ModelFiles:
        return ModelFiles(self.path / "model")

    def features(self, member: str) -> FeatureFiles:
        return FeatureFiles(self.path / "features" / member, self.model.member(member).record_file)

    def finished_members(self) -> list[str]:
        """Their names, in the order of the run's settings."""
        order = [member.name for member in self.config().members]
        names = dict.fromkeys([*order, *sorted(p.name for p in self.path.glob("features/*"))])
        return [name for name in names if self.features(name).is_finished()]

    def feature_hashes(self) -> dict[str, str]:
        return {name: self.features(name).content_hash() for name in self.finished_members()}

    # Locks

    def refuse_foreign_folder(self) -> None:
        if not self.path.exists():
            return
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else {""}
        if "run.json" in names:
            self._manifest()
        elif any(not name.endswith(DRAFT_SUFFIX) for name in names - _LITTER - {_LOCKS}):
            raise StackfoldError(
                f"{self.path} exists and is not a stackfold run, so it is left alone. "
                "Pass --run with a new or empty folder."
            )

    def lock(self, name: str = "run") -> FileLock:
        """Waits its turn. The system frees a lock when its process dies, so none goes stale."""
        self.refuse_foreign_folder()
        (self.path / _LOCKS).mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / _LOCKS / f"{name}.lock")

    @contextmanager
    def member_lock(self, member: str) -> Iterator[None]:
        try:
            held = self.lock(f"member-{member}").acquire(blocking=False)
        except Timeout:
            raise StackfoldError(
                f"Another process is already training {member} in {self.path}. "
                "Wait for it, or train another member."
            ) from None
        with held:
            for folder in (self.features(member).folder, self.model.member(member).folder):
                for draft in folder.rglob(f".*{DRAFT_SUFFIX}"):  # Left by a killed process.
                    draft.unlink()
            yield

    # Settings and data

    def config(self) -> Config:
        """The settings that were last used. A member that has been started keeps its own."""
        with reading(self.path / "run.json"):
            config = Config.model_validate(self._manifest()["settings"])
        members = {member.name: member for member in config.members}
        members |= {name: record.settings for name, record in self.model.member_records().items()}
        return config.model_copy(update={"members": tuple(members.values())})

    def write_config(self, config: Config) -> None:
        manifest = {**self._manifest(), "settings": config.saved()}
        if manifest != self._manifest():
            write_json(self.path / "run.json", manifest)

    def plan(self) -> Plan | None:
        saved = self._manifest().get("plan")
        return saved and Plan.model_validate(saved)

    def write_plan(self, plan: Plan) -> None:
        write_json(self.path / "run.json", {**self._manifest(), "plan": plan.model_dump()})

    def write_locations(self, rows: Sequence[Row]) -> None:
        """Remember where the run's unchanged images are now, if they have moved."""
        inventory = self._inventory()
        if inventory["rows"] != _plain(rows):
            write_json(self.path / "inventory.json", {**inventory, "rows": _plain(rows)})

    def excluded(self) -> list[Exclusion]:
        return [Exclusion(**row) for row in read_csv(self.path / "excluded.csv")]

    def dataset(self) -> Dataset:
        if not self.is_prepared():
            raise StackfoldError(f"{self.path} was stopped early. Run 'stackfold prepare' again.")
        manifest = self._manifest()
        inventory = self._inventory()
        try:
            samples = tuple(
                Sample(
                    **{column: row[column] for column in ("id", "label", "group", "split")},
                    fold=int(row["fold"]) if row["fold"] else None,
                    digest=inventory["digests"][row["id"]],
                    unit=inventory["units"][row["id"]],
                )
                for row in read_csv(self.path / "samples.csv")
            )
            dataset = Dataset(tuple(manifest["classes"]), samples)
            found = dataset.fingerprint, dataset.test.labels.tolist()
            if found == (manifest["data_fingerprint"], inventory["test_labels"]):
                return dataset
        except (KeyError, ValueError):
            pass
        raise StackfoldError(
            f"{self.path / 'samples.csv'} has been edited, so it no longer matches the run. "
            "Restore it. To change labels or folds, edit the data itself and start a new --run."
        )

    def listed_rows(self) -> list[Row]:
        """The source's rows as they were when the run was prepared."""
        return [Row(**{**row, "path": Path(row["path"])}) for row in self._inventory()["rows"]]

    def copies(self) -> list[list[str]]:
        return self._inventory()["copies"]

    def image_files(self) -> dict[str, Path]:
        """Where the images were last seen, by the hash of their content."""
        return {row.digest: row.path for row in self.listed_rows()}

    def write_data(self, config: Config, rows: Sequence[Row], checked: Checked) -> None:
        """Take this data. Members stay if it is the same to them, and the user's files always."""
        dataset, excluded, copies = checked
        before = self._manifest() if self.exists() else {}
        trained_on = before.get("data_fingerprint") or before.get("members_fit")
        manifest = {
            "format_version": FORMAT_VERSION,
            "classes": dataset.classes,
            "data_fingerprint": None,
            "settings": config.saved(),
        }
        # Until the fingerprint is in, a crash leaves a run that only needs preparing again.
        keep = trained_on == dataset.fingerprint
        write_json(
            self.path / "run.json", {**manifest, "members_fit": trained_on if keep else None}
        )
        self.results.remove()
        if not keep:
            for folder in (self.path / "features", self.model.folder, self.path / "meta"):
                self._remove_folder(folder)
            (self.path / "python.json").unlink(missing_ok=True)

        samples = dataset.samples
        inventory = {
            "rows": _plain(rows),
            "digests": {sample.id: sample.digest for sample in samples},
            "units": {sample.id: sample.unit for sample in samples},
            "copies": copies,
            "test_labels": dataset.test.labels.tolist(),
        }
        table = [(s.id, s.label, s.group, s.split, s.fold) for s in samples]
        write_json(self.path / "inventory.json", inventory)
        write_csv(self.path / "samples.csv", [("id", "label", "group", "split", "fold"), *table])
        write_csv(self.path / "excluded.csv", [("id", "reason"), *excluded])
        write_json(self.path / "run.json", {**manifest, "data_fingerprint": dataset.fingerprint})

    def _inventory(self) -> dict[str, Any]:
        return read_json(self.path / "inventory.json")

    def _manifest(self) -> dict[str, Any]:
        manifest = read_json(self.path / "run.json")
        if not isinstance(manifest, dict) or not {"format_version", "classes"} <= manifest.keys():
            raise StackfoldError(f"{self.path} is not a stackfold run. Pass another --run.")
        if manifest["format_version"] != FORMAT_VERSION:
            raise StackfoldError(
                f"{self.path} has format version {manifest['format_version']}, and this stackfold "
                f"reads version {FORMAT_VERSION}. Upgrade stackfold."
            )
        return manifest

    def provenance(self) -> Provenance:
        types = self.path / "python.json"
        return Provenance(
            image_column=self.config().image_column,
            python_types=read_json(types) if types.exists() else None,
            trained_on=sorted(set(self.dataset().train.digests)),
        )

    def write_python_types(self, types: Mapping[str, Any]) -> None:
        write_json(self.path / "python.json", types)

    def copy_to(self, target: Path) -> None:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise StackfoldError(f"{target} is not empty. Save to a new folder.")
        # Without run.json, a half-made copy cannot be taken for a run.
        shutil.copytree(
            self.path, target, ignore=shutil.ignore_patterns("run.json"), dirs_exist_ok=True
        )
        write_json(target / "run.json", self._manifest())

    # The second level

    def image_features(self, white_level: float | None) -> np.ndarray | None:
        path = self._image_features(white_level)
        return read_array(path) if path.exists() else None

    def write_image_features(self, white_level: float | None, features: np.ndarray) -> None:
        write_array(self._image_features(white_level), features)

    def _image_features(self, white_level: float | None) -> Path:
        return self.path / "meta" / f"image-features-{white_level or 'inferred'}.npy"

    def stack_oof(self) -> np.ndarray:
        return read_array(self.path / "meta" / "oof.npy")

    def learner_seconds(self) -> dict[str, float]:
        return read_json(self.path / "meta" / "seconds.json")

    def write_trials(self, oof: np.ndarray, seconds: Mapping[str, float]) -> None:
        write_array(self.path / "meta" / "oof.npy", oof.astype(np.float32))
        write_json(self.path / "meta" / "seconds.json", seconds)

    @property
    def results(self) -> ResultFiles:
        return ResultFiles(self.path)

    # Removal

    def remove_member(self, name: str) -> None:
        if self.features(name).is_finished():
            self.results.remove()
        # Predictions go first: weights without them are only an unfinished member.
        self._remove_folder(self.features(name).folder)
        self._remove_folder(self.model.member(name).folder)

    def _remove_folder(self, folder: Path) -> None:
        if folder.exists():
            # Renaming first means that a crash cannot leave half a member looking whole.
            doomed = self.path / _LOCKS / f"removing-{folder.parent.name}-{folder.name}"
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(folder.rename(doomed))


def _plain(rows: Sequence[Row]) -> list[dict[str, str]]:
    return [{**vars(row), "path": str(row.path)} for row in rows]
