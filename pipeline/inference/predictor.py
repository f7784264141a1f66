"""The fitted model: members and a meta-learner, from image files to probabilities."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from .. import backbones, learners
from ..backbones import BackboneSpec
from ..data.dataset import Row
from ..data.images import lowlevel
from ..data.images.decode import UnreadableImage, load_pixels
from ..errors import StackfoldError
from ..evaluation.scoring import Predictions
from ..learners.base import Learner
from ..members import device
from ..settings.schema import OWN_BACKBONE, Config
from ..stacking.conformal import Conformal
from ..stacking.features import MetaFeatures
from ..stacking.model import MetaModel
from ..store.model import MetaRecord, ModelFiles
from ..utils.log import progress_bar
from ..utils.threads import in_threads

_BLOCK_IMAGES = 64
_LOW_LEVEL = "low-level"


@dataclass(frozen=True)
class Stack:
    files: ModelFiles
    record: MetaRecord
    meta: MetaModel

    @classmethod
    def load(cls, files: ModelFiles, own_learner: Learner | None = None) -> Self:
        record = files.meta_record()
        if record is None:
            raise StackfoldError("The run has no meta-learner yet. Run 'stackfold train-meta'.")
        learner = own_learner or learners.get(record.choice.learner)
        learner.check()
        return cls(
            files, record, MetaModel(record.choice, learner.restore(files.read_meta_arrays()))
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def scorable_members(self) -> tuple[str, ...]:
        """Those that the stack uses, and any other that can be run for comparison."""
        records = self.files.member_records()
        names = [name for name in self.record.members if name in records]
        return tuple(dict.fromkeys([*names, *self.meta.choice.inputs]))

    def prediction_sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        sets = Conformal(**self.files.read_conformal()).sets(probabilities, coverage)
        # Otherwise a set of one class, which looks certain, could contradict the label.
        sets[np.arange(len(sets)), self.meta.choice.rule.decide(probabilities)] = sets.any(axis=1)
        return sets

    def header(self) -> list[str]:
        return ["image", "label", "confidence", *(f"p_{name}" for name in self.classes)]

    def table_rows(self, ids: Sequence[str], answers: Predictions) -> Iterator[list[object]]:
        for image, row, label in zip(ids, answers.probabilities, answers.labels, strict=True):
            rounded = [float(f"{probability:.6g}") for probability in row]
            yield [image, self.classes[label], rounded[label], *rounded]


class FirstLevel:
    """Some of a stack's members, loaded and ready to look at images."""

    def __init__(
        self,
        stack: Stack,
        names: Sequence[str],
        config: Config,
        own_backbones: Mapping[str, BackboneSpec] | None = None,
    ) -> None:
        self.stack = stack
        records, own = stack.files.member_records(), own_backbones or {}
        for name in names:
            if name not in records:
                raise StackfoldError(
                    f"The stack uses {name}, whose predictions were imported, so there is no model "
                    "for it. To predict, fit a stack without it: 'stackfold train-meta --combine "
                    "MEMBER', once for each of the other members."
                )
            if records[name].settings.backbone == OWN_BACKBONE and name not in own:
                raise StackfoldError(
                    f"{name} is a Keras model of your own, and a run stores no code. In Python, "
                    "pass its KerasMember to StackClassifier.load."
                )
        chosen = device.start(config.device)
        from ..members.folds import TrainedMember

        self.members = {
            name: TrainedMember(
                own.get(name) or backbones.get(records[name].settings.backbone),
                stack.files.member(name),
                records[name],
                chosen,
                config.batch_size,
            )
            for name in names
        }

    def examine(
        self, rows: Sequence[Row], on_unreadable: Callable[[UnreadableImage], object]
    ) -> Iterator[tuple[list[Row], MetaFeatures]]:
        """The readable rows, in order and a block at a time, with what the members say of them."""
        with progress_bar("Predicting", len(rows), "images") as bar:
            for start in range(0, len(rows), _BLOCK_IMAGES):
                block = rows[start : start + _BLOCK_IMAGES]
                readable, views = [], []
                for row, decoded in zip(block, in_threads(self._decode, block), strict=True):
                    if isinstance(decoded, UnreadableImage):
                        on_unreadable(decoded)
                    else:
                        readable.append(row)
                        views.append(decoded)
                if readable:
                    yield (
                        readable,
                        self._evidence({k: np.stack([v[k] for v in views]) for k in views[0]}),
                    )
                bar.update(len(block))

    def examine_all(self, rows: Sequence[Row]) -> MetaFeatures:
        """For images that must all be readable."""

        def refuse(error: UnreadableImage) -> NoReturn:
            raise error

        return MetaFeatures.joined([evidence for _, evidence in self.examine(rows, refuse)])

    def _decode(self, row: Row) -> dict[object, np.ndarray] | UnreadableImage:
        """The image in each form that is needed."""
        decodings = {member.settings.decoding for member in self.members.values()}
        try:
            views: dict[object, np.ndarray] = {d: load_pixels(row.path, *d) for d in decodings}
            if self.stack.meta.choice.image_features:
                views[_LOW_LEVEL] = lowlevel.describe(row.path, self.stack.record.white_level)
        except UnreadableImage as error:
            return error
        return views

    def _evidence(self, views: Mapping[object, np.ndarray]) -> MetaFeatures:
        members = {n: m.predict_proba(views[m.settings.decoding]) for n, m in self.members.items()}
        return MetaFeatures(members, views.get(_LOW_LEVEL))
