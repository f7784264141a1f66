"""The trunk pass: each image goes through the frozen layers once, into the cache."""

from collections.abc import Sequence

import numpy as np

from stackfold import backbones
from stackfold.data.decode import DECODER_VERSION, in_threads, load_pixels
from stackfold.nets.job import MemberJob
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
            "cut": backbones.get(member.backbone).tail_cut
            if member.depth == "tail"
            else member.depth,
            "backend": network.device.backend,
            "precision": network.device.precision,
        }
        # With no trunk, the cache holds decoded pixels, which all members of that size share.
        self.cut = ActivationCache(job.cache_root, pixels if member.depth == "full" else computed)
        self.pooled = self.cut
        if member.depth != "head" and member.head_start == "fitted":
            self.pooled = ActivationCache(job.cache_root, {**computed, "pooled": True})

    def missing_chunks(self) -> list[list[str]]:
        digests = [sample.digest for sample in self._job.dataset.samples]
        missing = list(dict.fromkeys(self.cut.missing(digests) + self.pooled.missing(digests)))
        return [missing[i : i + CHUNK_IMAGES] for i in range(0, len(missing), CHUNK_IMAGES)]

    def fill(self, digests: Sequence[str]) -> None:
        """Compute one chunk. The tail must hold its starting weights."""
        decoding = self._job.record.settings.decoding
        if new := [digest for digest in digests if digest not in self.cut]:
            pixels = in_threads(lambda digest: load_pixels(self._job.files[digest], *decoding), new)
            self.cut.add(new, self._network.run_trunk(np.stack(list(pixels))))
        if new := [digest for digest in digests if digest not in self.pooled]:
            self.pooled.add(new, self._network.run_tail(self.cut.read(new)))
