from datetime import UTC, datetime
from html.parser import HTMLParser

from sandfarm import Evaluation, SampleResult
from sandfarm.evaluations.report.page import MAX_FAILURES, MAX_TASKS, render
from sandfarm.evaluations.scores import Scoring

HOSTILE = "\"'></pre></title></svg><script src=//example.invalid></script><img onerror=x>"


class Page(HTMLParser):
    def __init__(self, results, labels=None, **fields):
        super().__init__()
        now = datetime.now(UTC)
        evaluation = Evaluation("ev", "succeeded", "base", False, len(results), 0, {}, labels or {}, now, now, **fields)
        self.source = render(evaluation, results, Scoring(results)).encode()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(self.source.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def result(task_id, verdict, code="", output="", message="", **fields):
    return SampleResult(
        task_id, verdict == "passed", verdict, message, 0, 1, None, output, 5, False, {"solution": code}, **fields
    )


def test_it_shows_the_score_and_each_failures_code_and_output():
    page = Page([result("a", "passed", "right()"), result("b", "failed", "wrong()", "AssertionError: 3")])

    assert all(text in page.text for text in ["pass@1", "50.0%", "wrong()", "AssertionError: 3"])
    assert "right()" not in page.text
    assert page.tags.count("svg") == 4


def test_users_text_stays_text_and_nothing_is_loaded():
    page = Page([result(HOSTILE, "failed", HOSTILE, HOSTILE + "\0\ud800", HOSTILE)], {HOSTILE: HOSTILE})

    assert page.text.count(HOSTILE) == 7
    assert r"\x00\ud800" in page.text
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert b"url(" not in page.source


def test_it_shows_the_format_the_parts_and_the_modes():
    results = [
        result("a", "passed", parts={"base": True, "plus": True}, mode="separate"),
        result("b", "failed", parts={"base": True, "plus": False}, mode="guarded"),
        result("b", "failed", counted=False),
    ]

    text = Page(results, formats=["evalplus"], problems=5).text

    expected = ["format evalplus", "base pass@1100.0%", "plus pass@150.0%", "plus failed", "separate", "guarded"]
    assert [piece for piece in [*expected, "2 of 5 tasks", "leave out 1 sample"] if piece not in text] == []


def test_each_cause_of_farm_errors_is_shown_once_as_text():
    results = [result(HOSTILE, "farm_error", output=HOSTILE)] * 3 + [result("a", "failed", parts={HOSTILE: False})]

    page = Page(results, formats=[HOSTILE])

    assert page.text.count(f"3 of them, first in task {HOSTILE}:{HOSTILE}") == 1
    assert not {"script", "img"} & set(page.tags)


def test_a_huge_run_is_bounded_and_says_so():
    results = [result("first", "failed", "x" * 9000, "y" * 9000)] * 1000
    results += [result(task, "passed") for task in range(MAX_TASKS)] + [result("last", "timeout", "spin()")]

    page = Page(results)

    assert page.tags.count("details") == MAX_FAILURES
    assert len(page.source) < 5_000_000
    assert all(text in page.text for text in ["500 of 1,001", "2,000 of 2,002 tasks", "5,000 more", "spin()"])


def test_samples_that_were_not_judged_are_announced_and_give_no_score():
    page = Page([result("a", "farm_error")])

    assert "1 of 1 samples were not judged" in page.text
    assert "pass@1" not in page.text


def test_a_rare_verdict_is_not_crowded_out_and_a_reason_is_whole():
    reason = "failed: " + "expected " * 100 + "the end"
    results = [result(task, "failed") for task in range(2 * MAX_FAILURES)]

    page = Page([*results, result(0, "timeout", "spin()", message=reason)])

    assert all(text in page.text for text in ["spin()", reason, "timeout (1)", "failed (1,000)"])
