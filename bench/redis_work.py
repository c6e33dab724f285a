"""What a Redis has done between two readings."""

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Work:
    seconds: float
    commands: float  # with those that scripts run
    cpu_s: float
    network_bytes: float

    def __add__(self, other: "Work") -> "Work":
        return Work(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Work") -> "Work":
        return self + other * -1

    def __mul__(self, factor: float) -> "Work":
        return Work(*(amount * factor for amount in astuple(self)))

    def above(self, background: "Work") -> "Work":
        return replace(self - background * (self.seconds / background.seconds), seconds=self.seconds)

    @property
    def each_second(self) -> "Work":
        return self * (1 / self.seconds)


def work_during(redis: Any, action: Callable[[], object]) -> Work:
    def reading() -> Work:
        info = redis.info()
        cpu_s = info["used_cpu_sys"] + info["used_cpu_user"]
        network_bytes = info["total_net_input_bytes"] + info["total_net_output_bytes"]
        return Work(time.monotonic(), info["total_commands_processed"], cpu_s, network_bytes)

    first, before = reading(), reading()
    action()
    return reading() - before - (before - first)  # less what a reading costs
