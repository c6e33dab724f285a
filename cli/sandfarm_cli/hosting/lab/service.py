"""`sandfarm serve worker --backend lab`: boots the emulated host, whose worker joins the farm like any other."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from sandfarm_cli.hosting.lab import image, qemu
from sandfarm_cli.hosting.lab.firecracker import firecracker_folder
from sandfarm_core.errors import HostError, SetupError
from sandfarm_core.records import BASE_TEMPLATE
from sandfarm_core.settings import PREFIX, Settings, split_address, variable
from sandfarm_core.storage.objects import open_object_store
from sandfarm_core.store import Store
from sandfarm_workers.host import linux
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.host.programs import run
from sandfarm_workers.images import debian
from sandfarm_workers.machines import kernel
from sandfarm_workers.machines.backends import preflight
from sandfarm_workers.machines.tools import tools_recipe
from sandfarm_workers.storage.artifacts import Artifacts
from sandfarm_workers.storage.chunk_store import ChunkStore
from sandfarm_workers.templates.builtin.recipes import built_in_recipes
from sandfarm_workers.templates.updates import edition_at_start

log = structlog.get_logger()

_DISK_MIB = 32768
# Addresses on QEMU's own emulated network.
_REDIS, _S3 = ("10.0.2.100", 6379), ("10.0.2.101", 9000)


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. The lab's disk and its sandboxes end with it."""
    settings.require("redis_url", "object_store", "public_key", "secrets_key")
    preflight.require([preflight.root_check()])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    services, environment = _connections(settings)
    shares_objects = _S3 not in services
    host, folder = HostFolder(settings), settings.state_path / "lab"
    with host.exclusive_use(), ExitStack() as cleanup:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        cleanup.callback(shutil.rmtree, folder)
        _assemble(settings, Cache(host.cache), folder, environment)
        log.info("booting the lab")
        if shares_objects:
            file_server = _start(qemu.virtiofsd_argv(Path(settings.object_store)), folder, cleanup)
            while not (folder / qemu.FILES_SOCKET).exists() and file_server.poll() is None:
                time.sleep(0.02)
        has_way_out = bool(settings.egress_resolvers or settings.egress_proxy)
        argv = qemu.qemu_argv(split_address(settings.gateway_listen), services, shares_objects, has_way_out)
        _start(argv, folder, cleanup).wait()
    raise HostError("the lab stopped; its console is above")


def _assemble(settings: Settings, cache: Cache, folder: Path, environment: dict[str, str]) -> None:
    artifacts, mirror = Artifacts(ChunkStore(open_object_store(settings), cache), log.info), settings.debian_mirror
    # The lab cannot download packages, so what it would build is built out here.
    edition = edition_at_start(Store(settings))
    kernel_recipe, templates = kernel.kernel_recipe(mirror).of_edition(edition), built_in_recipes(mirror, edition)
    guest_kernel = artifacts.get(kernel_recipe) if settings.lab_backend == "firecracker" else None
    if unknown := sorted(set(settings.lab_templates) - templates.keys()):
        raise SetupError(f"{variable('lab_templates')} names {unknown[0]!r}, which is no built-in template")
    artifacts.stored(tools_recipe(artifacts, mirror, guest_kernel, edition))
    for name in (BASE_TEMPLATE, *settings.lab_templates):
        artifacts.stored(templates[name])
    system = artifacts.get(image.system_recipe(mirror)).folder
    for name, source in {qemu.SYSTEM: debian.IMAGE, qemu.KERNEL: image.BOOT_IMAGE, qemu.INITRD: kernel.INITRD}.items():
        (folder / name).symlink_to(system / source)
    with cache.scratch() as scratch:
        image.make_code_drive(folder / qemu.CODE, scratch, firecracker_folder(settings, cache), environment)
    run("mkfs.xfs", "-q", "-m", "reflink=1", "-d", f"file,name={qemu.DISK},size={_DISK_MIB}m", cwd=folder)


def _connections(settings: Settings) -> tuple[dict[qemu.Address, qemu.Address], dict[str, str]]:
    """Return the services that the lab may reach, and the environment of its worker."""
    services: dict[qemu.Address, qemu.Address] = {}

    def forward(url: str, scheme: str, default_port: int, inner: qemu.Address) -> str:
        parts = urlsplit(url)
        if parts.scheme != scheme or not parts.hostname:
            raise SetupError("the lab needs a redis:// URL, and a folder or an http:// SANDFARM_S3_ENDPOINT")
        services[inner] = (parts.hostname, parts.port or default_port)
        credentials, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{credentials}{at}{inner[0]}:{inner[1]}").geturl()

    inside = {
        "backend": settings.lab_backend,
        "redis_url": forward(settings.redis_url, "redis", 6379, _REDIS),
        "state_dir": image.STATE,
        "firecracker_dir": image.FIRECRACKER,
        "gateway_listen": f"0.0.0.0:{qemu.GATEWAY_PORT}",
        "gateway_address": settings.gateway_address or settings.gateway_listen,
    }
    if settings.object_store.startswith("/"):
        inside["object_store"] = image.SHARED_OBJECTS
    else:
        inside["s3_endpoint"] = forward(settings.s3_endpoint, "http", 80, _S3)
    defaults = {variable("time_scale"): "10", variable("pool_size"): "1", "AWS_EC2_METADATA_DISABLED": "true"}
    given = {name: value for name, value in os.environ.items() if name.startswith((PREFIX, "AWS_"))}
    given.pop("AWS_CA_BUNDLE", None)  # a path out here
    return services, defaults | given | {variable(name): value for name, value in inside.items()}


def _start(argv: list[str], folder: Path, cleanup: ExitStack) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(
        argv,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        preexec_fn=lambda: linux.signal_when_parent_ends(signal.SIGKILL),
    )
    cleanup.callback(process.wait)
    cleanup.callback(process.terminate)
    return process
