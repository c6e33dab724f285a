"""What the emulated host boots: Debian with Sandfarm's dependencies, and a drive with this Sandfarm's code."""

import importlib.metadata
import importlib.util
import re
import shlex
import shutil
import sys
from pathlib import Path

from sandfarm_core.settings import variable
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.machines import kernel
from sandfarm_workers.machines.backends.firecracker_release import PROGRAMS
from sandfarm_workers.storage.artifacts import Recipe

BOOT_IMAGE = "vmlinuz"
SHARED_OBJECTS, STATE = "/var/objects", "/var/sandfarm"
FIRECRACKER = "/opt/firecracker"

# runc is for trying the container back end on cgroup v2.
_PACKAGES = (
    *("busybox", "ca-certificates", "e2fsprogs", "iproute2", "mount", "nftables", "procps", "python3", "runc"),
    *("erofs-utils", "libfuse3-3", "squashfs-tools"),
)
_MODULES = (
    *("virtio_pci", "virtio_blk", "virtio_net", "virtiofs", "squashfs", "overlay", "loop", "fuse"),
    *("kvm_amd", "tun", "veth", "nf_tables", "nft_tproxy", "nft_reject_inet", "crc32c_generic", "xfs"),
)
_PARTS = ("sandfarm", "sandfarm_cli", "sandfarm_core", "sandfarm_guest", "sandfarm_workers")

# The drives are the system, the code and an empty disk.
_INIT = """
mkdir -p /root
mount -t squashfs -o ro /dev/vda /root
mount -t squashfs -o ro /dev/vdb /root/opt
mount -t xfs /dev/vdc /root/var
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t cgroup2 -o favordynmods,nsdelegate cgroup /root/sys/fs/cgroup
mount -t devtmpfs dev /root/dev
mount -t tmpfs run /root/run
mount -t tmpfs tmp /root/tmp
ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
exec switch_root /root /bin/sh /opt/init
"""
# PID 1. A worker that was killed or told to stop starts again; one that gives up takes the lab with it.
_SUPERVISE = f"""
. /opt/environment
if [ "$SANDFARM_OBJECT_STORE" = {SHARED_OBJECTS} ]; then
    mkdir {SHARED_OBJECTS} && mount -t virtiofs objects {SHARED_OBJECTS} || busybox poweroff -f
fi
while :; do (stty raw -echo; cat | sh) < /dev/ttyS1 > /dev/ttyS1 2>&1; done &
python3 -m sandfarm_cli.hosting.lab.clock
while python3 -m sandfarm_cli serve worker || [ $? -gt 128 ]; do sleep 1; done
busybox poweroff -f
"""


def _pinned_dependencies() -> list[str]:
    """Sandfarm's own requirements, at the versions that are installed beside it."""
    lines = importlib.metadata.requires("sandfarm") or []
    names = [re.split(r"[^\w.\[\]-]", line)[0] for line in lines if "extra ==" not in line]
    # The lab's worker imports none of these.
    needed = sorted(name for name in set(names) if not name.startswith(("mcp", "opentelemetry", "pip")))
    return [f"{name}=={importlib.metadata.version(name.partition('[')[0])}" for name in needed]


def system_recipe(mirror: str) -> Recipe:
    # pip judges markers by the Python that runs it, so it would leave out what only older ones need.
    dependencies = [*_pinned_dependencies(), "async-timeout", "typing-extensions"]

    def build(result: Path, scratch: Path) -> None:
        root, source = scratch / "root", scratch / "kernel"
        debian.bootstrap(root, _PACKAGES, mirror, configure=True)
        debian.install_wheels(root, *dependencies)
        run(
            "chroot", root, "python3", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash", debian.LIBRARIES
        )
        debian.make_image(root, result / debian.IMAGE)
        debian.bootstrap(source, kernel.KERNEL_PACKAGES, mirror, configure=False)
        shutil.copy(kernel.boot_image(source), result / BOOT_IMAGE)
        kernel.make_initrd(source, _MODULES, _INIT, result / kernel.INITRD, scratch)

    inputs = debian.recipe_inputs(_PACKAGES, revision=1) | {
        "pip": dependencies,
        "modules": _MODULES,
        "init": kernel.PRELUDE + _INIT,
    }
    return Recipe("labs", "the lab's system", inputs, build)


def make_code_drive(target: Path, scratch: Path, firecracker: Path, environment: dict[str, str]) -> None:
    for part in _PARTS:
        spec = importlib.util.find_spec(part)
        assert spec
        assert spec.origin
        shutil.copytree(Path(spec.origin).parent, scratch / "code" / part, ignore=shutil.ignore_patterns("__pycache__"))
    # The drive is read-only, and compiling in the lab is slow. A Python of another version ignores these files.
    options = ("-q", "--invalidation-mode=unchecked-hash")
    run(sys.executable, "-I", "-m", "compileall", *options, scratch / "code")
    (scratch / "firecracker").mkdir()
    for name in PROGRAMS:
        shutil.copy(firecracker / name, scratch / "firecracker")
    environment = environment | {"PATH": "/usr/sbin:/usr/bin", "PYTHONPATH": "/opt/code"}
    if roots := environment.get(variable("egress_roots")):
        shutil.copy(roots, scratch / "roots.pem")
        environment[variable("egress_roots")] = "/opt/roots.pem"
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in environment.items()]
    (scratch / "environment").write_text("".join(lines))
    (scratch / "init").write_text(_SUPERVISE)
    debian.make_image(scratch, target)
