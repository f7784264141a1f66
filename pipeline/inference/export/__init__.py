"""Writes the whole stack as one model, and checks it before it appears."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...backbones.spec import BackboneSpec
from ...data.dataset import Row
from ...data.images.decode import load_pixels
from ...errors import StackfoldError, unknown_name
from ...settings import presets
from ...stacking.features import MetaFeatures
from ...store import bundle
from ...store.run import Run
from ...utils.hashing import is_unchanged
from ..predictor import FirstLevel, Stack
from . import formulas

FORMATS = ("bundle", "keras", "onnx")
TOLERANCE = 5e-3

CHECK_IMAGES = 8


@dataclass(frozen=True)
class Request:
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
            advice = ", or pass --overwrite" if is_replaceable else ""
            raise StackfoldError(f"{self.out} exists. Choose a new --out{advice}.")


def images_to_check(run: Run) -> list[Row]:
    files, samples = run.image_files(), run.dataset().samples
    spread = samples[:: max(1, len(samples) // CHECK_IMAGES)]
    rows = [Row(s.id, files[s.digest]) for s in spread if is_unchanged(files[s.digest], s.digest)]
    if not rows:
        raise StackfoldError(
            "An export is checked on real images, and the run's own have moved. Name a few with "
            "--check, or with X in Python."
        )
    return rows


def export(
    stack: Stack,
    provenance: bundle.Provenance,
    request: Request,
    rows: Sequence[Row],
    own_backbones: Mapping[str, BackboneSpec] | None = None,
) -> tuple[float, int]:
    """The largest difference from the stack's own probabilities, and on how many images."""
    request.check()
    if request.kind != "bundle":
        formulas.refuse_unless_expressible(stack, request.kind)
    config, rows = presets.resolve([{"device": "cpu"}]), rows[:CHECK_IMAGES]
    first_level = FirstLevel(stack, stack.meta.choice.inputs, config, own_backbones)
    evidence = first_level.examine_all(rows)
    expected = stack.meta.predict_proba(evidence)

    request.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".stackfold-", dir=request.out.parent) as scratch:
        draft = Path(scratch) / request.out.absolute().name
        if request.kind == "bundle":
            del first_level
            bundle.write_bundle(stack.files, provenance, draft)
            copy = Stack.load(bundle.read_bundle(draft)[0])
            members = FirstLevel(copy, copy.meta.choice.inputs, config, own_backbones)
            errors = copy.meta.predict_proba(members.examine_all(rows)) - expected
        else:
            errors = _write_one_file(request.kind, first_level, rows, evidence, draft)
        difference = float(np.abs(errors).max())
        if not difference <= TOLERANCE:
            raise StackfoldError(
                f"The export's probabilities are up to {difference:.2g} from the run's, which is "
                f"over {TOLERANCE:g}, so nothing was written. Use --format bundle."
            )
        if request.out.is_dir():
            shutil.move(request.out, Path(scratch) / f"{draft.name}.old")
        draft.replace(request.out)
    return difference, len(rows)


def _write_one_file(
    kind: str, first_level: FirstLevel, rows: Sequence[Row], evidence: MetaFeatures, path: Path
) -> np.ndarray:
    from . import keras_file, onnx_file

    meta = first_level.stack.meta
    pixels = {
        name: np.stack([load_pixels(row.path, *decoding) for row in rows])
        for name, decoding in formulas.inputs_of(first_level).items()
    }
    if kind == "keras":
        return keras_file.write(first_level, path, pixels) - meta.predict_proba(evidence)
    found, its_evidence = onnx_file.write(first_level, path, pixels)
    if not formulas.is_stepwise(meta.model):
        return found - meta.predict_proba(evidence)
    # The least difference in a feature can send a tree down another branch.
    by_member = [its_evidence.members[name] - p for name, p in evidence.members.items()]
    return np.hstack([found - meta.predict_proba(its_evidence), *by_member])
