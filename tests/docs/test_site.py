"""The manual builds as a site, with every link and anchor in place."""

import html
import re
import subprocess
import sys

import msgspec
import pytest
from markdown.extensions.toc import slugify

import sandfarm
from sandfarm_api.app import ENDPOINTS
from sandfarm_core.errors import STATUS_BY_CODE
from sandfarm_core.settings import Settings, variable
from sandfarm_core.states import EndReason
from tests.support.manual import PAGES
from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def page_text(tmp_path_factory):
    """The build is strict, so it fails on a broken link or anchor, and on a page that the navigation lacks."""
    site = tmp_path_factory.mktemp("site")
    argv = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return lambda name: html.unescape(re.sub(r"<[^>]*>", "", (site / name / "index.html").read_text()))


def test_the_reference_has_all_that_the_code_has(page_text):
    routes = [f"{each.method} {each.path.replace('<', '{').replace('>', '}')}¶" for each in ENDPOINTS]
    wanted = {
        "http": [*routes, *STATUS_BY_CODE, *EndReason],
        "settings": [variable(field.name) for field in msgspec.structs.fields(Settings)],
        "commands": ["sandfarm up¶", "sandfarm sandbox network set¶", "--from-disk"],
        "client": [*sandfarm.__all__, "submit_many", "checkpoint_every"],
    }

    for page, names in wanted.items():
        text = page_text(f"reference/{page}")
        assert [name for name in names if name not in text] == [], page


def leads_somewhere(target):
    path, _, anchor = target.partition("#")
    if not (ROOT / path).exists():
        return False
    headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text()) if anchor else [""]
    return anchor in [slugify(heading, "-") for heading in headings]


def test_what_lies_outside_the_site_links_only_to_what_exists():
    links = [
        target if not target.startswith("#") else page + target
        for page in PAGES
        if "/" not in page
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / page).read_text())
    ]
    # Messages, comments and alerts name pages too. Tests make up such paths.
    argv = ["git", "grep", "-ohE", r"(^|[ `\"(])docs/[a-z0-9/-]+\.md(#[a-z0-9-]+)?", "--", ":!docs", ":!tests"]
    named = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()

    assert links
    assert [
        target for target in [*links, *(name.lstrip(' `"(') for name in named)] if not leads_somewhere(target)
    ] == []
