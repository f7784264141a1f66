"""Reads a run's data by the roles that the run has saved."""

from functools import partial

from ..data.dataset import Row
from ..data.roles import Misfit, Roles
from ..data.sources import DigestOf, read_data
from ..data.sources.guessing import Stored, deciding_settings
from ..errors import StackfoldError
from ..store.cache import Cache
from ..store.inventory import Inventory
from ..store.run import Run
from ..utils.hashing import file_digest
from ..utils.log import logger
from .request import Request


def read_for_run(
    run: Run, request: Request, saved: Inventory | None, digest_of: DigestOf = file_digest
) -> tuple[list[Row], Roles]:
    """Roles are guessed for a new run, for other settings, and for data that is laid out anew."""
    settings = request.config.data
    read = partial(read_data, settings, Cache.default().unpacked_images, digest_of=digest_of)
    if not run.exists() or deciding_settings(run.config().data) != deciding_settings(settings):
        return read()
    if (roles := run.roles()) is None:
        return read(stored=_as_the_data_had_it(saved) if saved else None)
    try:
        return read(roles)
    except Misfit as misfit:
        if not request.may_replace:
            raise StackfoldError(
                f"{misfit}\nTo decide anew how this run reads its data, pass --overwrite."
            ) from None
        logger.info(f"{misfit} How the data is read is decided anew.")
        return read()


def _as_the_data_had_it(saved: Inventory) -> Stored:
    labels = {sample.id: sample.label for sample in saved.samples}
    labels |= {change.id: change.before for change in saved.corrections}
    return Stored(labels, {sample.id: sample.split for sample in saved.samples})
