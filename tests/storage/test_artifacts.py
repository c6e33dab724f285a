"""Artifacts through both object stores: a folder, and a real S3 server."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import urllib3

from sandfarm_core.errors import HostError
from sandfarm_core.settings import Settings
from sandfarm_core.storage.objects import MissingObject, open_object_store
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.storage.artifacts import Artifacts, Recipe
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.support.services import refusal


@pytest.fixture
def new_host(objects, tmp_path):
    return lambda: Artifacts(ChunkStore(objects, Cache(tmp_path / os.urandom(4).hex())), lambda _: None)


def recipe_of(content, while_building=lambda: None):
    def build(result, _scratch):
        while_building()
        (result / "file").write_bytes(content)

    return Recipe("things", "a thing", {"revision": 1}, build)


def test_what_one_host_builds_the_others_fetch(new_host):
    content = random.Random(0).randbytes(17 << 20)  # more than a pack
    built = new_host().get(recipe_of(content))

    fetched = new_host().get(recipe_of(b"", lambda: pytest.fail("built twice")))

    assert (fetched.folder / "file").read_bytes() == content
    assert fetched.digest == built.digest


def test_of_two_hosts_that_build_at_once_the_first_to_publish_wins(new_host, objects):
    slower = new_host().get(recipe_of(b"slower", lambda: new_host().get(recipe_of(b"quicker"))))

    assert (slower.folder / "file").read_bytes() == b"quicker"
    assert sum(key.endswith("/chunks") for key in objects.keys("artifacts")) == 1


def test_the_manifest_is_written_last(new_host, objects, monkeypatch):
    def fail(*_):
        raise HostError("the upload failed")

    monkeypatch.setattr(objects, "create", fail)
    with pytest.raises(HostError, match="upload failed"):
        new_host().get(recipe_of(b"content"))

    with pytest.raises(MissingObject, match="manifest"):
        new_host().get(recipe_of(b"content").key)


def test_a_corrupt_pack_is_named_and_never_cached(new_host, objects, tmp_path):
    recipe = recipe_of(b"content")
    pack = f"{new_host().stored(recipe).needs[0]}/chunks"
    (tmp_path / "good").write_bytes(good := b"".join(objects.read(pack)))
    (tmp_path / "bad").write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    host = new_host()

    objects.upload(pack, tmp_path / "bad")
    with pytest.raises(HostError, match=f"{pack} is corrupt"):
        host.get(recipe)
    objects.upload(pack, tmp_path / "good")

    assert (host.get(recipe).folder / "file").read_bytes() == b"content"


@pytest.mark.parametrize("change", [{"version": 3}, {"needs": ["packs/../escape"]}])
def test_a_manifest_that_cannot_be_trusted_is_refused(new_host, objects, change):
    envelope = {"version": 2, "space": "_built-in", "needs": [], "sealed": b""} | change
    objects.create("artifacts/things/x/manifest", msgspec.msgpack.encode(envelope))

    with pytest.raises(HostError, match="or from a newer"):
        new_host().get("things/x")


def test_a_missing_bucket_is_not_mistaken_for_a_missing_object(s3, s3_credentials):
    store = open_object_store(Settings(object_store="s3://no-such-bucket", s3_endpoint=s3.endpoint))

    with pytest.raises(HostError, match=r"s3://no-such-bucket/key.*NoSuchBucket"):
        list(store.read("key"))


def answer_conflicts(bucket, count):
    """As AWS does while another conditional write of the key is in flight."""
    left = list(range(count))

    def answer(request, **_):
        if left:
            left.pop()
            return refusal(request, 409, "ConditionalRequestConflict")
        return None

    bucket._client.meta.events.register("before-send.s3.PutObject", answer)


def test_a_create_that_meets_another_in_flight_is_repeated(bucket):
    answer_conflicts(bucket, 1)
    assert bucket.create("key", b"first")

    answer_conflicts(bucket, 1)
    assert not bucket.create("key", b"second")

    answer_conflicts(bucket, 100)
    with pytest.raises(HostError, match="ConditionalRequestConflict"):
        bucket.create("other", b"")


def test_a_create_whose_reply_was_lost_does_not_lose_to_itself(bucket):
    bucket._client.meta.events.register("needs-retry.s3.PutObject", lambda attempts, **_: 0 if attempts == 1 else None)

    assert bucket.create("key", b"first")
    assert not bucket.create("key", b"second")
    assert b"".join(bucket.read("key")) == b"first"


def test_a_tls_failure_within_a_body_is_a_failure_of_the_store(bucket, monkeypatch):
    def fail(*_):
        raise urllib3.exceptions.SSLError("bad record mac")

    bucket.create("key", b"data")
    monkeypatch.setattr(urllib3.HTTPResponse, "read", fail)

    with pytest.raises(HostError, match="bad record mac"):
        list(bucket.read("key"))


def test_of_many_creates_at_once_one_succeeds(objects):
    with ThreadPoolExecutor(8) as pool:
        for key in map(str, range(5)):
            stored = list(pool.map(objects.create, [key] * 8, [b"%d" % number for number in range(8)]))

            assert stored.count(True) == 1
            assert b"".join(objects.read(key)) == b"%d" % stored.index(True)


def test_any_part_of_a_large_upload_can_be_read(objects, tmp_path):
    (tmp_path / "file").write_bytes(content := random.Random(0).randbytes(9 << 20))  # S3 gets it in two parts.
    objects.upload(key := "folder/a +%2F=é", tmp_path / "file")

    for offset, size in ((0, 1), (5, 0), ((8 << 20) - 3, 6), (len(content) - 2, 10), (len(content) - 2, None)):
        assert b"".join(objects.read(key, offset, size)) == content[offset:][:size]
    assert list(objects.keys("folder")) == [key]
    objects.delete(key)
    objects.delete(key)
    assert list(objects.keys("folder")) == []


def test_a_folder_of_several_pages_is_listed_and_removed_whole(bucket):
    bucket._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    keys = [f"folder/{number}" for number in range(5)]
    for key in [*keys, "folder-2/kept"]:
        bucket.create(key, b"")

    assert list(bucket.keys("folder")) == keys
    bucket.delete_folder("folder")
    assert (list(bucket.keys("folder")), list(bucket.keys("folder-2"))) == ([], ["folder-2/kept"])


def test_a_cache_can_drop_what_has_gone_unused(tmp_path):
    cache = Cache(tmp_path)
    for name in ("used", "unused"):
        os.utime(cache.folder(f"kind/{name}", lambda _: None), (0, 0))
    cache.folder("kind/used", lambda _: pytest.fail("filled twice"))

    cache.discard_unused("kind", for_s=60)

    assert os.listdir(tmp_path / "kind") == ["used"]


def test_a_host_gives_the_store_what_is_built_in_and_only_in_its_cache(new_host, objects):
    host, recipe = new_host(), recipe_of(b"content")
    objects.delete_folder(host.stored(recipe).folder)

    host.stored(recipe)

    assert (new_host().get(recipe.key).folder / "file").read_bytes() == b"content"
