"""What a kind of member owns: its record, features, fit, prediction, export and explanation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ...backbones import BackboneSpec
from ...data.dataset import Dataset
from ...settings.config import Config
from ...settings.members import AUTO, Member
from ...store.cache import ActivationCache
from ...store.inventory import Inventory
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ...store.tensors import TensorFile
from ..device import Device
from ..job import MemberJob
from ..trained import TrainedMember
from ..training import Trainer
from ..trunks import POOLED, Trunk

if TYPE_CHECKING:
    from ..network import Network


@dataclass(frozen=True)
class Context:
    """The run in which a member's settings are resolved."""

    config: Config
    inventory: Inventory
    #: Call it only where the answer matters, since asking can start Keras.
    device: Callable[[], Device]

    @cached_property
    def dataset(self) -> Dataset:
        return self.inventory.dataset()

    def record(self, member: Member, **resolved: Any) -> MemberRecord:
        """A record of what a kind has `resolved`, and of what is alike for every kind."""
        backbone, task = Path(member.backbone), self.dataset.task
        # A kernel head for each label would store the training features as many times.
        is_linear = member.head == AUTO and task.has_several
        common = {
            "name": member.name,
            "backbone": backbone.name if backbone.is_absolute() else member.backbone,
            "depth": member.depth,
            "decoding": self.inventory.decoding,
            "flips": member.flips,
            "head": "logreg" if is_linear else member.head_learner,
            "head_search": {name: list(values) for name, values in member.head_search.items()},
            "class_weights": member.class_weights,
            "fine_tuning": None,
            "data_fingerprint": self.dataset.fingerprint,
            "n_folds": self.dataset.n_folds,
            "seed": self.config.split.seed,
            "task": task,
        }
        return MemberRecord.model_validate(common | resolved)


class Kind(ABC):
    """A way to make a member. It holds no state, and its methods come in the order of their use.

    `spec` is the member's backbone: `None` where it has none, or where its record declares it.
    """

    #: Saved in each record.
    name: ClassVar[str]
    #: What its trunk gives, by the names that they have in the cache.
    outputs: ClassVar[tuple[str, ...]] = (POOLED,)
    #: Whether it loads only with a function of the user's, since a run stores no code.
    needs_builder: ClassVar[bool] = False

    # Planning

    @abstractmethod
    def claims(self, member: Member) -> bool:
        """Whether these settings ask for this kind."""

    @abstractmethod
    def find_spec(
        self, member: Member, own_backbones: Mapping[str, BackboneSpec], saved: MemberRecord | None
    ) -> BackboneSpec | None:
        """It is called before the data is read, so it raises for mistakes in the settings."""

    @abstractmethod
    def resolve(
        self,
        member: Member,
        spec: BackboneSpec | None,
        context: Context,
        saved: MemberRecord | None,
    ) -> MemberRecord:
        """All that decides what it computes. What the settings leave open stays as in `saved`."""

    def cheaper_forms(self, job: MemberJob) -> list[tuple[Member, float]]:
        """What a time limit may train in its place, each with the share of its gain that stays."""
        return []

    def fold_work(self, job: MemberJob) -> float:
        """What a fold's time grows with. A forecast times a small fold, and scales it by this."""
        return float((job.dataset.train.folds != 1).sum())

    # Features

    @abstractmethod
    def starting_files(self, files: MemberFiles) -> list[TensorFile]:
        """Those that it has before any fold is trained."""

    @abstractmethod
    def prepare(self, job: MemberJob) -> MemberFiles:
        """Download and compile, without changing the run. Returns where the starting files lie."""

    @abstractmethod
    def trunk(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> Trunk:
        """From pixels to what all folds share. Its outputs are cached."""

    # Fit and prediction

    @abstractmethod
    def trainer(self, job: MemberJob, activations: ActivationCache, device: Device) -> Trainer:
        """It trains folds on the trunk's cached outputs."""

    @abstractmethod
    def load(
        self, files: MemberFiles, spec: BackboneSpec | None, device: Device, batch_size: int
    ) -> TrainedMember:
        """The trained member, which predicts, exports and explains."""

    @abstractmethod
    def network(self, files: MemberFiles, spec: BackboneSpec | None, device: Device) -> "Network":
        """The member in Keras, with the weights that every fold starts from."""
