"""Checks the data and splits it, around whatever split the run already has."""

from collections.abc import Sequence
from contextlib import suppress

from ..data.dataset import TEST, Checked, Row
from ..data.images.fitting import check_visible, fit_decoding
from ..data.placements import Placements
from ..data.related.index import TrainingIndex
from ..errors import StackfoldError, count, some
from ..store.files import DamagedFile
from ..store.inventory import Inventory, Listing
from ..store.run import Run
from ..utils.log import logger
from .request import Request

#: The share of a run's images that may lose their place along with its inventory.
_MOST_UNRECOGNISED = 0.1


def saved_inventory(run: Run) -> Inventory | None:
    """`None` for a new run, and where the inventory is damaged."""
    if run.exists():
        with suppress(DamagedFile):
            return run.data.read()
    return None


def take_inventory(
    run: Run, request: Request, rows: Sequence[Row], saved: Inventory | None
) -> tuple[Inventory, TrainingIndex]:
    """Read every image, find the related ones, and place the new ones."""
    from ..data.checks import check_and_split  # It brings OpenCV and SciPy.

    config = request.config
    # The pixels' scale comes from the training images, which are known only after the split.
    candidates = [row.path for row in rows if row.label and not row.skipped and row.split != TEST]
    decoding = request.decoding or fit_decoding(candidates, config.pixels)
    check_visible(candidates, decoding)
    earlier = None if request.resplit else _earlier_placements(run, saved)
    checked = check_and_split(rows, config.split, decoding, config.data.guesses_groups, earlier)
    if earlier and not saved:
        _check_recognised(earlier, checked)
    if request.rows and checked.excluded:  # Results must line up with the caller's images.
        raise StackfoldError(f"X has unusable images: {some(map(': '.join, checked.excluded))}.")
    if request.decoding is None:
        files = {row.digest: row.path for row in rows}
        decoding = fit_decoding([files[d] for d in checked.dataset.train.digests], config.pixels)
    inventory = Inventory.of(checked, Listing.of(rows, config), decoding, rows)
    return inventory, checked.index.with_pattern(config.data.group_pattern)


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
    return run.data.placements_in_table(run.config().split) if run.exists() else None
