"""What all pages share: signing in, addresses, live rows and rights."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.visitor import MARKUP
from tests.support.judging import ADD, RIGHT

pytestmark = pytest.mark.full
at_a_desk = pytest.mark.parametrize("way", ["desktop"])

SECTIONS = ["Sandboxes", "Jobs", "Evaluations", "Templates", "Builds", "Snapshots", "Volumes", "Operations"]


def test_signing_in_seeing_each_empty_page_and_signing_out(visitor, key):
    page = visitor.page
    visitor.sign_in("wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know the API key")
    visitor.audit()

    visitor.sign_in(key)
    visitor.sees("Project overview", "Nothing has happened")
    page.reload()
    visitor.audit(page.get_by_text("Running sandboxes"))
    for section in (*SECTIONS, "Webhooks", "Projects"):
        visitor.follow(section, page.get_by_role("navigation", name="Sections"))
        expect(visitor.heading).to_have_text(section)
        visitor.audit()
    expect(page.get_by_role("link", name="Hosts")).to_have_count(0)

    visitor.push("Sign out", page)
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


@at_a_desk
def test_a_revoked_key_is_signed_out(container_farm, visitor):
    issued = container_farm.client.keys.create("leaving")
    visitor.sign_in(issued.key)
    visitor.sees("Running sandboxes")

    container_farm.client.keys.revoke(issued.id)

    expect(visitor.page.get_by_label("API key")).to_be_visible()


@at_a_desk
def test_an_address_that_leads_nowhere_says_so(visitor, key, mine):
    visitor.sign_in(key)
    visitor.sees("Project overview")

    for section in SECTIONS:
        visitor.open(f"{section.lower()}/gone{section[:3].lower()}")
        visitor.sees("Not found", f"'gone{section[:3].lower()}'")
    visitor.audit()
    for place in (
        "nothing",
        "constructor",
        "jobs/..",
        "sandboxes/a%2Fprocesses",
        "%E0",
        "volumes/a/b",
        "jobs/a/b/c",
        "overview/a",
    ):
        visitor.open(place)
        visitor.sees(f"There is no page called {place}.")
    visitor.open(f"sandboxes/{mine.id}/nothing")
    visitor.sees("This page has no part called nothing")
    for place in ("jobs?show=odd", "sandboxes?state=odd", "hosts"):
        visitor.open(place)
        visitor.sees("needs an operator key" if place == "hosts" else "Must be one of")
        expect(visitor.page.get_by_text("Loading…")).to_have_count(0)


@at_a_desk
def test_while_the_farm_does_not_answer_a_page_says_so_and_keeps_what_it_had(visitor, key, mine):
    visitor.sign_in(key, "sandboxes")
    visitor.sees(mine.id)

    visitor.page.context.set_offline(True)

    visitor.sees("The farm does not answer", mine.id)
    visitor.audit()
    visitor.page.context.set_offline(False)
    expect(visitor.page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("way", ["desktop", "keyboard"])
def test_a_live_row_keeps_its_place_its_focus_and_a_click(visitor, key, client):
    page, job = visitor.page, client.jobs.submit("sleep 60")
    visitor.sign_in(key, "jobs")
    link = page.get_by_role("link", name=job.id)
    expect(visitor.row(job.id)).to_contain_text("running")
    if visitor.way == "desktop":
        link.hover()
        page.mouse.down()
    else:
        link.focus()

    client.jobs.submit_many([{"command": "true", "deadline": 0.001}] * 3)
    client.jobs.cancel(job.id)

    expect(visitor.row(job.id).locator(".badge")).to_have_text("canceled")
    visitor.sees("Paused while you are in the table")
    expect(link).to_be_focused()
    page.mouse.up() if visitor.way == "desktop" else page.keyboard.press("Enter")
    expect(visitor.heading).to_contain_text(job.id)


@at_a_desk
def test_a_rare_match_is_found_behind_thousands_and_pages_have_addresses(visitor, key, client):
    rare = client.jobs.submit("true", labels={"kind": "rare"})
    client.jobs.submit_many([{"command": "true", "deadline": 0.001}] * 2100)
    visitor.sign_in(key, "jobs")
    first = visitor.main.get_by_role("cell").first
    newest = first.inner_text()

    visitor.follow("Next page")
    expect(first).not_to_have_text(newest)
    older = first.inner_text()
    visitor.page.reload()
    expect(first).to_have_text(older)
    visitor.search("rare")

    expect(first).to_have_text(rare.id)


@pytest.mark.parametrize("way", ["desktop", "phone"])
def test_a_read_only_key_sees_every_record_and_is_offered_nothing_that_it_may_not_do(container_farm, visitor, client):
    labels, volume = {"name": MARKUP}, client.volumes.create("data", size_mib=256)
    sandbox = client.create(labels=labels, volumes={"/data": "data"})
    snapshot, build = sandbox.snapshot(), client.templates.build("tool", dockerfile="FROM base\nENV A=b")
    job = client.jobs.wait(client.jobs.submit("exit 3", labels=labels).id)
    run = client.evaluations.submit([ADD], [{"task_id": "add", "completion": RIGHT}], labels=labels)
    client.evaluations.wait(run.id)
    project, refused = client.stats().project, []
    visitor.page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
    visitor.sign_in(container_farm.client.keys.create(project, "read-only").key)
    views = {
        "overview": "exit code 3",
        **dict.fromkeys(("sandboxes", "jobs", "evaluations"), f"name={MARKUP}"),
        **dict.fromkeys(("templates", "builds", "templates/tool"), "tool"),
        f"sandboxes/{sandbox.id}": "data at /data",
        f"sandboxes/{sandbox.id}/saves": snapshot.id,
        f"sandboxes/{sandbox.id}/network": "No traffic has been logged",
        f"sandboxes/{sandbox.id}/operations": "sandbox.snapshot",
        **{f"jobs/{job.id}/{tab}": "A read-only key cannot see" for tab in ("output", "artifacts", "command")},
        f"evaluations/{run.id}": "100.0%",
        **{f"evaluations/{run.id}/{tab}": "A read-only key cannot see" for tab in ("samples", "report")},
        f"builds/{build.id}": "A read-only key cannot see",
        f"snapshots/{snapshot.id}": sandbox.id,
        f"volumes/{volume.id}": sandbox.id,
        f"operations/{sandbox.refresh().operation_id}": "Timeline",
        f"projects/{project}": "queued_jobs",
    }

    for place, text in views.items():
        visitor.open("nowhere")
        visitor.sees("Not found")
        visitor.open(place)
        visitor.sees(text)
        visitor.audit()
        assert set(visitor.main.get_by_role("button").all_inner_texts()) <= {"Search"}, place
    assert refused == []
