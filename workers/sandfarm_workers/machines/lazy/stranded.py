"""Fetches for drive servers that can no longer reach the store.

The server of a worker whose container was killed lives on for that worker's microVMs, in a network that has been taken
down. It reads the same files as this worker would, and so finds there whatever this worker puts into them.
"""

from contextlib import suppress
from io import FileIO
from pathlib import Path

from sandfarm_workers.host import linux
from sandfarm_workers.host.cache import SPARSE
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.machines.lazy.sparse_layer import SparseLayer
from sandfarm_workers.storage.artifacts import Artifacts

_STEP_BYTES = 4 << 20


def fetch_for_stranded_servers(host: HostFolder, artifacts: Artifacts) -> None:
    """Complete the layers that the machines of an earlier worker use, for as long as there is such a server."""
    layers = [file for folder in host.pinned() if folder.parent.name == SPARSE for file in folder.glob("*")]
    for path in layers if _has_stranded_server(host) else []:
        with FileIO(path, "r+") as file:
            layer = SparseLayer(file, artifacts.stored(path.parent.name.replace(".", "/")), path.name)
            for offset in range(0, path.stat().st_size, _STEP_BYTES):
                if not _has_stranded_server(host):
                    return
                with suppress(OSError):  # A chunk is lost, which the layer has logged.
                    layer.read(offset, _STEP_BYTES, lambda: False)


def _has_stranded_server(host: HostFolder) -> bool:
    for pid in host.drive_servers.pids():
        with suppress(FileNotFoundError):  # It has just ended.
            if not Path(f"/proc/{pid}/ns/net").samefile(linux.OWN_NETWORK):
                return True
    return False
