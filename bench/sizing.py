"""The farm that the manual's page on sizing works out."""

import math
from dataclasses import dataclass

A_DAY, LIFE_S = 10_000_000, 300
PEAK = 3  # times the mean
_PER_WORKER = 0.7 * 960


@dataclass(frozen=True)
class Load:
    creates: float  # a second

    @property
    def running(self) -> float:
        return self.creates * LIFE_S

    @property
    def workers(self) -> int:
        return math.ceil(self.running / _PER_WORKER)


LOADS = {"Mean": Load(A_DAY / 86400), "Peak": Load(PEAK * A_DAY / 86400)}
