"""What sandboxes have used lately.

A host writes the latest samples of all its sandboxes with one command, and moves them to a stream by the dozen.

sf:metrics:ID:latest   string  the samples that are not yet in the stream
sf:metrics:ID          stream  the earlier ones; it expires an hour after its last entry

An entry has one sample without its time, which is that of the entry, and in `batch` perhaps all that it stands for.
"""

from collections.abc import Collection, Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from sandfarm_core.redis.database import Database

SAMPLES_KEPT = 720
KEPT_S = 3600
_BATCH = 12


class Usage(Struct, frozen=True, kw_only=True, array_like=True):
    """None stands for what only the agent knows, when it did not say."""

    version: Literal[1] = 1
    cpus: int
    cpu_percent: float  # of all of its CPUs, since the sample before
    memory_total_bytes: int
    memory_used_bytes: int | None
    memory_cache_bytes: int | None
    disk_total_bytes: int
    disk_used_bytes: int | None


class Sample(Struct, frozen=True, array_like=True):
    sampled_at: int
    usage: Usage


_decode = msgspec.msgpack.Decoder(list[Sample]).decode


class UsageLog:
    def __init__(self, database: Database) -> None:
        self._redis = database.redis

    def between(
        self, sandbox_id: str, start_ms: int | None = None, end_ms: int | None = None, limit: int = SAMPLES_KEPT
    ) -> list[Sample]:
        """Newest first. Both ends are included."""
        reads = self._redis.pipeline().get(_latest_key(sandbox_id))
        latest, entries = reads.xrevrange(_key(sandbox_id), count=limit if end_ms is None else None).execute()
        samples = _decode(latest) if latest else []
        for entry_id, fields in entries:
            only = Sample(int(entry_id.partition(b"-")[0]), msgspec.json.decode(fields[b""], type=Usage))
            samples += _decode(fields[b"batch"]) if b"batch" in fields else [only]
        kept = sorted(set(samples), key=lambda sample: -sample.sampled_at)[:SAMPLES_KEPT]
        last_ms = float("inf") if end_ms is None else end_ms
        return [sample for sample in kept if (start_ms or 0) <= sample.sampled_at <= last_ms][:limit]


class UsageWriter:
    """For one host. A write that fails loses only its own samples."""

    def __init__(self, database: Database, interval_s: float) -> None:
        self._redis = database.redis
        self._span_ms = round(SAMPLES_KEPT * interval_s * 1000)
        self._latest: dict[str, list[Sample]] = {}

    def write(self, new: Mapping[str, list[Sample]], present: Collection[str]) -> None:
        """`present` are the sandboxes that are still on this host."""
        unknown = [sandbox_id for sandbox_id in new if sandbox_id not in self._latest]
        for sandbox_id, text in zip(
            unknown, self._redis.mget(map(_latest_key, unknown)) if unknown else [], strict=True
        ):
            self._latest[sandbox_id] = _decode(text) if text else []  # what an earlier worker left
        latest = self._latest | {sandbox_id: self._latest[sandbox_id] + more for sandbox_id, more in new.items()}
        moved = [each for each, samples in latest.items() if len(samples) >= _BATCH or each not in present]
        writes = self._redis.pipeline(transaction=False)
        for sandbox_id in moved:
            if samples := latest[sandbox_id]:
                fields = {"": msgspec.json.encode(samples[-1].usage), "batch": msgspec.msgpack.encode(samples)}
                oldest = max(0, samples[-1].sampled_at - self._span_ms)
                writes.xadd(_key(sandbox_id), fields, minid=oldest, approximate=False).expire(_key(sandbox_id), KEPT_S)
            latest[sandbox_id] = []
        if texts := {_latest_key(each): msgspec.msgpack.encode(latest[each]) for each in new if each in present}:
            writes.mset(texts)
        if gone := [_latest_key(each) for each in moved if each not in present]:
            writes.delete(*gone)
        writes.execute()
        self._latest = {sandbox_id: samples for sandbox_id, samples in latest.items() if sandbox_id in present}


def _latest_key(sandbox_id: str) -> str:
    return f"{_key(sandbox_id)}:latest"


def _key(sandbox_id: str) -> str:
    return f"sf:metrics:{sandbox_id}"
