"""Resolves each member's settings to a record, and decides what to keep, resume or replace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from .. import backbones
from ..backbones import BackboneSpec
from ..data.dataset import Dataset
from ..errors import StackfoldError
from ..members import checkpoints
from ..members.device import Device
from ..members.job import MemberJob
from ..settings.members import AUTO, OWN_BACKBONE, USUAL_SIDE, Member
from ..store.cache import Cache
from ..store.inventory import Inventory
from ..store.records import ONNX_FAMILY, OWN_FAMILY, FineTuning, MemberRecord
from ..store.run import Run
from ..tasks import MULTILABEL
from ..utils.hashing import content_digest
from ..utils.log import logger
from . import changes
from .request import Request

Size = tuple[int, int]

# Automatic sides are multiples of this, which suits the patches and strides of most networks.
_SIDE_STEP = 32
# Pretrained networks do badly on strips.
_WIDEST_ASPECT = 2.5
# A warning is given when a typical image is shrunk more times than this.
_SHRINK_WORTH_A_WARNING = 4


def is_onnx_file(backbone: str) -> bool:
    return backbone.lower().endswith(".onnx")


def check_backbones(run: Run, request: Request) -> None:
    """The mistakes that show without the data."""
    for member in request.members:
        saved = run.saved_record(member.name)
        spec = find_spec(member, request, saved)
        if spec and member.image_size and min(member.image_size) < spec.min_side:
            raise StackfoldError(
                f"{spec.name} needs images of at least {spec.min_side} pixels a side. "
                "Raise --image-size."
            )


def find_spec(member: Member, request: Request, saved: MemberRecord | None) -> BackboneSpec | None:
    """A member that is in the run keeps its declaration, such as its pooling and its revision."""
    if member.backbone == OWN_BACKBONE:
        if member.name not in request.own_backbones:
            raise StackfoldError(
                f"{member.name} is a Keras model of your own, and a run stores no code. In Python, "
                "pass its KerasMember among the backbones."
            )
        return request.own_backbones[member.name]
    if _has_moved(member, saved):
        assert saved is not None
        return backbones.from_declaration(saved.declaration) if saved.has_keras_network else None
    if is_onnx_file(member.backbone):
        if not Path(member.backbone).is_file():
            raise StackfoldError(f"The backbone {member.backbone} does not exist.")
        return None
    if saved and saved.backbone == member.backbone:
        return backbones.from_declaration(saved.declaration)
    return checkpoints.find(member.backbone)


def _has_moved(member: Member, saved: MemberRecord | None) -> bool:
    """Whether it came from a file or folder that is gone. The run has its own copy."""
    path = Path(member.backbone)
    return bool(saved and saved.backbone == path.name and path.is_absolute() and not path.exists())


def automatic_size(typical: tuple[float, float] | None, max_resolution: int) -> Size:
    """The images' usual shape. It has over 224 x 224 pixels only if they are shrunk a lot."""
    height, width = typical or (USUAL_SIDE, USUAL_SIDE)
    side = min(max_resolution, max(USUAL_SIDE, math.sqrt(height * width) / 2))
    stretch = math.sqrt(min(max(height / width, 1 / _WIDEST_ASPECT), _WIDEST_ASPECT))
    sides = (side * stretch, side / stretch)
    rows, columns = (max(1, round(length / _SIDE_STEP)) * _SIDE_STEP for length in sides)
    return rows, columns


def shrunk(size: Size, factor: float, spec: BackboneSpec) -> Size:
    """In whole strides, so that no patch is part padding."""
    rows, columns = (round(factor * side / spec.stride) * spec.stride for side in size)
    return max(rows, spec.min_side), max(columns, spec.min_side)


def warn_of_lost_detail(members: Sequence[Member], typical: tuple[float, float] | None) -> None:
    if typical and members:
        sizes = (m.image_size or automatic_size(typical, m.max_resolution) for m in members)
        shrink = max(np.divide(typical, max(sizes, key=math.prod)))
        if shrink > _SHRINK_WORTH_A_WARNING:
            logger.warning(
                f"A typical image ({typical[0]:.0f}x{typical[1]:.0f}) is shrunk {shrink:.0f} "
                "times, so small details are lost. If they decide the class, crop the images or "
                "raise --image-size."
            )


