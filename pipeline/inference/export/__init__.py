"""Writes the whole stack as one model, and checks it before it appears."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ... import learners
from ...backbones import BackboneSpec
from ...data.images.decode import ImageSource
from ...errors import StackfoldError, unknown_name
from ...members import kinds
from ...members.compiling import fetched_network
from ...members.device import start_keras
from ...store import bundle
from ...utils.threads import in_threads
from ..loading import SavedModel
from ..predictor import Predictor
from . import checks, formulas
from .checks import Agreement, Reference

FORMATS = ("bundle", "keras", "litert", "onnx")


@dataclass(frozen=True)
class Target:
    """Where to write, and in which format."""

    kind: str
    out: Path
    overwrite: bool = False
    portable: bool = False

    @property
    def description(self) -> Path | None:
        """The class names' file, for runtimes that cannot read them from the model."""
        is_needed = self.portable or self.kind == "litert"
        return self.out.with_name(f"{self.out.name}.json") if is_needed else None

    def check(self) -> None:
        if self.kind not in FORMATS:
            raise StackfoldError(unknown_name("format", self.kind, FORMATS))
        if self.kind == "keras" and self.out.suffix != ".keras":
            raise StackfoldError("Keras opens only files whose name ends in .keras. Change --out.")
        if self.portable and self.kind != "onnx":
            raise StackfoldError("--portable is a form of ONNX. Add --format onnx.")
        if self.kind == "litert" and not find_spec("ai_edge_litert"):
            raise StackfoldError('--format litert needs the extra litert: pip install ".[litert]"')
        if self.description and self.description.exists() and not self.overwrite:
            raise StackfoldError(f"{self.description} exists. Choose a new --out, or --overwrite.")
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


def export(
    model: SavedModel,
    target: Target,
    images: Sequence[ImageSource] = (),
    own_backbones: Mapping[str, BackboneSpec] | None = None,
) -> Agreement:
    """It is scored on the run's test set, or checked on `images` or a few of the run's own."""
    target.check()
    own = own_backbones or {}
    predictor = Predictor(model.files, device="cpu", own_backbones=own)
    if target.kind != "bundle":
        formulas.refuse_unless_expressible(predictor, "onnx" if target.kind == "onnx" else "keras")
    stack = predictor.stack
    reference = _reference(model, predictor, images, _is_exact(target, predictor))

    target.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".stackfold-", dir=target.out.parent) as scratch:
        draft = Path(scratch) / target.out.absolute().name
        if target.kind == "bundle":
            del predictor
            bundle.write_bundle(
                model.files, model.provenance, draft, kinds.starting_files, fetched_network
            )
            copy = Predictor(bundle.read_bundle(draft)[0], device="cpu", own_backbones=own)
            found = checks.compare(lambda some: copy.predict(some).probabilities, reference, stack)
        else:
            found = checks.compare(_write_one_file(target, predictor, own, draft), reference, stack)
        _put_in_place(draft, target.out)
    if target.description:
        described = json.dumps(formulas.description(predictor), indent=2, ensure_ascii=False)
        target.description.write_text(described, encoding="utf-8")
    return found


def _is_exact(target: Target, predictor: Predictor) -> bool:
    """Whether it has the run's arithmetic. At a threshold, the least difference counts."""
    if target.kind == "bundle":
        return True
    records = [member.record for member in predictor.members.values()]
    has_int8 = any(record.precision == "int8" for record in records)
    rounds_alike = {"onnx": not target.portable, "keras": not has_int8}.get(target.kind, False)
    used = {predictor.stack.record.learner, *(record.head for record in records)}
    has_steps = any(learners.get(name).is_stepwise for name in used if name in learners.registry())
    return rounds_alike and not (has_steps or predictor.stack.record.cascade)


def _reference(
    model: SavedModel, predictor: Predictor, images: Sequence[ImageSource], is_exact: bool
) -> Reference:
    if model.run and not is_exact and (test := Reference.of_test_set(model.run, predictor.stack)):
        return test
    most = checks.CHECK_IMAGES if is_exact else checks.SCORED_IMAGES
    images = images[:most] or (checks.training_images(model.run, most) if model.run else [])
    if not images:
        cause = "the run's own have moved" if model.run else "a bundle holds none"
        raise StackfoldError(
            f"An export is checked on real images, and {cause}. Name a few with --check, or with X "
            "in Python."
        )
    return Reference(images, predictor.predict(images), is_exact=is_exact)


def _write_one_file(
    target: Target, predictor: Predictor, own: Mapping[str, BackboneSpec], path: Path
) -> Callable[[Sequence[ImageSource]], np.ndarray]:
    """Returns the written file, as a function from images to probabilities."""
    if target.kind != "onnx":
        start_keras()
    if target.kind == "onnx":
        from . import onnx_file

        run = onnx_file.write(predictor, path, target.portable)
    elif target.kind == "keras":
        from . import keras_file

        run = keras_file.write(predictor, path, own)
    else:
        from . import litert_file

        run = litert_file.write(predictor, path, own)

    def probabilities_of(images: Sequence[ImageSource]) -> np.ndarray:
        decoded, inputs = list(in_threads(predictor.decode, images)), formulas.inputs_of(predictor)
        return run({name: np.stack([d.pixels[f] for d in decoded]) for name, f in inputs.items()})

    return probabilities_of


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
