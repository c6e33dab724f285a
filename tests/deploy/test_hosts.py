"""What sets up a plain host."""

import os
import re
import shutil
import subprocess

import pytest

from sandfarm_workers.machines.backends import preflight
from tests.deploy.conftest import output_of
from tests.support.processes import ROOT

UNITS = [*(ROOT / "deploy/systemd").iterdir(), *(ROOT / "terraform/files").glob("*.service")]


def test_the_installer_has_every_package_that_a_worker_needs():
    listed = " ".join(re.findall(r"packages\+?=\((.*)\)", (ROOT / "deploy/install").read_text())).split()
    needs = [preflight.TO_BUILD, preflight.TO_IMPORT, *preflight.NEEDED.values()]

    assert {package for need in needs for package in need.values()} <= set(listed)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="this machine has no systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS:  # It demands that the program exists.
        (tmp_path / unit.name).write_text(re.sub(r"(?m)^ExecStart=\S+", "ExecStart=/bin/true", unit.read_text()))

    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "sandfarm" not in done.stderr  # An unknown option is only a warning.


# In a mount namespace of its own, where it can change nothing of this machine. systemd and apt only take notes.
APART = """
mount -t tmpfs none /run; mount -t tmpfs none /var/lib
mount -t overlay -o lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/work none /etc
mkdir -p /etc/systemd/system; mount -t tmpfs none /etc/systemd/system
"""
KERNELS = "installed linux-image-cloud-amd64\\nnot-installed linux-image-rt-amd64"


@pytest.fixture
def apart(tmp_path):
    """Runs a script, with an empty disk as $disk. Returns what it printed, and what systemd and apt were told."""
    for folder in ("bin", "etc", "work"):
        (tmp_path / folder).mkdir()
    scripts = {name: f'echo "{name} $*" >> told' for name in ("systemctl", "apt-mark", "apt-get")}
    for name, script in (scripts | {"dpkg-query": f"printf '{KERNELS}'"}).items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "told").touch()
    with (tmp_path / "disk").open("wb") as image:
        image.truncate(320 << 20)
    disk = output_of("losetup", "--find", "--show", tmp_path / "disk").strip()
    env = os.environ | {"PATH": f"{tmp_path}/bin:{ROOT}/deploy:{os.environ['PATH']}", "disk": disk}

    def run(script):
        argv = ["unshare", "--mount", "sh", "-ec", f"{APART}exec 2>&1; {script}"]
        return output_of(*argv, cwd=tmp_path, env=env), (tmp_path / "told").read_text()

    yield run
    output_of("losetup", "--detach", disk)


def test_a_prepared_host_keeps_its_kernel_its_settings_and_a_disk_with_reflinks(apart):
    printed, told = apart("""
        mkdir -p /run/systemd/system; prepare-host $disk; cd /var/lib/sandfarm; echo kept > a; cp --reflink=always a b
        cd -; prepare-host $disk; cat /var/lib/sandfarm/b; ls /etc/systemd/system
        grep -c "^UUID=$(blkid -p -s UUID -o value $disk) /var/lib/sandfarm xfs " /etc/fstab
    """)

    assert printed.split()[-3:] == ["kept", "sandfarm-tune.service", "1"]
    assert " hold linux-image-cloud-amd64\n" in told
    assert "systemctl enable sandfarm-tune\nsystemctl restart sandfarm-tune\n" in told


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        ("rmdir /run/systemd/system", "needs a machine that runs systemd"),
        ("mkswap -q $disk", "would give up what it holds"),
        ("mkdir -p /var/lib/sandfarm/host", "would hide what it holds"),
        ("disk=/etc/fstab", "is not a disk"),
    ],
)
def test_preparing_a_host_loses_nothing(apart, before, complaint):
    printed, told = apart(f"mkdir -p /run/systemd/system; {before}; ! prepare-host $disk; blkid -p $disk || true")

    assert complaint in printed
    assert ("xfs" in printed, told) == (False, "")
