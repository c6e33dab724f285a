"""A release as a microVM's drive: its layers end to end, each from a multiple of the chunk size.

A memory snapshot remembers these places, so they are a stored format. One layer alone is the same as its image.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from sandfarm_core.settings import Settings
from sandfarm_core.storage.chunks import CHUNK_BYTES, TRANSFERS, is_built_in
from sandfarm_workers.host.cache import SPARSE
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images.layers import Layer, layers_of
from sandfarm_workers.machines.lazy.keeper import DriveServer
from sandfarm_workers.machines.lazy.messages import Offer, Part, Source
from sandfarm_workers.machines.lazy.stranded import fetch_for_stranded_servers
from sandfarm_workers.storage.artifacts import Artifacts, digest_of, folder_of

_SMALL_BYTES = 256 << 20  # A built-in release up to this size, as `base` is, is fetched whole.
_SECTOR_BYTES = 512


@dataclass(frozen=True)
class ReleaseDrive:
    layers: list[tuple[int, Layer]]  # the lowest first, each after its offset
    size: int
    content: Path | Callable[[Path], None]  # a plain file, or `DriveServer.show` for it


class ReleaseDrives:
    def __init__(self, settings: Settings, host: HostFolder, artifacts: Artifacts) -> None:
        self._settings = settings
        self._host = host
        self._artifacts = artifacts
        self._starting = threading.Lock()
        self._server: DriveServer | None = None
        threading.Thread(target=fetch_for_stranded_servers, args=(host, artifacts), daemon=True).start()

    def open(self, release: str) -> ReleaseDrive:
        """It lasts while the folders that this asks of the cache are held or pinned."""
        layers = layers_of(self._artifacts, release)
        offsets = list(accumulate((_round_up(layer.size, CHUNK_BYTES) for layer in layers[:-1]), initial=0))
        placed, size = list(zip(offsets, layers, strict=True)), offsets[-1] + _round_up(layers[-1].size, _SECTOR_BYTES)
        parts = [Part(offset, layer.size, self._is_whole(layer)) for offset, layer in placed]
        files = [self._file(layer, part.is_whole) for layer, part in zip(layers, parts, strict=True)]
        if len(parts) == 1 and parts[0].is_whole and parts[0].size == size:
            return ReleaseDrive(placed, size, files[0])
        server, offer = self._running_server(), Offer(digest_of(layers), size, parts)
        while lacking := server.offer(offer, files):
            with ThreadPoolExecutor(2 * TRANSFERS, "manifests") as pool:
                for number, source in zip(lacking, pool.map(self._source, (layers[n] for n in lacking)), strict=True):
                    parts[number] = replace(parts[number], source=source)
        return ReleaseDrive(placed, size, partial(server.show, offer.name))

    def _is_whole(self, layer: Layer) -> bool:
        is_wanted = is_built_in(folder_of(layer.key)) and layer.size <= _SMALL_BYTES
        return is_wanted or (self._artifacts.cache.root / layer.key).exists()

    def _file(self, layer: Layer, is_whole: bool) -> Path:
        if is_whole:
            return self._artifacts.get(layer.key).folder / layer.file
        path = self._artifacts.cache.folder(f"{SPARSE}/{layer.key.replace('/', '.')}", lambda _: None) / layer.file
        with path.open("ab") as file:  # each time, since a power cut may have left it short
            if file.tell() != layer.size:
                file.truncate(layer.size)
        return path

    def _source(self, layer: Layer) -> Source:
        stored = self._artifacts.stored(layer.key)
        return Source(stored.folder, stored.space, stored.key.secret, stored.manifest, layer.file)

    def _running_server(self) -> DriveServer:
        with self._starting:
            if not (self._server and self._server.is_usable()):
                self._server = DriveServer(self._settings, self._host)
            return self._server


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
