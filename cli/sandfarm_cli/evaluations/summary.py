"""What the command prints once an evaluation has ended."""

import dataclasses
import json
import textwrap

from sandfarm import Evaluation
from sandfarm.evaluations.models import EvaluationOptions
from sandfarm.evaluations.scores import MAX_CAUSES, PassAtK, Summary
from sandfarm_cli.common.messages import printable, say


def print_as_json(evaluation: Evaluation, summary: Summary, **more: str) -> None:
    facts = {name: getattr(evaluation, name) for name in ("id", "state", "outcome", "strict", "formats", "problems")}
    print(json.dumps(facts | dataclasses.asdict(summary) | more), flush=True)


def print_as_text(evaluation: Evaluation, summary: Summary) -> None:
    lines = [f"{'VERDICT':13}  SAMPLES  SHARE"]
    lines += [f"{name:13}  {count:7,}  {count / summary.samples:6.1%}" for name, count in summary.verdicts.items()]
    lines.append("")
    if evaluation.formats:
        lines.append(f"format   {', '.join(evaluation.formats)}")
    if summary.modes:
        lines.append(f"modes    {', '.join(f'{count:,} {mode}' for mode, count in summary.modes.items())}")
    lines += [_score_line(score, summary) for score in summary.pass_at_k]
    width = max(map(len, summary.parts), default=0)
    for part, scores in summary.parts.items():
        lines += [f"{part:{width}} {_score_line(score, summary)}" for score in scores]
    print("\n".join(map(printable, lines)), flush=True)


def _score_line(score: PassAtK, summary: Summary) -> str:
    tasks = f"{score.tasks:,}" + (f" of {summary.tasks:,}" if score.tasks < summary.tasks else "")
    return f"pass@{score.k:<3} {score.estimate:6.1%}  (95% CI {score.low:.1%} to {score.high:.1%}, {tasks} tasks)"


def doubt_about(summary: Summary, given: EvaluationOptions) -> str | None:
    """A score that says more about a default than about the samples. Giving the option accepts it."""
    if given.get("extract_code") is None and 2 * summary.fenced > summary.samples:
        return "this is not the score of their code. Pass --extract-code, or --no-extract-code to accept it."
    if given.get("format") is None and 2 * summary.uncounted > summary.samples:
        return "most samples were left out, so they may be for another variant of the benchmark. Name it with --format."
    return None


def warn_of_unjudged(evaluation: Evaluation, summary: Summary) -> None:
    count = summary.verdicts["farm_error"]
    lines = [f"WARNING: {count:,} of {summary.samples:,} samples were NOT JUDGED, and no score counts them."]
    if evaluation.state == "canceled":
        lines.append("The evaluation was canceled.")
    if summary.refused:
        lines.append(f"--strict cannot judge the problems of {summary.refused:,} of them.")
    for cause in summary.farm_errors[:MAX_CAUSES]:
        lines.append(f"{cause.samples:,} of them, first in task {cause.first_task_id[:100]}:")
        lines += textwrap.indent(cause.text, "  ").split("\n")
    if (more := len(summary.farm_errors) - MAX_CAUSES) > 0:
        lines.append(f"{more:,} rarer causes are in `output` of the results, which --out writes.")
    say("\n  ".join(lines))
