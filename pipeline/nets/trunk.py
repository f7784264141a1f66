"""The trunk pass: each image goes through the frozen layers once, into the cache."""

from collections.abc import Sequence

import numpy as np

from stackfold.data.dataset import file_digest
from stackfold.data.decode import DECODER_VERSION, in_threads, load_pixels
from stackfold.errors import StackfoldError
from stackfold.nets.job import MemberJob, TrunkPlan
from stackfold.nets.network import Network
from stackfold.store.cache import ActivationCache

CHUNK_IMAGES = 64


class TrunkCache:
    """A member's activations at the cut, and its pooled features before any training."""

    def __init__(self, job: MemberJob, network: Network) -> None:
        self._job = job
        self._network = network
        member = job.record.settings
        pixels = {"decoder": DECODER_VERSION, "decoding": member.decoding}
        computed = {
            **pixels,
            "backbone": member.backbone,
            "weights": job.record.weights_id,
            "cut": job.backbone.tail_cut if member.depth == "tail" else member.depth,
            "backend": network.device.backend,
            "precision": network.device.precision,
        }
        # With no trunk, the cache holds decoded pixels, which all members of that size share.
        self.cut = ActivationCache(job.cache_root, pixels if member.depth == "full" else computed)
        self.pooled = self.cut
        if member.depth != "head" and member.head_start == "fitted":
            self.pooled = ActivationCache(job.cache_root, {**computed, "pooled": True})

    def plan(self) -> TrunkPlan:
        digests = [sample.digest for sample in self._job.dataset.samples]
        cut = self.cut.missing(digests)
        pooled = [] if self.pooled is self.cut else self.pooled.missing(digests)
        missing = list(dict.fromkeys(cut + pooled))
        return TrunkPlan(
            [
                missing[start : start + CHUNK_IMAGES]
                for start in range(0, len(missing), CHUNK_IMAGES)
            ],
            len(cut) * self._network.cut_bytes + len(pooled) * self._network.pooled_bytes,
        )

    def fill(self, digests: Sequence[str]) -> None:
        """Compute one chunk. The tail must hold its starting weights."""
        if new := self.cut.missing(digests):
            pixels = np.stack(list(in_threads(self._load, new)))
            self.cut.add(new, self._network.run_trunk(pixels))
        if new := self.pooled.missing(digests):
            self.pooled.add(new, self._network.run_tail(self.cut.read(new)))

    def _load(self, digest: str) -> np.ndarray:
        path = self._job.files[digest]
        pixels = load_pixels(path, *self._job.record.settings.decoding)
        # Other runs will trust this entry, so it must be of the content that it is filed under.
        if file_digest(path) != digest:
            raise StackfoldError(f"{path} changed during the run. Run the command again.")
        return pixels
