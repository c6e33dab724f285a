"""The real drive server and the kernel's FUSE, read as Firecracker reads them: through a mount of one file."""

import errno
import gc
import itertools
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.namespaces import Namespace
from sandfarm_core.sealing import generate_secrets_key
from sandfarm_core.settings import Settings
from sandfarm_core.storage.chunks import CHUNK_BYTES
from sandfarm_core.storage.objects import open_object_store
from sandfarm_workers.host import cache, linux
from sandfarm_workers.host.cache import SPARSE, Cache
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.images.layers import EROFS_IMAGE, LAYER_LIST, Layer
from sandfarm_workers.machines.lazy.drives import ReleaseDrives
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.support.fleet import read_or_empty
from tests.support.processes import eventually
from tests.support.services import S3_CREDENTIALS, S3Server

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


class Host(ExitStack):
    def __init__(self, world, folder, **store):
        super().__init__()
        self.scratch, self._numbers = folder, itertools.count()
        (folder / "objects").mkdir(mode=0o700)
        self.settings = Settings(state_dir=str(folder / "state"), **(store or {"object_store": f"{folder}/objects"}))
        self.folder = HostFolder(self.settings)
        self.enter_context(self.folder.exclusive_use())
        self.callback(self.folder.clear)
        self.cache = Cache(self.folder.cache)
        chunks = ChunkStore(open_object_store(self.settings), self.cache, world.store, generate_secrets_key())
        self.artifacts = Artifacts(chunks, lambda _: None)
        self.restart_worker()

    def restart_worker(self):
        self.drives = ReleaseDrives(self.settings, self.folder, self.artifacts)
        gc.collect()

    def layer(self, content):
        return Layer(self._store("layers", EROFS_IMAGE, content), "erofs", len(content))

    def release(self, *layers):
        return self._store("built", LAYER_LIST, msgspec.json.encode(layers))

    def _store(self, kind, name, content):
        key, path = f"{kind}/{next(self._numbers)}", self.scratch / "content"
        path.write_bytes(content)
        self.artifacts.chunks.write(f"artifacts/{key}", "p", {name: path})
        return key

    def open(self, release):
        """The open file keeps its mount, as a microVM's namespace does."""
        drive, target, opened = self.drives.open(release), self.scratch / "drive", []
        target.touch()

        def enter():
            drive.content(target)
            opened.append(target.open("rb", 0))

        linux.in_disposable_thread(enter)
        self.enter_context(suppress(OSError))  # Closing it fails if the server has been killed.
        return self.enter_context(opened[0])

    def sparse_files(self):
        return list((self.folder.cache / SPARSE).glob("*/*"))

    def fetched_bytes(self):
        return sum(path.stat().st_blocks * 512 for path in self.sparse_files())

    def servers(self):
        return [pid for pid in self.folder.drive_servers.pids() if read_or_empty(Path(f"/proc/{pid}/cmdline"))]


@pytest.fixture
def host(world, tmp_path):
    with Host(world, tmp_path) as made:
        yield made


def read(drive, offset, size):
    return os.pread(drive.fileno(), size, offset)


