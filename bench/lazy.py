"""What the first start of a large image fetches on a Firecracker host, and how fast its drive is read afterwards."""

import argparse
import os
import random
import time
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any
from unittest import mock

import zstandard
from msgspec.structs import replace

from bench.bucket_farm import bucket_farm
from bench.farm import OBJECTS
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import InvalidTrial, require_output, take_turns
from sandfarm_cli.hosting.lab.image import system_recipe
from sandfarm_core.storage.objects import FolderStore, open_object_store
from sandfarm_workers.host import linux, loop_devices
from sandfarm_workers.host.cache import SPARSE, Cache
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.host.programs import run as run_program
from sandfarm_workers.images import debian
from sandfarm_workers.images.layers import layers_of
from sandfarm_workers.machines.kernel import kernel_recipe
from sandfarm_workers.machines.lazy.drives import ReleaseDrives
from sandfarm_workers.machines.tools import interpreter_recipe
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import base_recipe
from tests.support.fleet import machine_of
from tests.support.registry import Registry, tar_of
from tests.support.services import S3_CREDENTIALS

_IMAGE_BYTES, _FILE_BYTES, _FILES_IN_A_LAYER = 10**9, 4 << 20, 50
_READ_BYTES, _BLOCK_BYTES = 256 << 20, 128 << 10  # the latter as a guest asks for them
_MIB = 1 << 20


