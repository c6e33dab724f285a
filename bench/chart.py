"""Figures as an SVG chart: for each, a bar beside its baseline's, on a scale of its own."""

from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from bench.figures import Figure
from bench.tables import quantity, times

_WIDTH, _TOP, _ROW = 900, 48, 52
_LEFT, _BARS_LEFT, _BARS_WIDTH, _VALUES_LEFT = 16, 376, 330, 722
# It has a background of its own, since a page's theme need not be the system's.
_STYLE = """
svg { color: #1f2328; font: 13px system-ui, sans-serif }
text { fill: currentColor }
.page { fill: #ffffff } .note { fill: #59636e; font-size: 12px } .baseline { fill: #9aa4af }
.met { fill: #2f81f7 } .missed { fill: #e8710a }
.must, .aim { stroke: currentColor; stroke-width: 2 } .aim { stroke-dasharray: 2 2 }
@media (prefers-color-scheme: dark) {
  svg { color: #e6edf3 } .page { fill: #0d1117 } .note { fill: #9198a1 } .baseline { fill: #656c76 }
}
"""


def _text(x: float, y: float, text: str, kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(text.replace("`", ""))}</text>'


def _bar(x: float, y: float, width: float, height: float, kind: str) -> str:
    return f'<rect class="{kind}" x="{x}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _mark(x: float, y: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x:.1f}" x2="{x:.1f}" y1="{y}" y2="{y + 22}"/>'


def _legend() -> Iterator[str]:
    for x, kind, name in (
        (0, "met", "Sandfarm's median"),
        (170, "missed", "if it misses"),
        (290, "baseline", "Baseline"),
    ):
        yield _bar(_LEFT + x, 15, 14, 14, kind) + _text(_LEFT + x + 20, 27, name)
    for x, kind, name in ((400, "must", "Must reach"), (510, "aim", "Aim")):
        yield _mark(_LEFT + x, 11, kind) + _text(_LEFT + x + 10, 27, name)
    yield _text(_VALUES_LEFT, 27, "Each row has its own scale.", "note")


def _row(figure: Figure, y: float) -> Iterator[str]:
    measured, baseline, target = figure.measured, figure.baseline, figure.target
    marks, summary = {}, quantity(measured.median, measured.unit)
    if target:
        factor = baseline.median if baseline and not target.absolute else 1
        marks = {kind: value * factor for kind, value in (("must", target.must), ("aim", target.aim)) if value}
    if figure.ratio is not None and not (target and target.absolute):
        summary += f", {times(figure.ratio)}"
    scale = _BARS_WIDTH / max(measured.median, baseline.median if baseline else 0, *marks.values())
    direction = "more is better" if measured.unit.more_is_better else "less is better"
    yield _text(_LEFT, y + 15, measured.name)
    yield _bar(_BARS_LEFT, y + 4, measured.median * scale, 14, "missed" if figure.missed else "met")
    yield _text(_VALUES_LEFT, y + 15, f"{summary}, missed" if figure.missed else summary)
    yield _text(_VALUES_LEFT, y + 32, direction, "note")
    if baseline:
        yield _text(_LEFT, y + 32, f"{baseline.name}: {quantity(baseline.median, baseline.unit)}", "note")
        yield _bar(_BARS_LEFT, y + 24, baseline.median * scale, 8, "baseline")
    for kind, value in marks.items():
        yield _mark(_BARS_LEFT + value * scale, y, kind)


def svg(figures: Sequence[Figure]) -> str:
    height = _TOP + _ROW * len(figures)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">',
        "<title>Sandfarm's medians beside their baselines and targets</title>",
        f"<style>{_STYLE}</style>",
        _bar(0, 0, _WIDTH, height, "page"),
        *_legend(),
        *(line for index, figure in enumerate(figures) for line in _row(figure, _TOP + index * _ROW)),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
