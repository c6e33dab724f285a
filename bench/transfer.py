"""Bytes into and out of a sandbox, beside the same bytes through a pipe to a local `cat`."""

import argparse
import base64
import random
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from bench.farm import running_farm, wait_for_full_pool
from bench.figures import Figure, Result, Series, Target, Unit
from bench.trials import InvalidTrial, Trial, require_output, take_turns
from sandfarm import Sandbox

_SIZE = 100_000_000
_BLOCK = 256 << 10
_TARGET = Target(must=100, aim=400, absolute=True)


def _rate(move: Callable[[], object]) -> float:
    started = time.perf_counter()
    move()
    return _SIZE / 1e6 / (time.perf_counter() - started)


def _reading_rate(read: Callable[[], Iterable[bytes]], expected: bytes) -> float:
    def compare() -> None:
        offset = 0
        for block in read():
            if not expected.startswith(block, offset):
                raise InvalidTrial(f"the bytes after {offset} are wrong")
            offset += len(block)
        require_output(offset, len(expected))

    return _rate(compare)


def _local_output(file: Path) -> Iterator[bytes]:
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdout
        yield from iter(partial(cat.stdout.read, _BLOCK), b"")


def _local_writing_rate(file: Path, data: bytes) -> float:
    file.unlink(missing_ok=True)
    with file.open("wb") as target, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=target) as cat:

        def write() -> None:
            assert cat.stdin
            cat.stdin.write(data)
            cat.stdin.close()
            cat.wait()

        return _rate(write)


def _output(sandbox: Sandbox, path: str) -> Iterator[bytes]:
    with sandbox.start(["cat", path]) as command:
        for output in command:
            yield output.data
        require_output(command.wait().exit_code, 0)


def _upload_rate(sandbox: Sandbox, path: str, data: bytes) -> float:
    sandbox.files.remove(path, missing_ok=True)  # so that the download which follows checks this upload
    return _rate(lambda: sandbox.files.write(path, data))


def run(options: argparse.Namespace) -> Result:
    noise, local = random.Random(0).randbytes(_SIZE), options.workspace / "transfer"
    text = base64.encodebytes(noise)[:_SIZE]
    with running_farm(options.farm, options.backend) as client, client.create("base", lifetime=3600) as sandbox:
        sandbox.files.write("text", text)
        wait_for_full_pool(client)
        trials: list[Trial] = [
            lambda: _local_writing_rate(local, noise),
            lambda: _upload_rate(sandbox, "noise", noise),
            lambda: _reading_rate(lambda: _local_output(local), noise),
            lambda: _reading_rate(lambda: sandbox.files.stream("noise"), noise),
            lambda: _reading_rate(lambda: _output(sandbox, "text"), text),
        ]
        written, uploads, read, downloads, outputs = take_turns(trials, options.trials or 7)
    local.unlink()
    to_cat = Series("a pipe to a local `cat`", Unit.MB_PER_SECOND, written)
    from_cat = Series("a pipe from a local `cat`", Unit.MB_PER_SECOND, read)
    return Result(
        [
            Figure(Series("Command output", Unit.MB_PER_SECOND, outputs), from_cat, _TARGET),
            Figure(Series("File upload", Unit.MB_PER_SECOND, uploads), to_cat, _TARGET),
            Figure(Series("File download", Unit.MB_PER_SECOND, downloads), from_cat, _TARGET),
        ]
    )