@dataclass
class MemberPlanner:
    """Makes a job of each member, for one request on one prepared run."""

    run: Run
    request: Request
    inventory: Inventory
    #: Asked only where a new member's precision depends on it, since asking can start Keras.
    device: Callable[[], Device]
    _jobs: dict[str, MemberJob] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> Dataset:
        return self.inventory.dataset()

    def job(self, member: Member) -> MemberJob:
        key = member.model_dump_json()
        if key not in self._jobs:
            self._jobs[key] = self._new_job(member)
        return self._jobs[key]

    def checked_job(self, member: Member) -> MemberJob:
        """Refuses to replace finished work unless the request allows it."""
        job, features = self.job(member), self.run.features(member.name)
        has_work = features.finished_folds() or features.is_finished()
        if job.replaces and has_work and not self.request.may_replace:
            raise changes.member_conflict(self.run, job.record)
        return job

    def _new_job(self, member: Member) -> MemberJob:
        saved = self.run.saved_record(member.name)
        spec, record = self._resolve(member, saved)
        if saved and record != saved:  # It is replaced, so nothing need stay as it was.
            spec, record = self._resolve(member, None)
        files, features = self.run.model.files_for(record), self.run.features(member.name)
        folds = tuple(
            fold
            for fold in range(record.n_folds)
            if not (features.has_whole_fold(record, fold) and files.fold(fold).is_whole())
        )
        is_done = (
            record == saved
            and not folds
            and features.is_whole(record, self.dataset)
            and all(file.is_whole() for file in files.starting_files())
        )
        # Without a record, finished features are imported ones, unless they are this member's.
        is_foreign = features.is_finished() and not features.finished_folds()
        return MemberJob(
            run=Run(self.run.path.absolute(), self.run.draft_of),
            member=member,
            record=record,
            spec=spec,
            dataset=self.dataset,
            images=self.images,
            cache=Cache.default(),
            folds=folds,
            replaces=record != saved if saved else is_foreign,
            is_done=is_done,
        )

    def _resolve(
        self, member: Member, saved: MemberRecord | None
    ) -> tuple[BackboneSpec | None, MemberRecord]:
        """What the settings leave open stays as it is in `saved`."""
        spec, seed = find_spec(member, self.request, saved), self.request.config.split.seed
        if spec is None:
            member = member.model_copy(update={"depth": "head", "shrink": 1.0})
        if saved and spec is None and _has_moved(member, saved):
            size, declaration, weights_id = saved.image_size, saved.declaration, saved.weights_id
        elif spec is None:
            from ..graphs.foreign import as_trunk, fixed_size

            # A file that takes only one size gets that, whatever the other members get.
            size = fixed_size(Path(member.backbone)) or self._image_size(member, 1)
            declaration = {"family": ONNX_FAMILY}
            # Of the whole graph, since its weights may lie in a second file.
            weights_id = content_digest(as_trunk(Path(member.backbone), size))
        else:
            size, declaration = self._image_size(member, spec.min_side), spec.declaration()
            if member.backbone == OWN_BACKBONE:  # Only its builder describes it.
                declaration = (
                    saved.declaration if saved and saved.is_own else {"family": OWN_FAMILY}
                )
            weights_id = checkpoints.identify(spec, member.weights, seed)
        is_path = Path(member.backbone).is_absolute()
        fine_tuning = FineTuning(**member.model_dump(include=set(FineTuning.model_fields)))
        return spec, MemberRecord(
            name=member.name,
            backbone=Path(member.backbone).name if is_path else member.backbone,
            declaration=declaration,
            weights_id=weights_id,
            depth=member.depth,
            image_size=size,
            network_size=shrunk(size, member.shrink, spec) if spec and member.shrink < 1 else size,
            decoding=self.inventory.decoding,
            flips=member.flips,
            precision=self._precision(member, spec, saved),
            head=self._head(member),
            head_search={name: list(values) for name, values in member.head_search.items()},
            class_weights=member.class_weights,
            fine_tuning=None if member.depth == "head" else fine_tuning,
            data_fingerprint=self.dataset.fingerprint,
            n_folds=self.dataset.n_folds,
            seed=seed,
            task=self.dataset.task,
        )

    def _head(self, member: Member) -> str:
        # A kernel head for each label would store the training features as many times.
        is_open = member.head == AUTO and self.dataset.task == MULTILABEL
        return "logreg" if is_open else member.head_learner

    def _image_size(self, member: Member, min_side: int) -> Size:
        if member.image_size:
            return member.image_size
        if member.backbone == OWN_BACKBONE:  # Its builder may take no other shape.
            return USUAL_SIDE, USUAL_SIDE
        rows, columns = automatic_size(self.inventory.typical_size, member.max_resolution)
        return max(rows, min_side), max(columns, min_side)

    def _precision(
        self, member: Member, spec: BackboneSpec | None, saved: MemberRecord | None
    ) -> Literal["int8", "float32"]:
        if member.depth == "full":
            return "float32"
        if member.precision != AUTO:
            return "int8" if member.precision == "int8" else "float32"
        if saved:
            return saved.precision
        # Features from a GPU are closer to float32, and somebody else's graph is run as it is.
        return "int8" if spec and self.device().kind == "cpu" else "float32"

    @cached_property
    def images(self) -> dict[str, Path]:
        files = self.inventory.image_files()
        return {sample.digest: files[sample.digest] for sample in self.dataset.samples}
