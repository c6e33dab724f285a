"""Fetches for drive servers that can no longer reach the store.

The server of a worker whose container was killed lives on for that worker's microVMs, in a network that has been taken
down. It reads the same files as this worker would, and so finds there whatever this worker puts into them.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

import structlog

from sandfarm_workers.host import linux
from sandfarm_workers.host.cache import SPARSE
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.machines.lazy.sparse_layer import SparseLayer
from sandfarm_workers.storage.artifacts import Artifacts

log = structlog.get_logger()

_STEP_BYTES, _AGAIN_AFTER_S = 4 << 20, 5


def fetch_for_stranded_servers(host: HostFolder, artifacts: Artifacts) -> None:
    """Complete the layers that the machines of an earlier worker use, for as long as there is such a server."""
    lacking = {file for folder in host.pinned() if folder.parent.name == SPARSE for file in folder.glob("*")}
    while lacking and _has_stranded_server(host):
        for path in sorted(lacking):
            try:
                _complete(path, artifacts, lambda: not _has_stranded_server(host))
                lacking.remove(path)
            except Exception as error:  # Redis and the store may be starting too.
                log.warning("an adopted microVM's image is not fetched yet", layer=path.parent.name, error=str(error))
                time.sleep(_AGAIN_AFTER_S)


def _complete(path: Path, artifacts: Artifacts, is_needless: Callable[[], bool]) -> None:
    with FileIO(path, "r+") as file:
        layer = SparseLayer(file, artifacts.stored(path.parent.name.replace(".", "/")), path.name)
        for offset in range(0, path.stat().st_size, _STEP_BYTES):
            if is_needless():
                return
            with suppress(OSError):  # A chunk is lost, which the layer has logged.
                layer.read(offset, _STEP_BYTES, lambda: False)


def _has_stranded_server(host: HostFolder) -> bool:
    for pid in host.drive_servers.pids():
        with suppress(FileNotFoundError):  # It has just ended.
            if not Path(f"/proc/{pid}/ns/net").samefile(linux.OWN_NETWORK):
                return True
    return False
