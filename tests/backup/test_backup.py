"""Backups of a farm that changes meanwhile, and damaged ones."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from sandfarm_core.backup import archive as backup
from sandfarm_core.backup.durable import Durable, StoredFolders
from sandfarm_core.errors import SandfarmError
from sandfarm_core.sealing import Sealer, generate_secrets_key
from sandfarm_core.states import OperationKind as Kind
from sandfarm_core.storage.chunks import BUILT_IN
from sandfarm_core.storage.objects import FolderStore
from sandfarm_core.tenants.revocations import Revocations
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.tenants.test_quotas import carry_out, running, usage


@pytest.fixture
def stores(world, tmp_path, monkeypatch):
    """The farm's and the backup's. Simulated hosts upload what they save."""
    objects, mark_saved = FolderStore(tmp_path / "farm"), world.store.sandboxes.mark_saved
    world.settings = replace(world.settings, secrets_key=generate_secrets_key())
    world.chunks = ChunkStore(objects, Cache(tmp_path / "cache"), world.store, world.settings.secrets_key)
    world.files = {"disk": tmp_path / "disk"}
    world.files["disk"].write_text("data")

    def upload(claim, saved, retention_s, **more):
        for each in (saved, *more.get("contents", {}).values()):
            world.chunks.write(f"saved/{each.id}", claim.sandbox.project, world.files)
        return mark_saved(claim, saved, retention_s, **more)

    monkeypatch.setattr(world.store.sandboxes, "mark_saved", upload)
    world.settings = moved(world, tmp_path / "farm")
    world.heartbeat()
    world.store.projects.create("p", {"cpus": 9})
    return objects, FolderStore(tmp_path / "kept")


def moved(world, folder):
    return replace(world.settings, object_store=str(folder))


def stored_by(world):
    return int(world.redis.hget("sf:project:p:usage", "stored_bytes") or 0)


def suspended(world):
    sandbox = running(world)
    carry_out(world, sandbox, Kind.SUSPEND_SANDBOX)
    return world.now(sandbox)


def test_restored_records_are_counted_and_collected_like_any_others(world, stores, tmp_path, monkeypatch):
    sleeper, waking, _ = suspended(world), suspended(world), running(world)
    world.begin(sleeper, Kind.SNAPSHOT_SANDBOX, name="shared")
    world.begin(waking, Kind.WAKE_SANDBOX)
    now = Durable(world.store).now()
    monkeypatch.setattr(Durable, "now", lambda _: now - 10**9)  # as if it had been taken long ago
    index, stored_bytes = backup.back_up(world.settings, stores[1], print), stored_by(world)
    world.redis.flushall()
    world.redis.set("sf:restoring", index.id)  # as an interrupted restore leaves it
    Durable(world.store).restore(
        index.id, index.taken_at, index.tables, index.sandboxes[:1], index.snapshots, StoredFolders({}, {})
    )
    world.redis.set("sf:restoring", index.id)

    backup.restore(moved(world, tmp_path / "new"), stores[1], print)

    assert index.sandboxes_left_out == 1
    assert usage(world) == {"suspended": 2, "snapshots": 1}
    assert (world.now(waking).state, world.now(sleeper).created_at) == ("suspended", sleeper.created_at)
    assert world.now(sleeper).expires_at >= sleeper.expires_at + 10**9
    assert stored_by(world) == stored_bytes > 0
    world.stop(waking)
    world.stop(sleeper)
    assert world.store.garbage.some() == [f"saved/{waking.saved.id}"]
    world.store.snapshots.delete("p", "shared")
    assert {folder.partition("/")[0] for folder in world.store.garbage.some()} == {"saved", "packs"}
    assert stored_by(world) == 0
    with pytest.raises(SandfarmError, match="holds a farm already"):
        backup.restore(world.settings, stores[1], print)
    with pytest.raises(SandfarmError, match="a backup there already"):
        backup.back_up(world.settings, stores[1], print)


def test_a_sandbox_that_is_saved_anew_during_its_copy_is_copied_again(world, stores, monkeypatch):
    sandbox, (objects, target) = suspended(world), stores
    upload = target.upload

    def meanwhile(key, path):
        upload(key, path)
        if key.endswith("/chunks") and world.now(sandbox).saved == sandbox.saved:
            carry_out(world, sandbox, Kind.WAKE_SANDBOX)
            objects.delete_folder(f"saved/{sandbox.saved.id}")
            carry_out(world, sandbox, Kind.SUSPEND_SANDBOX)

    monkeypatch.setattr(target, "upload", meanwhile)

    index = backup.back_up(world.settings, target, print)

    (kept,) = index.sandboxes
    assert kept.saved == world.now(sandbox).saved != sandbox.saved
    assert [key for key in index.objects if key.startswith("saved/")] == [f"saved/{kept.saved.id}/manifest"]


def test_a_backup_from_the_wrong_object_store_fails(world, stores, tmp_path):
    sandbox = suspended(world)

    with pytest.raises(SandfarmError, match=f"{sandbox.id} needs"):
        backup.back_up(moved(world, tmp_path / "other"), stores[1], print)
    with pytest.raises(SandfarmError, match="not finished"):
        backup.verify(stores[1])


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("dada")])
@pytest.mark.parametrize("pattern", ["saved/*/manifest", "packs/p/*/chunks", "artifacts/releases/r/packs/*/chunks"])
def test_a_backup_fails_if_a_file_that_a_record_needs_is_not_intact(world, stores, tmp_path, pattern, damage):
    suspended(world)
    world.chunks.write("artifacts/releases/r", BUILT_IN, world.files)
    backup.back_up(world.settings, FolderStore(tmp_path / "before"), print)
    (file,) = (tmp_path / "farm").glob(pattern)
    damage(file)

    with pytest.raises(SandfarmError, match=f"needs.* cannot be copied: .*{file.parent.name}/{file.name}"):
        backup.back_up(world.settings, stores[1], print)


def alter(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda kept: next(kept.rglob("chunks")).write_text("dada"), "chunks is damaged"),
        (lambda kept: next(kept.rglob("chunks")).unlink(), "lacks"),
        (lambda kept: alter(kept / "index.json", version=3), "newer Sandfarm"),
        (lambda kept: alter(kept / "index.json", sealed="AAAA"), "index.json is damaged"),
        (lambda kept: alter(kept / "index.json", objects={"saved/../../outside": ""}), "index.json is damaged"),
    ],
)
def test_a_damaged_backup_is_named_and_leaves_redis_empty(world, stores, tmp_path, damage, message):
    suspended(world)
    backup.back_up(world.settings, stores[1], print)
    world.redis.flushall()
    damage(tmp_path / "kept/backup")

    with pytest.raises(SandfarmError, match=message):
        backup.verify(stores[1])
    with pytest.raises(SandfarmError, match=message):
        backup.restore(moved(world, tmp_path / "new"), stores[1], print)
    assert world.redis.keys() == []


@pytest.mark.parametrize(
    ("new_store", "is_old_lost", "trust_keys", "working"),
    [
        ("farm", False, False, ["kept"]),
        ("new", False, False, ["kept"]),
        ("new", True, False, []),
        ("farm", True, False, []),
        ("new", True, True, ["kept", "revoked"]),
    ],
)
def test_a_restore_brings_back_no_key_that_was_revoked_since(
    world, stores, tmp_path, new_store, is_old_lost, trust_keys, working
):
    keys = {secret: world.store.api_keys.add(secret, "p", "member") for secret in ("kept", "revoked")}
    backup.back_up(world.settings, stores[1], print)
    world.store.api_keys.remove(keys["revoked"].id)
    Revocations(world.store.database).write_to(stores[0])
    world.redis.flushall()
    if is_old_lost:
        shutil.rmtree(tmp_path / "farm")

    backup.restore(moved(world, tmp_path / new_store), stores[1], print, trust_keys=trust_keys)

    assert list(filter(world.store.api_keys.find, keys)) == working
    assert is_old_lost or world.store.api_keys.add("revoked", "p", "operator") is None


def test_a_backup_that_does_not_name_its_store_restores_its_keys(world, stores, tmp_path):
    key = world.store.api_keys.add("kept", "p", "member")
    index = msgspec.to_builtins(backup.back_up(world.settings, stores[1], print))
    del index["object_store"]  # as in version 1, which did not seal it either
    (tmp_path / "kept/backup/index.json").write_text(json.dumps(index))
    world.redis.flushall()

    backup.restore(moved(world, tmp_path / "new"), stores[1], print)

    assert world.store.api_keys.find("kept") == key


def test_a_webhook_comes_back_with_its_secret(world, stores):
    sealer = Sealer(world.settings.secrets_key)
    webhook = world.store.webhooks.add("p", "https://example.com", [], sealer, "whsec_AAAA")
    backup.back_up(world.settings, stores[1], print)
    world.redis.flushall()

    backup.restore(world.settings, stores[1], print)

    assert (world.store.webhooks.all("p"), world.store.webhooks.secret_of(webhook, sealer)) == ([webhook], "whsec_AAAA")


def test_a_backup_opens_only_with_its_secrets_key(world, stores):
    backup.back_up(world.settings, stores[1], print)
    world.redis.flushall()
    other = generate_secrets_key()

    with pytest.raises(SandfarmError, match="not in SANDFARM_SECRETS_KEY"):
        backup.restore(replace(world.settings, secrets_key=other), stores[1], print)
    backup.restore(replace(world.settings, secrets_key=f"{other},{world.settings.secrets_key}"), stores[1], print)

    assert "p" in world.store.projects.names()


def test_a_revocation_that_redis_has_forgotten_is_made_again(world, stores):
    key = world.store.api_keys.add("revoked", "p", "member")
    before = world.redis.dump("sf:api-keys")
    world.store.api_keys.remove(key.id)
    Revocations(world.store.database).write_to(stores[0])
    world.redis.flushall()
    world.redis.restore("sf:api-keys", 0, before)

    Revocations(world.store.database).enforce(stores[0])

    assert world.store.api_keys.find("revoked") is None
