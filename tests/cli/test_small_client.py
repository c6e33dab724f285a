"""The distribution `sandfarm-client`, installed into a fresh environment."""

import json
import subprocess
import sys
import tomllib
import zipfile

import pytest
from typer.main import get_command

from sandfarm_cli.app import app
from tests.cli.test_help import paths
from tests.support.processes import ROOT, clean_environment

FULL, SMALL = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "client"))
GIT_URL = f"git+file://{ROOT}#subdirectory=client"
PIP, UV = [sys.executable, "-m", "pip", "--quiet"], [sys.executable, "-m", "uv", "--quiet"]
# As git is set up on Windows.
NO_SYMLINKS = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": "false"}
HOSTING_COMMANDS = [
    *("up", "down", "doctor", "tune", "serve api", "serve scheduler", "serve worker", "serve secrets"),
    *("backup create place", "backup verify place", "backup restore place"),
]


class Installation:
    def __init__(self, folder, source):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.env = clean_environment(PYTHONPATH="", SANDFARM_STATE_DIR=folder / "state", **NO_SYMLINKS)
        self.check(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
        if source == "git with uv":
            self.check(*UV, "--cache-dir", folder / "cache", "pip", "install", "--python", self.python, GIT_URL)
        else:
            package = GIT_URL if source == "git with pip" else self._wheel(through_sdist=source == "sdist")
            self.check(*PIP, "--python", self.python, "install", "--no-compile", package)

    def _wheel(self, through_sdist):
        self.check(*UV, "build", *([] if through_sdist else ["--wheel"]), "--out-dir", self.folder, ROOT / "client")
        (wheel,) = self.folder.glob("*.whl")
        tracked = self.check("git", "-C", ROOT, "ls-files", "cli/sandfarm_cli", "client/sandfarm").split()
        assert {path.partition("/")[2] for path in tracked} <= set(zipfile.ZipFile(wheel).namelist())
        return wheel

    def run(self, *argv, **variables):
        options = {"env": self.env | variables, "cwd": self.folder, "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, capture_output=True, text=True, **options)

    def check(self, *argv):
        done = self.run(*argv)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sandfarm(self, *arguments, farm=None):
        variables = {"SANDFARM_URL": farm.url, "SANDFARM_API_KEY": farm.key} if farm else {}
        return self.run(self.python.with_name("sandfarm"), *arguments, **variables)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("small"), "wheel")


def assert_is_small_and_uses_a_farm(installation, farm):
    packages = [path.name for path in installation.folder.glob("venv/lib/*/site-packages/*.dist-info")]
    assert f"sandfarm_client-{FULL['version']}.dist-info" in packages
    assert len(packages) <= 20, packages

    # It outlasts the first reply, and so needs the websocket.
    ran = installation.sandfarm("run", "--", "sleep 0.3; echo hi; exit 3", farm=farm)
    assert (ran.stdout, ran.stderr, ran.returncode) == ("hi\n", "", 3)

    inputs = [f"--{name}={ROOT}/examples/evaluation/{name}.jsonl" for name in ("problems", "samples")]
    judged = installation.sandfarm("eval", *inputs, "--report", "report.html", farm=farm)
    assert (judged.returncode, "75.0%" in judged.stdout) == (0, True), judged.stderr
    assert "75.0%" in (installation.folder / "report.html").read_text()

    assert_says_to_install(installation.sandfarm("up"), "pip install .")


def assert_says_to_install(done, remedy):
    assert (done.returncode, remedy in done.stderr, done.stderr.count("\n")) == (1, True, 1), done.stderr


def test_the_two_distributions_agree():
    same_fields = ("version", "license", "requires-python", "scripts", "entry-points")

    assert set(SMALL["dependencies"]) <= set(FULL["dependencies"])
    for name, extra in SMALL["optional-dependencies"].items():
        assert set(extra) <= set(FULL["optional-dependencies"].get(name, FULL["dependencies"]))
    assert all(SMALL[field] == FULL[field] for field in same_fields)
    assert (ROOT / "client/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_from_a_wheel_it_is_small_and_uses_a_farm(installed, container_farm):
    assert_is_small_and_uses_a_farm(installed, container_farm)


@pytest.mark.parametrize("line", HOSTING_COMMANDS)
def test_a_hosting_command_says_what_to_install(installed, line):
    assert_says_to_install(installed.sandfarm(*line.split()), "pip uninstall sandfarm-client && pip install .")


def test_what_needs_an_extra_names_it(installed, container_farm):
    (installed.folder / "rows.parquet").write_bytes(b"PAR1")
    (mcp,), (pyarrow,) = (SMALL["optional-dependencies"][extra] for extra in ("mcp", "parquet"))
    inputs = ["--problems", "rows.parquet", "--samples", ROOT / "examples/evaluation/samples.jsonl"]

    assert_says_to_install(installed.sandfarm("mcp"), f"pip install '{mcp}'")
    assert_says_to_install(installed.sandfarm("eval", *inputs, farm=container_farm), f"pip install '{pyarrow}'")


def test_it_knows_its_version_and_has_help_for_every_command(installed):
    every_help = """if True:
        import json, sys
        from sandfarm_cli.app import app
        for path in json.loads(sys.argv[1]):
            assert app([*path, "--help"], standalone_mode=False) == 0
    """
    every_path = list(paths(get_command(app)))

    assert installed.sandfarm("--version").stdout == f"sandfarm {FULL['version']}\n"
    shown = installed.check(installed.python, "-c", every_help, json.dumps(every_path))
    assert shown.count("Usage:") == len(every_path)


def test_every_module_finds_its_imports(installed):
    every_import = """if True:
        import importlib, pkgutil, re, sandfarm, sandfarm_cli
        for package in (sandfarm, sandfarm_cli):
            for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
                if not re.search("__main__|hosting|inspect_provider|mcp|parquet|swe_bench", module.name):
                    print(importlib.import_module(module.name).__file__)
    """

    loaded = installed.check(installed.python, "-c", every_import).split()

    assert len(loaded) > 50
    assert all(path.startswith(str(installed.folder)) for path in loaded)


@pytest.mark.full
@pytest.mark.parametrize("source", ["sdist", "git with pip", "git with uv"])
def test_from_other_sources_it_is_small_and_uses_a_farm(tmp_path, container_farm, source):
    assert_is_small_and_uses_a_farm(Installation(tmp_path, source), container_farm)
