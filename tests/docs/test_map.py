"""The pages that lead a newcomer through the source name only files that exist."""

import re

import pytest

from tests.support.processes import ROOT

PACKAGES = {path.parts[-3]: path.parent for path in ROOT.glob("*/sandfarm*/__init__.py")}


@pytest.mark.parametrize("page", ["docs/explanation/architecture.md", "CONTRIBUTING.md"])
def test_every_path_leads_somewhere(page):
    paths = re.findall(rf"`({'|'.join([*PACKAGES, 'tests'])})/([\w./]*)`", (ROOT / page).read_text())

    missing = [
        f"{part}/{rest}"
        for part, rest in paths
        if not ((ROOT / part / rest).exists() or (PACKAGES.get(part, ROOT / part) / rest).exists())
    ]

    assert paths
    assert missing == []
