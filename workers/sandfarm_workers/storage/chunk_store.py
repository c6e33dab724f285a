"""A host's end of the chunk store: it opens sets of files, and stores only the chunks that their space lacks."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from sandfarm_core.errors import HostError
from sandfarm_core.storage.chunks import (
    BUILT_IN,
    BUILT_IN_KEY,
    CHUNK_BYTES,
    INDEX,
    MANIFEST,
    SHARED_SPACE,
    TRANSFERS,
    Chunk,
    Entry,
    Manifest,
    Pack,
    SpaceKey,
    Stored,
    StoredFile,
    is_built_in,
    read_envelope,
)
from sandfarm_core.storage.keys import SpaceKeys
from sandfarm_core.storage.objects import MissingObject, ObjectStore
from sandfarm_core.store import Store
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.storage.chunk_index import ChunkIndex
from sandfarm_workers.storage.cutting import Basis, name_chunks, read_chunk
from sandfarm_workers.storage.packing import upload_packs
from sandfarm_workers.storage.publishing import publish

# A pack is kept whole for the sake of any chunk in it. So chunks are stored again where little else of their pack is
# needed, or where a long line of saves has scattered them, and no job has to compact the store.
_LEAST_SHARE_OF_A_PACK = 0.25
_SMALL_PACK_BYTES, _MAX_SMALL_PACKS = 1 << 20, 512
_RECENT_PACKS = 2048  # of other hosts, in which new chunks are looked for
_BYTES_WORTH_A_LOOKUP = 256 << 10

Places = dict[bytes, tuple[Pack, Entry]]


class ChunkStore:
    """Without a `store` it serves only what is built in."""

    def __init__(self, objects: ObjectStore, cache: Cache, store: Store | None = None, secrets_key: str = "") -> None:
        self.objects = objects
        self.cache = cache
        self._store = store
        self._keys = SpaceKeys(store.database, secrets_key) if store else None
        self._index = ChunkIndex(cache.root.with_suffix(".sqlite"))

    def find(self, folder: str) -> Stored | None:
        if (envelope := read_envelope(self.objects, folder)) is None:
            return None
        if envelope.space == BUILT_IN:
            return Stored.of(self.objects, folder, envelope, BUILT_IN_KEY)
        assert self._keys
        return Stored.of(self.objects, folder, envelope, self._keys.get(envelope.space))

    def write(
        self,
        folder: str,
        space: str,
        files: Mapping[str, Path],
        *,
        basis: tuple[Stored, Path] | None = None,
        needs: Sequence[str] = (),
        within: str | None = None,
        may_refuse: bool = True,
    ) -> tuple[Stored, bool]:
        """Store files that no longer change. Returns what the folder then has, and whether this call came first.

        `basis` is an earlier set, with the local folder of which these files may be reflinks. The folder keeps those
        that it `needs` from being removed, and goes with the one that it lies `within`.
        """
        if is_built_in(folder):
            return self._write_built_in(folder, files)
        assert self._store
        assert self._keys
        holds, key = self._store.holds, self._keys.get_or_make(space)
        holds.begin(folder, within)
        if gone := holds.hold(folder, [needed for needed in needs if not is_built_in(needed)]):
            raise HostError(f"{min(gone)}, which it needs, has just been removed as unused")
        earlier = self._usable(basis, key)
        names = {name: name_chunks(path, key, earlier.get(name)) for name, path in files.items()}
        places = self._reuse(folder, space, key, {name for chunks in names.values() for name in chunks.values()})
        payer = None if space == SHARED_SPACE else space

        def announce(pack: Pack) -> None:
            assert self._store
            holds.add_pack(folder, pack.folder)
            self._store.ledger.charge(payer, pack.folder, pack.size, may_refuse=may_refuse)

        for pack, entries in upload_packs(
            self.objects, key, f"packs/{space}", _lacking(files, names, places), announce
        ):
            holds.offer_pack(pack.folder)
            self._index.add(pack, entries, is_whole=True)
            places |= {entry.name: (pack, entry) for entry in entries}
        manifest = _manifest(files, names, places)
        stored, is_first = self._publish(folder, space, key, manifest, needs)
        holds.settle(folder, [needed for needed in stored.needs if not is_built_in(needed)])
        if self._keys.get(space).secret != key.secret:
            raise HostError(f"a failover of Redis has lost the new key of {space}")
        return stored, is_first

    def prune_index(self) -> None:
        assert self._store
        packs = self._index.packs()
        for start in range(0, len(packs), 1000):
            self._index.forget(self._store.holds.unheld(packs[start : start + 1000]))

    def _write_built_in(self, folder: str, files: Mapping[str, Path]) -> tuple[Stored, bool]:
        names = {name: name_chunks(path, BUILT_IN_KEY) for name, path in files.items()}
        packs = dict(upload_packs(self.objects, BUILT_IN_KEY, f"{folder}/packs", _lacking(files, names, {})))
        places = {entry.name: (pack, entry) for pack, entries in packs.items() for entry in entries}
        if self._store:  # A worker builds these as it starts, which may be before Redis does.
            self._store.database.wait_until_reachable()
        stored, is_first = self._publish(folder, BUILT_IN, BUILT_IN_KEY, _manifest(files, names, places), ())
        for pack in packs.keys() - set(stored.manifest.packs):
            self.objects.delete_folder(pack.folder)
        return stored, is_first

    def _publish(
        self, folder: str, space: str, key: SpaceKey, manifest: Manifest, needs: Sequence[str]
    ) -> tuple[Stored, bool]:
        ours = Stored(self.objects, folder, space, key, manifest, [*(pack.folder for pack in manifest.packs), *needs])
        if publish(self.objects, self._store.database if self._store else None, folder, ours.envelope()):
            return ours, True
        if theirs := self.find(folder):
            return theirs, False
        raise MissingObject(f"{folder}/{MANIFEST}")

    def _usable(self, basis: tuple[Stored, Path] | None, key: SpaceKey) -> dict[str, Basis]:
        if basis is None or basis[0].key.secret != key.secret:
            return {}
        manifest, copy = basis[0].manifest, basis[1]
        by_pack: dict[int, list[Entry]] = {}
        for file in manifest.files.values():
            for chunk in file.chunks:
                by_pack.setdefault(chunk.pack, []).append(chunk)
        unknown = set(self._index.unknown([pack.folder for pack in manifest.packs]))  # Another host wrote them.
        for number, entries in by_pack.items():
            if manifest.packs[number].folder in unknown:
                self._index.add(manifest.packs[number], entries, is_whole=False)
        return {name: Basis(copy / name, file) for name, file in manifest.files.items() if (copy / name).exists()}

    def _reuse(self, folder: str, space: str, key: SpaceKey, names: set[bytes]) -> Places:
        """Find chunks that are stored already, and hold their packs."""
        places = self._hold_best(folder, names)
        lacking = len(names) - len(places)
        if self._learn_of_other_hosts(space, key, lacking * CHUNK_BYTES // _BYTES_WORTH_A_LOOKUP):
            return self._hold_best(folder, names)
        return places

    def _hold_best(self, folder: str, names: set[bytes]) -> Places:
        assert self._store
        found = self._index.find(names)
        while True:
            places = _choose(found)
            gone = self._store.holds.hold(folder, sorted({pack.folder for pack, _ in places.values()}))
            if not gone:
                return places
            self._index.forget(gone)
            found = {pack: entries for pack, entries in found.items() if pack.folder not in gone}

    def _learn_of_other_hosts(self, space: str, key: SpaceKey, most: int) -> bool:
        """Read the indexes of some recent packs, at less cost than the upload that this may spare."""
        assert self._store
        unknown = self._index.unknown(self._store.holds.newest_packs(space, _RECENT_PACKS))[:most] if most else []
        with ThreadPoolExecutor(TRANSFERS, "indexes") as pool:
            list(pool.map(partial(self._read_index, key), unknown))
        return bool(unknown)

    def _read_index(self, key: SpaceKey, pack: str) -> None:
        with suppress(HostError):  # Its chunks are then stored again.
            entries = key.open_value(b"".join(self.objects.read(f"{pack}/{INDEX}")), f"{pack}/{INDEX}", list[Entry])
            self._index.add(Pack(pack, entries[-1].offset + entries[-1].length), entries, is_whole=True)


def _choose(found: dict[Pack, list[Entry]]) -> Places:
    places: Places = {}
    small_packs = 0
    most_small_packs = _MAX_SMALL_PACKS if len(found) <= _MAX_SMALL_PACKS else _MAX_SMALL_PACKS // 2
    for pack in sorted(found, key=lambda pack: -_length(found[pack])):
        entries = [entry for entry in found[pack] if entry.name not in places]
        if _length(entries) >= pack.size * _LEAST_SHARE_OF_A_PACK:
            small_packs += pack.size < _SMALL_PACK_BYTES
            if pack.size >= _SMALL_PACK_BYTES or small_packs <= most_small_packs:
                places |= {entry.name: (pack, entry) for entry in entries}
    return places


def _length(entries: list[Entry]) -> int:
    return sum(entry.length for entry in entries)


def _lacking(
    files: Mapping[str, Path], names: dict[str, dict[int, bytes]], places: Places
) -> Iterator[tuple[bytes, bytes]]:
    seen = set(places)
    for file_name, path in files.items():
        with path.open("rb", 0) as file:
            for number, name in names[file_name].items():
                if name not in seen:
                    seen.add(name)
                    yield name, read_chunk(file.fileno(), number)


def _manifest(files: Mapping[str, Path], names: dict[str, dict[int, bytes]], places: Places) -> Manifest:
    packs: dict[Pack, int] = {}

    def chunk(number: int, name: bytes) -> Chunk:
        pack, entry = places[name]
        return Chunk(name, entry.offset, entry.length, packs.setdefault(pack, len(packs)), number)

    stored = {
        name: StoredFile(files[name].stat().st_size, [chunk(*pair) for pair in names[name].items()])
        for name in sorted(files)
    }
    return Manifest(stored, list(packs))
