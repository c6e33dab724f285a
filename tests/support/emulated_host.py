"""The lab's emulator and kernel, booted into a minimal system, as a stand-in for a whole host with KVM."""

import shutil
import subprocess
from pathlib import Path

from sandfarm_cli.hosting.lab import image, qemu
from sandfarm_cli.hosting.lab.firecracker import firecracker_folder
from sandfarm_core.settings import Settings
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.machines import kernel
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.support.minimal_system import CHECKOUT, run_inside
from tests.support.services import lasting_port

# `scripts/setup firecracker` installs nothing on a host without KVM, so its packages are installed apart.
# Collecting the tests leaves their bytecode, which the emulator would take minutes to make.
_SET_UP = """. scripts/common.sh; scripts/setup container; install_for_contract_tests
apt_install $(.venv/bin/python -c "from sandfarm_cli.hosting.embedded import doctor
print(*doctor.missing_packages('firecracker'))")
.venv/bin/python -m compileall -qq api bench cli client core guest scheduler tests workers
.venv/bin/pytest --kvm --full --ignore=tests/harnesses --collect-only -q >&2"""
_INIT = f"""export PATH=/usr/sbin:/usr/bin SANDFARM_FIRECRACKER_DIR={image.FIRECRACKER} SANDFARM_TIME_SCALE=10
mkdir /var/tmp /var/upper /var/work /dev/pts /dev/shm
mount -t devpts pts /dev/pts; mount -t tmpfs shm /dev/shm; ln -s /proc/self/fd /dev/fd
mount -t overlay -o lowerdir={CHECKOUT},upperdir=/var/upper,workdir=/var/work checkout {CHECKOUT}
cd {CHECKOUT}; sh /opt/script < /dev/null; busybox poweroff -f
"""


def prepare_for_the_report(root, objects):
    """The lab has no network, so what the report's command would download or build is put there now."""
    cache = Path(f"{root}{CHECKOUT}/.cache")
    shutil.copytree(objects, cache / "objects")
    if minio := shutil.which("minio"):  # moto would take the emulator too long.
        (cache / "s3/bin").mkdir(parents=True)
        shutil.copy(minio, cache / "s3/bin")
    done = run_inside(root, "bash", "-ec", _SET_UP, timeout_s=1800)
    assert done.returncode == 0, done.stderr[-4000:]
    for unneeded in ("root/.cache", "var/cache", "var/lib/apt"):
        shutil.rmtree(root / unneeded)


def run_on_emulated_host(root, folder, script, within_s):
    """Run a script as root in the checkout, and return the console, which is also in `console.log` beside `folder`."""
    (code := folder / "code").mkdir(parents=True)
    cache, objects = Cache(folder / "cache"), FolderStore(Path(f"{root}{CHECKOUT}/.cache/objects"))
    system = Artifacts(ChunkStore(objects, cache), print).get(image.system_recipe("")).folder
    (folder / qemu.KERNEL).symlink_to(system / image.BOOT_IMAGE)
    (folder / qemu.INITRD).symlink_to(system / kernel.INITRD)
    shutil.copytree(firecracker_folder(Settings(), cache), code / "firecracker")
    (code / "init").write_text(_INIT)
    (code / "script").write_text(script)
    debian.make_image(code, folder / qemu.CODE)
    debian.make_image(root, folder / qemu.SYSTEM)
    run("mkfs.xfs", "-q", "-m", "reflink=1", "-d", f"file,name={qemu.DISK},size=32g", cwd=folder)
    argv, console = (
        qemu.qemu_argv(("127.0.0.1", lasting_port()), {}, shares_objects=False),
        folder.parent / "console.log",
    )
    with console.open("wb") as log:
        subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=within_s, check=True)
    return console.read_text(errors="replace")
