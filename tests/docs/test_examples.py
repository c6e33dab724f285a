"""Every example in the manual runs, or says why it cannot."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.support.manual import PAGES, Reader, blocks, edited
from tests.support.processes import ROOT, SANDFARM

BLOCKS = [each for page in PAGES for each in blocks(page)]
TO_FOLLOW = dict.fromkeys(each.page for each in BLOCKS if each.is_example and not (each.excuse or each.own_test))
STARTING_A_FARM = ["README.md", "docs/tutorial.md"]
FOR_OPERATORS = [page for page in TO_FOLLOW if page.startswith("docs/hosting/")]
FOR_MEMBERS = [page for page in TO_FOLLOW if page not in STARTING_A_FARM + FOR_OPERATORS]
QUICK = ["docs/how-to/jobs.md", "docs/reference/http.md"]


@pytest.fixture
def member(tmp_path, container_farm):
    reader = Reader(tmp_path)
    reader.connect(container_farm.url, container_farm.new_project_key())
    # So that E2B's SDKs stay on loopback, whatever a page says.
    reader.env |= json.loads(reader.run("sandfarm env --json"))
    assert reader.env["E2B_API_URL"].startswith("http://127.0.0.1:")
    return reader


@pytest.mark.parametrize(
    "page", [page if page in QUICK else pytest.param(page, marks=pytest.mark.full) for page in FOR_MEMBERS]
)
def test_a_member_of_a_project_can_follow(member, page):
    assert member.follow(blocks(page))


@pytest.mark.full
@pytest.mark.parametrize("page", FOR_OPERATORS)
def test_an_operator_can_follow(own_fleet, tmp_path, page):
    fleet, reader = own_fleet(), Reader(tmp_path)
    fleet.add_worker("one", pool_size=0)
    reader.env = fleet.api.env | {"SANDFARM_URL": fleet.url, "SANDFARM_API_KEY": fleet.key}

    assert reader.follow(blocks(page))


@pytest.mark.full
@pytest.mark.parametrize("page", STARTING_A_FARM)
def test_a_newcomer_can_follow(workspace, prebuilt, tmp_path, page):
    reader, state = Reader(tmp_path), workspace("newcomer") / "state"
    reader.env |= {
        "SANDFARM_STATE_DIR": str(state),
        "SANDFARM_OBJECT_STORE": str(prebuilt()),
        "SANDFARM_BACKEND": "container",
    }
    shutil.copytree(ROOT / "scripts", reader.folder / "scripts")
    for name in ("setup", "test"):  # They have been run, to get this far.
        (reader.folder / "scripts" / name).write_text("#!/bin/sh\n")
    on_any_port = edited((ROOT / page).read_text(), {"sandfarm up --detach\n": "sandfarm up --detach --port 0\n"})

    try:
        reader.follow(blocks(page, on_any_port))
        assert not (state / "connection.json").exists()
        assert not list(state.parent.glob("sandfarm-second-*"))
    finally:
        subprocess.run([*SANDFARM, "down", "--discard"], env=reader.env, capture_output=True)


@pytest.mark.full
def test_the_examples_that_need_the_internet_run_up_to_their_downloads(member):
    installing, cloning = [each.code for each in blocks("docs/how-to/network.md") if each.excuse]
    (member.folder / "token.txt").write_text("a-long-token\n")

    member.run(edited(installing, {"pip install requests": "true"}))
    member.run(edited(cloning, {"git clone https://git.example.com/acme/app.git": "true"}))

    assert "git.example.com" in member.run("sandfarm secret list")


def test_every_block_is_in_a_known_language_and_parses():
    """A block called `bash` or `console` would escape the tests above."""
    parsers = {
        "sh": lambda code: subprocess.run(["bash", "-n"], input=code, text=True, check=True),
        "python": lambda code: compile(code, "example", "exec"),
        "json": json.loads,
        "yaml": lambda code: list(yaml.safe_load_all(code)),
        **dict.fromkeys(("text", "ini", "dockerfile", "hcl"), str),
    }

    assert [str(each) for each in BLOCKS if each.language not in parsers] == []
    for each in BLOCKS:
        parsers[each.language](each.code)


def test_a_block_that_names_its_own_test_is_asked_for_there():
    for each in [each for each in BLOCKS if each.own_test]:
        assert f'examples(__file__, "{each.language}")' in (ROOT / each.own_test).read_text(), str(each)


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\ntrue\n```\n\n```python\nraise SystemExit('broken')\n```", "page:5 failed: broken"),
        ("```sh\nfalse\ntrue\n```", "page:1 failed"),
        ("Not run.\n\n```sh\nfalse\n```", "page:3 failed"),
        ("```sh\necho 41\n```\n\n```text\n42\n```", "page:5 differs"),
        ("```sh\necho b; echo a\n```\n\n```text\na\n...\nb\n```", "page:5 differs"),
        ("<!-- left running once it prints: up -->\n```sh\necho down\n```", "page:2 failed"),
    ],
)
def test_a_wrong_example_is_found(tmp_path, page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Reader(tmp_path).follow(blocks("page", page))
