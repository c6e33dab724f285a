"""Artifacts: sets of files that one host builds and all hosts share through the object store.

    blobs/SHA256                      a packed file, named by the hash of its stored bytes
    artifacts/KIND/HASH/manifest.json written last, and only once; HASH covers the recipe's inputs

A host checks every blob against the manifest before anything enters its cache.
"""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from sandfarm_core.errors import HostError
from sandfarm_core.objects import MissingObject, ObjectStore
from sandfarm_workers.templates import packing
from sandfarm_workers.templates.cache import Cache

Report = Callable[[str], object]
_MANIFEST = "manifest.json"


class StoredFile(Struct, frozen=True):
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: int  # when unpacked


class Manifest(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    created_at: int
    inputs: dict[str, object]
    files: dict[Annotated[str, Meta(pattern=r"^\w[\w.-]*\Z")], StoredFile]


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


@dataclass(frozen=True)
class Recipe:
    kind: str
    title: str  # for progress messages
    inputs: dict[str, object]  # all that the result depends on
    build: Callable[[Path, Path], None]  # given a folder for the result, and one for scratch

    @property
    def key(self) -> str:
        return f"{self.kind}/{digest_of(self.inputs)}"


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Manifest

    @property
    def digest(self) -> str:
        """Names the content, where a recipe's key names only the inputs."""
        return digest_of(self.manifest.files)


class Artifacts:
    def __init__(self, objects: ObjectStore, cache: Cache, report: Report, known: Iterable[Recipe] = ()) -> None:
        self._known = {recipe.key: recipe for recipe in known}
        self._objects = objects
        self._report = report
        self.cache = cache

    def get(self, source: Recipe | str) -> Artifact:
        """Take an artifact from the cache, else from the store. If neither has it, build it from its recipe."""
        key, recipe = (source, self._known.get(source)) if isinstance(source, str) else (source.key, source)

        def fill(folder: Path) -> None:
            manifest = self._read_manifest(key)
            if manifest is None and recipe:
                if self._build(recipe, folder):
                    return
                manifest = self._read_manifest(key)
            if manifest is None:
                raise MissingObject(_manifest_key(key))
            self._download(key, manifest, folder)

        folder = self.cache.folder(key, fill)
        return Artifact(folder, msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest))

    def _read_manifest(self, key: str) -> Manifest | None:
        try:
            return msgspec.json.decode(b"".join(self._objects.read(_manifest_key(key))), type=Manifest)
        except MissingObject:
            return None
        except msgspec.DecodeError as error:
            raise HostError(f"{_manifest_key(key)} is damaged, or from a newer Sandfarm: {error}") from None

    def _build(self, recipe: Recipe, folder: Path) -> bool:
        """Build and publish. Returns False, with `folder` empty, if another host published first."""
        self._report(f"building {recipe.title}")
        with self.cache.scratch() as scratch:
            recipe.build(folder, scratch)
        self._report(f"storing {recipe.title}")
        files = {path.name: self._upload(path) for path in sorted(folder.iterdir())}
        text = msgspec.json.encode(Manifest(created_at=int(time.time() * 1000), inputs=recipe.inputs, files=files))
        if self._objects.create(_manifest_key(recipe.key), text):
            (folder / _MANIFEST).write_bytes(text)
            return True
        shutil.rmtree(folder)
        folder.mkdir()
        return False

    def _upload(self, path: Path) -> StoredFile:
        path.chmod(0o644)
        with self.cache.scratch() as scratch:
            packing.pack(path, scratch / "blob")
            with (scratch / "blob").open("rb") as blob:
                sha256 = hashlib.file_digest(blob, "sha256").hexdigest()
            self._objects.upload(f"blobs/{sha256}", scratch / "blob")
        return StoredFile(sha256, path.stat().st_size)

    def _download(self, key: str, manifest: Manifest, folder: Path) -> None:
        self._report(f"fetching {key}")
        for name, stored in manifest.files.items():
            with self.cache.scratch() as scratch:
                sha256 = hashlib.sha256()
                with (scratch / "blob").open("wb") as blob:
                    for block in self._objects.read(f"blobs/{stored.sha256}"):
                        sha256.update(block)
                        blob.write(block)
                if sha256.hexdigest() != stored.sha256:
                    raise HostError(f"{name} of {key} is corrupt in the object store (blobs/{stored.sha256})")
                packing.unpack(scratch / "blob", folder / name, stored.size)
                (folder / name).chmod(0o644)
        (folder / _MANIFEST).write_bytes(msgspec.json.encode(manifest))


def _manifest_key(key: str) -> str:
    return f"artifacts/{key}/{_MANIFEST}"
