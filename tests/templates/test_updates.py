"""Updates of the tools and the built-in templates. `machines/test_production_host.py` has those of the kernel."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from sandfarm import SandfarmError
from sandfarm_api.fleet.prometheus import exposition
from sandfarm_core.errors import HostError
from sandfarm_core.records import Template
from sandfarm_core.storage.objects import FolderStore
from sandfarm_workers.host.cache import Cache
from sandfarm_workers.images import debian
from sandfarm_workers.storage.artifacts import Artifacts, Recipe
from sandfarm_workers.storage.chunk_store import ChunkStore
from tests.support.processes import eventually

MIRROR = "http://deb.debian.org/debian"
BUILT_AT = "stat -c %Y /etc/sudoers.d/user /.sandfarm/bin/sandfarm-agent"


@pytest.mark.parametrize(
    ("mirror", "expected"),
    [
        ("http://m/debian/", ["deb http://m/debian s main", "deb http://m/debian-security s-security main"]),
        ("http://m/debian, http://n/x", ["deb http://m/debian s main", "deb http://n/x s-security main"]),
        ("http://m/debian,", ["deb http://m/debian s main"]),
        ("deb [arch=a,b] http://m s main", ["deb [arch=a,b] http://m s main"]),
    ],
)
def test_a_mirror_comes_with_its_security_updates(mirror, expected):
    assert debian.sources(mirror, "s") == expected


@pytest.mark.full
def test_a_mirror_without_security_updates_is_named(tmp_path):
    with pytest.raises(HostError, match="`URL,SECURITY_URL`"):
        debian.bootstrap(tmp_path / "root", ["busybox"], f"{MIRROR},copy://{tmp_path}/none", configure=False)


def test_a_host_builds_a_template_of_an_edition_that_it_has_not_heard_of(tmp_path):
    built = []
    base = Recipe("releases", "base", {}, lambda result, _: (result / "file").write_text(f"{len(built)}"))
    on_base = Recipe(
        "releases", "more", {"a": 1}, lambda r, s: built.append(shutil.copy(s / "base/file", r)), base=base
    )
    artifacts = Artifacts(ChunkStore(FolderStore(tmp_path / "store"), Cache(tmp_path / "cache")), str, [on_base])

    keys = [on_base.key, on_base.of_edition("20270101-abcdef").key, on_base.key]

    assert [(artifacts.get(key).folder / "file").read_text() for key in keys] == ["0", "1", "0"]


def test_an_edition_is_published_once_although_two_hosts_built_it(world):
    editions = world.store.templates.editions
    editions.ask_for_new()
    first = editions.state().wanted
    editions.ask_for_new()
    editions.publish(first, [Template(name="base", release="new")], {"base": 1000})
    editions.ask_for_new()

    editions.publish(first, [Template(name="base", release="late")], {"base": 2000})
    editions.fail(first, "late")
    editions.note_dates("", {"base": 3000})

    state = editions.state()
    assert (state.edition, state.error, state.wanted in (first, None)) == (first, None, False)
    assert (world.store.templates.find("base").release, editions.dates(first)) == ("new", {"base": 1000})


def test_the_metrics_show_ages_and_hosts_that_are_behind(world):
    editions = world.store.templates.editions
    editions.ask_for_new()
    edition, day_ago = editions.state().wanted, world.store.database.now() - 86_400_000
    editions.publish(edition, [Template(name="base", release="new")], {"kernel": day_ago})
    world.heartbeat("moved", edition=edition)
    world.heartbeat("behind")

    values = dict(line.split() for line in exposition(world.store).splitlines() if line.startswith("sandfarm_built_in"))

    assert 86_400 <= float(values.pop('sandfarm_built_in_age_seconds{part="kernel"}')) < 87_000
    assert list(values.values()) == ["0.0", "0.0", "1.0"]


@pytest.mark.full
def test_an_update_reaches_every_host_and_strands_nothing(own_fleet, prebuilt):
    fleet = own_fleet(object_store=prebuilt(), pool_size=1, debian_mirror=MIRROR)
    workers, client = [fleet.add_worker(name) for name in ("first", "second")], fleet.client
    running, suspended = client.create(lifetime=3600), client.create(lifetime=3600)
    old = running.run(BUILT_AT).stdout.split()
    suspended.files.write("note", "kept")
    snapshot = suspended.snapshot()
    suspended.suspend()
    began = datetime.now(UTC)
    before = eventually(lambda: client.fleet.built_in().parts)
    assert [(part.name, part.built_at < began) for part in before] == [("base", True), ("tools", True)]

    client.fleet.update_built_in()
    eventually(lambda: not client.fleet.built_in().is_building, within_s=800)
    eventually(lambda: not client.fleet.built_in().hosts_behind)

    status = json.loads(fleet.command("built-in", "list", "--json").stdout)
    assert status["error"] is None
    assert [datetime.fromisoformat(part["built_at"]) > began for part in status["parts"]] == [True, True]
    assert sum(worker.output().count("building the base template") for worker in workers) == 1
    fresh = [client.create() for _ in range(4)]
    assert {each.info.host for each in fresh} == {"first", "second"}
    for sandbox in fresh:
        assert min(map(int, sandbox.run(BUILT_AT).stdout.split())) >= int(began.timestamp())
    assert "bookworm-security" in fresh[0].run("cat /etc/apt/sources.list").stdout
    assert running.run(BUILT_AT).stdout.split() == old
    for sandbox in (suspended, client.create(snapshot=snapshot.id)):
        assert (sandbox.files.read("note"), sandbox.run(BUILT_AT).stdout.split()[0]) == (b"kept", old[0])
    late = fleet.add_worker("late")
    assert ("building" in late.output(), fleet.store.hosts.get("late").edition) == (False, status["edition"])


def test_a_restart_does_not_take_an_edition_that_fails_on_the_host(own_fleet, tmp_path):
    fleet = own_fleet(pool_size=0, debian_mirror=f"copy://{tmp_path}/debian")
    worker, editions = fleet.add_worker("only"), fleet.store.templates.editions
    worker.stop()
    editions.ask_for_new()
    editions.publish(editions.state().wanted, [fleet.store.templates.find("base")], {"base": 1000})

    worker.start()

    eventually(lambda: "could not keep up" in worker.output(), within_s=60)
    assert fleet.client.create().run("echo works").stdout == "works\n"
    assert fleet.client.fleet.built_in().hosts_behind == ["only"]


@pytest.mark.full
def test_an_update_that_fails_says_why_and_changes_nothing(own_fleet, prebuilt, tmp_path):
    fleet = own_fleet(object_store=prebuilt(), pool_size=0, debian_mirror=f"copy://{tmp_path}/debian")
    fleet.add_worker("only")
    catalog = fleet.store.templates.all()

    failed = fleet.command("built-in", "update")

    assert failed.returncode == 1
    assert b"nothing was changed: host only could not build it" in failed.stderr
    assert f"{tmp_path}/debian".encode() in failed.stderr
    assert (fleet.store.templates.all(), fleet.client.fleet.built_in().edition) == (catalog, "")
    assert fleet.client.create().run("echo works").stdout == "works\n"

    host = json.loads(fleet.redis.client.hget("sf:hosts", "only")) | {"id": "released", "store_version": 1}
    fleet.redis.client.hset("sf:hosts", "released", json.dumps(host))
    with pytest.raises(SandfarmError, match="upgrade every worker first"):
        fleet.client.fleet.update_built_in()
