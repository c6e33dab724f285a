"""What a benchmark returns: figures, each beside its baseline and its target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum


class Unit(Enum):
    SECONDS = "s"
    PER_SECOND = "/s"
    MB_PER_SECOND = "MB/s"
    MB = "MB"
    MIB = "MiB"
    COMMANDS = "commands"
    COMMANDS_PER_SECOND = "commands/s"

    @property
    def more_is_better(self) -> bool:
        return self in (Unit.PER_SECOND, Unit.MB_PER_SECOND)


@dataclass(frozen=True)
class Series:
    """One value for each trial."""

    name: str
    unit: Unit
    values: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def p99(self) -> float:
        """What 99% of the trials match or beat: a long time, or a low rate. Below 100 trials, it is the worst."""
        best_first = sorted(self.values, reverse=self.unit.more_is_better)
        return best_first[math.ceil(0.99 * len(best_first)) - 1]


@dataclass(frozen=True)
class Target:
    """Bounds on the median: as multiples of the baseline's, or if `absolute` in the figure's own unit."""

    must: float
    aim: float | None = None
    absolute: bool = False


@dataclass(frozen=True)
class Figure:
    measured: Series
    baseline: Series | None = None
    target: Target | None = None

    def __post_init__(self) -> None:
        if self.baseline and self.baseline.unit != self.measured.unit:
            raise ValueError(f"{self.measured.name!r} and its baseline have different units")
        if self.target and not self.target.absolute and not self.baseline:
            raise ValueError(f"the target of {self.measured.name!r} is a ratio, so it needs a baseline")

    @property
    def ratio(self) -> float | None:
        return self.measured.median / self.baseline.median if self.baseline else None

    @property
    def score(self) -> float:
        """The number that the target bounds."""
        absolute = self.target is not None and self.target.absolute
        return self.measured.median if absolute or self.ratio is None else self.ratio

    def reaches(self, bound: float) -> bool:
        return self.score >= bound if self.measured.unit.more_is_better else self.score <= bound

    @property
    def missed(self) -> bool:
        return self.target is not None and not self.reaches(self.target.must)


@dataclass(frozen=True)
class Result:
    """A trial whose output is wrong is not a result: the benchmark raises."""

    figures: Sequence[Figure] = ()
    details: str = ""  # Markdown, for what was measured but is no figure
    misses: Sequence[str] = ()  # a sentence for each missed target that is no figure's

    @property
    def missed(self) -> bool:
        return bool(self.misses) or any(figure.missed for figure in self.figures)
