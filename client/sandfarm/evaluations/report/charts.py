"""The report's charts, as inline SVG. Their colours come from the page's style sheet."""

import bisect
import html
from collections import Counter
from collections.abc import Mapping, Sequence

from sandfarm.evaluations.scores import PassAtK, Tally

_CPU_EDGES_MS = (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)
_GRID_COLUMNS, _GRID_STEP = 50, 20


def escape(value: object) -> str:
    """Also spells out control characters and lone surrogates, which would hide text or break the encoding."""
    return html.escape("".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in str(value)))


def verdict_bar(verdicts: Mapping[str, int]) -> str:
    total, left, shapes = sum(verdicts.values()), 0.0, []
    for verdict, count in verdicts.items():
        if count:
            width = 480 * count / total
            title = f"<title>{verdict}: {count:,}</title>"
            shapes.append(f'<rect class="{verdict}" x="{left:.2f}" width="{width:.2f}" height="20">{title}</rect>')
            left += width
    return _svg("Share of each verdict", 480, 20, shapes)


def intervals(scores: Sequence[PassAtK]) -> str:
    def x(share: float) -> str:
        return f"{76 + 340 * share:.1f}"

    bottom, shapes = 36 * len(scores), []
    for tick in (0, 0.25, 0.5, 0.75, 1):
        shapes.append(f'<path class="grid" d="M{x(tick)} 0V{bottom}"/>')
        shapes.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick:.0%}</text>')
    for row, score in enumerate(scores):
        y = 36 * row + 18
        shapes += [
            f'<text y="{y + 4}">pass@{score.k}</text>',
            f'<path class="interval" d="M{x(score.low)} {y}H{x(score.high)}"/>',
            f'<circle class="accent" cx="{x(score.estimate)}" cy="{y}" r="6"/>',
            f'<text x="480" y="{y + 4}" text-anchor="end">{score.estimate:.1%}</text>',
        ]
    return _svg("pass@k with 95% confidence intervals", 480, bottom + 22, shapes)


def cpu_histogram(times_ms: Sequence[int]) -> str:
    counts = Counter(bisect.bisect_right(_CPU_EDGES_MS, time_ms) for time_ms in times_ms)
    tallest, shapes = max(counts.values(), default=1), ['<path class="grid" d="M0 90H480"/>']
    for index, count in sorted(counts.items()):
        height = max(1.0, 72 * count / tallest)
        shapes += [
            f'<rect class="accent" x="{48 * index + 3}" y="{90 - height:.1f}" width="42" height="{height:.1f}"/>',
            f'<text x="{48 * index + 24}" y="{85 - height:.1f}" text-anchor="middle">{count:,}</text>',
        ]
    for index, edge in enumerate(_CPU_EDGES_MS, 1):
        label = f"{edge} ms" if edge < 100 else f"{edge / 1000:g} s"
        shapes.append(f'<text x="{48 * index}" y="106" text-anchor="middle">{label}</text>')
    return _svg("Samples by CPU time", 480, 112, shapes)


def task_grid(tasks: Sequence[tuple[str, Tally]]) -> str:
    shapes = []
    for index, (name, task) in enumerate(tasks):
        row, column = divmod(index, _GRID_COLUMNS)
        place = f'x="{column * _GRID_STEP}" y="{row * _GRID_STEP}" width="17" height="17" rx="3"'
        title = f"<title>{escape(name[:100])}: {task.passed:,} of {task.judged:,} passed</title>"
        shapes.append(f'<rect class="{_shade(task)}" {place}>{title}</rect>')
    rows = -(-len(tasks) // _GRID_COLUMNS)
    return _svg("One square for each task", _GRID_COLUMNS * _GRID_STEP, rows * _GRID_STEP, shapes)


def _shade(task: Tally) -> str:
    if not task.judged:
        return "farm_error"
    return "passed" if task.passed == task.judged else "mixed" if task.passed else "failed"


def _svg(label: str, width: int, height: int, shapes: Sequence[str]) -> str:
    return f'<svg role="img" aria-label="{label}" viewBox="0 0 {width} {height}">{"".join(shapes)}</svg>'
