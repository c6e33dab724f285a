"""Harbor, unchanged, through its E2B environment. It and its farm are in a network namespace with only loopback."""

import json
import shlex
from contextlib import ExitStack

import pytest

from bench.namespaces import Namespace
from sandfarm import Client
from sandfarm_cli.e2b import e2b_variables
from sandfarm_core.network.policy import decode_policy
from tests.support.fleet import Fleet
from tests.support.harbor import push_image, run_job, write_task
from tests.support.harnesses import harness_environment
from tests.support.manual import Reader, examples
from tests.support.registry import Registry, folder, tar_of

RUNNING, BUILDING, RUNNING_ON_THAT = "".join(examples(__file__, "sh")).splitlines()
COMMAND, WITH_A_TEMPLATE = shlex.split(RUNNING)[1:], shlex.split(RUNNING_ON_THAT)[1:]


@pytest.fixture(scope="module")
def offline_farm(workspace, folder_store):
    with ExitStack() as stack:
        stack.enter_context(stack.enter_context(Namespace()).entered())
        stack.callback((registry := Registry(workspace("registry"))).stop)
        settings = {"object_store": folder_store, "api_processes": 1, "insecure_registries": registry.address}
        fleet = stack.enter_context(Fleet(workspace("harbor"), pool_size=0, **settings))
        fleet.start().add_worker("plain", host_cpus=4, host_memory_mib=8192)
        fleet.registry, fleet.image = (
            registry,
            push_image(registry, "plain:1", tar_of({"app": folder()}), WorkingDir="/app"),
        )
        yield fleet


@pytest.fixture
def project(offline_farm, tmp_path):
    """A client of a new project, whose `harbor` runs the tasks in `tmp_path / "tasks"`."""
    key = offline_farm.new_project_key()
    env = harness_environment(**e2b_variables(offline_farm.url, key))
    with Client(offline_farm.url, key) as client:
        client.harbor = lambda *arguments: run_job(tmp_path, arguments, env)
        client.key = key
        yield client


def test_the_oracle_solves_a_dockerfile_a_prebuilt_image_and_a_task_of_another_user(offline_farm, project, tmp_path):
    tasks = tmp_path / "tasks"
    write_task(
        tasks / "dockerfile",
        environment={
            "Dockerfile": f"""
                ARG TAG=1
                FROM {offline_farm.image.removesuffix("1")}${{TAG}}
                ENV PATH=/opt/kit:$PATH GREETING="hello there"
                COPY --chmod=755 greet /opt/kit/
                COPY data/ data/
                ARG TAG TARGETOS
                RUN greet > built && test $TAG$TARGETOS = 1linux
                CMD ["bash"]
            """,
            "greet": '#!/bin/sh\necho "$GREETING"',
            "data/deep/number": "42",
        },
        solution="greet > answer; httpd -f -p 8000 -h data &",
        check="""
            cmp /app/answer /app/built
            test "$(whoami) $(cat answer) ${TAG-}" = "root hello there "
            until wget -q localhost:8000/deep/number; do pidof httpd; done
            test $(cat number) = 42
        """,
    )
    files = tar_of({"srv": folder(), "srv/question": "6 * 7"})
    image = push_image(
        offline_farm.registry, "prebuilt:1", files, Env=["PATH=/bin:/opt", "FLAVOUR=plum"], WorkingDir="/srv"
    )
    write_task(
        tasks / "prebuilt",
        config=f'[environment]\ndocker_image = "{image}"\ncpus = 2\nmemory_mb = 1000',
        solution="echo $(($(cat question))) $FLAVOUR $PATH > answer",
        check='test "$(cat /srv/answer) $(nproc)" = "42 plum /bin:/opt 2"',
    )
    write_task(
        tasks / "user",
        environment={
            "Dockerfile": f"""
                FROM {offline_farm.image}
                RUN useradd --create-home --uid 1000 agent
                USER agent
                WORKDIR /home/agent
                COPY rules .
            """,
            "rules": "",
        },
        solution="id -u > answer; touch /etc/planted || true",
        check="""
            test "$(cat /home/agent/answer) $(stat -c %U answer) $(stat -c %U rules)" = "1000 agent root"
            test ! -e /etc/planted -a ! -e /home/user
        """,
    )

    assert project.harbor(*COMMAND) == [("dockerfile", 1), ("prebuilt", 1), ("user", 1)]
    assert not list(project.list())
    assert not any(
        tag.template.startup for tag in offline_farm.store.templates.tags.all(project.keys.current().project)
    )


