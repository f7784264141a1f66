"""How long a member will take on this machine."""

import math

from ..data.dataset import Dataset
from ..members.job import MemberJob


class Machine:
    def seconds_for(self, job: MemberJob) -> float:
        per_image = 0.03 * math.prod(job.record.network_size) / 224**2
        return 3 + per_image * len(job.dataset.samples) * (1 if job.record.depth == "head" else 3)

    def seconds_to_finish(self, dataset: Dataset) -> float:
        return 5.0
