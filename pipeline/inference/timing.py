"""What one image costs, for a latency limit and for a cascade."""

from contextlib import suppress
from statistics import median
from timeit import timeit

from ..data.images.decode import UnreadableImage, load_sizes
from ..members.lifecycle import measure_latencies
from ..settings.meta import MetaSettings
from ..stacking.records import Timings
from ..store.meta import MetaFiles
from ..utils.log import logger

_DECODED_IMAGES = 9


def timings_for(files: MetaFiles, settings: MetaSettings) -> Timings | None:
    """A limit has to hold on this machine, so for that all is measured now.

    A cascade needs only the members' proportions. Those that were saved in training make it the
    same each time that it is fitted.
    """
    if settings.max_latency:
        return Timings(members=measure_latencies(files), decoding=_decoding_time(files))
    if not settings.cascade:
        return None
    saved = {name: ms for name, ms in files.costs("latency").items() if ms is not None}
    is_whole = all(name in saved for name, record in files.members.items() if record)
    return Timings(members=saved if is_whole else saved | measure_latencies(files))


def _decoding_time(files: MetaFiles) -> float:
    """The median milliseconds of some training images, at all the members' sizes."""
    sizes = [record.image_size for record in files.members.values() if record]
    paths, decoding = files.inventory.image_files(), files.inventory.decoding

    def seconds(digest: str) -> float:
        return timeit(lambda: load_sizes(paths[digest], sizes, decoding), number=1)

    with suppress(UnreadableImage):
        return 1000 * median(map(seconds, sorted(files.dataset.train.digests)[:_DECODED_IMAGES]))
    logger.warning("The training images have moved, so --max-latency cannot count decoding.")
    return 0.0
