"""Jobs, evaluations and builds."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.visitor import MARKUP
from tests.support.judging import ADD, RIGHT, WRONG

pytestmark = pytest.mark.full


def test_finding_a_failed_job_reading_it_and_running_it_again(visitor, key, client):
    page, options = visitor.page, {"files": {MARKUP.replace("/", ""): MARKUP}, "labels": {"note": MARKUP}}
    failed = client.jobs.submit("cat \\<*; echo broke >&2; exit 3", collect=[*options["files"], "absent"], **options)
    late, fine = client.jobs.submit("sleep 60", timeout=0.1), client.jobs.submit("true")
    for job in (failed, late, fine):
        client.jobs.wait(job.id)
    visitor.sign_in(key)
    visitor.sees("Jobs that failed lately", failed.id, late.id)
    visitor.audit()

    visitor.follow("Failed jobs")
    expect(visitor.main.locator(".badge.bad")).to_have_text(["timeout", "exit code 3"])
    expect(visitor.row(fine.id)).to_have_count(0)
    visitor.choose("status", "error")
    expect(visitor.row(late.id)).to_have_count(0)
    page.reload()
    visitor.audit(visitor.row(failed.id))
    visitor.follow(failed.id)
    expect(page.get_by_role("group", name="stdout")).to_have_text(MARKUP)
    expect(page.get_by_role("group", name="stderr")).to_have_text("broke")
    visitor.audit()
    page.go_back()
    expect(page.get_by_role("combobox", name="status")).to_have_value("error")

    visitor.follow(failed.id)
    visitor.follow("Artifacts")
    visitor.sees("Not collected")
    assert visitor.download("Download") == MARKUP.encode()
    visitor.audit()
    visitor.follow("Command")
    visitor.sees("echo broke")
    visitor.audit()
    visitor.push("Run again…")
    visitor.confirm("Run again")
    expect(visitor.heading).not_to_contain_text(failed.id)
    expect(visitor.heading).to_contain_text("exit code 3")


def test_following_a_jobs_output_and_canceling_it(visitor, key, client):
    job = client.jobs.submit("seq 100000; for n in $(seq 300); do echo tick$n; sleep 0.5; done")
    visitor.sign_in(key, f"jobs/{job.id}")
    output = visitor.page.get_by_role("group", name="stdout")
    expect(output).to_contain_text(re.compile(r"Only the end is shown.*tick1", re.DOTALL))
    expect(output).to_contain_text(f"tick{output.inner_text().count('tick') + 2}")

    visitor.push("Cancel…")
    assert client.jobs.get(job.id).state == "running"
    visitor.confirm("Cancel the job")

    expect(visitor.heading).to_contain_text("canceled")
    visitor.sees("no output was kept")


def evaluate(client, completions, **options):
    problems = [ADD | {"task_id": name} for name in completions]
    samples = [{"task_id": name, "completion": code} for name, codes in completions.items() for code in codes]
    return client.evaluations.wait(client.evaluations.submit(problems, samples, **options).id)


def test_reading_an_evaluation_and_comparing_it_with_another(visitor, key, client):
    page, noisy = visitor.page, f"    print({MARKUP!r})\n    raise ValueError('why ' * 60 + 'the end')\n"
    before = evaluate(client, {MARKUP: [RIGHT, RIGHT], "b": [WRONG, WRONG], "c": [RIGHT, WRONG]})
    after = evaluate(client, {MARKUP: [noisy, "("], "b": [RIGHT, WRONG], "c": [RIGHT, WRONG]}, labels={"model": "new"})
    visitor.sign_in(key, "evaluations")
    visitor.search("model=new")
    expect(visitor.row(before.id)).to_have_count(0)
    visitor.audit()

    visitor.follow(after.id)
    visitor.sees("pass@1", "33.3%")
    visitor.audit()
    visitor.follow("failed")
    expect(page.locator("details")).to_have_count(3)
    visitor.press(page.locator("summary").filter(has_text=MARKUP))
    expect(page.get_by_role("group", name="Code")).to_contain_text("raise ValueError")
    expect(page.get_by_role("group", name="Output")).to_contain_text(MARKUP)
    visitor.audit()

    visitor.follow("Report")
    report = page.frame_locator("iframe")
    expect(report.locator("details:visible")).to_have_count(4)
    reason = report.locator(".reason").filter(has_text="the end")
    assert reason.evaluate("(node) => node.getBoundingClientRect().right <= document.documentElement.clientWidth")
    report.get_by_label("failed (3)").uncheck()
    expect(report.locator("details:visible")).to_have_count(1)
    visitor.audit()
    assert visitor.download("Download").startswith(b"<!DOCTYPE html>")

    visitor.follow("Compare")
    visitor.choose("The other run", before.id)
    expect(visitor.row("pass@1")).to_contain_text("−16.7 points")
    visitor.sees("Worse in this run (1)", "Better in this run (1)")
    visitor.audit()
    visitor.follow("2 of 2 passed", visitor.row(MARKUP))
    expect(visitor.heading).to_contain_text(before.id)
    expect(page.locator("summary .badge")).to_have_text(["passed", "passed"])


def test_evaluations_that_wait_are_canceled_or_judge_nothing_say_so(container_farm, visitor, key, client):
    broken = client.evaluations.submit([ADD | {"canonical_solution": WRONG}], [{"task_id": "add", "completion": RIGHT}])
    client.evaluations.wait(broken.id)
    container_farm.client.projects.set_quotas(client.stats().project, cpus=1)
    client.create()
    waiting = client.evaluations.submit([ADD], [{"task_id": "add", "completion": RIGHT}] * 12)
    visitor.sign_in(key)
    expect(visitor.row(broken.id).locator(".badge.bad")).to_have_text("not judged")
    visitor.audit(visitor.row(waiting.id))

    visitor.follow(waiting.id)
    visitor.push("Cancel…")
    visitor.confirm("Cancel the evaluation")

    expect(visitor.heading).to_contain_text("canceled")
    visitor.sees("Judged0 of 12", "12 of 12 samples were not judged", "Too few samples")
    visitor.audit()
    visitor.open(f"evaluations/{broken.id}")
    visitor.sees("1 of 1 samples were not judged")
    visitor.follow("See why")
    expect(visitor.page.locator("summary")).to_contain_text("reference")


def test_a_template_its_builds_and_their_logs(visitor, key, client, http):
    build = client.templates.build("tool", dockerfile=f"FROM base\nRUN echo '{MARKUP}'")
    stuck = client.templates.build("tool", dockerfile="FROM base\nRUN echo begun$((1 + 1)); sleep 120", wait=False)
    visitor.sign_in(key, "templates")
    visitor.audit(visitor.row("this project"))
    visitor.follow("tool")
    visitor.audit(visitor.row(stuck.id))

    visitor.follow(stuck.id)
    visitor.sees("begun2")
    visitor.push("Cancel…")
    visitor.confirm("Cancel the build")
    expect(visitor.heading).to_contain_text("canceled")
    visitor.follow("tool")
    visitor.follow(build.id)
    expect(visitor.page.get_by_role("group", name="Log")).to_contain_text(MARKUP)
    visitor.audit()

    visitor.follow("tool")
    visitor.push("New sandbox")
    expect(visitor.heading).to_contain_text(re.compile("Sandbox.*running"))
    visitor.follow("tool")
    visitor.push("Warm pool…")
    visitor.confirm("Set", Machines="1")
    visitor.sees("Warm pool1")
    visitor.push("Delete…")
    visitor.confirm("Delete the template")
    expect(visitor.heading).to_have_text("Templates")
    assert http.get("/v1/templates/tool").status_code == 404