def _layers(scratch: Path) -> list[bytes]:
    """Debian with Python, which shares nothing with what a host has of `base`, under files that do not compress."""
    base = Artifacts(ChunkStore(FolderStore(OBJECTS), Cache(scratch / "cache")), lambda _: None).get(base_recipe(""))
    debian.unpack_image(base.folder / debian.IMAGE, scratch / "root")
    layers, chance = [run_program("tar", "--create", "--directory", scratch / "root", ".")], random.Random(0)
    while (lacking := _IMAGE_BYTES - sum(map(len, layers))) > 0:
        count = min(_FILES_IN_A_LAYER, lacking // _FILE_BYTES + 1)
        layers.append(tar_of({f"opt/{len(layers)}/{name}": chance.randbytes(_FILE_BYTES) for name in range(count)}))
    return layers


def _first_start(fleet: Any, image_bytes: int) -> tuple[Figure, str]:
    lab = fleet.add_worker("emulated", "lab", host_memory_mib=3072)
    received = partial(lab.shell, "cat /sys/class/net/eth0/statistics/rx_bytes")
    before, log_size, started = int(received()), len(lab.output()), time.perf_counter()
    with fleet.client.create("large", isolation="microvm") as sandbox:
        require_output(sandbox.run(["python3", "-c", "print(1)"]).stdout, "1\n")
        seconds, fetched = time.perf_counter() - started, int(received()) - before
        jail = lab.shell(f"ls {machine_of(lab, sandbox)}/firecracker/*/root").split()
    if "memory" not in jail or "vmlinux" in jail or "building" in lab.output()[log_size:]:
        raise InvalidTrial("a kernel was booted")
    kept_mib = lab.shell(f"du -sm {lab.host_root}/cache/{SPARSE}").split()[0]
    lab.stop()
    measured = Series("Lab: received for a first `print(1)` in a new image", Unit.MIB, [fetched / _MIB])
    details = (
        f"The image has {image_bytes / _MIB:.0f} MiB, of which the host keeps {kept_mib} MiB. The first output took "
        f"{seconds:.0f} s in the lab. No kernel booted: the microVM's jail had none, and no snapshot was made."
    )
    return Figure(measured, Series("the image", Unit.MIB, [image_bytes / _MIB]), Target(must=0.1)), details


def _rate(file: FileIO, forgotten: list[FileIO]) -> float:
    for each in forgotten:
        os.posix_fadvise(each.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    block, started = bytearray(_BLOCK_BYTES), time.perf_counter()
    size = sum(os.preadv(file.fileno(), [block], offset) for offset in range(0, _READ_BYTES, _BLOCK_BYTES))
    return size / 1e6 / (time.perf_counter() - started)


def _time_reading_files(image: Path, kind: str, folder: Path) -> float:
    """In a new mount, so that only the image is cached, as for a guest that has just started."""
    script = 'mount -t "$1" -o ro "$2" "$3" && tar --create --directory "$3" usr | wc -c'
    with loop_devices.attached(image, "rb") as device:
        started = time.perf_counter()
        size = int(run_program("unshare", "--mount", "sh", "-ec", script, "sh", kind, device, folder))
    if size < 100 * _MIB:
        raise InvalidTrial(f"only {size} bytes were read")
    return time.perf_counter() - started


def _cached_reads(fleet: Any, release: str, rounds: int) -> list[Figure]:
    """On this machine, as Firecracker reads a drive. The emulator would drown any difference."""
    settings = replace(fleet.settings, state_dir=str(fleet.folder / "reader"))
    host, target, opened = HostFolder(settings), fleet.folder / "drive", list[FileIO]()
    with mock.patch.dict(os.environ, S3_CREDENTIALS), host.exclusive_use(), ExitStack() as cleanup:
        cleanup.callback(host.clear)
        chunks = ChunkStore(open_object_store(settings), Cache(host.cache), fleet.store, settings.secrets_key)
        show = ReleaseDrives(settings, host, Artifacts(chunks, lambda _: None)).open(release).content
        assert callable(show)

        def enter() -> None:
            show(target)
            opened.append(cleanup.enter_context(FileIO(target)))

        target.touch()
        linux.in_disposable_thread(enter)
        served, plain = opened[0], cleanup.enter_context(FileIO(fleet.folder / "copy", "w+"))
        while plain.tell() < _READ_BYTES:
            plain.write(served.read(_BLOCK_BYTES))
        os.sync()
        sparse = [cleanup.enter_context(FileIO(path)) for path in (host.cache / SPARSE).glob("*/*")]
        from_disk = take_turns([partial(_rate, served, [served, *sparse]), partial(_rate, plain, [plain])], 3)
        from_memory = take_turns([partial(_rate, served, []), partial(_rate, plain, [])], rounds)
        (folder := fleet.folder / "mounted").mkdir()
        whole = Artifacts(chunks, lambda _: None).get(base_recipe("")).folder / debian.IMAGE
        images = {"erofs": Path(f"/proc/self/fd/{served.fileno()}"), "squashfs": whole}
        now, before = take_turns([partial(_time_reading_files, images[kind], kind, folder) for kind in images], 7)
    files = Series("Reading all of /usr from a cached drive", Unit.SECONDS, now)
    return [Figure(files, Series("from one squashfs file", Unit.SECONDS, before), Target(must=1.1))] + [
        Figure(
            Series(f"A drive's fetched parts, read from the host's {place}", Unit.MB_PER_SECOND, rates[0]),
            Series("a plain file", Unit.MB_PER_SECOND, rates[1]),
        )
        for place, rates in (("memory", from_memory), ("disk", from_disk))
    ]


def run(options: argparse.Namespace) -> Result:
    recipes = [make("") for make in (interpreter_recipe, base_recipe, kernel_recipe, system_recipe)]
    (scratch := options.workspace / "lazy").mkdir()
    with ExitStack() as cleanup:
        cleanup.callback((registry := Registry(scratch)).stop)
        image = registry.push("large:1", *_layers(scratch), compress=partial(zstandard.compress, level=1))
        settings = {"insecure_registries": registry.address, "pool_size": 0, "host_timeout_s": 300}
        fleet = cleanup.enter_context(bucket_farm(options.workspace, recipes, **settings))
        builder = fleet.add_worker("plain")
        release = fleet.client.templates.build("large", dockerfile=f"FROM {image}").release
        builder.stop()
        with mock.patch.dict(os.environ, S3_CREDENTIALS):
            objects = open_object_store(fleet.settings)
        chunks = ChunkStore(objects, Cache(scratch / "cache"), fleet.store, fleet.settings.secrets_key)
        image_bytes = sum(layer.size for layer in layers_of(Artifacts(chunks, lambda _: None), release))
        first_start, details = _first_start(fleet, image_bytes)
        return Result([first_start, *_cached_reads(fleet, release, options.trials or 15)], details)
