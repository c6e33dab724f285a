"""Artifacts: sets of files that one host builds and all hosts share, as `artifacts/KIND/NAME` in the chunk store.

What users' builds make is removed once it is unused. What is made from such an artifact lies within its folder, and
goes with it.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sandfarm_core.storage.chunks import BUILT_IN, MANIFEST, SHARED_SPACE, Stored, is_built_in
from sandfarm_core.storage.objects import MissingObject
from sandfarm_workers.storage import version_1
from sandfarm_workers.storage.chunk_store import ChunkStore

Report = Callable[[str], object]
BASE_FOLDER = "base"
BUILT_RELEASES, LAYERS = "built", "layers"
_LABEL = "manifest.json"  # Beside a host's copy. Whatever release wrote it, it differs for different content.


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def folder_of(key: str) -> str:
    return f"artifacts/{key}"


@dataclass(frozen=True)
class Recipe:
    kind: str
    title: str  # for progress messages
    inputs: dict[str, object]  # all that the result depends on
    build: Callable[[Path, Path], None]  # given a folder for the result, and one for scratch
    part_of: str = ""  # the key of an artifact without which this one is of no use, and whose space it shares
    name: str = ""  # in place of the inputs' hash
    base: "Recipe | None" = None  # what it is made from, whose files the build finds in the scratch's BASE_FOLDER
    space: str = BUILT_IN  # A built release or a layer must name another.
    needs: tuple[str, ...] = ()  # the keys of artifacts that must stay as long as this one
    edition: str = ""  # The same inputs give newer packages later, so each update of what is built in has a name.

    def of_edition(self, edition: str) -> "Recipe":
        return replace(self, edition=edition, base=self.base and self.base.of_edition(edition))

    @property
    def owner(self) -> str | None:
        """The folder of the removable artifact that it goes with."""
        return folder_of(self.part_of) if self.part_of and not is_built_in(folder_of(self.part_of)) else None

    @property
    def key(self) -> str:
        # Two releases may have the same files, but must not share what a start command left in memory.
        name = self.name or digest_of([self.part_of, self.inputs] if self.owner else self.inputs)
        return f"{self.kind}/{name}-{self.edition}" if self.edition else f"{self.kind}/{name}"

    @property
    def folder(self) -> str:
        return f"{self.owner}/{self.key}" if self.owner else folder_of(self.key)


@dataclass(frozen=True)
class Artifact:
    """A host's copy."""

    folder: Path
    digest: str  # names the content, where a recipe's key names only the inputs


class Artifacts:
    def __init__(self, chunks: ChunkStore, report: Report, known: Iterable[Recipe] = ()) -> None:
        self._known = {recipe.key: recipe for recipe in known}
        self.chunks = chunks
        self._report = report
        self.cache = chunks.cache

    def get(self, source: Recipe | str) -> Artifact:
        """Take an artifact from the cache, else from the store. If neither has it, build it from its recipe."""
        key, recipe = self._resolve(source)

        def fill(folder: Path) -> None:
            stored, is_here = self._find(key, recipe), False
            if stored is None:
                stored, is_here = self._build(key, recipe, folder)
            if not is_here:
                self._report(f"fetching {key}")
                for name in stored.manifest.files:
                    (folder / name).unlink(missing_ok=True)  # Another host published first.
                    stored.extract(name, folder / name)
            for path in folder.iterdir():
                path.chmod(0o644)
            (folder / _LABEL).write_bytes(msgspec.json.encode({"content": stored.digest}))

        folder = self.cache.folder(key, fill)
        return Artifact(folder, digest_of((folder / _LABEL).read_bytes()))

    def stored(self, source: Recipe | str) -> Stored:
        """The artifact as the store has it, for reading parts of it. This builds it if need be, but fetches nothing."""
        key, recipe = self._resolve(source)
        if stored := self._find(key, recipe):
            return stored
        copy = self.get(source).folder
        # A store that was restored from a backup may lack what is built in and cached here.
        if not (stored := self._find(key, recipe)) and not is_built_in(recipe.folder if recipe else folder_of(key)):
            raise MissingObject(f"{folder_of(key)}/{MANIFEST}")
        files = {path.name: path for path in copy.iterdir() if path.name != _LABEL}
        return stored or self.chunks.write(folder_of(key), BUILT_IN, files)[0]

    def _resolve(self, source: Recipe | str) -> tuple[str, Recipe | None]:
        if isinstance(source, Recipe):
            return source.key, source
        first_key, _, edition = source.partition("-")  # Work may name an edition before this host has heard of it.
        known = self._known.get(first_key)
        return source, known and known.of_edition(edition)

    def _find(self, key: str, recipe: Recipe | None) -> Stored | None:
        folder = recipe.folder if recipe else folder_of(key)
        return self.chunks.find(folder) or version_1.convert(self.chunks, folder, SHARED_SPACE)

    def _build(self, key: str, recipe: Recipe | None, folder: Path) -> tuple[Stored, bool]:
        if recipe is None:
            raise MissingObject(f"{folder_of(key)}/{MANIFEST}")
        self._report(f"building {recipe.title}")
        with self.cache.scratch() as scratch:
            if recipe.base:
                shutil.copytree(self.get(recipe.base).folder, scratch / BASE_FOLDER, copy_function=os.link)
            recipe.build(folder, scratch)
        self._report(f"storing {recipe.title}")
        space = self.stored(recipe.part_of).space if recipe.owner else recipe.space
        assert (space == BUILT_IN) == is_built_in(recipe.folder)
        files, needs = {path.name: path for path in folder.iterdir()}, list(map(folder_of, recipe.needs))
        return self.chunks.write(recipe.folder, space, files, needs=needs, within=recipe.owner)
