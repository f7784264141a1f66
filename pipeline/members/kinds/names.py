"""SigLIP 2, frozen, with heads that start from what the classes are called."""

import numpy as np

from ...backbones import TEXT_TOWER, BackboneSpec
from ...data.class_names import say_something
from ...errors import StackfoldError, some
from ...learners import class_names
from ...learners.base import Model
from ...settings.class_names import SMALL_CLASS
from ...settings.members import NO_WEIGHTS, Member
from ...store.cache import ActivationCache
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ...store.tensors import Arrays
from ...utils.log import logger
from ..device import Device
from ..job import MemberJob
from ..text_tower import class_vectors
from ..trained import TrainedMember
from ..training import Trainer
from .base import Context
from .frozen import Frozen, FrozenMember, HeadTrainer

# Under a shorter time limit, `auto` does not risk downloading the text tower.
_LEAST_SECONDS = 300


class Names(Frozen):
    """Its record is that of a plain frozen member wherever the names are not used."""

    name = "names"

    def claims(self, member: Member) -> bool:
        """The names' vectors only mean something beside the unchanged image tower's."""
        is_unchanged = member.depth == "head" and member.weights != NO_WEIGHTS
        has_usual_head = member.head_learner == class_names.PLAIN_HEAD
        return member.backbone == TEXT_TOWER.name and is_unchanged and has_usual_head

    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        record = super().resolve(member, spec, context, saved)
        described = context.config.names.classes
        classes = {name: described.get(name, "") for name in context.dataset.classes}
        if not self._is_wanted(member, classes, context, saved):
            return record.model_copy(update={"kind": Frozen.name})
        if not saved and (unknown := described.keys() - classes.keys()):
            logger.warning(f"--classes names {some(sorted(unknown))}, but no image has that label.")
        descriptions = {name: text for name, text in classes.items() if text}
        options = {"class_names": "on", "descriptions": descriptions}
        return record.model_copy(update={"options": options})

    def prepare(self, job: MemberJob) -> MemberFiles:
        if job.folds:
            logger.info(f"{job.name}: starting from the class names, in each fold where they help")
            _vectors(job)
        return super().prepare(job)

    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        return _NamesTrainer(job, activations, device)

    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        return _NamesMember(files, self.trunk(files, spec, device, batch_size))

    def _is_wanted(
        self, member: Member, classes: dict[str, str], context: Context, saved: MemberRecord | None
    ) -> bool:
        """It goes by the number of images and by the names, and not by any image's label."""
        asked, is_one_class = (
            context.config.names.class_names,
            context.dataset.task.link == "softmax",
        )
        if asked == "on" and not is_one_class:
            raise StackfoldError("--class-names on needs one class for each image, not several.")
        if asked != "auto":
            return asked == "on"
        if saved:
            return saved.kind == self.name
        is_small = len(context.dataset.train) < SMALL_CLASS * len(classes)
        has_time = (context.config.compute.time_limit or np.inf) >= _LEAST_SECONDS
        if not (is_one_class and is_small and has_time and say_something(classes)):
            return False
        try:
            class_vectors(classes, member.weights)
        except StackfoldError as error:
            logger.warning(f"Training goes on without the class names. {error}")
            return False
        return True


def _vectors(job: MemberJob) -> np.ndarray:
    described = job.record.options["descriptions"]
    classes = {name: described.get(name, "") for name in job.dataset.classes}
    return class_vectors(classes, job.member.weights)


class _NamesTrainer(HeadTrainer):
    def __init__(self, job: MemberJob, activations: ActivationCache, device: Device) -> None:
        super().__init__(job, activations, device)
        self._vectors = _vectors(job)

    def fit(self, rows: np.ndarray) -> Model:
        problem = self.problem(rows)
        return class_names.fit_with_names(problem, self._vectors, self.record.head_search)


class _NamesMember(FrozenMember):
    def restore_head(self, arrays: Arrays) -> Model:
        return class_names.restore(arrays)
