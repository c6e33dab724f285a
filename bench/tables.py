"""Results as Markdown."""

from collections.abc import Iterable, Sequence

from bench.figures import Figure, Result, Series, Unit

_HEADINGS = ("Work", "Trials", "Median", "p99", "Baseline", "Its median", "Its p99", "Ratio", "Must reach", "Aim")


def _number(value: float) -> str:
    """Three significant digits, but never an exponent."""
    return f"{value:,.{2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0}f}"


def quantity(value: float, unit: Unit) -> str:
    if unit is Unit.SECONDS and value < 1:
        return f"{_number(value * 1000)} ms"
    return f"{_number(value)}{'' if unit is Unit.PER_SECOND else ' '}{unit.value}"


def times(ratio: float) -> str:
    return f"{_number(ratio)}×"


def _bound(figure: Figure, value: float) -> str:
    unit = figure.measured.unit
    suffix = f" {unit.value}".replace(" /", "/") if figure.target and figure.target.absolute else "×"
    return f"{'≥' if unit.more_is_better else '≤'} {value:,g}{suffix}"


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns that are empty throughout are left out."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    first, *others = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    return "\n".join([first, "|---" * len(columns) + "|", *others])


def _spread(series: Series) -> list[str]:
    return [quantity(series.median, series.unit), quantity(series.p99, series.unit) if len(series.values) > 1 else ""]


def _verdict(figure: Figure, value: float | None, otherwise: str) -> str:
    return "" if value is None else f"{_bound(figure, value)}: {'yes' if figure.reaches(value) else otherwise}"


def _row(figure: Figure) -> list[str]:
    measured, baseline, target = figure.measured, figure.baseline, figure.target
    return [
        *(measured.name, str(len(measured.values)), *_spread(measured)),
        *([baseline.name, *_spread(baseline)] if baseline else ["", "", ""]),
        "" if figure.ratio is None else times(figure.ratio),
        *([_verdict(figure, target.must, "**no**"), _verdict(figure, target.aim, "no")] if target else ["", ""]),
    ]


def markdown(results: Sequence[Result]) -> str:
    """One table of all figures, and then what else the results say."""
    rows = [_row(figure) for result in results for figure in result.figures]
    paragraphs = [markdown_table(_HEADINGS, rows)] if rows else []
    for result in results:
        paragraphs += [result.details.strip(), *(f"**Missed:** {miss}" for miss in result.misses)]
    return "\n\n".join(filter(None, paragraphs))
