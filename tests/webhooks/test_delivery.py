import json
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest
import standardwebhooks

from sandfarm_core.sealing import Sealer, generate_secrets_key
from tests.support.processes import eventually
from tests.webhooks.conftest import Receiver


def events_of(receiver):
    return sorted((json.loads(request.body) for request in receiver.taken), key=lambda event: event["sequence"])


def end_jobs(client, count):
    """They are past their deadline at once, so that many cost little."""
    return client.jobs.submit_many([{"command": "true", "deadline": 0.001}] * count)


def settled(client, webhook, delivered):
    return eventually(lambda: (now := client.webhooks.get(webhook.id)).delivered == delivered and now, within_s=100)


def test_events_arrive_with_a_signature_that_the_standards_library_verifies(client, http, receiver):
    webhook = client.webhooks.create(receiver.url, events=["job", "sandbox.ended"])
    job = client.jobs.submit("exit 3", env={"TOKEN": "hush-hush"})
    client.jobs.wait(job.id)
    client.create().delete()

    status = settled(client, webhook, 4)

    events = events_of(receiver)
    assert [event["type"] for event in events] == ["job.queued", "job.running", "job.ended", "sandbox.ended"]
    assert events[2]["data"] == http.get(f"/v1/jobs/{job.id}").json()
    assert (events[2]["data"]["outcome"], events[2]["timestamp"]) == ("error", events[2]["data"]["ended_at"])
    assert (status.waiting, status.is_failing, status.secret) == (0, False, None)
    for request in receiver.taken:
        assert standardwebhooks.Webhook(webhook.secret).verify(request.body, dict(request.headers)) in events
        assert (request.path, b"hush" in request.body) == ("/hook?token=1", False)
        with pytest.raises(standardwebhooks.WebhookVerificationError):
            standardwebhooks.Webhook(webhook.secret).verify(request.body + b" ", dict(request.headers))


@pytest.mark.parametrize("down_s", [1, pytest.param(60, marks=pytest.mark.full)])
def test_a_receiver_that_is_down_misses_nothing_even_if_the_api_restarts(project_farm, client, receiver, down_s):
    webhook = client.webhooks.create(receiver.url, events=["job.ended"])
    receiver.down()
    ids, ends_at = [], time.monotonic() + down_s
    while time.monotonic() < ends_at:
        ids += end_jobs(client, 100)  # In a minute, their events are more than the project's stream keeps.
        time.sleep(1)
    failing = eventually(lambda: (now := client.webhooks.get(webhook.id)).is_failing and now)
    project_farm.api.stop()
    project_farm.api.start()
    project_farm.wait_for_api()

    receiver.up()

    assert failing.last_error.endswith("Connection refused")
    assert settled(client, webhook, len(ids)).dropped == 0
    assert sorted(event["data"]["id"] for event in events_of(receiver)) == sorted(ids)


def test_a_receiver_that_hangs_delays_no_other_project(client, stranger, receivers):
    (slow, quick), released, in_flight = receivers, threading.Event(), []
    slow.answer = lambda request: in_flight.append(request) or (released.wait(120) and 204)
    hung = client.webhooks.create(slow.url, events=["job.queued"])
    end_jobs(client, 50)
    eventually(lambda: len(in_flight) == 16)

    webhook, ids = stranger.webhooks.create(quick.url, events=["job.queued"]), end_jobs(stranger, 50)
    settled(stranger, webhook, 50)
    stranger.webhooks.delete(webhook.id)

    assert (slow.taken, {event["data"]["id"] for event in events_of(quick)}) == ([], set(ids))
    released.set()
    settled(client, hung, 50)


def test_an_event_that_is_refused_holds_up_no_other_and_keeps_its_id(client, receiver):
    receiver.answer = lambda request: 307 if b"refuse-me" in request.body else 200
    webhook = client.webhooks.create(receiver.url, events=["job.queued"])
    client.jobs.submit("true", labels={"please": "refuse-me"})
    eventually(lambda: len(receiver.requests) >= 2)
    end_jobs(client, 5)

    status = settled(client, webhook, 5)

    assert (status.waiting, status.last_error) == (1, "it answered with status 307")
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 6
    assert {request.path for request in receiver.requests} == {"/hook?token=1"}
    receiver.answer = lambda request: 200
    assert settled(client, webhook, 6).waiting == 0


