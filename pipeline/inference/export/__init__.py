"""Writes the whole stack as one model, and checks it before it appears."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import learners
from ...backbones import BackboneSpec
from ...data.images.decode import ImageSource, load_pixels
from ...errors import StackfoldError, unknown_name
from ...members import kinds
from ...members.device import start_keras
from ...store import bundle
from ...store.run import Run
from ...utils.hashing import is_unchanged
from ..loading import SavedModel
from ..predictor import Predictor
from . import formulas

FORMATS = ("bundle", "keras", "onnx")
CHECK_IMAGES = 8
#: The most by which any probability may differ from the run's.
TOLERANCE = 0.005
#: The same for the Keras export of an int8 run, since Keras computes those layers in float32.
INT8_TOLERANCE = 0.25


@dataclass(frozen=True)
class Target:
    """Where to write, and in which format."""

    kind: str
    out: Path
    overwrite: bool = False

    def check(self) -> None:
        if self.kind not in FORMATS:
            raise StackfoldError(unknown_name("format", self.kind, FORMATS))
        if self.kind == "keras" and self.out.suffix != ".keras":
            raise StackfoldError("Keras opens only files whose name ends in .keras. Change --out.")
        if Path.cwd().is_relative_to(self.out.resolve()):
            raise StackfoldError("--out cannot be the current folder. Name a new one.")
        if self.out.is_dir() and not any(self.out.iterdir()) and self.kind == "bundle":
            return
        is_replaceable = (
            bundle.holds_only_a_bundle(self.out) if self.kind == "bundle" else self.out.is_file()
        )
        if self.out.exists() and not (self.overwrite and is_replaceable):
            advice = ", or pass --overwrite" if is_replaceable else ", since it holds other files"
            raise StackfoldError(f"{self.out} exists. Choose a new --out{advice}.")


def images_to_check(run: Run) -> list[Path]:
    inventory = run.data.read()
    files, samples = inventory.image_files(), inventory.samples
    spread = samples[:: max(1, len(samples) // CHECK_IMAGES)]
    paths = [files[s.digest] for s in spread if is_unchanged(files[s.digest], s.digest)]
    if not paths:
        raise StackfoldError(
            "An export is checked on real images, and the run's own have moved. Name a few with "
            "--check, or with X in Python."
        )
    return paths


def export(
    model: SavedModel,
    target: Target,
    images: Sequence[ImageSource],
    own_backbones: Mapping[str, BackboneSpec] | None = None,
) -> tuple[float, int]:
    """The largest difference from the stack's own probabilities, and on how many images."""
    target.check()
    own, images = own_backbones or {}, images[:CHECK_IMAGES]
    predictor = Predictor(model.files, device="cpu", own_backbones=own)
    if target.kind != "bundle":
        formulas.refuse_unless_expressible(predictor, target.kind)
    has_int8 = any(m.record.precision == "int8" for m in predictor.member_files.values())
    tolerance = INT8_TOLERANCE if has_int8 and target.kind == "keras" else TOLERANCE

    target.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".stackfold-", dir=target.out.parent) as scratch:
        draft = Path(scratch) / target.out.absolute().name
        if target.kind == "bundle":
            expected = predictor.predict(images).probabilities
            del predictor
            bundle.write_bundle(model.files, model.provenance, draft, kinds.starting_files)
            copy = Predictor(bundle.read_bundle(draft)[0], device="cpu", own_backbones=own)
            errors = copy.predict(images).probabilities - expected
        else:
            errors = _write_one_file(target.kind, predictor, images, own, draft)
        difference = float(np.abs(errors).max())
        if not difference <= tolerance:
            other_way = " or onnx, or train with --precision float32" * (tolerance > TOLERANCE)
            raise StackfoldError(
                f"The export's probabilities are up to {difference:.2g} from the run's, which is "
                f"over {tolerance:g}, so nothing was written. Use --format bundle{other_way}."
            )
        _put_in_place(draft, target.out)
    return difference, len(images)


def _write_one_file(
    kind: str,
    predictor: Predictor,
    images: Sequence[ImageSource],
    own_backbones: Mapping[str, BackboneSpec],
    path: Path,
) -> np.ndarray:
    """Returns how far its probabilities are from the predictor's."""
    stack, features = predictor.stack, predictor.meta_features(images)
    pixels = {
        name: np.stack([load_pixels(image, size, decoding) for image in images])
        for name, (size, decoding) in formulas.inputs_of(predictor).items()
    }
    if kind == "keras":
        start_keras()
        from . import keras_file

        found = keras_file.write(predictor, path, pixels, own_backbones)
        return found - stack.predict(features).probabilities
    from . import onnx_file

    found, its_features = onnx_file.write(predictor, path, pixels)
    if not learners.get(stack.record.learner).is_stepwise:
        return found - stack.predict(features).probabilities
    # The least difference in a feature can send a tree down another branch.
    by_member = [its_features.members[name] - p for name, p in features.members.items()]
    return np.hstack([found - stack.predict(its_features).probabilities, *by_member])


def _put_in_place(draft: Path, out: Path) -> None:
    """A folder cannot replace another in one step, so the old one is put back on failure."""
    old = draft.with_name(f"{draft.name}.old")
    if out.is_dir():
        out.rename(old)
    try:
        draft.replace(out)
    except BaseException:
        if old.exists():
            old.rename(out)
        raise
