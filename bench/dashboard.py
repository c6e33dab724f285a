"""The dashboard in Chromium with 100,000 jobs stored and 50 events a second, against 1,000 jobs at rest."""

import argparse
import itertools
import shutil
import threading
import time
from contextlib import ExitStack
from functools import partial

from playwright.sync_api import Browser, Page, sync_playwright

from bench.figures import Figure, Result, Series, Target, Unit
from bench.services import start_api, start_redis
from bench.trials import take_turns
from sandfarm_core.store import Store
from sandfarm_core.tenants.keys import DEFAULT_PROJECT

FEW, MANY = 1000, 100_000
EVENTS_PER_SECOND = 50
_EVENTS_PER_JOB = 3
_ROUNDS = 10
_WARM_UP_S, _WATCHED_S = 60, 120
_VIEWS = {"the overview": "overview", "the newest jobs": "jobs", "failed jobs, one in 100": "jobs?show=failed"}
_WATCH_TASKS = """() => {
    self.longest = 0;
    const note = (list) => (self.longest = Math.max(self.longest, ...list.getEntries().map((task) => task.duration)));
    new PerformanceObserver(note).observe({type: "longtask"});
}"""


def _signed_in(stack: ExitStack, browser: Browser, stored: int, *, is_busy: bool) -> Page:
    settings = start_redis(stack)
    api, actions = start_api(stack, settings), Store(settings).database.actions(__package__, "dashboard.lua")
    fill = partial(actions.run, "fill", bool, project=DEFAULT_PROJECT)
    for first in range(0, stored, FEW):
        fill(first=first, count=FEW)
    done = threading.Event()

    def keep_adding() -> None:
        began = time.monotonic()
        for added in itertools.count():
            if done.wait(max(0, began + added * _EVENTS_PER_JOB / EVENTS_PER_SECOND - time.monotonic())):
                return
            fill(first=stored + added, count=1)

    if is_busy:
        (adding := threading.Thread(target=keep_adding)).start()
        stack.callback(adding.join)
        stack.callback(done.set)
    page = stack.enter_context(browser.new_page())
    page.goto(f"{api.url}/dashboard")
    page.get_by_label("API key").fill(api.key)
    page.keyboard.press("Enter")
    page.get_by_text("Running jobs").wait_for()
    return page


def _seconds_to_open(page: Page, fragment: str) -> float:
    """By the page's own clock, from the change of its address to its first job."""
    page.evaluate("location.hash = 'volumes'")
    page.get_by_text("No volumes yet").wait_for()
    script = """(fragment) => new Promise((resolve) => {
        const began = performance.now();
        const hasJob = () => document.querySelector("td a[href^='#jobs/']");
        const look = () => (hasJob() ? resolve(performance.now() - began) : requestAnimationFrame(look));
        location.hash = fragment;
        look();
    })"""
    return float(page.evaluate(script, fragment)) / 1000


def _memory(page: Page) -> tuple[float, int]:
    """MiB of the heap, and how many nodes there are, after a collection."""
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    return session.send("Runtime.getHeapUsage")["usedSize"] / (1 << 20), session.send("Memory.getDOMCounters")["nodes"]


def _visit_for(page: Page, seconds: int) -> None:
    for fragment in _VIEWS.values():
        page.evaluate("(fragment) => (location.hash = fragment)", fragment)
        page.wait_for_timeout(1000 * seconds / len(_VIEWS))


def run(options: argparse.Namespace) -> Result:
    figures = []
    with ExitStack() as stack:
        launch = stack.enter_context(sync_playwright()).chromium.launch
        browser = launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-background-networking"]
        )
        few, many = _signed_in(stack, browser, FEW, is_busy=False), _signed_in(stack, browser, MANY, is_busy=True)
        for name, fragment in _VIEWS.items():
            trials = [partial(_seconds_to_open, page, fragment) for page in (few, many)]
            small, large = take_turns(trials, options.trials or _ROUNDS, pause_s=0)
            measured = Series(f"{MANY:,} stored, busy: {name}", Unit.SECONDS, large)
            figures.append(Figure(measured, Series(f"{FEW:,} stored, at rest", Unit.SECONDS, small), Target(must=2)))
        search_s = _seconds_to_open(many, "jobs?search=%230%23")
        few.close()
        many.evaluate(_WATCH_TASKS)
        _visit_for(many, _WARM_UP_S)
        heap_before, nodes_before = _memory(many)
        _visit_for(many, _WATCHED_S)
        (heap, nodes), longest_ms = _memory(many), many.evaluate("longest")
    before = Series(f"after {_WARM_UP_S} s", Unit.MIB, [heap_before])
    figures.append(Figure(Series(f"The page's heap, {_WATCHED_S} s later", Unit.MIB, [heap]), before, Target(must=1.2)))
    longest = (
        f"The longest task of the page took {longest_ms:.0f} ms" if longest_ms else "No task of the page took 50 ms"
    )
    details = f"Its nodes went from {nodes_before:,} to {nodes:,}. {longest}."
    return Result(figures, f"{details} A search for the oldest job took {search_s:.1f} s.")
