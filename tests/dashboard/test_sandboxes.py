"""Sandboxes, and the snapshots and volumes that they leave."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.visitor import MARKUP
from tests.support.processes import eventually

pytestmark = pytest.mark.full


def test_finding_a_sandbox_looking_into_it_and_deleting_it(visitor, key, client, mine, tmp_path):
    page, name = visitor.page, MARKUP.replace("/", "")
    sandbox = client.create(labels={"owner": f"ada {MARKUP}"}, network="python-packages")
    sandbox.files.write(f"notes/{name}", MARKUP)
    sandbox.run("getent hosts refused.test")  # The host's proxy answers this itself.
    sandbox.start("python3 -m http.server 8000 --bind 127.0.0.1")
    eventually(lambda: sandbox.ports.list())
    visitor.sign_in(key, "sandboxes")
    visitor.audit(visitor.row(mine.id))
    for text, found, other in ((mine.id, mine, sandbox), ("ada", sandbox, mine)):
        visitor.search(text)
        expect(visitor.row(other.id)).to_have_count(0)
        expect(visitor.row(found.id)).to_be_visible()

    visitor.follow(sandbox.id)
    visitor.audit(page.get_by_role("img", name="Memory"))
    visitor.follow("Files")
    visitor.follow("notes/")
    visitor.follow(name)
    expect(page.get_by_role("group", name=name)).to_have_text(MARKUP)
    assert visitor.download("Download") == MARKUP.encode()
    visitor.audit()
    visitor.follow("notes")
    (tmp_path / "sent é.bin").write_bytes(b"\0\xff")
    visitor.push("Upload…")
    visitor.dialog.locator("input").set_input_files(tmp_path / "sent é.bin")
    visitor.confirm("Upload")
    visitor.audit(visitor.row("sent é.bin"))
    visitor.push("Delete…", visitor.row(name))
    visitor.confirm("Delete")
    expect(visitor.row(name)).to_have_count(0)
    assert sandbox.files.read("notes/sent é.bin") == b"\0\xff"

    visitor.follow("Ports")
    visitor.push("Make public…")
    visitor.confirm("Make public")
    visitor.audit(visitor.row("Make private"))
    visitor.push("Get a link")
    expect(visitor.dialog.get_by_role("link")).to_have_attribute("href", re.compile(f"8000-{sandbox.id}"))
    page.keyboard.press("Escape")
    visitor.follow("Processes")
    visitor.audit(visitor.row("http.server"))
    visitor.push("Kill…")
    visitor.confirm("Kill")
    eventually(lambda: sandbox.processes() == [])
    visitor.follow("Network")
    expect(visitor.row("refused.test").first.locator(".badge")).to_have_text("refused")
    visitor.audit()

    visitor.push("Delete…")
    visitor.confirm("Delete the sandbox")
    visitor.sees("This sandbox has ended")
    visitor.audit()


def test_the_life_of_a_sandbox_and_of_its_snapshot(visitor, key, client):
    visitor.sign_in(key, "sandboxes")
    visitor.push("New sandbox…")
    visitor.confirm("Create", Template="basis")
    expect(visitor.dialog.get_by_role("alert")).to_contain_text("no template 'basis'")
    visitor.confirm("Create", Template="base")
    expect(visitor.heading).to_contain_text("running")
    (sandbox,) = client.list()
    sandbox.files.write("state", "before")

    visitor.follow("Saves")
    visitor.push("Take a snapshot…")
    visitor.confirm("Take a snapshot", Name="first")
    expect(visitor.dialog).to_have_count(0)
    sandbox.files.write("state", "after")
    visitor.push("Roll back…")
    visitor.confirm("Roll back")
    expect(visitor.dialog).to_have_count(0)
    assert sandbox.files.read("state") == b"before"
    visitor.audit()

    visitor.push("Suspend…")
    expect(visitor.dialog).to_contain_text("its processes end")
    visitor.confirm("Suspend")
    expect(visitor.heading).to_contain_text("suspended")
    visitor.follow("Files")
    visitor.sees("Wake it to see its files")
    assert sandbox.refresh().state == "suspended"
    visitor.push("Wake")
    visitor.audit(visitor.row("state"))
    visitor.push("Extend…")
    visitor.confirm("Set", Minutes="10")
    expect(visitor.dialog).to_have_count(0)
    assert (sandbox.refresh().lifetime, sandbox.info.on_expiry) == (600, "suspend")
    visitor.push("Fork")
    expect(visitor.heading).not_to_contain_text(sandbox.id)

    visitor.open("snapshots")
    visitor.audit(visitor.row("first"))
    visitor.follow("first")
    visitor.audit(visitor.heading.filter(has_text="ready"))
    visitor.push("New sandbox")
    visitor.follow(re.compile("^snap"))
    visitor.push("Delete…")
    visitor.confirm("Delete the snapshot")
    visitor.sees("No snapshots yet")


@pytest.mark.parametrize("way", ["desktop"])
def test_a_sandbox_that_is_paused_is_not_woken_by_what_was_open(visitor, key, client, mine):
    open_terminal(visitor, key, mine)

    for tab in ("Files", "Processes", "Ports", "Usage"):
        visitor.push("Pause")
        expect(visitor.heading).to_contain_text("paused")
        visitor.follow(tab)
        visitor.audit()
        visitor.push("Wake")
        expect(visitor.heading).to_contain_text("running")

    kinds = [operation.kind for operation in client.operations.list(sandbox_id=mine.id)]
    assert kinds == [*["sandbox.wake", "sandbox.pause"] * 4, "sandbox.create"]


@pytest.mark.parametrize("way", ["desktop"])
@pytest.mark.parametrize(
    ("tab", "asked"),
    [
        ("files", "files/entry"),
        ("files", "files/entries"),
        ("files?path=/etc/passwd", "files"),
        ("processes",) * 2,
        ("ports",) * 2,
    ],
)
def test_a_pause_that_overtakes_the_pages_request_holds(visitor, key, client, mine, tab, asked):
    def pause_first(route):
        mine.pause()
        route.continue_()

    address = re.compile(rf"/v1/sandboxes/{mine.id}/{asked}(\?|$)")
    visitor.page.route(address, pause_first, times=1)
    with visitor.page.expect_response(address):
        visitor.sign_in(key, f"sandboxes/{mine.id}/{tab}")

    assert [operation.kind for operation in client.operations.list()] == ["sandbox.pause", "sandbox.create"]
    visitor.push("Wake")
    expect(visitor.main.get_by_role("button", name="Refresh")).to_be_visible()
    visitor.audit()
    expect(visitor.main.get_by_role("alert")).to_have_count(0)


def test_a_volume_is_made_shows_who_mounts_it_and_is_deleted(visitor, key, client):
    visitor.sign_in(key, "volumes")
    visitor.push("New volume…")
    visitor.confirm("Create", Name="data", Size="256")
    expect(visitor.heading).to_contain_text("data")

    with client.create(volumes={"/data": "data"}) as sandbox:
        visitor.audit(visitor.row(sandbox.id))
        visitor.push("Delete…")
        visitor.confirm("Delete the volume")
        expect(visitor.dialog.get_by_role("alert")).to_be_visible()
    visitor.confirm("Delete the volume")

    visitor.sees("No volumes yet")


def open_terminal(visitor, key, sandbox):
    visitor.sign_in(key, f"sandboxes/{sandbox.id}/terminal")
    visitor.push("Open terminal")
    expect(visitor.page.get_by_role("status")).to_have_text("connected")
    return visitor.page.locator(".xterm-rows")


def test_a_terminal_shows_markup_as_text_and_can_be_left(visitor, key, mine):
    mine.files.write("markup", f"\x1b]0;{MARKUP}\x07\x1b[31m{MARKUP}\x1b[0m\n")
    terminal = open_terminal(visitor, key, mine)

    visitor.page.keyboard.type("cat markup\n")

    expect(terminal).to_contain_text("bold")
    visitor.audit()
    visitor.follow("Usage")
    eventually(lambda: mine.processes() == [])


@pytest.mark.parametrize("way", ["desktop"])
def test_typing_in_a_terminal(visitor, key, mine):
    page, keyboard = visitor.page, visitor.page.keyboard
    page.add_init_script("WebSocket = class extends WebSocket { constructor(...all) { self.latest = super(...all); } }")
    terminal = open_terminal(visitor, key, mine)

    keyboard.type("echo é$((6 * 7))x")
    keyboard.press("Backspace")
    keyboard.type(" | tee typed; echo waits$((1 + 1)); sleep 999\n")
    expect(terminal).to_contain_text(re.compile(r"é42\s*waits2"))
    assert mine.files.read("typed") == "é42\n".encode()
    mine.run("until grep -qsx sleep /proc/*/comm; do :; done", timeout=60)
    keyboard.press("Control+c")
    expect(terminal).to_contain_text("^C")

    keyboard.type("seq 300000\n")  # more than is sent without an acknowledgement
    expect(terminal).to_contain_text(re.compile(r"299999\s*300000"))

    keyboard.type("clear; seq -s, 1000 1020\n")
    line = ",".join(map(str, range(1000, 1021)))
    expect(terminal).to_contain_text(line)
    for width in (420, 1400):
        page.set_viewport_size({"width": width, "height": 900})
        expect(terminal.locator("> div").filter(has_text=line)).to_have_count(int(width > 420))
        expect(terminal).to_contain_text(line)

    page.locator(".xterm-screen").dblclick(position={"x": 20, "y": 8})
    expect(page.locator(".xterm-selection > div").first).to_be_attached()
    keyboard.type("echo selected$((1 + 1))\n")
    expect(terminal).to_contain_text("selected2")

    page.evaluate("latest.close()")
    keyboard.type("echo back$((1 + 1))\n")
    expect(terminal).to_contain_text("back2")

    mine.pause()
    keyboard.type("echo awake$((1 + 1)); exit 3\n")
    expect(terminal).to_contain_text("awake2")
    expect(page.get_by_role("status")).to_have_text("exited with code 3")