def test_events_that_are_too_old_or_too_many_are_counted_as_dropped(project_farm, client, receiver):
    webhook, redis = client.webhooks.create(receiver.url, events=["job.queued"]), project_farm.redis.client
    outbox, status = (f"sf:webhook:{webhook.id}:{name}" for name in ("outbox", "status"))
    redis.hset(status, "bytes", (128 << 20) - 100)
    end_jobs(client, 2)
    assert client.webhooks.get(webhook.id).dropped == 2

    old = [f"{number} 1 job.queued task {{}}" for number in range(40)]
    redis.pipeline().hset(status, "bytes", len("".join(old))).zadd(outbox, dict.fromkeys(old, 1)).execute()
    end_jobs(client, 1)

    shown = settled(client, webhook, 1)
    assert (shown.dropped, shown.waiting, len(receiver.requests), redis.hget(status, "bytes")) == (42, 0, 1, b"0")


@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        (b"HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n", b"x", "it answered with status 500"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n", "it did not answer with HTTP"),
        (b"HTTP/1.1 200 OK\r\nX: ", b"hush", "it did not answer with HTTP"),
    ],
    ids=["body", "replies", "header"],
)
def test_a_reply_that_never_ends_is_not_read_for_long(client, receiver, start, repeated, cause):
    sent = []

    def flood(request):
        with suppress(OSError):
            request.wfile.write(start)
            while sum(sent) < 256 << 20:
                sent.append(request.wfile.write(repeated * 10_000))
        return 500

    receiver.answer, webhook = flood, client.webhooks.create(receiver.url, events=["job.queued"])

    end_jobs(client, 1)

    assert eventually(lambda: client.webhooks.get(webhook.id).last_error) == cause
    assert sum(sent) < 64 << 20


def test_a_sandbox_that_its_host_holds_is_posted_as_paused_and_then_as_running(world):
    webhook = world.store.webhooks.add("p", "https://example.com", ["sandbox"], Sealer(generate_secrets_key()), "s")
    world.heartbeat()
    sandbox = world.work(world.submit())

    for is_held in (True, True, False):
        world.store.sandboxes.report_disk(sandbox, is_held=is_held)

    posted = [entry.type for entry in world.store.webhooks.due(webhook, 1 << 50, 10)]
    assert posted == ["sandbox.starting", "sandbox.running", "sandbox.paused", "sandbox.running"]


def test_a_private_receivers_certificate_is_verified_and_the_secret_outlives_a_change_of_key(own_fleet, tmp_path):
    pem, receiver = tmp_path / "receiver.pem", Receiver()
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-out", pem, "-keyout", pem], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    receiver.up(tls)
    old, new = generate_secrets_key(), generate_secrets_key()
    fleet = own_fleet(private_registries=f"localhost:{receiver.port}", secrets_key=old)
    worker = fleet.add_worker("host", pool_size=0)
    webhook = fleet.client.webhooks.create(f"https://localhost:{receiver.port}/", events=["job.queued"])
    end_jobs(fleet.client, 1)
    worker.stop()

    def restart_with(**variables):
        fleet.api.stop()
        fleet.api.env |= {f"SANDFARM_{name}": str(value) for name, value in variables.items()}
        fleet.api.start()
        fleet.wait_for_api()

    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in (fleet.client.webhooks.get(webhook.id).last_error or ""))
    restart_with(SECRETS_KEY=f"{new},{old}")
    assert fleet.http.post("/v1/keyring/reseal?force=true").is_success
    restart_with(SECRETS_KEY=new, EGRESS_ROOTS=pem)

    settled(fleet.client, webhook, 1)
    (taken,) = receiver.taken
    assert standardwebhooks.Webhook(webhook.secret).verify(taken.body, dict(taken.headers))["type"] == "job.queued"
    receiver.down()
