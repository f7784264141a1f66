"""Checks the data and splits it, around whatever split the run already has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from ..data.checked import Checked
from ..data.corrections import Corrected, History, apply_corrections
from ..data.dataset import TEST, Row
from ..data.images.decode import Decoding
from ..data.images.fitting import check_visible, fit_decoding
from ..data.placements import Placements
from ..data.related.index import TrainingIndex
from ..data.roles import Roles
from ..errors import StackfoldError, count, some
from ..settings.data import DataSettings
from ..store.cache import Cache
from ..store.digests import remembered_digests
from ..store.files import DamagedFile
from ..store.inventory import Inventory, Listing
from ..store.run import Run
from ..tasks import MULTILABEL, ORDINAL, SINGLE, Task
from ..utils.hashing import fingerprint
from ..utils.log import logger
from . import changes
from .reading import read_for_run
from .request import Request

#: The share of a run's images that may lose their place along with its inventory.
_MOST_UNRECOGNISED = 0.1


def saved_inventory(run: Run) -> Inventory | None:
    """`None` for a new run, and where the inventory is damaged."""
    if run.exists():
        with suppress(DamagedFile):
            return run.data.read()
    return None


@dataclass(frozen=True)
class Source:
    """The data's rows, with the run's corrections laid over them."""

    corrected: Corrected
    listing: Listing
    #: `None` for rows that come from Python.
    roles: Roles | None

    @property
    def rows(self) -> Sequence[Row]:
        return self.corrected.rows

    @classmethod
    def read(cls, run: Run, request: Request) -> Self:
        config, saved = request.config, saved_inventory(run)
        history = saved.history(partial(_recognise, saved.decoding)) if saved else History()
        digest, lines = run.corrections.digest(), run.corrections.lines()
        columns = run.corrections.columns()
        with remembered_digests(Cache.default().digests(config.data.data)) as digest_of:
            rows, roles = (
                (request.rows, None)
                if request.rows
                else read_for_run(run, request, saved, digest_of)
            )
            task = task_of(any(row.is_multilabel for row in rows), config.data)
            corrected = apply_corrections(
                rows, lines, columns, history, config.data, task, digest_of
            )
        listing = Listing.of(rows, config)
        if digest:
            added = [[row.id, row.digest] for row in corrected.rows if row.is_added]
            listing = listing.model_copy(
                update={"corrections": digest, "added": fingerprint(added)}
            )
        return cls(corrected, listing, roles)


def _recognise(decoding: Decoding, rows: Sequence[Row], sketches: Sequence[str]) -> list[int]:
    from ..data.related.sketches import recognise_files  # It brings OpenCV and SciPy.

    return recognise_files(rows, sketches, decoding)


def has_new_corrections(run: Run) -> bool:
    saved = saved_inventory(run)
    return saved is not None and saved.listing.corrections != run.corrections.digest()


def check_change(run: Run, request: Request, saved: Inventory | None, new: Inventory) -> bool:
    """Whether the data has changed. Unless asked to, only corrections may replace saved work."""
    changed = changes.in_data(run, saved, new)
    if changed and not request.may_replace:
        _refuse_unasked(run, request, saved, new, changed)
    if changed and run.exists() and not run.has_trained_on(new) and run.stored_members():
        logger.info(
            "The labels or the split have changed, so the meta-learner and the training of "
            f"{some(run.stored_members(), 20)} are deleted. Cached features and earlier versions' "
            "scores stay."
        )
    return bool(changed)


def _refuse_unasked(
    run: Run, request: Request, saved: Inventory | None, new: Inventory, changed: list[str]
) -> None:
    if not (saved and _differs_only_by_corrections(saved.listing, new.listing)):
        raise changes.data_conflict(run, changed)
    if saved.listing.corrections == new.listing.corrections:
        if run.has_trained_on(new):  # Added images were only renamed.
            return
        raise changes.data_conflict(run, changed)
    if request.only or not run.draft_of:
        raise StackfoldError(
            "corrections.csv has changed, and 'stackfold run' applies it to every member. To apply "
            "it with this command, which deletes the members that it affects, pass --overwrite."
        )
    imported = [member.name for member in run.config().members if not member.has_model]
    if imported and not run.has_trained_on(new):
        raise StackfoldError(
            f"The predictions of {some(imported)} were imported for the earlier labels. Pass "
            "--overwrite to drop them, and import new ones afterwards."
        )


def take_inventory(
    run: Run, request: Request, source: Source, saved: Inventory | None
) -> tuple[Inventory, TrainingIndex]:
    """Read every image, find the related ones, and place the new ones."""
    from ..data.checks import check_and_split  # It brings OpenCV and SciPy.
    from ..data.grouping import Decided
    from ..data.survey import cache_key

    config, rows = request.config, source.rows
    # After corrections alone, images become the same pixels, so every trunk pass is reused.
    is_corrected = saved and _differs_only_by_corrections(saved.listing, source.listing)
    kept = saved if is_corrected and not request.resplit else None
    fixed = request.decoding or (kept and kept.decoding)
    # The pixels' scale comes from the training images, which are known only after the split.
    candidates = [row.path for row in rows if row.label and not row.skipped and row.split != TEST]
    decoding = fixed or fit_decoding(candidates, config.pixels)
    check_visible(candidates, decoding)
    earlier = None if request.resplit else _earlier_placements(run, saved)
    data = config.data
    task = task_of(any(row.is_multilabel for row in rows), data)
    # A run that was read in another way has decided nothing about these fields.
    is_alike = saved and not request.resplit and run.roles() in (None, source.roles)
    decided = Decided(saved.grouping) if saved and is_alike else None
    if kept:
        same = {(row.id, row.digest) for row in rows}
        samples = [sample for sample in kept.samples if (sample.id, sample.digest) in same]
        decided = Decided(kept.grouping, samples, kept.copies)
    cache = Cache.default().activations(cache_key(decoding))
    checked = check_and_split(
        rows,
        config.split,
        decoding,
        data.guesses_groups,
        earlier,
        task,
        data.grades,
        decided,
        cache,
    )
    if earlier and not saved:
        _check_recognised(earlier, checked)
    if request.rows and checked.excluded:  # Results must line up with the caller's images.
        raise StackfoldError(f"X has unusable images: {some(map(': '.join, checked.excluded))}.")
    if not fixed:
        files = {row.digest: row.path for row in rows}
        decoding = fit_decoding([files[d] for d in checked.dataset.train.digests], config.pixels)
    inventory = Inventory.of(checked, source.listing, decoding, source.corrected)
    if kept:
        inventory = inventory.model_copy(update={"typical_size": kept.typical_size})
    return inventory, checked.index.with_pattern(data.group_pattern)


def _differs_only_by_corrections(saved: Listing, new: Listing) -> bool:
    is_corrected = (saved.corrections, saved.added) != (new.corrections, new.added)
    return is_corrected and saved.has_same_source(new)


def task_of(is_multilabel: bool, settings: DataSettings) -> Task:
    if is_multilabel:
        return MULTILABEL
    return ORDINAL if settings.asked_task == ORDINAL.name else SINGLE


def _check_recognised(earlier: Placements, checked: Checked) -> None:
    """`samples.csv` has no hashes, so a renamed image looks like one removed and one added."""
    n_new = len(checked.placements.images) - len(earlier.images)
    n_gone = len(checked.placements.images) - len(checked.dataset.samples)
    n_renamed = min(n_new, n_gone)
    cause = (
        "This run's inventory.json is lost or damaged, so its images are known only by their "
        f"names, and {count(n_renamed, 'image')} may have been renamed or moved."
    )
    if n_renamed > _MOST_UNRECOGNISED * len(earlier.images):
        raise StackfoldError(
            f"{cause} Restore the names in samples.csv, or pass --resplit to split all images "
            "anew. Scores from before are then not comparable."
        )
    if n_renamed:
        logger.warning(f"{cause} Those are placed as new images.")


def _earlier_placements(run: Run, saved: Inventory | None) -> Placements | None:
    if saved:
        return saved.placements
    return run.data.placements_in_table(run.config().split) if run.is_prepared() else None
