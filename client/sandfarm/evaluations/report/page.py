"""An evaluation as one HTML page that loads nothing and runs nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC
from itertools import chain, islice, zip_longest
from pathlib import Path

from sandfarm.evaluations.datasets import id_text
from sandfarm.evaluations.models import Evaluation, SampleResult
from sandfarm.evaluations.report import charts
from sandfarm.evaluations.report.charts import escape
from sandfarm.evaluations.scores import MAX_CAUSES, USUAL_KS, PassAtK, Scoring, Summary, code_of, limits_of_scores

MAX_FAILURES, MAX_TASKS, MAX_TEXT = 500, 2000, 4000
_OPEN_FAILURES = 3
_JUDGING = {True: "strict judging", False: "the harness's own judging", None: "default judging"}
_MODE_MEANINGS = {
    "separate": "tests ran out of the candidate's reach",
    "guarded": "in its process, with checks on its values",
    "shared": "in its process",
}
# The page shows text from untrusted code, so the browser is told to run and load nothing either.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(
    evaluation: Evaluation, results: Sequence[SampleResult], scoring: Scoring, ks: Sequence[int] = USUAL_KS
) -> str:
    summary = scoring.summary(ks)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Evaluation {escape(evaluation.id)} · Sandfarm</title>
<style>
{Path(__file__).with_suffix(".css").read_text(encoding="utf-8")}</style>
</head>
<body>
<main>
{_header(evaluation)}
{_warning(evaluation, summary)}
<div class="figures">{_figures(evaluation, summary)}</div>
<div class="columns">
<div class="stack">{_verdicts(summary)}{_modes(summary)}</div>
<div class="stack">{_scores(evaluation, summary)}{_cpu_time(results)}</div>
</div>
{_tasks(scoring)}
{_failures(results)}
</main>
</body>
</html>
"""


def _header(evaluation: Evaluation) -> str:
    facts = [
        evaluation.id,
        f"{evaluation.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        *(f"format {name}" for name in evaluation.formats),
        f"template {evaluation.template}",
        _JUDGING[evaluation.strict],
        *(f"{name}={value}" for name, value in evaluation.labels.items()),
    ]
    title = '<div class="brand">Sandfarm</div><h1>Evaluation report</h1>'
    return f"<header>{title}{_note(escape(' · '.join(facts)))}</header>"


def _warning(evaluation: Evaluation, summary: Summary) -> str:
    if not (count := summary.verdicts["farm_error"]):
        return ""
    text = f"<b>{count:,} of {summary.samples:,} samples were not judged.</b> No score counts them."
    if evaluation.state == "canceled":
        text += " The evaluation was canceled."
    if summary.refused:
        text += f" Strict judging is not possible for the problems of {summary.refused:,} of them."
    for cause in summary.farm_errors[:MAX_CAUSES]:
        text += _note(f"{cause.samples:,} of them, first in task {escape(cause.first_task_id[:100])}:")
        text += _preformatted(cause.text[-MAX_TEXT:])
    if (more := len(summary.farm_errors) - MAX_CAUSES) > 0:
        text += _note(f"The results file holds {more:,} rarer causes.")
    return f'<div class="warning">{text}</div>'


