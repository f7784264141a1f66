"""The kinds of member. Each is one module here, and callers never ask which one they have."""

from ...settings.members import Member
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ...store.tensors import TensorFile
from .base import Context, Kind
from .fine_tuned import FineTuned
from .frozen import Frozen
from .names import Names
from .onnx_file import OnnxFile
from .own import Own
from .patches import Patches

__all__ = ["KINDS", "Context", "Frozen", "Kind", "asked", "of", "starting_files"]

#: The first that claims a member resolves it, so the more particular come first.
KINDS: tuple[Kind, ...] = (
    Own(),
    OnnxFile(),
    Patches(),
    FineTuned(),
    Names(),
    Frozen(),
)


def asked(member: Member) -> Kind:
    """The kind that a member's settings ask for."""
    return next(kind for kind in KINDS if kind.claims(member))


def of(record: MemberRecord) -> Kind:
    return next(kind for kind in KINDS if kind.name == record.kind)


def starting_files(files: MemberFiles) -> list[TensorFile]:
    return of(files.record).starting_files(files)
