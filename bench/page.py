"""Writes results into the manual, between `<!-- NAME -->` and `<!-- /NAME -->`.

Prose quotes a cell of a section's table as `<!-- NAME; ROW; COLUMN -->value<!-- / -->`.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from bench.chart import svg
from bench.figures import Result
from bench.tables import markdown

MANUAL = Path(__file__).parents[1] / "docs"
README = MANUAL.with_name("README.md")
HEADLINE = "figures"
_QUOTE = re.compile(r"(<!-- ([\w-]+); ([^;>]+); ([^;>]+) -->)[^<]*(?=<!-- / -->)")


def pages_with(name: str) -> list[Path]:
    pages = [page for page in sorted(MANUAL.rglob("*.md")) if f"<!-- {name} -->\n" in page.read_text()]
    if not pages:
        raise ValueError(f"no page in {MANUAL} has a section <!-- {name} -->")
    for page in pages:
        around_section(page, name)
    return pages


def around_section(page: Path, name: str) -> tuple[str, str]:
    """The text before and after a section, with its markers."""
    before, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise ValueError(f"{page} has no section from <!-- {name} --> to <!-- /{name} -->")
    return before + start, end + after


def write_section(page: Path, name: str, results: Sequence[Result], machine: str) -> None:
    before, after = around_section(page, name)
    paragraphs = [machine, markdown(results)]
    if name == HEADLINE:
        chart = page.with_suffix(".svg")
        chart.write_text(svg([figure for result in results for figure in result.figures]))
        paragraphs.insert(1, f"![The table's medians, beside their baselines and targets]({chart.name})")
    page.write_text("\n\n".join([before.rstrip(), *paragraphs, after]))


def with_fresh_quotes(text: str) -> str:
    return _QUOTE.sub(lambda quote: quote[1] + _cell(quote[2], quote[3], quote[4]), text)


def _cell(name: str, row: str, column: str) -> str:
    page = pages_with(name)[0]
    before, after = around_section(page, name)
    lines = page.read_text().removeprefix(before).removesuffix(after).splitlines()
    table = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
    for cells in table:
        if cells[0] == row and column in table[0]:
            return cells[table[0].index(column)]
    raise ValueError(f"the section {name!r} has no {column!r} of {row!r} to quote")