def _figures(evaluation: Evaluation, summary: Summary) -> str:
    headline = [("", score) for score in summary.pass_at_k[:3]]
    headline += [(f"{escape(part)} ", scores[0]) for part, scores in summary.parts.items() if scores]
    figures = [
        (f"{part}pass@{score.k}", f"{score.estimate:.1%}", f"95% CI {score.low * 100:.1f}–{score.high:.1%}")
        for part, score in headline
    ]
    figures.append(("Samples", f"{summary.samples:,}", f"{summary.verdicts['passed']:,} passed"))
    figures.append(("Tasks", f"{summary.tasks:,}", f"{summary.samples / summary.tasks:,.1f} samples each"))
    if evaluation.ended_at:
        seconds = (evaluation.ended_at - evaluation.created_at).total_seconds()
        figures.append(("Time", f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min", "queue included"))
    return "".join(
        f'<div class="figure">{name}<b>{value}</b><span class="note">{detail}</span></div>'
        for name, value, detail in figures
    )


def _verdicts(summary: Summary) -> str:
    rows = "".join(
        f"<tr><td>{_key(verdict)}</td><td>{count:,}</td><td>{count / summary.samples:.1%}</td></tr>"
        for verdict, count in summary.verdicts.items()
    )
    table = f"<table><tr><th>Verdict</th><th>Samples</th><th>Share</th></tr>{rows}</table>"
    return _section("Verdicts", charts.verdict_bar(summary.verdicts), table)


def _modes(summary: Summary) -> str:
    rows = "".join(
        f'<tr><td>{mode} <span class="note">{_MODE_MEANINGS[mode]}</span></td><td>{count:,}</td></tr>'
        for mode, count in summary.modes.items()
    )
    return rows and _section("Modes", f"<table><tr><th>Mode</th><th>Samples</th></tr>{rows}</table>")


def _scores(evaluation: Evaluation, summary: Summary) -> str:
    if not summary.pass_at_k:
        return _section("pass@k", _note("Too few samples were judged to give a score."))
    blocks = [_intervals(summary.pass_at_k, summary)]
    blocks += [
        f"<h3>{escape(part)}</h3>{_intervals(scores, summary)}" for part, scores in summary.parts.items() if scores
    ]
    notes = ["Unbiased estimates, with 95% Wilson intervals over tasks."]
    notes += ["A part's score needs the parts before it to pass too."] if summary.parts else []
    notes += [f"{limit[0].upper()}{limit[1:]}." for limit in limits_of_scores(evaluation, summary)]
    return _section("pass@k", *blocks, _note(" ".join(notes)))


def _intervals(scores: Sequence[PassAtK], summary: Summary) -> str:
    partial = [score for score in scores if score.tasks < summary.tasks]
    notes = [_note(f"pass@{score.k} covers {score.tasks:,} of {summary.tasks:,} tasks.") for score in partial]
    return charts.intervals(scores) + "".join(notes)


def _cpu_time(results: Sequence[SampleResult]) -> str:
    times_ms = [result.cpu_ms for result in results if result.verdict != "farm_error"]
    return _section("Samples by CPU time", charts.cpu_histogram(times_ms))


def _tasks(scoring: Scoring) -> str:
    tasks = list(scoring.tasks.items())
    meanings = {"passed": "all passed", "mixed": "some passed", "failed": "none passed", "farm_error": "not judged"}
    legend = "".join(_key(tone, meaning) for tone, meaning in meanings.items())
    if len(tasks) > MAX_TASKS:
        legend += f"Showing the first {MAX_TASKS:,} of {len(tasks):,} tasks."
    return _section("Tasks", charts.task_grid(tasks[:MAX_TASKS]), _note(legend))


def _failures(results: Sequence[SampleResult]) -> str:
    seen: Counter[tuple[str, str]] = Counter()
    by_verdict: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for index, result in enumerate(results):
        if not result.passed:
            seen[kind := (result.verdict, id_text(result.task_id))] += 1
            by_verdict[result.verdict].append((seen[kind], index))
    if not by_verdict:
        return _section("Failures", _note("Every sample passed."))
    # Where not all fit, the verdicts take turns, and each task's first failure comes before any task's second.
    turns = zip_longest(*(sorted(failures)[:MAX_FAILURES] for failures in by_verdict.values()))
    chosen = sorted(index for _, index in islice(filter(None, chain.from_iterable(turns)), MAX_FAILURES))
    parts = [_failure(index, results[index], place < _OPEN_FAILURES) for place, index in enumerate(chosen)]
    if len(chosen) < seen.total():
        parts.append(_note(f"Showing {len(chosen):,} of {seen.total():,}. The results file holds them all."))
    counts = {verdict: len(failures) for verdict, failures in by_verdict.items()}
    return _section(f"Samples that did not pass ({seen.total():,})", _filter(counts), *parts)


def _filter(counts: dict[str, int]) -> str:
    """The style sheet hides the verdicts that are not ticked, so it needs no script."""
    boxes = (
        f'<label><input type="checkbox" class="{escape(verdict)}" checked>'
        f"{_key(verdict, f'{_spaced(verdict)} ({count:,})')}</label>"
        for verdict, count in counts.items()
    )
    return f"<fieldset><legend>Show</legend>{''.join(boxes)}</fieldset>"


def _failure(index: int, result: SampleResult, is_open: bool) -> str:
    facts = f"sample {index + 1:,}"
    if result.tests_total > 1:
        facts += f" · {result.tests_passed:,} of {result.tests_total:,} tests passed"
    facts += "".join(f" · {escape(part)} {'passed' if passed else 'failed'}" for part, passed in result.parts.items())
    if not result.counted:
        facts += " · not counted"
    heading = f"<b>{escape(id_text(result.task_id)[:100])}</b>{_key(result.verdict)}"
    heading += f'<span class="note">{facts}</span><span class="reason">{escape(result.result[:MAX_TEXT])}</span>'
    code = code_of(result)
    if len(code) > MAX_TEXT:
        code = f"{code[:MAX_TEXT]}\n[{len(code) - MAX_TEXT:,} more characters]"
    output = result.output
    if len(output) > MAX_TEXT:
        output = f"[{len(output) - MAX_TEXT:,} earlier characters]\n{output[-MAX_TEXT:]}"
    body = _listing("Code", code) + _listing("Output", output)
    attributes = f'class="{escape(result.verdict)}"{" open" * is_open}'
    return f"<details {attributes}><summary>{heading}</summary>{body}</details>\n"


def _listing(title: str, text: str) -> str:
    text = text.replace("\r\n", "\n")
    return f"<h3>{title}</h3>" + (_preformatted(text) if text else _note("None."))


def _preformatted(text: str) -> str:
    return f'<pre tabindex="0">{escape(text)}</pre>'  # so that a keyboard can scroll it


def _key(tone: str, label: str | None = None) -> str:
    return f'<span class="key"><span class="dot {escape(tone)}"></span>{escape(label or _spaced(tone))}</span>'


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def _note(markup: str) -> str:
    return f'<p class="note">{markup}</p>'


def _section(title: str, *parts: str) -> str:
    return f"<section><h2>{title}</h2>{''.join(parts)}</section>"
