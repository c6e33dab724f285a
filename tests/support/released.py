"""The first release's own code, which comes from the repository's history, and a farm that runs it."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.fleet import Fleet
from tests.support.processes import ROOT

RELEASE = "e4a3e29"
PARTS = ("api", "cli", "client", "core", "guest", "scheduler", "workers")
KEPT = ROOT / ".cache" / f"objects-{RELEASE}"  # what is slow for it to build


@pytest.fixture(scope="session")
def released_code(workspace):
    return export_release(workspace("released") / "code")


def export_release(folder):
    """Returns a PYTHONPATH."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE, *PARTS], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # Its lab installs what the package's metadata asks for, and would take today's extras for requirements.
    needs = [line for line in importlib.metadata.requires("sandfarm") if "extra ==" not in line]
    (about := folder / "cli" / "sandfarm-0.1.0.dist-info").mkdir()
    fields = ["Name: sandfarm", "Version: 0.1.0", *(f"Requires-Dist: {line}" for line in needs)]
    (about / "METADATA").write_text("\n".join(fields))
    return ":".join(str(folder / part) for part in PARTS)


class ReleasedFleet(Fleet):
    def __init__(self, folder, code, **settings):
        if "object_store" not in settings:
            KEPT.mkdir(parents=True, exist_ok=True)
            self.objects = settings["object_store"] = Path(shutil.copytree(KEPT, folder / "objects"))
        super().__init__(folder, **{"api_processes": 1, "pool_size": 0} | settings)
        self._code = code
        self.variables["PYTHONPATH"] = code

    def keep_what_was_built(self):
        """Call this before anything is stored for a user."""
        shutil.copytree(self.objects, KEPT, dirs_exist_ok=True)

    def begin(self, program, key=None):
        """Start a program with that release's client. Returns a function that waits for the words that it prints."""
        env = self._environment(url=self.url, api_key=key or self.key) | {"PYTHONPATH": self._code}
        argv = [sys.executable, "-Pc", f"import sandfarm; client = sandfarm.Client(retry_for=600)\n{dedent(program)}"]
        process = self.enter_context(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True))
        self.callback(process.kill)

        def finish():
            words = process.stdout.read().split()
            assert process.wait() == 0
            return words

        return finish

    def use(self, program, key=None):
        return self.begin(program, key)()

    def install_upgrade(self, *services):
        """They run today's code from their next start on, as do all roles that are added."""
        self.variables.pop("PYTHONPATH", None)
        for service in services:
            del service.env["PYTHONPATH"]
            service.env = self._environment() | service.env

    def upgrade(self, *workers):
        """All at once. The workers stay stopped."""
        for service in (services := (*workers, self.api, self.scheduler)):
            service.stop()
        self.install_upgrade(*services)
        for service in (self.api, self.scheduler):
            service.start()
        self.wait_for_api()
