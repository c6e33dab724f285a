"""The README's first command, on each system that the README names, with nothing else installed."""

import os
import shutil
from pathlib import Path

import pytest

from sandfarm_core.errors import HostError
from sandfarm_core.settings import Settings
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images import debian
from tests.support.minimal_system import make_root, run_inside

pytestmark = pytest.mark.full

BUILD_WITHOUT_GPG = """
import pathlib, tempfile
from sandfarm_workers.images import debian
pathlib.Path("/usr/bin/gpg").unlink(missing_ok=True)  # Only skopeo has brought it.
debian.bootstrap(pathlib.Path(tempfile.mkdtemp()), ["busybox"], "", configure=False)
"""


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("suite", ["bookworm", "noble"], ids=["Debian 12", "Ubuntu 24.04"])
def test_the_demo_passes_on_a_minimal_system(suite, tmp_path, request):
    root, state = tmp_path / "root", f"/var/lib/sandfarm-{os.urandom(4).hex()}"  # Cgroups are named after it.
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    request.addfinalizer(HostFolder(Settings(state_dir=state)).clear)
    make_root(root, suite)
    assert not (root / "usr/bin/python3").exists()

    demo = run_inside(root, "scripts/demo", timeout_s=3000, SANDFARM_STATE_DIR=state)

    assert demo.returncode == 0, demo.stderr[-4000:]
    assert "pass@1    75.0%" in demo.stdout
    assert "6 * 7 = 42" in demo.stdout
    build = run_inside(root, ".venv/bin/python", "-c", BUILD_WITHOUT_GPG, timeout_s=600)
    assert build.returncode == 0, build.stderr


@pytest.fixture
def build_with_only(monkeypatch, tmp_path):
    """Builds as on a host that has just some of Debian's keys, in the place of the whole keyring."""

    def build(keys, suite):
        files = Path("/usr/share/keyrings").glob(f"debian-archive-{keys}.gpg")
        (keyring := tmp_path / "keyring.gpg").write_bytes(b"".join(map(Path.read_bytes, files)))
        monkeypatch.setattr(debian, "KEYRING", keyring)
        monkeypatch.setattr(debian, "_HOST_KEYS", tmp_path / "none")
        debian.bootstrap(tmp_path / "root", ["busybox"], "http://deb.debian.org/debian", configure=False, suite=suite)
        return tmp_path / "root"

    return build


def test_a_later_suite_is_built_on_a_host_that_has_none_of_its_keys(build_with_only):
    assert (build_with_only("bookworm-*", "trixie") / "usr/bin/busybox").exists()


@pytest.mark.parametrize("keys", ["bookworm-security-automatic", "bookworm-stable"])
def test_a_keyring_that_is_too_old_is_named(build_with_only, keys):
    with pytest.raises(HostError, match="Install a debian-archive-keyring of 2023 or later"):
        build_with_only(keys, "bookworm")
