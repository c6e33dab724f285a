"""A Debian or Ubuntu root that has apt and nothing else, with a copy of this checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from tests.support.processes import ROOT

CHECKOUT = "/root/sandfarm"
_HOST_ROOTS = "/etc/host-roots.pem"
# Not chroot, in which the kernel allows no user namespace. The shell stays as PID 1, to reap what is detached.
_ENTER = f"""
mount --bind "$1" "$1"; cd "$1"; shift
mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev
pivot_root . mnt; hash -r; umount --lazy /mnt; cd {CHECKOUT}
"$@"; exit
"""


def _ubuntu_sources(scratch):
    """Debian 13 packages Ubuntu's keys, and Debian 12 does not."""
    debian.bootstrap(scratch, ["ubuntu-keyring"], "", configure=False, suite="trixie")
    keyring = scratch / "usr/share/keyrings/ubuntu-archive-keyring.gpg"
    lines = [f"deb http://archive.ubuntu.com/ubuntu {suite} main universe" for suite in ("noble", "noble-updates")]
    return [f"--keyring={keyring}", *lines]


def make_root(root, suite):
    sources = _ubuntu_sources(root.with_name("keys")) if suite == "noble" else [f"--keyring={debian.KEYRING}"]
    options = [
        "--mode=root",
        "--variant=minbase",
        "--include=apt",
        "--skip=check/signed-by",
        "--dpkgopt=force-unsafe-io",
    ]
    options.append('--aptopt=APT::Sandbox::User "root"')  # Its own user cannot enter the tests' folder.
    apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    run(*apart, "mmdebstrap", *options, suite, root, *sources, timeout_s=1800, umask=0o022)
    _pass_in_the_way_to_packages(root)
    for name in run("git", "-c", f"safe.directory={ROOT}", "ls-files", "-z", cwd=ROOT).decode().split("\0")[:-1]:
        copy = Path(f"{root}{CHECKOUT}", name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy)


def _pass_in_the_way_to_packages(root):
    """mmdebstrap has copied the resolver's settings."""
    shutil.copy(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"), f"{root}{_HOST_ROOTS}")
    for path in filter(os.path.exists, ("/etc/hosts", "/etc/pip.conf", "/root/.npmrc")):
        shutil.copy(path, f"{root}{path}")
    settings = run("apt-config", "dump", "Acquire").decode().splitlines(keepends=True)
    wanted = [line for line in settings if re.match(r"Acquire::(https?::Proxy|Check-)", line)]
    (root / "etc/apt/apt.conf.d/90host").write_text("".join(wanted))


def run_inside(root, *argv, timeout_s, **variables):
    """On the host's network, in mount and PID namespaces that end with the program."""
    passed = re.compile(r"(https?|no)_proxy|pip_index_url|npm_config_registry", re.IGNORECASE)
    env = {name: value for name, value in os.environ.items() if passed.fullmatch(name)}
    env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "PIP_CERT"), _HOST_ROOTS)
    env |= {"HOME": "/root", "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", **variables}
    argv = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "bash", "-ec", _ENTER, "enter", root, *argv]
    return subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout_s)
