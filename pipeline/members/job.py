"""The description of a member's training. It needs no Keras, and can go to another machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..backbones import BackboneSpec
from ..data.dataset import Dataset
from ..data.images.decode import DECODER_VERSION
from ..store.model import MemberRecord
from ..store.run import Run
from .device import Device


@dataclass(frozen=True)
class MemberJob:
    run: Run
    record: MemberRecord
    backbone: BackboneSpec
    dataset: Dataset
    #: Each image's file, by the hash of its content.
    files: Mapping[str, Path]
    folds: tuple[int, ...]
    cache_root: Path
    device: str


@dataclass(frozen=True)
class TrunkPlan:
    """The images that are not cached yet, and the disk space that they will take."""

    chunks: list[list[str]]
    n_bytes: int


def cache_key(
    record: MemberRecord, backbone: BackboneSpec, device: Device, pooled: bool = False
) -> dict[str, Any]:
    """All but the image that shapes its activations at the cut, or its untrained features."""
    member = record.settings
    pixels = {"decoder": DECODER_VERSION, "decoding": member.decoding, "flips": member.flips}
    if member.depth == "full" and not pooled:
        return pixels  # With no trunk, all members of this size share the decoded pixels.
    return {
        **pixels,
        "backbone": member.backbone,
        "weights": record.weights_id,
        "cut": backbone.tail_cut if member.depth == "tail" else member.depth,
        "pooled": pooled,
        "backend": device.backend,
        "precision": device.precision,
    }
