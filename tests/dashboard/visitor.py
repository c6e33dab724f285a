"""Somebody at the dashboard: with a mouse, on a phone, or with only a keyboard."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.processes import ROOT

MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold</b>"
WAYS = {
    "desktop": {"viewport": {"width": 1400, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
    "keyboard": {"viewport": {"width": 1000, "height": 800}, "color_scheme": "dark"},
}
AXE = ROOT / ".cache/axe/node_modules/axe-core/axe.min.js"
_SERIOUS = """async () => (await axe.run({iframes: false, resultTypes: ["violations"]})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .flatMap(({id, nodes}) => nodes.map((node) => `${id}: ${node.html}`))"""
_CUT_OFF = """() => [...document.querySelectorAll("main :is(a, button, select, td, dd, h1, .banner), dialog[open] *")]
    .filter((node) => !node.closest(".console"))
    .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map((node) => node.outerHTML.slice(0, 200))"""

expect.set_options(timeout=60_000)


class Visitor:
    def __init__(self, page, way, farm):
        self.page, self.way, self.farm = page, way, farm
        self.main, self.dialog = page.get_by_role("main"), page.get_by_role("dialog")
        self.heading = page.get_by_role("heading", level=1)

    def sign_in(self, key, fragment=""):
        self.page.goto(f"{self.farm.url}/dashboard#{fragment}")
        self.fill("API key", key)
        self.press(self.page.get_by_role("button", name="Sign in"))

    def open(self, fragment):
        self.page.evaluate("(fragment) => (location.hash = fragment)", fragment)

    def press(self, target):
        if self.way == "keyboard":
            self._tab_to(target)
            self.page.keyboard.press("Enter")
        else:
            target.tap() if self.way == "phone" else target.click()

    def follow(self, name, within=None):
        self.press((within or self.main).get_by_role("link", name=name, exact=isinstance(name, str)).first)

    def push(self, name, within=None):
        self.press((within or self.main).get_by_role("button", name=name, exact=True))

    def confirm(self, verb, **fields):
        self.audit(self.dialog)
        for label, text in fields.items():
            self.fill(label, text, self.dialog)
        self.push(verb, self.dialog)

    def fill(self, label, text, within=None):
        field = (within or self.page).get_by_label(re.compile(f"^{label}")).and_(self.page.locator("input"))
        if self.way == "keyboard":
            self._tab_to(field)
        field.fill(text)

    def search(self, text, label="Search"):
        self.fill(label, text)
        self.page.keyboard.press("Enter")

    def choose(self, label, value):
        field = self.page.get_by_role("combobox", name=label)
        if self.way == "keyboard":
            self._tab_to(field)
        field.select_option(value)

    def row(self, text, within=None):
        return (within or self.main).get_by_role("row").filter(has_text=text)

    def download(self, name, within=None):
        with self.page.expect_download() as started:
            self.push(name, within)
        return Path(started.value.path()).read_bytes()

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def audit(self, shown=None):
        """Once it has loaded: axe finds nothing serious, nothing is off the screen, and no markup has become elements.

        With DASHBOARD_PICTURES set to a folder, each audited view is saved there.
        """
        expect(shown or self.heading).to_be_visible()
        expect(self.page.get_by_text("Loading…")).to_have_count(0)
        if folder := os.environ.get("DASHBOARD_PICTURES"):
            name = re.sub(r"[0-9a-f]{20}|\W+", "-", self.page.url.partition("#")[2])[:40]
            self.page.screenshot(
                path=f"{folder}/{self.way}-{len(os.listdir(folder)):03}-{name}.png", full_page=not shown
            )
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text())
        faults = [*self.page.evaluate(_SERIOUS), *self.page.evaluate(_CUT_OFF)]
        assert not faults, faults
        assert self.page.locator("#injected, img[src=x]").count() == 0

    def _tab_to(self, target):
        expect(target).to_be_visible()
        element = target.element_handle()
        for _ in range(300):
            if element.evaluate("(node) => node === document.activeElement"):
                return
            is_in_terminal = self.page.evaluate("Boolean(document.activeElement.closest('.console'))")
            self.page.keyboard.press("Shift+Tab" if is_in_terminal or self._lies_before(element) else "Tab")
        raise AssertionError(f"the keyboard cannot reach {target}")

    def _lies_before(self, element):
        return element.evaluate("(node) => document.activeElement.compareDocumentPosition(node) === 2")
