"""Hosts, operations, projects and webhooks."""

import msgspec
import pytest
from playwright.sync_api import expect

from sandfarm import AuthenticationError, Client
from sandfarm_core.fleet.kinds import Census, HostFacts

pytestmark = pytest.mark.full


@pytest.fixture
def project_farm(small_farm):
    return small_farm


def test_draining_a_host_shows_first_what_is_lost(small_farm, visitor):
    with small_farm.client.create() as sandbox:
        visitor.sign_in(small_farm.key, "hosts")
        visitor.audit(visitor.row("small"))
        visitor.follow("small")
        visitor.audit(visitor.row(sandbox.id))
        visitor.push("Drain…")
        expect(visitor.dialog.get_by_text("running processes end")).to_be_in_viewport(ratio=1)
        assert small_farm.store.hosts.get("small").state == "ready"

        visitor.confirm("Drain this host")

        expect(visitor.heading).to_contain_text("drained")
        assert sandbox.refresh().host is None
        visitor.open("overview")
        visitor.sees("All are drained or draining. Resume one")
        expect(visitor.main).not_to_contain_text("serve worker")
        visitor.audit()
        visitor.follow("Hosts")
        visitor.push("Resume")
        expect(visitor.main.locator(".badge")).to_have_text("ready")


def test_an_operation_changes_live_and_a_create_can_be_canceled(visitor, key, client):
    visitor.sign_in(key, "operations?kind=sandbox.create")
    in_the_way = client.create()
    waiting, unwanted = client.create(wait=False), client.create(wait=False)
    visitor.follow("sandbox.create", visitor.row(unwanted.id))
    visitor.push("Cancel…")
    visitor.confirm("Cancel the create")
    expect(visitor.heading).to_contain_text("canceled")
    visitor.page.go_back()
    expect(visitor.row(waiting.id).locator(".badge")).to_have_text("queued")
    visitor.audit()

    in_the_way.delete()

    expect(visitor.row(waiting.id).locator(".badge")).to_have_text("succeeded")
    phases = [phase.name for phase in client.operations.get(waiting.info.operation_id).phases]
    visitor.follow("sandbox.create", visitor.row(waiting.id))
    expect(visitor.main.locator("td:first-child")).to_have_text(phases)
    visitor.audit()


def test_a_project_gets_a_quota_and_a_key_and_loses_them(small_farm, visitor):
    name = f"team-{visitor.way}"
    visitor.sign_in(small_farm.key, "projects")
    visitor.audit(visitor.row("default"))
    visitor.push("New project…")
    visitor.confirm("Create", Name=name)

    visitor.push("Change…", visitor.row("cpus"))
    visitor.confirm("Set", Limit="some")
    expect(visitor.dialog).to_contain_text("Give a whole number")
    visitor.confirm("Set", Limit="4")
    expect(visitor.row("cpus")).to_contain_text("0 of 4")
    visitor.push("New key…")
    visitor.confirm("Create")
    with Client(small_farm.url, visitor.dialog.get_by_role("group", name="The key").inner_text()) as member:
        assert member.projects.get(name).quotas["cpus"] == 4
        visitor.confirm("Close")
        visitor.audit(visitor.row("member"))
        visitor.push("Revoke…")
        visitor.confirm("Revoke")
        visitor.sees("It has no keys")
        with pytest.raises(AuthenticationError):
            member.stats()

    visitor.push("Delete…")
    visitor.confirm("Delete the project")
    expect(visitor.heading).to_have_text("Projects")
    assert name not in small_farm.store.projects.names()


def test_a_webhook_is_made_shows_its_failures_and_is_deleted(visitor, key, client):
    visitor.sign_in(key, "webhooks")
    visitor.push("New webhook…")
    visitor.confirm("Create", URL="http://127.0.0.1:1/hook", Events="job.ended, sandbox")
    expect(visitor.dialog).to_contain_text("whsec_")
    visitor.confirm("Close")

    client.jobs.submit("true")

    visitor.sees("failing", "Connection refused", "job.endedsandbox")
    visitor.audit()
    visitor.push("Delete…")
    visitor.confirm("Delete")
    visitor.sees("No webhooks yet")


@pytest.mark.parametrize("way", ["desktop"])
def test_a_silent_host_can_be_given_up(small_farm, visitor):
    real = small_farm.store.hosts.get("small")
    silent = msgspec.structs.replace(real, id="lost", seen_at=real.seen_at - 16_000)
    visitor.sign_in(small_farm.key, "hosts")
    small_farm.redis.client.hset("sf:hosts", silent.id, msgspec.json.encode(silent))

    visitor.push("Give up…", visitor.row("silent"))
    visitor.confirm("Give up")

    expect(visitor.row("lost")).to_have_count(0)
    assert small_farm.store.hosts.get("lost") is None


def test_saves_that_no_host_can_load_are_shown_with_their_kind(small_farm, visitor):
    kind, redis = "0123456789abcdef" * 2, small_farm.redis.client
    facts = HostFacts(kernel="6.1.0-37-amd64", cpu="AMD EPYC 7R13 (model 1, stepping 1)", firecracker="v1.17.0")
    small_farm.store.host_kinds.describe(kind, facts)
    saves = {kind: {"suspended": 3, "snapshot": 0, "checkpoint": 0}}
    redis.set("sf:save-census", msgspec.json.encode(Census(counted_at=small_farm.store.database.now(), saves=saves)))

    visitor.sign_in(small_farm.key, "hosts")

    visitor.sees(f"sandfarm host saves {kind}", facts.kernel, facts.cpu, facts.firecracker)
    visitor.audit()
    redis.delete("sf:save-census")
