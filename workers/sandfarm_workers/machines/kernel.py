"""The microVMs' kernel: Debian's cloud kernel, its modules, and an initrd that starts the agent without a root."""

import shlex
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_guest.protocol import TOOLS
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.machines import modules, tools
from sandfarm_workers.machines.namespace import GATEWAY, GUEST, PREFIX_LENGTH
from sandfarm_workers.storage.artifacts import Recipe

KERNEL, INITRD = "vmlinux", "initrd.cpio"
KERNEL_PACKAGES = ("linux-image-cloud-amd64", "busybox-static")
_MODULES = (
    *("virtio_mmio", "virtio_blk", "virtio_net", "vmw_vsock_virtio_transport"),
    *("squashfs", "crc32c_generic", "erofs", "overlay"),
)
_PACKAGES = (*KERNEL_PACKAGES, "e2fsck-static")

PRELUDE = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in $(cat /modules/order); do insmod /modules/$module 2> /dev/null; done
set -e
trap "reboot -f" EXIT  # A kernel panic would bury the cause under its own report.
"""
# The first drive has the tools. The others are empty until the agent is told to mount them.
# The kernel passes `max_processes`.
_INIT = f"""
rm -r /modules
mkdir -p {TOOLS} /proc /sys
mount -t squashfs -o ro /dev/vda {TOOLS}
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 -o favordynmods cgroup /sys/fs/cgroup
mkdir /dev/pts /dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 pts /dev/pts
mount -t tmpfs -o nosuid,nodev shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
{modules.SETUP}
echo 1 > /proc/sys/vm/overcommit_memory
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
ip link set lo up; ip address add {GUEST}/{PREFIX_LENGTH} dev eth0; ip link set eth0 up; \
ip route add default via {GATEWAY}
ulimit -n 16384
exec {shlex.join(tools.agent_argv("microvm"))} "$max_processes"
"""


def kernel_recipe(mirror: str) -> Recipe:
    def build(result: Path, scratch: Path) -> None:
        source = scratch / "debian"
        debian.bootstrap(source, _PACKAGES, mirror, configure=False)
        _extract_elf(boot_image(source), result / KERNEL)
        make_initrd(source, _MODULES, _INIT, result / INITRD, scratch, source / "sbin/e2fsck.static")
        modules.make_image(source, result / debian.IMAGE, scratch / "modules")

    inputs = debian.recipe_inputs(_PACKAGES, revision=1) | {"modules": _MODULES, "init": PRELUDE + _INIT}
    inputs |= {"on_demand": modules.ON_DEMAND, "modprobe": modules.MODPROBE}
    return Recipe("kernels", "the guest kernel", inputs, build)


def boot_image(source: Path) -> Path:
    return next(source.glob("boot/vmlinuz-*"))


def make_initrd(source: Path, names: Sequence[str], script: str, target: Path, scratch: Path, *programs: Path) -> None:
    """Write an initrd that loads the named modules and runs a shell script. `source` holds KERNEL_PACKAGES."""
    files = modules.files_of(source, names)
    root = scratch / "initrd"
    for folder in ("bin", "dev", "modules"):
        (root / folder).mkdir(parents=True)
    for file in files:
        shutil.copy(file, root / "modules")
    (root / "modules/order").write_text("\n".join(file.name for file in files))
    for program in programs:
        shutil.copy(program, root / "bin")
    busybox = shutil.copy(source / "bin/busybox", root / "bin")
    (root / "init").write_text(PRELUDE + script)
    (root / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    target.write_bytes(run(busybox, "cpio", "-o", "-H", "newc", input=names.encode(), cwd=root))


def _extract_elf(bzimage: Path, target: Path) -> None:
    """Firecracker boots an ELF file. It is the boot image's payload (the kernel's x86 boot protocol)."""
    image = bzimage.read_bytes()
    setup_bytes = (image[0x1F1] + 1) * 512
    offset, length = struct.unpack_from("<II", image, 0x248)
    payload = image[setup_bytes + offset :][: length - 4]  # The unpacked size follows it.
    elf = run("lz4", "--decompress", "--stdout", input=payload)
    if not elf.startswith(b"\x7fELF"):
        raise HostError(f"{bzimage.name} does not hold an lz4-compressed kernel")
    target.write_bytes(elf)
