"""Converts the runs and bundles of format 1, which stackfold 0.1.0 wrote.

What a member did then, such as its pooled layers and its precision, becomes ordinary values in its
record. Keras compiles its graphs, once. A file that is already damaged stays so, for `run` to redo.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from .. import backbones
from ..data.dataset import Dataset, Exclusion, Grouping, Row, Sample
from ..data.images.decode import Decoding
from ..data.images.format1 import decoding_of
from ..data.placements import Placements
from ..data.related.index import TrainingIndex
from ..errors import StackfoldError
from ..members import kinds
from ..members.compiling import compile_part, example_pixels, write_trunk
from ..members.device import CPU, release_memory
from ..members.trunks import CUT, build_network
from ..settings.config import Config, pick
from ..settings.members import IMPORTED, OWN_BACKBONE, Member
from ..settings.meta import MetaSettings
from ..stacking import format1 as old_stack
from ..store import bundle
from ..store.files import DamagedFile, read_array, read_csv, read_json, reading
from ..store.inventory import Inventory, Listing, paths_of
from ..store.meta import MetaFiles, settings_fingerprint
from ..store.model import MemberFiles, ModelFiles
from ..store.records import (
    FORMAT_VERSION,
    OWN_FAMILY,
    FineTuning,
    MemberRecord,
    ModelRecord,
    Provenance,
    fingerprint_of,
)
from ..store.run import Run
from ..store.tensors import Arrays, as_array, under
from ..utils.hashing import file_digest, fingerprint, is_unchanged

#: Each backbone's pooled depths, and its cut at `tail` depth.
POOLING = {
    "mobilenetv2": (("final",), "block14"),
    "densenet121": (("final",), "transition3"),
    "inceptionresnetv2": (("final",), "block41"),
    "convnext_tiny": (("final", "block16.mean"), "block16"),
    "dinov2_small": (("final", "block11.class.norm", "block11.mean.norm"), "block11"),
}
_RENAMED_LAYERS = {
    "layernorm_of_earlier_class": "layernorm_of_block11_class",
    "layernorm_of_patches": "layernorm_of_block11_mean",
}


def convert_run(run: Run) -> None:
    """`run` must be a draft, since it is in neither format until the end."""
    old = run.manifest()
    if old["data_fingerprint"] is None:
        raise StackfoldError(
            f"stackfold 0.1.0 was stopped while it prepared {run.draft_of}, so that holds no "
            "results. Delete it, or pass --run with a new folder."
        )
    python = read_json(run.path / "python.json") if (run.path / "python.json").exists() else {}
    members = {
        path.parent.name: read_json(path) for path in run.model.folder.glob("members/*/member.json")
    }
    config = _config(run, old["settings"], members)
    decoding = decoding_of(old["settings"]["white_level"], python.get("white"))
    inventory = _inventory(run, old, config, decoding)
    dataset = inventory.dataset()

    for name in run.stored_members():
        _convert_stored_member(run, name, members.get(name), python.get("white"), dataset)
    plan = old.get("plan")
    run.update_manifest(
        format_version=FORMAT_VERSION,
        settings=config.flat(),
        decoding=decoding.model_dump(mode="json", exclude_defaults=True),
        python_classes=python.get("classes"),
        plan=plan and {**plan, "wanted": [pick(Member, m).model_dump() for m in plan["wanted"]]},
    )
    run.write_data(
        config,
        inventory,
        TrainingIndex.of(dataset, config.data.group_column, config.data.group_pattern),
        keep_results=True,
    )
    _convert_run_stack(MetaFiles(run, inventory), python.get("white"))
    with suppress(FileNotFoundError):  # It may never have been scored.
        run.versions.keep_results(inventory)
    for obsolete in ("python.json", "model/conformal.safetensors"):
        (run.path / obsolete).unlink(missing_ok=True)


def verify_bundle(folder: Path, manifest: Mapping[str, Any]) -> None:
    for name, digest in manifest["files"].items():
        if not is_unchanged(folder / name, digest):
            raise bundle.DamagedBundle(folder, Path(name))


def convert_bundle(folder: Path, manifest: Mapping[str, Any], target: Path) -> None:
    old, model = manifest["provenance"], ModelFiles(target)
    python = old["python_types"] or {}
    meta = read_json(folder / "meta.json")
    fingerprints: dict[str, str | None] = dict.fromkeys(meta["members"])
    for name in meta["choice"]["inputs"]:
        source = folder / "members" / name
        record = _member_record(read_json(source / "member.json"), python.get("white"))
        owner = source.with_name(manifest["borrowed"].get(name, name))
        _convert_weights(source, owner / "network.safetensors", model.files_for(record))
        fingerprints[name] = record.fingerprint()

    stack = old_stack.upgrade(meta, *_stack_arrays(folder), None, None)
    decoding = decoding_of(meta["white_level"], python.get("white"))
    model.write_stack(
        ModelRecord(stack=stack.record, members=fingerprints, decoding=decoding),
        stack,
    )
    model.training_index.write(TrainingIndex.of_digests(old["trained_on"]).arrays())
    provenance = Provenance(image_column=old["image_column"], python_classes=python.get("classes"))
    bundle.write_manifest(target, provenance, shared={})


# Settings and data


def _config(run: Run, settings: Mapping[str, Any], members: Mapping[str, Any]) -> Config:
    """Every member with work in the run was part of its stack, so each joins the one list."""
    listed = {member["name"]: member for member in settings["members"]}
    for name in run.stored_members():
        if name in members:
            listed[name] = members[name]["settings"]
        elif run.features(name).is_finished():
            listed[name] = {"name": name, "backbone": IMPORTED}
    return Config.from_flat({**settings, "members": list(listed.values())})


def _inventory(run: Run, old: Mapping[str, Any], config: Config, decoding: Decoding) -> Inventory:
    saved, table = read_json(run.path / "inventory.json"), run.path / "samples.csv"
    with reading(table):
        samples = tuple(
            Sample(
                **{column: row[column] for column in ("id", "label", "group", "split")},
                fold=int(row["fold"]) if row["fold"] else None,
                digest=saved["digests"][row["id"]],
                unit=saved["units"][row["id"]],
            )
            for row in read_csv(table)
        )
        dataset = Dataset(tuple(old["classes"]), samples)
        found = dataset.fingerprint, dataset.test.labels.tolist()
    if found != (old["data_fingerprint"], saved["test_labels"]):
        raise StackfoldError(f"samples.csv in {run.draft_of} has been edited. Restore it.")
    excluded: tuple[Exclusion, ...] = ()
    with suppress(DamagedFile):
        excluded = tuple(Exclusion(**row) for row in read_csv(run.path / "excluded.csv"))
    rows = [Row(**{**row, "path": Path(row["path"])}) for row in saved["rows"]]
    return Inventory(
        listing=Listing.of(rows, config).model_copy(update={"fields": None}),
        classes=dataset.classes,
        samples=samples,
        excluded=excluded,
        copies=saved["copies"],
        grouping=Grouping.of(dataset),
        placements=Placements.of(samples, config.split),
        decoding=decoding,
        typical_size=None,
        paths=paths_of(rows),
    )


# Members


def _convert_stored_member(
    run: Run, name: str, old: Mapping[str, Any] | None, white: float | None, dataset: Dataset
) -> None:
    if old is None:  # Imported features keep their form.
        return
    features, folder = run.features(name), run.model.member_folder(name)
    was_whole = False
    with suppress(DamagedFile):
        was_whole = read_json(features.folder / "origin.json") == {
            "data": dataset.fingerprint,
            "model": file_digest(folder / "member.json"),
            "content": features.content_hash(),
        }
    record = _member_record(old, white)
    _convert_weights(folder, folder / "network.safetensors", run.model.files_for(record))
    for fold in features.finished_folds():
        with suppress(DamagedFile), reading(features.folder):
            features.seal_fold(record, fold, features.fold_log(fold))
    if was_whole:
        features.seal(record, dataset)


def _member_record(old: Mapping[str, Any], white: float | None) -> MemberRecord:
    settings = old["settings"]
    backbone, depth = settings["backbone"], settings["depth"]
    declaration: dict[str, Any] = {
        "family": OWN_FAMILY,
        "architecture": {"log_probabilities": True},
    }
    if backbone != OWN_BACKBONE:
        spec = backbones.registry()[backbone]
        pooled, tail_cut = POOLING.get(backbone, (("final",), spec.tail_cut))
        declaration = replace(spec, pooled=pooled, tail_cut=tail_cut).declaration()
    usual_head = "logreg_kernel" if depth == "head" else "logreg"
    fine_tuning = FineTuning(**{name: settings[name] for name in FineTuning.model_fields})
    return MemberRecord(
        **{name: old[name] for name in ("weights_id", "data_fingerprint", "n_folds", "seed")},
        **{name: settings[name] for name in ("name", "flips", "head_search", "class_weights")},
        backbone=backbone,
        declaration=declaration,
        depth=depth,
        image_size=settings["image_size"],
        network_size=settings["image_size"],
        decoding=decoding_of(settings["white_level"], white),
        precision="float32",
        head=usual_head if settings["head"] == "auto" else settings["head"],
        fine_tuning=None if depth == "head" else fine_tuning,
    )


def _convert_weights(source: Path, network_file: Path, files: MemberFiles) -> None:
    record, network = files.record, None
    files.write_record()
    if not kinds.of(record).needs_builder:
        try:
            weights = _read_arrays(network_file)
        except DamagedFile:
            return
        network = build_network(record, None, CPU)
        network.assign(weights)
        files.network.write(weights)
        if network.trunk is not None:
            write_trunk(network, files.trunk)
        if network.tail is not None:
            trunk = kinds.of(record).trunk(files, None, CPU, 1)
            example = trunk(example_pixels(record.image_size))[CUT][0]
    for fold in range(record.n_folds):
        with suppress(DamagedFile):
            arrays = _read_arrays(source / f"fold{fold}.safetensors")
            if network is not None and network.tail is not None:
                network.assign(under("tail", arrays))
                arrays["graph"] = as_array(compile_part(network, network.tail, example))
            files.fold(fold).write(arrays)
    if network is not None:
        release_memory()
    elif network_file.parent == files.folder:
        network_file.unlink(missing_ok=True)  # Each fold of a user's model holds all its weights.


def _read_arrays(path: Path) -> Arrays:
    with reading(path):
        arrays = load_file(path)
    for old, new in _RENAMED_LAYERS.items():
        arrays = {name.replace(old, new): array for name, array in arrays.items()}
    return arrays


# The stack


def _convert_run_stack(files: MetaFiles, white: float | None) -> None:
    folder = files.run.model.folder
    for path in (files.run.path / "meta").glob("image-features-*.npy"):
        level = files.run.config().pixels.white_level or "inferred"
        if path.stem == f"image-features-{level}":
            files.image_features.write({"features": read_array(path)})
        path.unlink()
    if not (folder / "meta.json").exists():
        (folder / "meta.safetensors").unlink(missing_ok=True)
        return

    meta, held_out_file = read_json(folder / "meta.json"), files.run.path / "meta" / "oof.npy"
    unchanged = {
        name: record
        for name, record in files.run.finished_members().items()
        if files.run.features(name).is_whole(record, files.dataset)
        and files.run.features(name).content_hash() == meta["members"].get(name)
    }
    oof, held_out, held_out_digest = None, None, ""
    with suppress(DamagedFile):
        saved, held_out_digest = read_array(held_out_file), file_digest(held_out_file)
        if unchanged.keys() == meta["members"].keys() == files.run.finished_members().keys():
            oof, held_out = files.out_of_fold(meta["choice"]["image_features"]), saved
    stack = old_stack.upgrade(meta, *_stack_arrays(folder), oof, held_out)
    members: dict[str, str | None] = dict.fromkeys(meta["members"], fingerprint("changed since"))
    members |= {name: fingerprint_of(record) for name, record in unchanged.items()}
    record = ModelRecord(
        stack=stack.record,
        members=members,
        decoding=decoding_of(meta["white_level"], white),
        features=meta["members"],
        settings_fingerprint=settings_fingerprint(pick(MetaSettings, meta["settings"])),
        held_out_digest=held_out_digest,
    )
    files.run.model.write_stack(record, stack)


def _stack_arrays(folder: Path) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    return _read_arrays(folder / "meta.safetensors"), _read_arrays(folder / "conformal.safetensors")