def test_a_drive_is_its_layers_end_to_end_whether_or_not_the_host_has_them(host):
    contents = [noise(3 * MIB + 4096, 1), bytes(MIB) + noise(8192, 2) + bytes(MIB), noise(4096, 3), noise(MIB, 4)]
    layers = [host.layer(content) for content in contents]
    host.artifacts.get(layers[2].key)
    release = host.release(*layers)
    expected = b"".join(content + bytes(-len(content) % CHUNK_BYTES) for content in contents)
    drive = host.open(release)

    @settings(max_examples=60)
    @given(st.integers(0, len(expected) + 9), st.integers(0, 300_000))
    def reads_right(offset, size):
        os.posix_fadvise(drive.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert read(drive, offset, size) == expected[offset : offset + size]

    reads_right()
    assert drive.readall() == expected
    placed = host.drives.open(release).layers
    assert [expected[offset : offset + layer.size] for offset, layer in placed] == contents
    assert len(host.sparse_files()) == 3


def test_only_what_is_read_is_fetched_and_releases_share_it(host):
    base = host.layer(content := noise(32 * MIB))
    one, other = host.release(base), host.release(host.layer(noise(CHUNK_BYTES, 1)), base)
    first, second = host.open(one), host.open(other)
    assert host.fetched_bytes() <= MIB // 2

    assert read(first, 20 * MIB, 4096) == content[20 * MIB :][:4096]
    assert host.fetched_bytes() <= 2 * MIB

    shutil.rmtree(host.scratch / "objects/packs")
    assert read(second, 20 * MIB + CHUNK_BYTES, 4096) == content[20 * MIB :][:4096]


def test_a_single_layer_that_the_host_has_whole_needs_no_server(host):
    layer = host.layer(content := noise(MIB))
    host.artifacts.get(layer.key)

    assert host.drives.open(host.release(layer)).content.read_bytes() == content
    assert host.servers() == []


def test_whatever_a_power_cut_left_in_the_cache_the_bytes_are_right(host):
    release = host.release(host.layer(content := noise(4 * MIB)))
    with host.open(release) as drive:
        assert drive.readall() == content
    (file,) = host.sparse_files()
    with file.open("r+b") as damaged:
        os.pwrite(damaged.fileno(), bytes(4096), MIB)
        os.pwrite(damaged.fileno(), noise(100, 1), 2 * MIB + 77)
        damaged.truncate(3 * MIB + 5)
    host.restart_worker()

    assert host.open(release).readall() == content


def test_a_corrupt_chunk_is_an_error_that_is_logged_and_spares_its_neighbours(host, capfd):
    layer = host.layer(content := noise(MIB))
    drive, stored = host.open(host.release(layer)), host.artifacts.stored(layer.key)
    chunk = stored.manifest.files[EROFS_IMAGE].chunks[5]
    with (host.scratch / "objects" / stored.manifest.packs[chunk.pack].folder / "chunks").open("r+b") as pack:
        os.pwrite(pack.fileno(), bytes([read(pack, chunk.offset + 99, 1)[0] ^ 1]), chunk.offset + 99)

    for number in (4, 6):
        assert read(drive, number * CHUNK_BYTES, CHUNK_BYTES) == content[number * CHUNK_BYTES :][:CHUNK_BYTES]
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        read(drive, 5 * CHUNK_BYTES, 1)
    assert "a part of an image is lost" in capfd.readouterr().err


def test_an_outage_stalls_only_what_the_host_lacks_and_a_stalled_reader_can_be_killed(
    world, tmp_path, monkeypatch, capfd
):
    for name, value in (S3_CREDENTIALS | {"AWS_MAX_ATTEMPTS": "1", "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    with ExitStack() as cleanup:
        (tmp_path / "s3").mkdir()
        cleanup.callback((s3 := S3Server(tmp_path / "s3")).stop)
        pool = cleanup.enter_context(ThreadPoolExecutor(24))
        host = cleanup.enter_context(Host(world, tmp_path, **s3.new_bucket("lazy")))
        drive = host.open(host.release(host.layer(content := noise(32 * MIB))))
        assert read(drive, 0, 4096) == content[:4096]
        os.posix_fadvise(drive.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        with s3.stopped():
            stalled = [pool.submit(read, drive, number * MIB, 4096) for number in range(2, 22)]
            eventually(lambda: "reads of an image are waiting" in capfd.readouterr().err)
            assert read(drive, 0, 4096) == content[:4096]
            for flags in ([], ["iflag=direct"]):  # The kernel lets only the first kind go without an answer.
                reader = subprocess.Popen(
                    ["dd", f"if=/proc/{os.getpid()}/fd/{drive.fileno()}", "bs=1M", "skip=30", *flags]
                )
                eventually(lambda: Path(f"/proc/{reader.pid}/syscall").read_text().startswith("0 0x0 "))  # noqa: B023
                reader.kill()
                reader.wait(60)
            assert not any(future.done() for future in stalled)

        assert [future.result() for future in stalled] == [content[number * MIB :][:4096] for number in range(2, 22)]


def test_the_server_outlives_its_worker_until_its_last_reader_has_gone(host):
    release = host.release(host.layer(content := noise(2 * MIB)))
    drive = host.open(release)
    (old,) = host.servers()

    host.restart_worker()
    assert read(host.open(release), 0, 4096) == content[:4096]
    assert drive.readall() == content

    drive.close()
    eventually(lambda: old not in host.servers())
    assert len(host.servers()) == 1
    host.folder.clear()
    assert host.servers() == []
    assert str(host.folder.root) not in Path("/proc/self/mountinfo").read_text()


@pytest.mark.full
def test_the_next_worker_fetches_for_a_server_whose_network_went_with_its_container(world, tmp_path, s3, monkeypatch):
    for name, value in (S3_CREDENTIALS | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    with Host(world, tmp_path, **s3.new_bucket("stranded")) as host, Namespace() as without_a_way_out:
        with without_a_way_out.entered():
            host.drives._running_server()
        with host.cache.holding() as folders:
            drive = host.open(host.release(host.layer(content := noise(6 * MIB))))
        host.folder.new_machine().pin(folders)

        host.restart_worker()

        assert drive.readall() == content


def test_a_server_that_has_died_is_replaced(host):
    release = host.release(host.layer(content := noise(MIB)))
    host.open(release)
    host.folder.drive_servers.kill(60)

    assert host.open(release).readall() == content


def test_the_server_has_no_privileges_and_sees_none_of_the_farms_state(host):
    host.open(host.release(host.layer(noise(4096))))
    (pid,) = host.servers()
    status = dict(line.split(":\t") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    mounts = [line.split()[5] for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()]

    assert min(map(int, status["Uid"].split()[:3])) > 2_000_000_000
    assert (status["CapPrm"], status["NoNewPrivs"]) == ("0" * 16, "1")
    assert {options.split(",")[0] for options in mounts} == {"ro"}
    assert not any(Path(f"/proc/{pid}/root{path}").exists() for path in (host.folder.root, "/proc", "/etc/shadow"))


def test_what_was_fetched_counts_against_the_budget_and_goes_once_nothing_pins_it(host, monkeypatch):
    monkeypatch.setattr(cache, "_FRESH_S", 0)
    release = host.release(host.layer(content := noise(8 * MIB)))
    with host.cache.holding() as pinned:
        drive = host.open(release)
    assert host.cache.shrink_to(0, lambda: pinned).total_bytes < MIB
    drive.readall()
    assert host.cache.shrink_to(0, lambda: pinned).total_bytes >= 8 * MIB

    drive.close()
    assert host.cache.shrink_to(0, set).total_bytes == 0

    def has_let_go():
        with suppress(FileNotFoundError):
            return not any(EROFS_IMAGE in os.readlink(fd) for fd in Path(f"/proc/{host.servers()[0]}/fd").iterdir())

    eventually(has_let_go)
    assert host.open(release).readall() == content
