"""The command lines of the emulator and of the file server beside it. Both run in the lab's folder."""

import os
import re
import shlex
from pathlib import Path

from sandfarm_workers.host.programs import find_program

CPUS = 1  # With two, QEMU 7.2 can lock up when both enter microVMs at once.
MEMORY_MIB = 4096
GATEWAY_PORT = 8701
SYSTEM, CODE, DISK, KERNEL, INITRD = "system.squashfs", "code.squashfs", "disk.xfs", "vmlinuz", "initrd.cpio"
SHELL_SOCKET = "shell.sock"
FILES_SOCKET = f"files-{os.getpid()}.sock"  # virtiofsd locks this name for the whole machine, and labs may share one.

Address = tuple[str, int]


def find_virtiofsd() -> str | None:
    return next(filter(os.path.exists, ("/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd")), None)


def missing_virtiofsd_package() -> list[str]:
    if find_virtiofsd():
        return []
    # It was part of QEMU until 8.0.
    is_in_qemu = re.search(r"^VERSION_CODENAME=(bookworm|jammy)$", Path("/etc/os-release").read_text(), re.MULTILINE)
    return ["qemu-system-common" if is_in_qemu else "virtiofsd"]


def virtiofsd_argv(objects: Path) -> list[str]:
    source = str(objects.resolve()).replace(",", r"\,")
    return [find_virtiofsd() or "virtiofsd", f"--socket-path={FILES_SOCKET}", "-o", f"source={source},log_level=warn"]


def qemu_argv(
    gateway: Address, services: dict[Address, Address], shares_objects: bool, has_way_out: bool = False
) -> list[str]:
    """`services` maps addresses inside the lab to real ones. Without a way out, the lab reaches nothing else."""
    relay = shlex.quote(find_program("busybox") or "busybox")
    network = [
        f"user,id=net,restrict={'off' if has_way_out else 'on'},ipv6=off",
        "hostfwd=tcp:{}:{}-:{}".format(*gateway, GATEWAY_PORT),
        *("guestfwd=tcp:{}:{}-cmd:{} nc {} {}".format(*inner, relay, *real) for inner, real in services.items()),
    ]
    files = (
        "-chardev",
        f"socket,id=files,path={FILES_SOCKET}",
        "-device",
        "vhost-user-fs-pci,chardev=files,tag=objects",
    )
    return [
        find_program("qemu-system-x86_64") or "qemu-system-x86_64",
        # Software emulation only. It offers AMD-V to its guest, whatever the real CPU has.
        *("-accel", "tcg", "-cpu", "max,+svm,+npt"),
        # With room for only one CPU, QEMU leaves out memory barriers, and a virtio queue can stall for good.
        # A spare core, unlike a spare socket, would change the CPU's flags, and earlier saves would load nowhere.
        *("-smp", f"{CPUS},maxcpus={CPUS + 1},sockets={CPUS + 1},cores=1"),
        # `-M microvm` hangs. The memory is shared because virtiofsd must map it.
        *("-M", "q35,memory-backend=ram", "-object", f"memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on"),
        *("-nodefaults", "-display", "none", "-no-reboot"),
        *("-serial", "stdio", "-serial", f"unix:{SHELL_SOCKET},server=on,wait=off"),
        *(
            "-kernel",
            KERNEL,
            "-initrd",
            INITRD,
            "-append",
            f"console=ttyS0 quiet panic=-1 mitigations=off nr_cpus={CPUS}",
        ),
        *("-drive", f"file={SYSTEM},format=raw,if=virtio,readonly=on"),
        *("-drive", f"file={CODE},format=raw,if=virtio,readonly=on"),
        *("-drive", f"file={DISK},format=raw,if=virtio,cache=unsafe"),
        *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
        *(files if shares_objects else ()),
    ]
