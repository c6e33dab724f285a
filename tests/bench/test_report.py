"""The benchmarks' table and chart say what was measured."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from bench import page
from bench.chart import svg
from bench.figures import Figure, Result, Series, Target, Unit
from bench.tables import markdown
from bench.trials import InvalidTrial
from bench.verdicts import read_verdicts, require_agreement

LATENCY = Figure(
    Series("`a` < b", Unit.SECONDS, [0.02] * 98 + [0.5, 3]),
    Series("bare", Unit.SECONDS, [0.04, 0.04]),
    Target(0.6, 0.3),
)
RATE = Figure(Series("Rate", Unit.PER_SECOND, [9, 10, 30]), Series("bare", Unit.PER_SECOND, [40]), Target(0.33, 0.5))
BYTES = Figure(
    Series("Bytes", Unit.MB_PER_SECOND, [400]),
    Series("cat", Unit.MB_PER_SECOND, [2000]),
    Target(100, 400, absolute=True),
)
MEMORY = Figure(Series("Memory", Unit.MIB, [13, 13]), target=Target(12, 6, absolute=True))
FIGURES = [LATENCY, RATE, BYTES, MEMORY]


def test_the_table_judges_each_median_in_its_own_direction():
    assert markdown([Result(FIGURES)]).splitlines()[2:] == [
        "| `a` < b | 100 | 20.0 ms | 500 ms | bare | 40.0 ms | 40.0 ms | 0.50× | ≤ 0.6×: yes | ≤ 0.3×: no |",
        "| Rate | 3 | 10.0/s | 9.00/s | bare | 40.0/s |  | 0.25× | ≥ 0.33×: **no** | ≥ 0.5×: no |",
        "| Bytes | 1 | 400 MB/s |  | cat | 2,000 MB/s |  | 0.20× | ≥ 100 MB/s: yes | ≥ 400 MB/s: yes |",
        "| Memory | 2 | 13.0 MiB | 13.0 MiB |  |  |  |  | ≤ 12 MiB: **no** | ≤ 6 MiB: no |",
    ]


def test_a_missed_aim_is_no_miss_but_a_failed_benchmark_is():
    failed = Result(misses=["`lab` failed."])

    assert [Result([figure]).missed for figure in FIGURES] == [False, True, False, True]
    assert failed.missed
    assert markdown([failed]) == "**Missed:** `lab` failed."


def test_the_chart_draws_bars_and_targets_to_one_scale():
    shapes = {shape.get("class"): shape for shape in ElementTree.fromstring(svg([LATENCY]))}  # the last of each kind
    left, baseline = float(shapes["baseline"].get("x")), float(shapes["baseline"].get("width"))

    assert float(shapes["met"].get("width")) == pytest.approx(0.5 * baseline)
    assert float(shapes["must"].get("x1")) - left == pytest.approx(0.6 * baseline)
    assert float(shapes["aim"].get("x1")) - left == pytest.approx(0.3 * baseline)


def test_writing_replaces_one_section_of_the_manual(tmp_path):
    copy = tmp_path / "performance.md"
    shutil.copy(page.pages_with(page.HEADLINE)[0], copy)
    rest = page.around_section(copy, page.HEADLINE)

    page.write_section(copy, page.HEADLINE, [Result([RATE])], "Earlier machine.")
    page.write_section(copy, page.HEADLINE, [Result([MEMORY])], "Later machine.")

    section = copy.read_text().removeprefix(rest[0]).removesuffix(rest[1])
    assert section.split("\n\n")[0].strip() == "Later machine."
    assert section.strip().endswith(markdown([Result([MEMORY])]))
    assert "| Rate |" not in section
    assert "(performance.svg)" in section
    assert (tmp_path / "performance.svg").read_text() == svg([MEMORY])


def test_what_the_prose_quotes_is_what_the_tables_say():
    stale = "It takes <!-- figures; Create to first output, warm pool; Trials -->many<!-- / --> trials."

    assert page.with_fresh_quotes(stale) == stale.replace("many", "40")
    with pytest.raises(ValueError, match="no 'Trials' of 'Create to"):
        page.with_fresh_quotes(stale.replace("warm", "hot"))
    for file in [page.README, *page.MANUAL.rglob("*.md")]:
        assert page.with_fresh_quotes(file.read_text()) == file.read_text(), file


def test_a_page_without_the_section_is_left_alone(tmp_path):
    (tmp_path / "page.md").write_text("<!-- figures -->\ntext\n")

    with pytest.raises(ValueError, match="no section"):
        page.write_section(tmp_path / "page.md", page.HEADLINE, [Result([RATE])], "")

    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("page.md", "<!-- figures -->\ntext\n")]


def test_verdicts_are_read_by_task_in_the_order_of_their_samples(tmp_path):
    rows = [{"task_id": 7, "passed": False}, {"task_id": "a", "passed": True}, {"task_id": 7, "passed": True}]
    (tmp_path / "results.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    assert read_verdicts(tmp_path / "results.jsonl") == {"7": [False, True], "a": [True]}


@pytest.mark.parametrize(
    ("ours", "named"),
    [
        ({"a": [False, True], "unstable": [False]}, "a"),
        ({"a": [True], "unstable": [False]}, "a"),
        ({"a": [True, False], "extra": [True], "unstable": [False]}, "extra"),
        ({"a": [True, False]}, "unstable"),
    ],
)
def test_a_trial_counts_only_if_every_sample_was_judged_and_the_stable_ones_agree(ours, named):
    theirs = {"a": [True, False], "unstable": [True]}

    with pytest.raises(InvalidTrial, match=f"on {named}$"):
        require_agreement(ours, theirs, may_differ={"unstable"})
