"""What a saved model says of itself.

Records hold resolved values, in types apart from the settings, so that a setting's name or default
can change while stored runs keep their meaning. A new field needs a default that means what
happened before it existed.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from ..data.images.decode import Decoding
from ..stacking.records import MetaRecord
from ..tasks import SINGLE, SavedTask
from ..utils.hashing import fingerprint

FORMAT_VERSION = 3
#: In the declaration of a user's own Keras model, and of an ONNX file.
OWN_FAMILY, ONNX_FAMILY = "own", "onnx"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def fingerprint(self, *fields: str) -> str:
        """Of some fields, or of all. Defaults are left out, so that a new field changes none."""
        include = set(fields) or None
        return fingerprint(self.model_dump(mode="json", include=include, exclude_defaults=True))


class FineTuning(Record):
    """How Keras trained a tail or a whole network."""

    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    schedule: str
    early_stopping: bool
    patience: int
    head_start: str
    batch_norm: str
    augment: bool


class MemberRecord(Record):
    """What a member is, and what it was trained on."""

    name: str
    #: The name of its kind, in `members/kinds/`.
    kind: str
    #: The backbone as it was asked for. Of a path, only the last part is kept.
    backbone: str
    #: The backbone's family, sizes, checkpoint, normalisation and pooled layers.
    declaration: dict[str, Any]
    weights_id: str
    depth: Literal["head", "tail", "full"]
    image_size: tuple[int, int]
    #: The size to which the network scales its input.
    network_size: tuple[int, int]
    decoding: Decoding
    flips: bool
    #: Of the frozen layers' saved graph.
    precision: Literal["int8", "float32"]
    head: str
    head_search: dict[str, list[Any]]
    class_weights: bool
    fine_tuning: FineTuning | None
    data_fingerprint: str
    n_folds: int
    seed: int
    task: SavedTask = SINGLE
    #: A fingerprint of the marks that it learnt from. New ones retrain it unasked.
    marks: str = ""
    #: What else its kind resolved, as JSON values.
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _name_the_kind(cls, values: Any) -> Any:
        """Records before format 3 name none, since their family and depth tell it."""
        if isinstance(values, dict) and "kind" not in values:
            family = values["declaration"]["family"]
            by_depth = "frozen" if values["depth"] == "head" else "fine_tuned"
            return {**values, "kind": family if family in (OWN_FAMILY, ONNX_FAMILY) else by_depth}
        return values

    def fingerprint(self, *fields: str) -> str:
        """The kind is left out, so that older records keep theirs. Its other fields imply it."""
        return super().fingerprint(*fields or type(self).model_fields.keys() - {"kind"})

    @property
    def n_views(self) -> int:
        return 2 if self.flips else 1

    @property
    def is_fetchable(self) -> bool:
        """Whether its starting weights can be downloaded again, and so need no copy in a run."""
        return "@" in self.weights_id

    @property
    def network_fingerprint(self) -> str:
        return self.fingerprint("declaration", "weights_id", "network_size")

    @property
    def trunk_fingerprint(self) -> str:
        own = self.fingerprint("depth", "image_size", "precision")
        return fingerprint([self.network_fingerprint, own])


def fingerprint_of(record: MemberRecord | None) -> str | None:
    """An imported member has no record."""
    return record.fingerprint() if record else None


class ModelRecord(Record):
    """The fitted stack, and the members that it was fitted on."""

    stack: MetaRecord
    #: The fingerprint of each member's record. An imported member has none.
    members: dict[str, str | None]
    #: For the image features.
    decoding: Decoding

    # By these a run knows whether its stack is up to date.
    #: The hash of each member's meta-features.
    features: dict[str, str] = {}
    settings_fingerprint: str = ""
    #: The hash of `meta/oof.npy`.
    held_out_digest: str = ""


class Provenance(Record):
    """What using a model needs to know of the data that it was trained on."""

    image_column: str | None = None
    #: For a model fitted from Python: the classes as the caller had them, such as numbers.
    python_classes: list[Any] | None = None
