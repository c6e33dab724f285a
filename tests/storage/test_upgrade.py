"""What the first release stored, made by its own code."""

import json
import shutil
import subprocess

import pytest

from sandfarm import Client
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.machines.kernel import kernel_recipe
from tests.support.processes import SANDFARM, eventually
from tests.support.released import ReleasedFleet

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

PATIENCE_S = 600


def old_objects(folder):
    objects = FolderStore(folder)
    keys = [key for top in ("artifacts", "blobs", "saved") for key in objects.keys(top)]
    return [key for key in keys if key.rpartition("/")[2] not in ("manifest", "chunks", "index")]


def backup(fleet, verb, place):
    done = subprocess.run([*SANDFARM, "backup", verb, place, "--json"], env=fleet.api.env, capture_output=True)
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr.decode()


def assert_whole(client, sleeper):
    assert client.get(sleeper).run("cat built note; echo $WHO; md5sum -c --quiet sum").stdout == "built\nlateme\n"
    assert client.create(snapshot="early").run("cat built note").stdout == "built\nearly"
    assert client.create("app").run("cat built").stdout == "built\n"


def test_templates_snapshots_sandboxes_and_backups_open_whole(released_code, workspace, own_fleet):
    context, place = workspace("context"), workspace("backups") / "old"
    with ReleasedFleet(workspace("old"), released_code) as fleet:
        worker = fleet.start().add_worker("host")
        fleet.keep_what_was_built()
        client = fleet.enter_context(Client(fleet.url, fleet.key, retry_for=PATIENCE_S))
        (context / "Dockerfile").write_text("FROM base\nRUN echo built > built\n")
        sleeper, awake = fleet.use(f"""
            client.templates.build("app", context="{context}")
            sleeper, awake = (client.create("app", env=dict(WHO="me"), lifetime=3600) for _ in range(2))
            sleeper.run("head -c 200M /dev/urandom > data; md5sum data > sum; printf early > note")
            sleeper.snapshot(name="early")
            sleeper.files.write("note", "late")
            sleeper.suspend()
            awake.files.write("note", "awake")
            print(sleeper.id, awake.id)
        """)
        summary = backup(fleet, "create", place)

        fleet.upgrade(worker)
        assert "wait until the workers have converted it" in backup(fleet, "create", workspace("backups") / "early")
        worker.start()
        eventually(lambda: any(fleet.objects.glob("packs/default/*/chunks")), PATIENCE_S)
        worker.kill()
        assert any(key.startswith("saved/") for key in old_objects(fleet.objects))
        fleet.redis.client.delete("sf:converting")  # as a minute later
        worker.start()
        eventually(lambda: not old_objects(fleet.objects), PATIENCE_S)

        client.get(awake).suspend()
        worker.stop()
        fleet.add_worker("new")
        assert_whole(client, sleeper)
        assert client.get(awake).run("cat built note").stdout == "built\nawake"
        (context / "Dockerfile").write_text("FROM app\nRUN echo more >> built\n")
        client.templates.build("more", context=context)
        assert client.create("more").run("cat built").stdout == "built\nmore\n"

    empty = workspace("empty") / "objects"
    new = own_fleet(object_store=empty, secrets_key=fleet.settings.secrets_key)
    for service in (new.api, new.scheduler):
        service.stop()
    new.redis.client.flushall()
    assert backup(new, "restore", place).items() >= summary.items()
    for service in (new.api, new.scheduler):
        service.start()
    new.add_worker("restored", pool_size=0)
    assert_whole(new.enter_context(Client(new.url, new.key, retry_for=PATIENCE_S)), sleeper)
    eventually(lambda: not old_objects(empty), PATIENCE_S)


def test_a_microvm_wakes_with_its_memory(released_code, workspace, prebuilt):
    """Both labs are built here, and neither is kept: one from an earlier day may have another of Debian's kernels."""
    with ReleasedFleet(workspace("old-lab"), released_code, host_timeout_s=300) as fleet:
        worker = fleet.start().add_worker("emulated", "lab", host_memory_mib=3072)
        client = fleet.enter_context(Client(fleet.url, fleet.key, retry_for=PATIENCE_S))
        (sandbox_id,) = fleet.use("""
            sandbox = client.create(lifetime=3600)
            sandbox.run("echo on disk > note; echo in memory > /dev/shm/note")
            sandbox.start("sleep 9999")
            sandbox.suspend()
            print(sandbox.id)
        """)

        fleet.upgrade(worker)
        shutil.copytree(prebuilt(kernel_recipe), fleet.objects, dirs_exist_ok=True, ignore=without_releases)
        fleet.add_worker("upgraded", "lab", host_memory_mib=3072)

        sandbox = client.get(sandbox_id)
        look = "cat note /dev/shm/note; pgrep -c sleep; git --version > /dev/null && echo and unread files"
        for _ in range(2):  # also after this release has saved it
            assert sandbox.run(look, timeout=300).stdout == "on disk\nin memory\n1\nand unread files\n"
            sandbox.suspend()
        assert sandbox.wake(from_disk=True)
        assert sandbox.run("cat note").stdout == "on disk\n"


def without_releases(_folder, names):
    """Its memory maps the very image that it ran on, and another build of the same recipe would differ."""
    return {"releases"} & set(names)
