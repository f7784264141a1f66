"""The fitted model: members and a meta-learner, from image files to probabilities."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stackfold import learners, progress
from stackfold.config import Config
from stackfold.data.dataset import Row
from stackfold.data.decode import UnreadableImage, in_threads, load_pixels
from stackfold.errors import StackfoldError
from stackfold.learners.base import Model
from stackfold.nets import device
from stackfold.store.model import MemberRecord, MetaRecord, ModelFiles

_BLOCK_IMAGES = 128


@dataclass(frozen=True)
class Stack:
    files: ModelFiles
    record: MetaRecord
    members: dict[str, MemberRecord]
    meta: Model

    @classmethod
    def load(cls, files: ModelFiles) -> Self:
        record = files.meta_record()
        if record is None:
            raise StackfoldError("The run has no meta-learner yet. Run 'stackfold train-meta'.")
        started = files.member_records()
        members = {name: started[name] for name in record.members}
        meta = learners.get(record.learner).restore(files.read_meta_arrays())
        return cls(files, record, members, meta)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    def predict(
        self,
        rows: Sequence[Row],
        config: Config,
        on_unreadable: Callable[[Row, UnreadableImage], object],
    ) -> Iterator[tuple[Row, np.ndarray]]:
        """Each readable row with its probabilities, in order, a block at a time."""
        chosen = device.start(config.device)
        from stackfold.nets.folds import TrainedMember

        batch_size = min(len(rows), config.batch_size)
        members = [
            TrainedMember(self.files.member(name), record, chosen, batch_size)
            for name, record in self.members.items()
        ]
        decodings = {member.settings.decoding for member in members}

        def decode(row: Row) -> dict[object, np.ndarray] | UnreadableImage:
            try:
                return {decoding: load_pixels(row.path, *decoding) for decoding in decodings}
            except UnreadableImage as error:
                return error

        with progress.bar("Predicting", len(rows), "images") as bar:
            for start in range(0, len(rows), _BLOCK_IMAGES):
                block = rows[start : start + _BLOCK_IMAGES]
                readable, pictures = [], []
                for row, decoded in zip(block, in_threads(decode, block), strict=True):
                    if isinstance(decoded, UnreadableImage):
                        on_unreadable(row, decoded)
                    else:
                        readable.append(row)
                        pictures.append(decoded)
                if readable:
                    features = [
                        member.predict_proba(
                            np.stack([p[member.settings.decoding] for p in pictures])
                        )
                        for member in members
                    ]
                    yield from zip(
                        readable, self.meta.predict_proba(np.hstack(features)), strict=True
                    )
                bar.update(len(block))

    def header(self) -> list[str]:
        return ["image", "label", "confidence", *(f"p_{name}" for name in self.classes)]

    def table_row(self, image: str, probabilities: np.ndarray) -> list[object]:
        best = int(probabilities.argmax())
        rounded = [float(f"{probability:.6g}") for probability in probabilities]
        return [image, self.classes[best], rounded[best], *rounded]
