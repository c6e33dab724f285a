"""Trials that take turns, so that noise falls on all alike."""

import time
from collections.abc import Callable, Sequence

Trial = Callable[[], float]


class InvalidTrial(RuntimeError):
    def __init__(self, why: str) -> None:
        super().__init__(f"the trial does not count: {why}")


def take_turns(trials: Sequence[Trial], rounds: int, *, pause_s: float = 0.1, warm_up: int = 1) -> list[list[float]]:
    """Return each trial's values. The pause lets the kernel finish cleaning up, and starts all from an idle CPU."""
    values: list[list[float]] = [[] for _ in trials]
    for _ in range(warm_up + rounds):
        for trial, own in zip(trials, values, strict=True):
            time.sleep(pause_s)
            own.append(trial())
    return [own[warm_up:] for own in values]


def require_output(output: object, expected: object) -> None:
    if output != expected:
        raise InvalidTrial(f"it gave {output!r}, not {expected!r}")
