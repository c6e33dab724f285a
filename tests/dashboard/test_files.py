import posixpath
import re

import pytest


@pytest.fixture
def get(container_farm):
    return lambda path: container_farm.http.get(path, headers={"Authorization": ""}, follow_redirects=True)


def test_they_are_served_without_a_key_under_a_strict_policy(get):
    index = get("/dashboard/")
    policy = dict(directive.split(" ", 1) for directive in index.headers["Content-Security-Policy"].split("; "))

    assert index.url.path == "/dashboard"
    assert (policy["default-src"], policy["trusted-types"]) == ("'none'", "'none'")
    assert [name for name, sources in policy.items() if "unsafe" in sources] == ["style-src"]
    assert {get(f"/{link}").status_code for link in re.findall(r'(?:src|href)="(.+?)"', index.text)} == {200}
    names = ("none.js", "..%2f__init__.py", "parts/..%2f..%2fpackage.json", "parts", "%00")
    assert {get(f"/dashboard/{name}").status_code for name in names} == {404}


def test_every_script_that_is_imported_is_there_and_each_library_has_its_licence(get):
    waiting, found = ["main.js"], set()
    while waiting:
        found.add(name := waiting.pop())
        script = get(f"/dashboard/{name}")
        assert script.headers["Content-Type"].startswith("text/javascript"), name
        for place, rest in re.findall(r'(?:from |import\()"(sandfarm/|(?=\.))(.+?)"', script.text):
            imported = rest if place else posixpath.normpath(posixpath.join(posixpath.dirname(name), rest))
            waiting += {imported} - found

    assert {"pages/jobs.js", "vendor/xterm.mjs"} <= found
    for library in ("addon-fit", "htm", "preact", "xterm"):
        assert "License" in get(f"/dashboard/vendor/{library}-LICENSE.txt").text.replace("Permission", "License")
