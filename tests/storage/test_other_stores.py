"""What stores other than AWS's do differently. A real server answers, and its client's hooks imitate the difference."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandfarm_core.errors import HostError
from sandfarm_core.sealing import generate_secrets_key
from sandfarm_core.storage.objects import StoreUnreachable
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.storage.artifacts import Artifacts, Recipe
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.support.services import refusal

HOSTS, SECRETS_KEY = 3, generate_secrets_key()


def ignore_header(bucket, call, header):
    def drop(request, **_):
        del request.headers[header]

    bucket._client.meta.events.register(f"before-sign.s3.{call}", drop)


def ignore_conditions(bucket):
    """As Google Cloud Storage does."""
    ignore_header(bucket, "PutObject", "If-None-Match")


def refuse_conditions(bucket):
    """As Backblaze B2 does."""

    def answer(request, **_):
        return refusal(request, 501, "NotImplemented") if "If-None-Match" in request.headers else None

    bucket._client.meta.events.register("before-send.s3.PutObject", answer)


@pytest.mark.parametrize("space", [{}, {"space": "project", "kind": "layers"}], ids=["built in", "a user's"])
@pytest.mark.parametrize("difference", [ignore_conditions, refuse_conditions])
def test_hosts_that_build_at_once_agree_without_conditional_writes(world, bucket, tmp_path, difference, space):
    difference(bucket)
    all_built, all_publishing = threading.Barrier(HOSTS), threading.Barrier(HOSTS)

    def wait_for_the_others(request, **_):
        if request.url.endswith("/manifest"):
            with suppress(threading.BrokenBarrierError):
                all_publishing.wait(0.2)

    def get(name):
        def build(result, _scratch):
            all_built.wait(60)
            (result / "file").write_text(name)

        host = Artifacts(ChunkStore(bucket, Cache(tmp_path / name), world.store, SECRETS_KEY), lambda _: None)
        recipe = Recipe(**{"kind": "things", **space}, title="a thing", inputs={}, build=build)
        return (host.get(recipe).folder / "file").read_text()

    bucket._client.meta.events.register("before-send.s3.PutObject", wait_for_the_others)
    with ThreadPoolExecutor(HOSTS) as pool:
        copies = set(pool.map(get, "abc"))

    assert copies == {get("latecomer")}
    assert world.redis.keys("sf:publishing:*") == []


@pytest.mark.parametrize("difference", [ignore_conditions, refuse_conditions])
def test_a_save_is_not_replaced_by_a_later_one_of_its_name(world, bucket, tmp_path, difference):
    difference(bucket)
    host, came_first = ChunkStore(bucket, Cache(tmp_path / "cache"), world.store, SECRETS_KEY), []

    for text in ("first", "second"):
        (tmp_path / text).write_text(text)
        came_first.append(host.write("saved/x", "project", {"disk": tmp_path / text})[1])

    host.find("saved/x").extract("disk", tmp_path / "copy")
    assert (came_first, (tmp_path / "copy").read_text()) == ([True, False], "first")


def test_a_host_that_has_stalled_past_its_claim_publishes_nothing(world, bucket, tmp_path):
    ignore_conditions(bucket)
    (tmp_path / "file").write_text("stalled")

    def expire_the_claim(**_):
        world.redis.delete("sf:publishing:artifacts/things/x")

    bucket._client.meta.events.register("before-send.s3.GetObject", expire_the_claim)
    host = ChunkStore(bucket, Cache(tmp_path / "cache"), world.store, SECRETS_KEY)
    with pytest.raises(HostError, match="claim"):
        host.write("artifacts/things/x", "_built-in", {"file": tmp_path / "file"})

    assert host.find("artifacts/things/x") is None


def test_a_store_that_ignores_ranges_is_named_and_its_bytes_are_not_used(bucket):
    bucket.create("key", b"0123456789")
    ignore_header(bucket, "GetObject", "Range")

    for offset, size in ((2, 3), (0, 3), (2, None)):
        with pytest.raises(HostError, match="ignores the header Range"):
            next(bucket.read("key", offset, size))
    assert b"".join(bucket.read("key", 0, 10)) == b"0123456789"


def test_a_listing_that_cannot_be_continued_does_not_pass_for_whole(bucket):
    for key in ("folder/a", "folder/b"):
        bucket.create(key, b"")
    events = bucket._client.meta.events
    events.register("provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=1))
    events.register("after-call.s3.ListObjectsV2", lambda parsed, **_: parsed.pop("NextContinuationToken"))

    with pytest.raises(HostError, match="cannot be continued"):
        list(bucket.keys("folder"))


def test_what_is_gone_already_counts_as_deleted(bucket):
    bucket.create("folder/key", b"")
    asked = []

    def answer(request, **_):
        asked.append(request.url)
        return refusal(request, 404, "NoSuchKey")

    bucket._client.meta.events.register("before-send.s3.DeleteObject", answer)
    bucket.delete_folder("folder")

    assert len(asked) == 1


@pytest.mark.parametrize(("status", "code", "may_pass"), [(429, "TooMany", True), (501, "NotImplemented", False)])
def test_only_a_refusal_that_may_pass_is_an_outage(bucket, status, code, may_pass):
    bucket._client.meta.events.register("before-send.s3.GetObject", lambda request, **_: refusal(request, status, code))

    with pytest.raises(HostError, match=code) as failure:
        next(bucket.read("key"))

    assert isinstance(failure.value, StoreUnreachable) == may_pass
