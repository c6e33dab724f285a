"""A host's cache: folders that appear whole or not at all, and never change afterwards."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sandfarm_workers.programs import run


class Cache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._drafts = root / "drafts"
        self._locks: dict[str, threading.Lock] = {}
        self._holds: list[tuple[int, set[Path]]] = []  # by thread

    @contextmanager
    def holding(self) -> Iterator[set[Path]]:
        """Yields the folders that this thread asks for in the block. None is evicted before the block ends."""
        hold: tuple[int, set[Path]] = (threading.get_ident(), set())
        self._holds.append(hold)
        try:
            yield hold[1]
        finally:
            self._holds.remove(hold)

    def folder(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Return the folder for `key`, calling `fill` to make it once however many threads ask."""
        target = self._root / key
        for thread, folders in list(self._holds):
            if thread == threading.get_ident():
                folders.add(target)
        with self._locks.setdefault(key, threading.Lock()):
            if not target.exists():
                with self.scratch() as scratch:
                    draft = scratch / "draft"
                    draft.mkdir()
                    fill(draft)
                    run("sync", "--file-system", draft)  # or a power cut could leave the name without the content
                    target.parent.mkdir(parents=True, exist_ok=True)
                    os.rename(draft, target)
            os.utime(target)
        return target

    def discard_unused(self, kind: str, for_s: float) -> None:
        for folder in (self._root / kind).glob("*"):
            with self._locks.setdefault(f"{kind}/{folder.name}", threading.Lock()):
                if time.time() - folder.stat().st_mtime > for_s:
                    with self.scratch() as scratch:
                        folder.rename(scratch / "unused")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self._drafts.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._drafts) as folder:
            yield Path(folder)

    def discard_drafts(self) -> None:
        """Remove what an earlier process left unfinished."""
        shutil.rmtree(self._drafts, ignore_errors=True)
