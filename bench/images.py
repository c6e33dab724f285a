"""Images that share a base of 200 MB and add 1 MB each, from a real registry into a real S3 server, beside Docker."""

import argparse
import gzip
import os
import random
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from bench.bucket_farm import store_with
from bench.docker import Docker, fetch_engine
from bench.farm import host_folder, running_farm
from bench.figures import Figure, Result, Series, Target, Unit
from bench.shared_registry import registry_for_two
from bench.trials import require_output
from sandfarm import Client
from sandfarm_workers.host.programs import run as run_program
from sandfarm_workers.machines.tools import interpreter_recipe
from sandfarm_workers.templates.builtin.recipes import base_recipe
from tests.support.registry import Registry, busybox_layer, folder, tar_of
from tests.support.services import S3_CREDENTIALS, S3Server

_MB, _MIB = 10**6, 1 << 20
_BASE_FILES, _BASE_FILE_BYTES = 4000, 50_000
_BUCKET = "images"
_COMMAND = ["/bin/cat", "/task/name"]
_SETTLE_S = 1.0  # for the farm to refill its warm pool, and for Docker to clean up


def run(options: argparse.Namespace) -> Result:
    fetch_engine()
    work = options.workspace / "images"
    for name in ("registry", "s3"):
        (work / name).mkdir(parents=True)
    built_in = store_with(work, [interpreter_recipe(""), base_recipe("")])  # The farm will have no mirror.
    with ExitStack() as stack:
        registry, theirs = stack.enter_context(registry_for_two(work / "registry"))
        stack.callback((s3 := S3Server(work / "s3")).stop)
        bucket = s3.new_bucket(_BUCKET, copy_of=built_in)
        settings = {f"SANDFARM_{name.upper()}": value for name, value in bucket.items()} | S3_CREDENTIALS
        settings["SANDFARM_INSECURE_REGISTRIES"] = registry.address
        docker = stack.enter_context(Docker(work / "docker", theirs, "--insecure-registry", registry.address))
        client = stack.enter_context(running_farm(work / "farm", options.backend, settings))
        rows = []
        for number, image in enumerate(_push(registry, 1 + (options.trials or 50))):
            os.sync()  # Neither is to wait for what the other wrote.
            before = _totals(registry, s3, work / "farm")
            seconds = _time_first_output(client, image, f"task {number}\n")
            time.sleep(_SETTLE_S)
            growth = [
                (now - earlier) / _MIB
                for earlier, now in zip(before, _totals(registry, s3, work / "farm"), strict=True)
            ]
            os.sync()
            rows.append((seconds, docker.time_first_output(image, _COMMAND, b"task %d\n" % number), *growth))
            time.sleep(_SETTLE_S)
    return _result(rows)


def _push(registry: Registry, count: int) -> list[str]:
    """Like those that Docker makes, the layers name their folders. The base's files shrink to half when compressed."""
    noise = random.Random(0)
    files: dict[str, object] = {"data": folder()} | {f"data/{number}": folder() for number in range(100)}
    files |= {f"data/{n % 100}/{n}": noise.randbytes(_BASE_FILE_BYTES // 2).hex() for n in range(_BASE_FILES)}
    base, compress = tar_of(files), cache(lambda layer: gzip.compress(layer, 1))
    tasks = ({"task": folder(), "task/name": f"task {n}\n", "task/data": noise.randbytes(_MB)} for n in range(count))
    return [
        registry.push(f"tasks:{number}", busybox_layer(), base, tar_of(task), compress=compress, WorkingDir="/task")
        for number, task in enumerate(tasks)
    ]


def _time_first_output(client: Client, image: str, expected: str) -> float:
    started = time.perf_counter()
    with client.create(image=image) as sandbox:
        output = sandbox.run(_COMMAND).stdout
        elapsed = time.perf_counter() - started
    require_output(output, expected)
    return elapsed


def _totals(registry: Registry, s3: S3Server, farm: Path) -> tuple[int, int, int]:
    """The bytes that the registry has sent, that the bucket holds, and that the host has besides its machines."""
    sent = sum(size for _, size in registry.blobs_sent())
    pages = s3.client.get_paginator("list_objects_v2").paginate(Bucket=_BUCKET)
    stored = sum(item["Size"] for page in pages for item in page.get("Contents", []))
    return sent, stored, int(run_program("du", "-sB1", "--exclude=machines", host_folder(farm).root).split()[0])


def _result(rows: list[tuple[float, ...]]) -> Result:
    first, (ours, dockers, *sizes) = rows[0], zip(*rows[1:], strict=True)
    time_taken = Series("A new image on a known base, to first output", Unit.SECONDS, ours)
    figures, misses = [Figure(time_taken, Series("`docker run`", Unit.SECONDS, dockers), Target(must=2))], []
    bounds_mb = {"Pulled for it": 1.1, "Added to the store": 3, "Added to the host": 5}
    for (name, bound_mb), values in zip(bounds_mb.items(), sizes, strict=True):
        bound = round(bound_mb * _MB / _MIB, 2)
        figures.append(Figure(Series(name, Unit.MIB, values), target=Target(must=bound, absolute=True)))
        if max(values) > bound:
            misses.append(f"{name}: one image took {max(values):.2f} MiB, where each may take {bound}.")
    details = (
        "The first image, with its base, took {:.1f} s, and {:.1f} s with Docker. It pulled {:.0f} MiB, "
        "and added {:.0f} MiB to the store and {:.0f} MiB to the host.".format(*first)
    )
    return Result(figures, details, misses)
