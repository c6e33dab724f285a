"""Limits the rate of a container's disk and volumes, each of which is a loop device of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sandfarm_workers.host import cgroups, linux, loop_devices
from sandfarm_workers.host.cgroups import Cgroup

_V1_ROOT = cgroups.ROOT / "blkio"


def is_possible() -> bool:
    if cgroups.is_v2():
        return "io" in (cgroups.ROOT / "cgroup.controllers").read_text().split()
    return (_V1_ROOT / "blkio.throttle.write_bps_device").exists()


class LoopLimits:
    def __init__(self, machine_folder: Path, cgroup: Cgroup) -> None:
        self._list = machine_folder / "loops"
        self._cgroup = cgroup

    @contextmanager
    def attached(self, image: Path) -> Iterator[str]:
        with loop_devices.attached(image) as device:
            with self._list.open("a") as file:
                print(os.path.basename(device), file=file)
            yield device

    def set(self, mib_per_s: int, iops: int) -> None:
        """For reads and for writes. 0 is no limit."""
        for device in self._devices() if is_possible() else ():
            if cgroups.is_v2():
                for parent in (cgroups.ROOT, self._cgroup.unified.parent):
                    cgroups.enable_controllers(parent, ("io",))
                bytes_limit, iops_limit = mib_per_s << 20 or "max", iops or "max"
                limits = f"rbps={bytes_limit} wbps={bytes_limit} riops={iops_limit} wiops={iops_limit}"
                with suppress(FileNotFoundError):  # A kernel may be built without throttling.
                    linux.write_setting(self._cgroup.unified / "io.max", f"{device} {limits}")
            else:
                _throttle(_V1_ROOT, "write", device, mib_per_s, iops)  # v1 counts all delayed writes as the root's.
                (own := _V1_ROOT / self._cgroup.name).mkdir(parents=True, exist_ok=True)
                for direction in ("read", "write"):
                    _throttle(own, direction, device, mib_per_s, iops)

    def device_of(self, image: Path) -> Path | None:
        """Found by the machine's id and the image's name: the kernel may not show all of its path."""
        attached = loop_devices.backing_files(self._names() or None)  # The first release kept no list.
        return next((device for device, file in attached.items() if file.parts[-2:] == image.parts[-2:]), None)

    def _devices(self) -> list[str]:
        """Their numbers. Once the container has ended, another may have taken some."""
        attached = loop_devices.backing_files(names := self._names())
        taken = {device.name for device, file in attached.items() if file.parent.name != self._list.parent.name}
        return [Path(f"/sys/block/{name}/dev").read_text().strip() for name in names if name not in taken]

    def _names(self) -> list[str]:
        try:
            return self._list.read_text().split()
        except FileNotFoundError:
            return []


def _throttle(cgroup: Path, direction: str, device: str, mib_per_s: int, iops: int) -> None:
    for unit, limit in (("bps", mib_per_s << 20), ("iops", iops)):
        linux.write_setting(f"{cgroup}/blkio.throttle.{direction}_{unit}_device", f"{device} {limit}")
