"""Following Redis's master through a failover."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import redis

from sandfarm import Client
from sandfarm_core.errors import SetupError
from sandfarm_core.operations.dispatch import celery_app
from sandfarm_core.redis.connections import redis_addresses
from sandfarm_core.redis.database import Database
from sandfarm_core.redis.url import parse_redis_url
from sandfarm_core.settings import Settings
from tests.support.fleet import Fleet
from tests.support.processes import SANDFARM, eventually
from tests.support.sentinels import NAME, SentinelGroup
from tests.support.services import REDIS_PASSWORD, RedisServer


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "redis.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    file.write_bytes(subprocess.check_output(["openssl", *request.split(), "-keyout", "-"], stderr=subprocess.DEVNULL))
    return file


def fail_over(group):
    """At once, and without a word to the old master."""
    old = group.master
    group.sentinels[-1].client.sentinel_failover(NAME)
    eventually(lambda: group.master is not old, within_s=300)


def test_a_url_names_sentinels_and_their_own_credentials():
    url = parse_redis_url("rediss+sentinel://me:p%40ss@one,[::1]:5000/my%20farm/3?sentinel_password=other")

    assert (url.sentinels, url.master_name) == ((("one", 26379), ("::1", 5000)), "my farm")
    assert url.options == {"username": "me", "password": "p@ss", "db": 3}
    assert url.sentinel_options == {"username": None, "password": "other", "db": 0}
    assert url.connection_class is redis.SSLConnection


@pytest.mark.parametrize(
    "rest", ["one:26379", "one:26379/", "one,/farm", "one:port/farm", "one:99999/farm", "one/farm/x", "one/farm/0/0"]
)
def test_a_bad_url_is_refused_without_its_password(rest):
    with pytest.raises(SetupError, match="SANDFARM_REDIS_URL is not valid") as refused:
        parse_redis_url(f"redis+sentinel://:hunter2@{rest}")
    assert "hunter2" not in str(refused.value)


def test_connections_leave_a_master_that_has_hung(tmp_path, certificate, monkeypatch):
    with SentinelGroup(tmp_path, certificate, down_after_s=600) as group, ThreadPoolExecutor() as threads:
        settings, old, new = Settings(redis_url=group.url), group.master, group.replica
        database = Database(settings, timeout_s=600)  # so that no timeout can come to the rescue
        subscription = database.redis.pubsub()
        subscription.subscribe("news")
        assert subscription.get_message(timeout=60)["type"] == "subscribe"
        waits = [threads.submit(subscription.get_message, timeout=600), threads.submit(database.redis.brpop, "work")]
        eventually(lambda: old.client.info("clients")["blocked_clients"])
        with monkeypatch.context() as patch:
            patch.setattr("sandfarm_core.redis.connections._ASK_EVERY_S", 600)
            unwatched = Database(Settings(redis_url=f"{group.url}&client_name=unwatched")).redis
            unwatched.ping()
        group.sentinels[0].kill()

        with old.frozen():
            fail_over(group)
            assert all(isinstance(wait.exception(120), redis.ConnectionError) for wait in waits)
            database.redis.set("written", 1)
            celery_app(settings).send_task("any", queue="queue")
            unwatched.connection_pool.disconnect()
            unwatched.set("reconnected", 1)  # A new connection asks for itself.

        assert new.client.exists("written", "queue", "reconnected") == 3
        assert redis_addresses(group.url) == {("127.0.0.1", each.port) for each in (*group.servers, *group.sentinels)}
        only_living = group.url.replace(f"127.0.0.1:{group.sentinels[0].port},", "")
        with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            Database(Settings(redis_url=only_living.partition("?")[0])).redis.ping()
        with pytest.raises(SetupError, match="refuses the password"):
            Database(Settings(redis_url=only_living.replace(REDIS_PASSWORD, "wrong"))).wait_until_reachable()


def test_a_server_that_has_become_a_replica_is_connected_to_anew(tmp_path, request):
    server = RedisServer(tmp_path)
    request.addfinalizer(server.kill)
    database = Database(Settings(redis_url=server.url), max_connections=1)
    actions, first = database.actions("sandfarm_core.upkeep", "leadership_actions.lua"), database.redis.client_id()
    server.client.replicaof("127.0.0.1", server.port)

    with pytest.raises(redis.ConnectionError, match="not the master"):
        actions.run("survey", dict, id="me", lease_ms=1000)

    assert database.redis.client_id() != first


@pytest.mark.full
def test_every_role_follows_a_failover(workspace, folder_store, certificate):
    with Fleet(workspace("sentinel"), object_store=folder_store, api_processes=1, heartbeat_s=600) as fleet:
        fleet.start(partial(SentinelGroup, certificate=certificate, down_after_s=600))
        fleet.add_worker("host", pool_size=0)
        client = fleet.enter_context(Client(fleet.url, fleet.key, retry_for=120))
        sandbox, events = client.create(), client.events(after=0)
        next(events)
        assert eventually(fleet.store.database.is_replicated)

        with fleet.redis.master.frozen():
            fail_over(fleet.redis)
            assert sandbox.run("echo alive").stdout == "alive\n"
            job = client.jobs.submit("true")  # It needs the scheduler, and the worker's BRPOP.
            # Without heartbeats, only the API's subscription can wake this stream.
            assert next(e.record for e in events if e.record.id == job.id and e.record.ended_at).state == "succeeded"
            backup = [*SANDFARM, "backup", "create", workspace("backup") / "copy"]
            subprocess.run(backup, env=fleet.api.env, check=True, timeout=300)
