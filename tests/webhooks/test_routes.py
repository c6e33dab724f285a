import json

import pytest
from urllib3.util import parse_url

from sandfarm import InvalidRequest, NotFound, SandfarmError
from sandfarm_api.webhooks.receiver import admit
from sandfarm_core.network.reach import Reach, Refused, Surroundings
from sandfarm_core.sealing import Sealer
from sandfarm_core.settings import Settings
from tests.support.processes import eventually


@pytest.mark.parametrize(
    "url",
    [
        *(f"https://{host}/" for host in ("169.254.169.254", "10.0.0.1", "127.0.0.1", "[::1]", "[::ffff:10.0.0.1]")),
        *("https://2130706433/", "https://0x7f.1/", "https://10.0.0.2:8443/", "http://10.0.0.2/", "http://9.9.9.9/"),
        "https://8.8.4.4/",  # this host's
    ],
)
def test_the_policy_closes_what_a_pull_may_not_reach(url):
    """Nothing is sent, and these need no name looked up."""
    reach = Reach(Settings(private_registries=("10.0.0.2",)), Surroundings(own_addresses=["8.8.4.4"]))

    with pytest.raises(Refused):
        admit(reach, parse_url(url))
    assert [admit(reach, parse_url(f"https://{host}/")) for host in ("9.9.9.9", "10.0.0.2")] == [
        ["9.9.9.9"],
        ["10.0.0.2"],
    ]


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("https://127.0.0.1:1/", "not in SANDFARM_PRIVATE_REGISTRIES"),
        ("http://127.0.0.1:1/", "must use HTTPS"),
        ("ftp://127.0.0.1/", "HTTPS URL"),
        ("https://127.0.0.1/\r\nX: y", "HTTPS URL"),
        *((f"https://{rest}", "valid host") for rest in ("user:word@127.0.0.1/", "127.0.0.1:99999/", "/path", "a..b/")),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_with_the_cause(client, url, problem):
    with pytest.raises(InvalidRequest, match=problem):
        client.webhooks.create(url)


def test_each_delivery_checks_the_address_again(project_farm, client, receivers):
    """As when a name has come to lead elsewhere. The farm's own API stands for what is closed."""
    url, sealer = f"https://127.0.0.1:{project_farm.api_port}/", Sealer(project_farm.settings.secrets_key)
    webhook = project_farm.store.webhooks.add(client.stats().project, url, [], sealer, "whsec_AAAA")

    client.jobs.submit("true")

    assert "not on the public internet" in eventually(lambda: client.webhooks.get(webhook.id).last_error)


def test_a_project_has_only_a_few_and_sees_only_its_own(project_farm, client, stranger, receiver):
    made = [client.webhooks.create(receiver.url) for _ in range(5)]

    with pytest.raises(SandfarmError, match="at most 5 webhooks"):
        client.webhooks.create(receiver.url)
    with pytest.raises(InvalidRequest, match="events"):
        client.webhooks.create(receiver.url, events=["job.failed"])
    with pytest.raises(SandfarmError, match=r"webhooks \(5\)"):
        project_farm.client.projects.delete(client.stats().project)
    assert stranger.webhooks.list() == []
    for attempt in (stranger.webhooks.get, stranger.webhooks.delete):
        with pytest.raises(NotFound):
            attempt(made[0].id)
    assert {each.id for each in client.webhooks.list()} == {each.id for each in made}


def test_the_command_manages_them_and_a_delete_leaves_nothing(project_farm, receiver):
    receiver.answer, redis = lambda request: 500, project_farm.redis.client
    secret = project_farm.command("webhook", "create", receiver.url, "--event", "job").stdout.decode().strip()
    project_farm.client.jobs.wait(project_farm.client.jobs.submit("true").id)
    eventually(lambda: receiver.requests)
    (listed,) = json.loads(project_farm.command("webhook", "list", "--json").stdout)
    assert (secret[:6], listed["events"], listed["waiting"]) == ("whsec_", ["job"], 3)
    assert secret[6:].encode() not in b"".join(redis.hvals("sf:project:default:webhook-secrets"))

    assert project_farm.command("webhook", "delete", listed["id"]).returncode == 0

    assert [*redis.keys(f"*{listed['id']}*"), *redis.keys("sf:project:default:webhook*")] == []
    assert redis.zscore("sf:webhooks-due", f"default {listed['id']}") is None
