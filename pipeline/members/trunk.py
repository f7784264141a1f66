"""The trunk pass: each image goes through the frozen layers once, into the cache."""

from collections.abc import Sequence

import numpy as np

from ..data.images.decode import load_pixels
from ..errors import StackfoldError
from ..graphs.runtime import Forward
from ..store.cache import ActivationCache
from ..utils.hashing import file_digest
from ..utils.threads import in_threads
from .job import MemberJob, TrunkPlan, cache_key
from .network import Network

CHUNK_IMAGES = 64


class TrunkCache:
    """A member's activations at the cut, and its pooled features before any training."""

    def __init__(self, job: MemberJob, network: Network) -> None:
        self._job = job
        self._network = network
        member = job.record.settings
        key = cache_key(job.record, job.backbone, network.device)
        self.cut = self._pooled = ActivationCache(job.cache_root, key)
        if member.depth != "head" and member.head_start == "fitted":
            key = cache_key(job.record, job.backbone, network.device, pooled=True)
            self._pooled = ActivationCache(job.cache_root, key)

    def read_pooled(self, digests: Sequence[str]) -> np.ndarray:
        values = self._pooled.read(digests)
        return values.mean(axis=1, dtype=np.float32) if self._pooled is self.cut else values

    def plan(self) -> TrunkPlan:
        digests = [sample.digest for sample in self._job.dataset.samples]
        cut = self.cut.missing(digests)
        pooled = [] if self._pooled is self.cut else self._pooled.missing(digests)
        missing = list(dict.fromkeys(cut + pooled))
        return TrunkPlan(
            [
                missing[start : start + CHUNK_IMAGES]
                for start in range(0, len(missing), CHUNK_IMAGES)
            ],
            len(cut) * self._network.cut_bytes + len(pooled) * self._network.pooled_bytes,
        )

    def fill(self, digests: Sequence[str], untrained_tail: Forward) -> None:
        """Compute one chunk."""
        if new := self.cut.missing(digests):
            pixels = np.stack(list(in_threads(self._load, new)))
            self.cut.add(new, self._network.run_trunk(pixels))
        if new := self._pooled.missing(digests):
            self._pooled.add(new, untrained_tail(self.cut.read(new)))

    def _load(self, digest: str) -> np.ndarray:
        path = self._job.files[digest]
        pixels = load_pixels(path, *self._job.record.settings.decoding)
        # Other runs will trust this entry, so it must be of the content that it is filed under.
        if file_digest(path) != digest:
            raise StackfoldError(f"{path} changed during the run. Run the command again.")
        return pixels
