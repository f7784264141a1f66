"""The trunk pass: each image is decoded once, and goes through every member's frozen layers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.images.decode import load_sizes
from ..errors import StackfoldError
from ..utils.hashing import file_digest
from ..utils.threads import in_threads, n_cores
from . import kinds
from .device import Device
from .job import MemberJob
from .trunks import CHUNK_IMAGES


@dataclass(frozen=True)
class TrunkPlan:
    """The images that some member's cache lacks, and the disk space that they will take."""

    chunks: list[list[str]]
    n_bytes: int


class TrunkPass:
    """Fills the cache for several members of one run. Those with equal trunks share the work."""

    def __init__(self, jobs: Sequence[MemberJob], device: Device) -> None:
        self._job = jobs[0]
        self.trunks = {
            job.name: kinds.of(job.record).trunk(job.files, job.spec, device, job.member.batch_size)
            for job in jobs
        }
        self.caches = {job.name: self.trunks[job.name].cached_in(job.cache) for job in jobs}

    def plan(self) -> TrunkPlan:
        digests = [sample.digest for sample in self._job.dataset.samples]
        missing = {name: cache.missing(digests) for name, cache in self.caches.items()}
        lacking = set().union(*missing.values())
        todo = [digest for digest in dict.fromkeys(digests) if digest in lacking]
        return TrunkPlan(
            [todo[start : start + CHUNK_IMAGES] for start in range(0, len(todo), CHUNK_IMAGES)],
            sum(len(new) * self._bytes_per_image(name) for name, new in missing.items() if new),
        )

    def fill(self, digests: Sequence[str]) -> dict[str, float]:
        """Compute one chunk. Returns the seconds that each member's trunk took."""
        sizes = list({trunk.record.image_size for trunk in self.trunks.values()})
        decoded = in_threads(lambda digest: self._decode(digest, sizes), digests)
        pixels = dict(zip(digests, decoded, strict=True))
        seconds = {}
        for name, trunk in self.trunks.items():
            started = time.monotonic()
            if new := self.caches[name].missing(digests):
                size = sizes.index(trunk.record.image_size)
                self.caches[name].add(new, trunk(np.stack([pixels[d][size] for d in new])))
            seconds[name] = time.monotonic() - started
        return seconds

    def _decode(self, digest: str, sizes: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        path = self._job.images[digest]
        pixels = load_sizes(path, sizes, self._job.record.decoding)
        # Other runs will trust this entry, so it must be of the content that it is filed under.
        if file_digest(path) != digest:
            raise StackfoldError(f"{path} changed during the run. Run the command again.")
        return pixels

    def _bytes_per_image(self, name: str) -> int:
        trunk = self.trunks[name]
        # With an image for each core, the runtime opens the graph as the pass will use it.
        blank = np.zeros((n_cores(), *trunk.record.image_size, 3), dtype=np.uint8)
        return sum(array[0].nbytes for array in trunk(blank).values())
