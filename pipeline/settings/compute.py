"""Settings of one command. They are not saved, since a run can move to another machine."""

from typing import Literal

from .fields import Real, Settings, Whole, setting


class ComputeSettings(Settings):
    """Where and how long to compute."""

    time_limit: Real | None = setting(
        None, "SECONDS", "choose the members and depths that fit this time", usual=True, gt=0
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", "DEVICE", "where to compute; auto trains on any GPU, and predicts on the CPU"
    )
    executor: Literal["local", "ray"] = setting("local", "NAME", "where folds train")
    ray_address: str | None = setting(None, "HOST:PORT", "a Ray cluster to join, not a private one")
    workers: Whole | None = setting(
        None, "N", "Ray workers: one per GPU, else one per machine", ge=1
    )
