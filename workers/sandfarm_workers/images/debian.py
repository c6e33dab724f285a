"""Root file systems from Debian's packages, and read-only images of them."""

import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_workers.host.programs import run
from sandfarm_workers.images.jail import run_jailed
from sandfarm_workers.images.jailer import WORK, Cell

SUITE = "bookworm"
PYTHON = "python3.11"  # the suite's
LIBRARIES = f"/usr/local/lib/{PYTHON}/dist-packages"
_GLIBC_MINOR = 36
IMAGE = "image.squashfs"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_HOST_KEYS = Path("/etc/apt/trusted.gpg.d")
_UNPACK_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Addition:
    """What a built-in template has beyond `base`."""

    inputs: dict[str, object]  # all that `finish` depends on
    finish: Callable[[Path], None]  # given the root, once the packages are installed
    packages: tuple[str, ...] = ()


def recipe_inputs(packages: Sequence[str], revision: int, suite: str = SUITE) -> dict[str, object]:
    """Raise `revision` whenever a change to a recipe's code changes its result."""
    return {"suite": suite, "architecture": platform.machine(), "packages": list(packages), "revision": revision}


def _run_apart(*argv: str | Path) -> None:
    """`argv` begins with more options for `unshare`. No process or mount outlives the program."""
    run("unshare", "--pid", "--fork", "--kill-child", *argv, timeout_s=1800, umask=0o022)


def _gather_keys(scratch: Path, mirror: str, suite: str) -> Path:
    """Debian's keys, which Ubuntu's apt does not trust, beside those that the host's apt does."""
    keyring = Path(KEYRING)
    if suite != SUITE:  # A host's keyring may be older than a later suite, whose keys Debian adds to SUITE.
        bootstrap(scratch / "keyring", ["debian-archive-keyring"], mirror, configure=False)
        keyring = scratch / "keyring/usr/share/keyrings/debian-archive-keyring.gpg"
    keys = scratch / "keys"
    keys.mkdir()
    for number, key in enumerate([keyring, *_HOST_KEYS.glob("*")]):
        (keys / f"{number}{key.suffix}").symlink_to(key)
    return keys


def sources(mirror: str, suite: str) -> list[str]:
    """Given only a mirror, mmdebstrap would leave the security updates out. Theirs may follow it, after a comma."""
    if not re.match(r"[\w+]+://", mirror):  # nothing, or a list of sources in apt's own words
        return [mirror] if mirror else []
    main, comma, security = (part.strip().rstrip("/") for part in mirror.partition(","))
    security = security if comma else f"{main}-security"
    return [f"deb {main} {suite} main", *([f"deb {security} {suite}-security main"] if security else [])]


def bootstrap(root: Path, packages: Sequence[str], mirror: str, *, configure: bool, suite: str = SUITE) -> None:
    """Install packages under `root`. Without `configure` they are only unpacked, which is much quicker."""
    # Java's packages fail without a folder in which to link their manual pages.
    hooks = ['--setup-hook=mkdir -p "$1/usr/share/man/man1"'] if any("jdk" in name for name in packages) else []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # apt downloads as an unprivileged user, who cannot enter the state folder.
        (scratch / "apt.conf").write_text('APT::Sandbox::User "root";\nAcquire::Retries "3";\n')
        keys = _gather_keys(scratch, mirror, suite)
        try:
            _run_apart(
                *("--mount", "--mount-proc", "mmdebstrap", "--mode=root"),
                f"--variant={'apt' if configure else 'extract'}",
                f"--include={','.join(packages)}",
                f"--aptopt={scratch / 'apt.conf'}",
                *(f"--keyring={keys}", "--skip=check/signed-by"),  # It finds Debian's keys by itself only with gpg.
                "--dpkgopt=force-unsafe-io",
                *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
                "--dpkgopt=path-include=/usr/share/doc/*/copyright",
                *hooks,
                *(suite, str(root), *sources(mirror, suite)),
            )
        except HostError as error:
            if "NO_PUBKEY" in str(error):
                raise HostError(
                    f"this host lacks a key that signs Debian {suite}. Install a debian-archive-keyring of 2023 or "
                    f"later, or put your own mirror's key into {_HOST_KEYS}.\n{error}"
                ) from None
            if mirror and re.search(rf"^E: .*{suite}-security", str(error), re.MULTILINE):
                raise HostError(
                    "Debian's security updates were not found beside its mirror. Set SANDFARM_DEBIAN_MIRROR to "
                    f"`URL,SECURITY_URL`, or to `URL,` to go without them.\n{error}"
                ) from None
            raise
    for leftover in ("etc/apt/apt.conf.d/99mmdebstrap", "etc/resolv.conf", "etc/hostname"):
        (root / leftover).unlink(missing_ok=True)


def run_script(root: Path, script: str) -> None:
    """As root, with a /proc, by which compilers find their own files, and in an empty /tmp, as the judge gives them."""
    mounts = "mount -t proc proc /proc; mount -t tmpfs scratch /tmp; cd /tmp\n"
    shell = ("/usr/bin/env", "-i", "HOME=/tmp", "PATH=/usr/local/bin:/usr/bin:/bin", "sh", "-ec", mounts + script)
    _run_apart("--mount", "--net", "chroot", root, *shell)


def install_wheels(root: Path, *arguments: str) -> None:
    """With the host's pip, and so from the index that it is set up to use, but for the suite's Python."""
    kinds = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _GLIBC_MINOR + 1))]
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"),
        *(f"--target={root}{LIBRARIES}", f"--python-version={PYTHON.removeprefix('python')}"),
        *(f"--platform={kind}_{platform.machine()}" for kind in kinds),
        *arguments,
        umask=0o022,
    )


def run_with_wheels(root: Path, code: str) -> None:
    """Run Python code that may write among the wheels. Theirs runs without privileges or a network."""
    libraries = f"{root}{LIBRARIES}"
    run("chown", "-R", "1000:1000", libraries)
    as_user = ("setpriv", "--no-new-privs", "chroot", "--userspec=1000:1000", "--groups=1000", root)
    _run_apart("--net", *as_user, "/usr/bin/env", "-i", "HOME=/home/user", "/usr/bin/python3", "-c", code)
    run("chown", "-R", "0:0", libraries)


def make_image(root: Path, target: Path) -> None:
    root.chmod(0o755)
    # lz4 is the quickest to read, which every start does.
    run("mksquashfs", root, target, "-comp", "lz4", "-noappend", "-no-progress", "-quiet")


def unpack_image(image: Path, root: Path) -> None:
    """The image may be a user's, so this is jailed. It can make no device, and no attribute of an overlay's."""
    argv = ["unsquashfs", "-no-progress", "-quiet", "-force", "-dest", WORK, "-excludes", "/image", "dev/*"]
    deadline = time.monotonic() + _UNPACK_TIMEOUT_S

    def check() -> None:
        if time.monotonic() > deadline:
            raise HostError(f"unsquashfs did not finish within {_UNPACK_TIMEOUT_S} s")

    root.mkdir()
    run_jailed(Cell(folder=str(root), argv=argv, shown={"/image": str(image)}, may_own_files=True), check=check)
