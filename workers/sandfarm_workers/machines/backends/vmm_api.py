"""Every request that is made of Firecracker. A test holds each against the specification of the pinned release."""

import http.client
import json
import socket
from collections.abc import Callable
from typing import Any, Literal

from sandfarm_core.errors import HostError
from sandfarm_workers.host.programs import tail


class VmmApi:
    """Paths are those inside the jail."""

    def __init__(
        self, version: tuple[int, ...], connect: Callable[[float | None], socket.socket], log_tail: Callable[[], str]
    ) -> None:
        """`connect` is given a timeout, or None for its own."""
        self._version = version
        self._connect = connect
        self._log_tail = log_tail

    def set_boot_source(self, kernel: str, initrd: str, arguments: str) -> None:
        self._call("PUT", "/boot-source", kernel_image_path=kernel, initrd_path=initrd, boot_args=arguments)

    def set_size(self, cpus: int, memory_mib: int) -> None:
        self._call("PUT", "/machine-config", vcpu_count=cpus, mem_size_mib=memory_mib)

    def add_drive(self, drive: str, file: str, *, is_read_only: bool) -> None:
        more: dict[str, Any] = {"is_root_device": False, "is_read_only": is_read_only}
        self._call("PUT", f"/drives/{drive}", drive_id=drive, path_on_host=file, **more)

    def add_network(self, tap: str, mac: str) -> None:
        self._call("PUT", "/network-interfaces/eth0", iface_id="eth0", host_dev_name=tap, guest_mac=mac)

    def add_vsock(self, path: str) -> None:
        self._call("PUT", "/vsock", guest_cid=3, uds_path=path)

    def start(self) -> None:
        self._call("PUT", "/actions", action_type="InstanceStart")

    def reopen_drive(self, drive: str, file: str) -> None:
        self._call("PATCH", f"/drives/{drive}", drive_id=drive, path_on_host=file)

    def limit_drive(self, drive: str, bytes_per_s: int, iops: int, bucket_s: int) -> None:
        """A rate of 0 is no limit."""
        rates = {"bandwidth": bytes_per_s, "ops": iops}
        limiter = {kind: {"size": rate * bucket_s, "refill_time": 1000 * bucket_s} for kind, rate in rates.items()}
        self._call("PATCH", f"/drives/{drive}", drive_id=drive, rate_limiter=limiter)

    def is_paused(self, within_s: float | None = None) -> bool:
        return b'"Paused"' in self._call("GET", "/", within_s=within_s)

    def pause(self, within_s: float | None = None) -> None:
        self._call("PATCH", "/vm", within_s=within_s, state="Paused")

    def resume(self) -> None:
        self._call("PATCH", "/vm", state="Resumed")

    def create_snapshot(self, state: str, memory: str, *, is_difference: bool) -> None:
        kind = "Diff" if is_difference else "Full"
        self._call("PUT", "/snapshot/create", snapshot_type=kind, snapshot_path=state, mem_file_path=memory)

    def load_snapshot(self, state: str, memory: str, *, tracks_writes: bool) -> None:
        tracking: dict[str, Any] = {
            "track_dirty_pages" if self._version >= (1, 13) else "enable_diff_snapshots": tracks_writes
        }
        backend = {"backend_type": "File", "backend_path": memory}
        self._call("PUT", "/snapshot/load", snapshot_path=state, mem_backend=backend, resume_vm=True, **tracking)

    def _call(
        self, method: Literal["GET", "PUT", "PATCH"], path: str, *, within_s: float | None = None, **body: Any
    ) -> bytes:
        connection = http.client.HTTPConnection("localhost")
        try:
            connection.sock = self._connect(within_s)
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status >= 300:
                raise HostError(f"Firecracker refused {method} {path}: {tail(response.read(2000))}")
            return response.read(2000)
        except (OSError, http.client.HTTPException) as error:
            raise HostError(f"Firecracker failed on {method} {path}: {error} {self._log_tail()}") from error
        finally:
            connection.close()
