"""Importing a list of images ahead of a run."""

import asyncio
import io
import json

import pytest

from sandfarm import AsyncClient, InvalidRequest
from sandfarm_api.templates.names import import_name
from sandfarm_cli.registries.image_list import read_images
from sandfarm_core.templates.images import ImageReference
from tests.registries.conftest import at, push_tiny
from tests.support.manual import Reader, edited, examples
from tests.support.processes import SANDFARM
from tests.support.registry import CREDENTIALS, busybox_layer
from tests.support.terminal import Terminal


def test_the_command_imports_what_is_missing_and_names_each_failure(servers, client, command, tmp_path):
    there, new, missing = push_tiny(servers.public), push_tiny(servers.public), f"{servers.public.address}/missing"
    client.registries.import_images([there])
    (tmp_path / "images.txt").write_text(f"# tasks\n{there}\n\nNot An Image\n{missing}\n{new}\n{new}\n")

    done = command("image", "import", "-f", "images.txt")

    assert (done.returncode, done.stdout) == (1, f"Not An Image\n{missing}\n")
    assert "Not An Image (images.txt, line 4): must be an image" in done.stderr
    assert "manifest unknown" in next(line for line in done.stderr.splitlines() if "line 5" in line)
    assert done.stderr.endswith("1 imported, 1 there already, 2 failed\n")
    assert len(list(client.templates.builds())) == 3
    assert "as it was pulled before" in next(client.templates.logs(client.templates.build("a", from_image=new).id)).text


@pytest.mark.full
def test_the_command_takes_arguments_and_stdin_but_does_not_guess_at_a_file(servers, command, tmp_path):
    first, second = push_tiny(servers.public), push_tiny(servers.public)
    (tmp_path / "List").write_text(first)

    done = command("image", "import", first, "-f", "-", "--json", input=second)

    assert done.returncode == 0
    assert [(each["image"], each["state"]) for each in json.loads(done.stdout)] == [
        (first, "imported"),
        (second, "imported"),
    ]
    assert "is a file" in command("image", "import", "List").stderr
    assert "lists no image" in command("image", "import", "-f", "-", input="# nothing\n").stderr
    assert "give images" in command("image", "import").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_list_is_read_as_editors_save_it(encoding, end):
    text = end.join(["a:1 ", "", "# é", '\t"b:2"  # why', "a:1"])

    assert read_images(io.BytesIO(text.encode(encoding)), "f") == {"a:1": "f, line 1", "b:2": "f, line 4"}


def test_thousands_that_are_there_need_no_build(importers, servers, client):
    (first,) = client.registries.import_images([push_tiny(servers.public)])
    tags, images = f"sf:tags:{client.keys.current().project}", [f"{first.image}.{number}" for number in range(5000)]
    tag = importers.redis.client.hget(tags, first.template)
    importers.redis.client.hset(tags, mapping={import_name(ImageReference.parse(image)): tag for image in images})

    results = client.registries.import_images([*images, "x" * 2_000_000])

    assert [(result.image, result.state) for result in results[:-1]] == [(image, "present") for image in images]
    assert "must be an image" in results[-1].error
    assert len(list(client.templates.builds())) == 1
    with pytest.raises(InvalidRequest, match="not one string"):
        client.registries.import_images("One")


@pytest.mark.parametrize(("parallel", "quota"), [(2, None), pytest.param(8, 1, marks=pytest.mark.full)])
def test_imports_keep_within_their_bound_and_the_projects_quota(importers, servers, client, key, parallel, quota):
    importers.client.projects.set_quotas(client.keys.current().project, queued_jobs=quota)
    images, seen = [push_tiny(servers.public) for _ in range(4)], []

    async def import_all():
        async with AsyncClient(importers.url, key) as other:
            return await other.registries.import_images(images, parallel=parallel, on_result=seen.append)

    results = asyncio.run(import_all())

    assert [(result.image, result.state) for result in results] == [(image, "imported") for image in images]
    assert set(seen) == set(results)
    builds = list(client.templates.builds())
    assert max(sum(b.created_at <= a.created_at < b.ended_at for b in builds) for a in builds) <= parallel


def test_imports_ahead_of_their_use_count_against_the_quota_of_cpus(importers, servers, client):
    importers.client.projects.set_quotas(client.keys.current().project, cpus=1)

    results = client.registries.import_images([push_tiny(servers.public) for _ in range(2)])

    first, second = sorted((client.templates.get_build(it.build_id) for it in results), key=lambda it: it.started_at)
    assert (first.state, second.state, first.ended_at <= second.started_at) == ("succeeded", "succeeded", True)


@pytest.mark.full
def test_a_terminal_shows_a_bar_with_what_holds_it_up(servers, client, env, front):
    front.interfere = lambda *_: (429, {"Retry-After": "60"}, b"")
    images = push_tiny(servers.public), at(front, push_tiny(servers.public))

    with Terminal([*SANDFARM, "image", "import", *images], env, cols=120) as terminal:
        assert "1/2" in terminal.wait_for("limits requests (429)")
        client.templates.cancel(next(build.id for build in client.templates.builds() if not build.ended_at))

        assert terminal.wait_for_exit() == 1
        assert terminal.wait_for(f"{images[1]}: it was canceled")


@pytest.mark.full
def test_the_manuals_examples_run(importers, servers, key, operator, tmp_path):
    reader, registry = Reader(tmp_path), {"registry.example.com": servers.locked.address}
    reader.connect(importers.url, key)
    images = [servers.locked.push(f"tasks/t-{number}:v1", busybox_layer()) for number in (17, 18)]
    (tmp_path / "images.txt").write_text(images[0])
    (tmp_path / "token.txt").write_text(CREDENTIALS["password"])
    (commands, sharing), (code,) = examples(__file__, "sh"), examples(__file__, "python")

    assert "hello" in reader.run(edited(commands, registry))
    assert reader.run(edited(code, registry), "python").split() == ["present", "imported", "hello"]
    reader.connect(importers.url, importers.key)
    reader.run(edited(sharing, registry))
    assert [login.shared for login in operator.registries.list()] == [True]
