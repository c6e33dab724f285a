"""Stored logins: who pulls with which, and that no password gets out."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from sandfarm import AuthenticationError, BuildFailed, InvalidRequest, NotFound, SandfarmError
from sandfarm_api.network.keyring import Keyring
from sandfarm_core.backup import archive as backup
from sandfarm_core.errors import RequestError
from sandfarm_core.registries.logins import Logins
from sandfarm_core.sealing import Sealer, generate_secrets_key
from sandfarm_core.storage.objects import FolderStore
from sandfarm_core.templates.builds import SHARED, Credentials
from sandfarm_core.templates.images import ImageReference
from tests.registries.conftest import ANONYMOUS, CHALLENGE, at, basic, log_of, push_tiny
from tests.support.processes import SANDFARM
from tests.support.registry import CREDENTIALS, busybox_layer
from tests.support.terminal import Terminal

USER, PASSWORD = CREDENTIALS.values()


def test_a_login_serves_its_project_until_the_logout_and_is_shown_nowhere(
    importers, servers, client, stranger, command
):
    registry, image = servers.locked.address, push_tiny(servers.locked)

    stored = command("registry", "login", registry, "-u", USER, input=f"{PASSWORD}\r\n")
    build = client.templates.build("private", from_image=image)

    assert f"with the project's login for {registry}" in log_of(client, build.id)
    with pytest.raises(BuildFailed, match=r"unauthorized.*with no login"):
        stranger.templates.build("stolen", from_image=image)
    assert stranger.registries.list() == []
    listed = client.request("GET", "/v1/registry-logins")
    assert [(login["registry"], login["username"]) for login in listed["data"]] == [(registry, USER)]
    files = [*importers.folder.glob("*.log"), *Path(importers.settings.object_store).glob("builds/*/*")]
    redis = importers.redis.client
    texts = [stored.stdout, stored.stderr, listed, *(path.read_bytes() for path in files)]
    texts += [redis.hgetall(key) for key in redis.scan_iter(_type="hash")] + redis.mget(redis.keys())
    assert not [text for text in texts if PASSWORD in str(text) or basic(USER, PASSWORD)[6:] in str(text)]

    client.registries.logout(registry)
    with pytest.raises(BuildFailed, match="unauthorized"):
        client.templates.build("private", from_image=image, pull=True)
    with pytest.raises(NotFound, match="no login of the project"):
        client.registries.logout(registry)


@pytest.mark.full
def test_sandboxes_jobs_and_e2bs_builds_pull_with_a_login(importers, servers, client, key):
    from e2b import Template

    first, second, third = (servers.locked.push(name, busybox_layer()) for name in ("first", "second", "third"))
    client.registries.login(servers.locked.address, USER, PASSWORD)

    with client.create(image=first) as sandbox:
        assert sandbox.run("echo in").stdout == "in\n"
    assert client.jobs.wait(client.jobs.submit("true", image=second).id).state == "succeeded"
    Template.build(Template().from_image(third), "theirs", api_key=key, api_url=importers.url)
    assert client.templates.get("theirs").image == f"{third}:latest"


def test_the_request_wins_then_the_project_then_the_farm_and_a_longer_name_within_each(client, operator, front):
    front.interfere = lambda *_: CHALLENGE

    def sent(path, **options):
        front.asked.clear()
        with pytest.raises(BuildFailed):
            client.templates.build("any", from_image=f"{front.address}/{path}", **options)
        return {authorization for _, authorization in front.asked} - ANONYMOUS

    operator.registries.login(f"{front.address}/team/app", "farm", "1", shared=True)
    client.registries.login("elsewhere.test", "elsewhere", "2")
    assert sent("team/app") == {basic("farm", "1")}
    assert sent("team/apple") == set()
    client.registries.login(front.address, "project", "3")
    client.registries.login(f"{front.address}/team", "team", "4")
    assert sent("team/app") == {basic("team", "4")}
    assert sent("team/app", registry_auth={"username": "request", "password": "5"}) == {basic("request", "5")}


def test_a_requests_password_is_sealed_while_its_import_lasts(importers, client, front):
    redis, seen = importers.redis.client, []

    def look_and_refuse(*_):
        seen.extend(redis.mget(redis.keys("sf:build-credentials:*")))
        return CHALLENGE

    front.interfere = look_and_refuse
    with pytest.raises(BuildFailed):
        client.templates.build("any", from_image=f"{front.address}/app", registry_auth=CREDENTIALS)

    assert basic(USER, PASSWORD) in {authorization for _, authorization in front.asked}
    assert {PASSWORD.encode() in text for text in seen} == {False}


@pytest.mark.full
def test_no_credentials_go_to_another_stages_registry(servers, client, front):
    base, tool = servers.locked.push("below", busybox_layer()), at(front, push_tiny(servers.public))
    front.interfere = lambda path, _: CHALLENGE if path == "/v2/" else None
    dockerfile = f"FROM {base} AS first\nFROM {tool} AS tool\nFROM first\nCOPY --from=tool /name /name\n"

    with pytest.raises(InvalidRequest, match="registry_auth"):
        client.templates.build("stages", dockerfile=dockerfile, registry_auth=CREDENTIALS)
    client.registries.login(servers.locked.address, USER, PASSWORD)
    client.templates.build("stages", dockerfile=dockerfile)

    assert {sent for _, sent in front.asked} == ANONYMOUS


def test_only_operators_change_the_farms_logins_or_see_their_users(client, operator):
    operator.registries.login("registry.test", "farm", "password", shared=True)

    with pytest.raises(AuthenticationError, match="operator"):
        client.registries.login("registry.test", "member", "password", shared=True)
    with pytest.raises(AuthenticationError, match="operator"):
        client.registries.logout("registry.test", shared=True)
    with pytest.raises(NotFound):
        client.registries.logout("registry.test")
    with pytest.raises(InvalidRequest, match=r"username.*colon"):
        client.registries.login("registry.test", "user:password", "password")
    assert [(login.shared, login.username) for login in client.registries.list()] == [(True, None)]
    assert [login.username for login in operator.registries.list()] == ["farm"]


def test_a_shared_template_takes_the_farms_login_and_never_a_projects(servers, operator):
    image = push_tiny(servers.locked)
    operator.registries.login(servers.locked.address, USER, PASSWORD)

    with pytest.raises(BuildFailed, match="a shared template takes none of a project's"):
        operator.templates.build("for-all", from_image=image, shared=True)
    operator.registries.login(servers.locked.address, USER, PASSWORD, shared=True)
    assert "the farm's login" in log_of(operator, operator.templates.build("for-all", from_image=image, shared=True).id)


@pytest.mark.parametrize("form", ["json", pytest.param("text", marks=pytest.mark.full)])
def test_a_registry_that_repeats_a_password_does_not_show_it(servers, client, front, form):
    password = 'a "quoted" password, which is longer than what skopeo keeps of a reply'

    def echo(_, authorization):
        said = f"{authorization} {password}"
        body = json.dumps({"errors": [{"code": "DENIED", "message": said}]}) if form == "json" else said
        return (403, {"Content-Type": "application/json"}, body.encode()) if authorization else CHALLENGE

    front.interfere = echo
    client.registries.login(front.address, USER, password)

    (result,) = client.registries.import_images([at(front, push_tiny(servers.public))])

    shown = result.error + log_of(client, result.build_id)
    assert "denied" in shown or "403" in shown
    assert "quoted" not in shown
    assert basic(USER, password)[6:20] not in shown


def test_a_login_is_no_secret_of_a_policy_and_keeps_its_project(client, operator):
    client.registries.login("registry.test", USER, PASSWORD)
    project = client.keys.current().project

    assert client.secrets.list() == []
    with pytest.raises(InvalidRequest, match="no secret"):
        client.create(network={"allow": ["registry.test"], "secrets": ["registry.test"]})
    with pytest.raises(SandfarmError, match=r"registry logins \(1\)"):
        operator.projects.delete(project)
    client.registries.logout("https://registry.test/")
    operator.projects.delete(project)


def test_logins_come_back_from_a_backup_and_follow_a_new_secrets_key(world, tmp_path):
    old, new, image = generate_secrets_key(), generate_secrets_key(), ImageReference.parse("registry.test/app")
    settings = replace(world.settings, object_store=str(tmp_path / "farm"))
    world.store.projects.create("p", {})
    logins = [Logins(world.store.database, owner) for owner in ("p", SHARED)]
    for each in logins:
        each.put(Sealer(old), "registry.test", Credentials(USER, PASSWORD))

    def keyring(secrets_key):
        return Keyring(SimpleNamespace(store=world.store, settings=replace(settings, secrets_key=secrets_key)))

    index = backup.back_up(replace(settings, secrets_key=old), FolderStore(tmp_path / "kept"), print)
    world.redis.flushall()
    backup.restore(replace(settings, secrets_key=old), FolderStore(tmp_path / "kept"), print)

    assert index.summary()["secrets"] == 2
    assert keyring(new).describe()["unreadable_names"] == ["p/(login) registry.test", "*/(login) registry.test"]
    with pytest.raises(RequestError, match="does not open the project's login"):
        logins[0].open_for(image, new)
    assert keyring(f"{new},{old}").reseal(force=True) == 2
    assert [each.open_for(image, new)[1] for each in logins] == [Credentials(USER, PASSWORD)] * 2


@pytest.mark.full
def test_the_command_asks_for_the_password_and_does_not_echo_it(servers, client, env):
    with Terminal([*SANDFARM, "registry", "login", servers.locked.address, "-u", USER], env) as terminal:
        terminal.wait_for("Password")
        terminal.type(f"{PASSWORD}\n")

        assert terminal.wait_for_exit() == 0
        assert PASSWORD not in "".join(terminal.lines())
    assert client.registries.import_images([push_tiny(servers.locked)])[0].state == "imported"
