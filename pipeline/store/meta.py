"""What the second level reads from a run, and the files that it keeps under `meta/`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..data.dataset import Dataset
from ..data.images.decode import UnreadableImage, load_sizes
from ..errors import StackfoldError
from ..settings.meta import MetaSettings
from ..stacking.drift import MEASURES, appearance
from ..stacking.features import MetaFeatures, OutOfFold
from ..stacking.fitting import FittedStack
from ..stacking.stack import Stack
from ..utils.hashing import file_digest, fingerprint, is_unchanged
from ..utils.threads import in_threads
from .features import MemberPredictions
from .files import DamagedFile, read_array, read_json, write_array, write_json
from .inventory import Inventory
from .records import MemberRecord, ModelRecord, fingerprint_of
from .run import Run
from .tensors import TensorFile

APPEARANCE_SAMPLE = 500


@dataclass(frozen=True)
class MetaFiles:
    run: Run
    inventory: Inventory

    @cached_property
    def dataset(self) -> Dataset:
        return self.inventory.dataset()

    @cached_property
    def members(self) -> dict[str, MemberRecord | None]:
        if not (finished := self.run.finished_members()):
            raise StackfoldError("No member of the run is finished. Run 'stackfold train-oof'.")
        return finished

    # The meta-features

    def out_of_fold(self, with_image_features: bool) -> OutOfFold:
        train = self.dataset.train
        members = {name: found.oof for name, found in self._predictions.items()}
        extra = self._image_features()[: len(train)] if with_image_features else None
        seed = self.run.config().split.seed
        distances = {name: d[: len(train)] for name, d in self._distances.items()}
        return OutOfFold(
            MetaFeatures(members, extra, distances=distances, appearance=self._appearance()),
            train.labels,
            train.units,
            train.folds,
            self.dataset.classes,
            seed,
            self.dataset.task,
            train.groups,
        )

    def test_features(self, stack: Stack) -> MetaFeatures:
        members = {name: found.test for name, found in self._predictions.items()}
        by_fold = {
            name: self.run.features(name).test_by_fold(record, self.dataset)
            for name in stack.record.inputs
            if (record := self.members[name])
        }
        uses_images = stack.record.image_features
        extra = self._image_features()[len(self.dataset.train) :] if uses_images else None
        distances = {name: d[len(self.dataset.train) :] for name, d in self._distances.items()}
        return MetaFeatures(members, extra, by_fold, distances)

    @property
    def image_features(self) -> TensorFile:
        """Under `features`: a row for each training image, and then for each test image."""
        return self._of_images("image-features")

    def describe_images(self) -> None:
        """Compute the image features, unless they are saved."""
        if not self.image_features.is_whole():
            from ..data.images.lowlevel import describe_dataset

            files, decoding = self.inventory.image_files(), self.inventory.decoding
            self.image_features.write({"features": describe_dataset(self.dataset, files, decoding)})

    def measure_appearance(self) -> None:
        """Of a sample of the training images, unless that is saved, or the images have gone."""
        sizes = {name: record.image_size for name, record in self.members.items() if record}
        if sizes.keys() <= self._appearance().keys():
            return
        digests, files = self.dataset.train.digests, self.inventory.image_files()
        measures = np.full((len(sizes), len(digests), len(MEASURES) - 1), np.nan, np.float32)

        def measure(row: int) -> None:
            pixels = load_sizes(files[digests[row]], [*sizes.values()], self.inventory.decoding)
            measures[:, row] = [appearance(found) for found in pixels]

        with suppress(UnreadableImage):  # Hashes sort at random.
            list(in_threads(measure, np.argsort(digests)[:APPEARANCE_SAMPLE]))
            self._appearance_file.write(dict(zip(sizes, measures, strict=True)))

    def costs(self, kind: str) -> dict[str, float | None]:
        return {name: self.run.features(name).cost(kind) for name in self.members}

    # The stack

    def changed_members(self) -> list[str]:
        """Those that have joined, left or been trained again since the stack was fitted."""
        record, now = self.run.model.record(), self._identities()
        then = {name: (record.members[name], record.features[name]) for name in record.members}
        return sorted({name for name, _ in now.items() ^ then.items()})

    def refuse_outdated_stack(self) -> None:
        if changed := self.changed_members():
            raise StackfoldError(
                f"The meta-learner is out of date: {', '.join(changed)} joined, left or changed "
                "after it was fitted. Run 'stackfold train-meta'."
            )

    def stack_is_current(self, settings: MetaSettings) -> bool:
        """Whether it is whole, and was fitted with these settings on the members as they are."""
        if self.run.model.has_stack():
            with suppress(DamagedFile):
                if self.run.model.stack().record.image_features:
                    self._image_features()
                self.held_out()
                is_same = self.run.model.record().settings_fingerprint == settings_fingerprint(
                    settings
                )
                return is_same and not self.changed_members()
        return False

    def write_stack(self, fitted: FittedStack, settings: MetaSettings) -> None:
        """The results of any other stack go."""
        write_array(self._folder / "oof.npy", fitted.held_out.astype(np.float32))
        write_json(self._folder / "seconds.json", fitted.seconds)
        identities = self._identities()
        record = ModelRecord(
            stack=fitted.stack.record,
            members={name: model for name, (model, _) in identities.items()},
            decoding=self.inventory.decoding,
            features={name: features for name, (_, features) in identities.items()},
            settings_fingerprint=settings_fingerprint(settings),
            held_out_digest=file_digest(self._folder / "oof.npy"),
        )
        before = self.run.model.digest()
        self.run.model.write_stack(record, fitted.stack)
        if self.run.model.digest() != before:
            self.run.results.remove()

    def held_out(self) -> np.ndarray:
        """The stack's own out-of-fold probabilities."""
        path = self._folder / "oof.npy"
        if not is_unchanged(path, self.run.model.record().held_out_digest):
            raise DamagedFile(path)
        return read_array(path)

    def learner_seconds(self) -> dict[str, float]:
        with suppress(DamagedFile):
            return read_json(self._folder / "seconds.json")
        return {}

    def _identities(self) -> dict[str, tuple[str | None, str]]:
        """Fingerprints of each finished member's model, and of its meta-features."""
        return {
            name: (fingerprint_of(record), self.run.features(name).content_hash())
            for name, record in self.run.finished_members().items()
        }

    @cached_property
    def _predictions(self) -> dict[str, MemberPredictions]:
        return {
            name: self.run.features(name).read(record, self.dataset)
            for name, record in self.members.items()
        }

    @cached_property
    def _distances(self) -> dict[str, np.ndarray]:
        """For the training images and then the test images."""
        files = {name: self.run.model.files_for(r) for name, r in self.members.items() if r}
        return {name: n.distances for name, member in files.items() if (n := member.neighbours())}

    def _of_images(self, name: str, *further: object) -> TensorFile:
        decoding = self.inventory.decoding.model_dump(mode="json")
        origin = fingerprint([self.dataset.fingerprint, decoding, *further])
        return TensorFile(self._folder / f"{name}.safetensors", origin)

    @property
    def _appearance_file(self) -> TensorFile:
        return self._of_images("appearance", [r and r.image_size for r in self.members.values()])

    def _appearance(self) -> dict[str, np.ndarray]:
        return self._appearance_file.read() if self._appearance_file.is_whole() else {}

    def _image_features(self) -> np.ndarray:
        return self.image_features.read()["features"]

    @property
    def _folder(self) -> Path:
        return self.run.path / "meta"


def settings_fingerprint(settings: MetaSettings) -> str:
    return fingerprint(settings.model_dump(mode="json", exclude_defaults=True))
