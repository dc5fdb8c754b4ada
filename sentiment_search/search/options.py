"""The options of a sweep. None of them affects a trial's key or its result."""

import math
from dataclasses import dataclass

from sentiment_search.errors import UserError
from sentiment_search.execution.pool import DeviceChoice


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """The validated arguments of `api.sweep`."""

    workers: int | None = None
    device: DeviceChoice = "auto"
    stock: bool = False
    offline: bool = False
    time_budget_seconds: float = math.inf
    ray: str | None = None
    ray_cpus: int = 1
    ray_gpus: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("workers", self.workers), ("ray_cpus", self.ray_cpus)):
            if value is not None and value < 1:
                raise UserError(f"{name} must be at least 1, not {value}.")
        if self.device not in ("auto", "cpu", "gpu"):
            raise UserError(f'device must be "auto", "cpu" or "gpu", not "{self.device}".')
        if self.ray_gpus is not None and not 0 < self.ray_gpus <= 1:
            raise UserError(f"ray_gpus must be above 0 and at most 1, not {self.ray_gpus}.")
        if self.ray_gpus is not None and self.device == "cpu":
            raise UserError(f'ray_gpus = {self.ray_gpus} cannot be used with device "cpu".')
