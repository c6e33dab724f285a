"""Waiting for an evaluation, aloud."""

import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sandfarm import Client, Evaluation, Unavailable
from sandfarm_cli.common.messages import say

_REDRAW_S, _NEW_LINE_S = 0.2, 5.0
_BAR_CELLS = 24


@contextmanager
def resumable(run_id: str, again: str) -> Iterator[None]:
    """If the block is cut short, this says how to go on and exits. `again` is the command that resumes the run."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say(f"interrupted; the farm carries on.\n  To resume: {again}\n  To stop it: sandfarm eval --cancel {run_id}")
        sys.exit(128 + signal.SIGINT)
    except (Unavailable, OSError) as error:
        say(f"{error}\n  To try again: {again}")
        sys.exit(1)


def watch(client: Client, evaluation: Evaluation) -> Evaluation:
    """The farm answers a wait as soon as the evaluation ends, so showing progress adds no delay."""
    return follow(evaluation, lambda wait_s: client.evaluations.get(evaluation.id, wait=wait_s))


def follow(evaluation: Evaluation, after_waiting: Callable[[float], Evaluation]) -> Evaluation:
    on_terminal = sys.stderr.isatty()
    started, judged_before = time.monotonic(), _done(evaluation)
    try:
        while True:
            shown = evaluation
            if evaluation.ended_at is None:
                evaluation = after_waiting(_REDRAW_S if on_terminal else _NEW_LINE_S)
            if evaluation.ended_at:
                return evaluation
            status = _status(evaluation, _done(evaluation) - judged_before, time.monotonic() - started)
            if on_terminal:
                filled = _BAR_CELLS * _done(evaluation) // evaluation.samples
                _redraw(f"{'█' * filled}{'░' * (_BAR_CELLS - filled)} {status}")
            elif _done(evaluation) != _done(shown) or time.monotonic() - started < 2 * _NEW_LINE_S:
                say(status)
    finally:
        if on_terminal:
            _redraw("")


def _done(evaluation: Evaluation) -> int:
    return evaluation.judged + evaluation.verdicts.get("farm_error", 0)


def _status(evaluation: Evaluation, newly_judged: int, seconds: float) -> str:
    status = f"{evaluation.judged:,} of {evaluation.samples:,} judged"
    if evaluation.state == "queued":
        return f"{status}, waiting for room on the farm"
    if not _done(evaluation) and seconds >= _NEW_LINE_S:
        return f"{status}; a template's first use can take minutes"
    if (per_second := newly_judged / seconds) <= 0:
        return status
    minutes, seconds = divmod(round((evaluation.samples - _done(evaluation)) / per_second), 60)
    rate = f"{per_second:,.1f}/s" if per_second >= 0.1 else f"{per_second * 60:.1f}/min"
    return f"{status}, {rate}, {minutes}:{seconds:02} left"


def _redraw(line: str) -> None:
    # A line that wraps could not be drawn over.
    print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
