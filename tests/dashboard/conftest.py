import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.dashboard.visitor import WAYS, Visitor
from tests.support.fleet import Fleet

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "there is no chromium on the PATH; `scripts/test --full` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu", *_OFFLINE])


@pytest.fixture(scope="module")
def small_farm(workspace, prebuilt):
    """Has room for one sandbox. Its webhooks may go to a port on which nothing listens."""
    settings = {"api_processes": 1, "pool_size": 0, "insecure_registries": "127.0.0.1:1"}
    with Fleet(workspace("small"), object_store=prebuilt(), **settings) as fleet:
        fleet.start().add_worker("small", host_memory_mib=256)
        yield fleet


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def visitor(browser, way, project_farm):
    """Fails a test in which a script breaks or breaches the policy, or anything but loopback is asked for."""
    with browser.new_context(**WAYS[way]) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "http://127.0.0.1:" in sent.url[:22] or faults.append(sent.url))
        yield Visitor(page, way, project_farm)
        assert (faults, context.cookies()) == ([], [])