@pytest.mark.full
def test_a_task_gets_the_user_and_the_folder_of_its_dockerfile_and_can_fail(offline_farm, project, tmp_path):
    for name, lines, expected in [
        ("bare-id", "USER 1234:99", "1234 99 /app"),
        ("relative", "WORKDIR srv", "0 0 /srv"),  # as Harbor reads it
        ("root-folder", "RUN touch made\nWORKDIR /\nRUN test -e app/made", "0 0 /"),
        ("user", "RUN useradd --uid 1000 --user-group user\nUSER user\nWORKDIR /home/user", "1000 1000 /home/user"),
        ("wrong", "", "something else"),
    ]:
        write_task(
            tmp_path / "tasks" / name,
            environment={"Dockerfile": f"FROM {offline_farm.image}\n{lines}"},
            solution="echo $(id -u) $(id -g) $PWD > /tmp/answer",
            check=f'test "$(cat /tmp/answer)" = "{expected}"\ntest ! -e /etc/sudoers.d',
        )

    *solved, (_, wrong) = project.harbor(*COMMAND)

    assert solved == [("bare-id", 1), ("relative", 1), ("root-folder", 1), ("user", 1)]
    assert wrong.startswith("reward 0")
    assert "test '0 0 /app' = 'something else'" in wrong


@pytest.mark.full
def test_trials_take_turns_under_a_quota_and_later_jobs_build_only_when_forced(offline_farm, project, tmp_path):
    offline_farm.client.projects.set_quotas(project.keys.current().project, sandboxes=1)
    config = f'[environment]\ndocker_image = "{offline_farm.image}"'
    write_task(tmp_path / "tasks/slow", config=config, solution="sleep 3; touch /done", check="test -e /done")

    assert project.harbor(*COMMAND, "--n-attempts", "3") == [("slow", 1)] * 3
    for flags, builds in (([], 1), (["--force-build"], 2)):
        assert project.harbor(*COMMAND, *flags) == [("slow", 1)]
        assert len(list(project.templates.builds())) == builds


@pytest.mark.full
def test_a_tasks_network_mode_becomes_the_sandboxs_policy(offline_farm, project, tmp_path):
    """The policies are read from the farm, and no packet is sent."""
    modes = {"allowlist": 'allowed_hosts = ["*.example.test"]', "no-network": "", "public": ""}
    for mode, more in modes.items():
        config = f'[environment]\ndocker_image = "{offline_farm.image}"\nnetwork_mode = "{mode}"\n{more}'
        write_task(tmp_path / "tasks" / mode, config=config, solution="touch /done", check="test -e /done")

    assert project.harbor(*COMMAND) == [(mode, 1) for mode in modes]

    made = offline_farm.store.sandboxes.get_many([each.id for each in project.list(state="ended")])
    policies = {each.labels["environment_name"]: json.dumps(decode_policy(each.network).shown()) for each in made}
    assert policies["no-network"] == '"none"'
    assert [("*.example.test" in policies[mode], "internet" in policies[mode]) for mode in ("allowlist", "public")] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.full
def test_a_task_runs_on_a_template_that_was_built_natively(offline_farm, project, tmp_path):
    dockerfile = f"FROM {offline_farm.image}\nENV FLAVOUR=plum\nWORKDIR /app"
    task = {"solution": "echo $FLAVOUR > answer", "check": "grep plum /app/answer"}
    write_task(tmp_path / "tasks/app", environment={"Dockerfile": dockerfile}, **task)
    reader = Reader(tmp_path)
    reader.connect(offline_farm.url, project.key)
    reader.run(BUILDING)

    assert project.harbor(*WITH_A_TEMPLATE) == [("app", 1)]
    assert len(list(project.templates.builds())) == 1
