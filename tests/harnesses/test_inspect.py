"""Inspect's provider, where a sample's one service is the sandbox itself."""

import json
import re
import signal
import subprocess

import pytest

from tests.harnesses.inspect_support import (
    PYTHON,
    Driver,
    Raised,
    assert_keeps_the_contract,
    assert_passes_the_self_check,
    farm_variables,
    inspect_environment,
    leftovers,
    write,
)
from tests.support.fleet import Fleet
from tests.support.manual import edited, examples
from tests.support.processes import eventually
from tests.support.registry import Registry, busybox_layer, tar_of

TASKS = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from sandfarm.inspect_provider import SandfarmConfig

def agent(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mock", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mock", "bash", {"command": messages[-1].text})
    output.usage = ModelUsage()  # Counting tokens would download a vocabulary.
    return output

def reading(sandbox, command, *targets):
    samples = [Sample(command, target=each, metadata={"flag": each}, files={"given": "given"}) for each in targets]
    model = get_model("mockllm/model", custom_outputs=agent)
    return Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox=sandbox, model=model)
"""


@pytest.fixture(scope="module")
def registry(workspace):
    server = Registry(workspace("registry"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def image(registry):
    bash = tar_of({"bin/bash": {"data": '#!/bin/sh\nshift\nexec sh "$@"\n', "mode": 0o755}})  # without --login
    return registry.push("tools:1", busybox_layer(), bash, Env=["ORIGIN=image"], WorkingDir="/bin")


@pytest.fixture(scope="module")
def project_farm(workspace, folder_store, registry):
    settings = {"insecure_registries": registry.address, "api_processes": 1, "pool_size": 0}
    with Fleet(workspace("inspect"), object_store=folder_store, **settings) as fleet:
        fleet.start().add_worker("one", host_cpus=4, host_memory_mib=8192)
        yield fleet


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    with Driver(tmp_path_factory.mktemp("driver")) as started:
        yield started


@pytest.fixture
def inspect(driver, project_farm, key, client, tmp_path):
    """One run. Its end must leave nothing."""
    driver.configure(tmp_path, farm_variables(project_farm, key))
    yield driver
    driver.finish()
    assert leftovers(client) == []


@pytest.fixture
def command_line(project_farm, key, tmp_path):
    def start(*arguments):
        env = inspect_environment(tmp_path, **farm_variables(project_farm, key), INSPECT_DISPLAY="plain")
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*PYTHON, "inspect_ai._cli.main", *arguments], env=env, cwd=tmp_path, **pipes)

    return start


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def compose(folder, text, **files):
    return write(folder, {"compose.yaml": text, **files})


def one_service(folder, **service):
    return compose(folder, json.dumps({"services": {"default": {"image": "base", **service}}}))


def scores(folder):
    logs = [json.loads(path.read_text()) for path in folder.glob("logs/*.json")]
    assert [log.get("error") for log in logs] == [None] * len(logs)
    return {log["eval"]["task"]: log["results"]["scores"][0]["metrics"]["accuracy"]["value"] for log in logs}


def test_inspects_self_check_passes_whole(inspect):
    assert_passes_the_self_check(inspect.check_all({"template": "base"}, 4))


@pytest.mark.full
def test_inspects_self_check_passes_whole_in_a_microvm(driver, lab_farm, tmp_path):
    driver.configure(tmp_path, farm_variables(lab_farm, lab_farm.new_project_key()))
    lab_farm.worker.favour(-20)  # over other labs too: Inspect gives `adduser` ten seconds, which takes a whole core
    try:
        assert_passes_the_self_check(driver.check_all({"template": "base"}, 1))
    finally:
        lab_farm.worker.favour()
        driver.finish()


def test_tasks_score_with_an_image_a_dockerfile_and_a_compose_file(command_line, client, image, tmp_path):
    tasks = f"""
@task
def image():
    return reading(("sandfarm", SandfarmConfig(image="{image}")), "echo $ORIGIN /bin/giv*", "image /bin/given")
@task
def dockerfile(): return reading("sandfarm", "cat /app/made given", "built", "given", "never")
@task
def compose(): return reading(("sandfarm", "other/compose.yaml"), "echo $FLAG", "first", "$second")
"""
    service = f"{{image: '{image}', environment: ['FLAG=${{SAMPLE_METADATA_FLAG}}'], network_mode: none}}"
    files = {"Dockerfile": f"FROM {image}\nWORKDIR /app\nRUN echo built > made", "tasks.py": TASKS + tasks}
    write(tmp_path, files | {"other/compose.yaml": f"services: {{default: {service}}}"})

    output_of(command_line("eval", "tasks.py", "--log-format=json", "--max-tasks=3"))

    assert scores(tmp_path) == {"image": 1, "dockerfile": pytest.approx(2 / 3), "compose": 1}
    assert len(list(client.templates.builds())) == 2  # The Dockerfile's, and the image's.
    assert (len(client.list(state="ended")), leftovers(client)) == (6, [])


def test_without_a_config_it_is_base_as_root_with_no_network(inspect, client):
    sample = inspect.sample()
    sandbox = client.get(sample.id)

    assert sample.sh("id -un; pwd; echo $SANDFARM_OFFLINE").split() == ["root", "/", "1"]
    assert (sandbox.info.template, sandbox.info.lifetime, sandbox.info.on_expiry) == ("base", 900, "end")
    assert sample.connection()["command"] == f"sandfarm sandbox shell {sample.id} --cwd / --user root"
    inspect.end(sample.id)
    assert client.list(state="running") == []


def test_a_services_settings_hold(inspect, client, tmp_path):
    text = """
    services:
      app:
        build: {context: app, dockerfile: app.Dockerfile, target: wanted, args: {WORD: "${SAMPLE_METADATA_THE_WORD}"}}
        user: "1234"
        working_dir: /made/here
        env_file: app.env
        environment: {SECOND: inline}
        command: sh -c 'sleep 1; echo "$$FIRST $$SECOND $$(id -u) $$PWD" > /tmp/ready; sleep 1000'
        healthcheck: {test: "test -s /tmp/ready"}
        mem_limit: 0.5gb
        cpus: 1.5
    """
    dockerfile = "FROM base AS wanted\nARG WORD\nRUN echo $WORD > /tmp/word\nCMD false\nFROM base\n"
    path = compose(tmp_path, text, **{"app/app.Dockerfile": dockerfile, "app.env": "FIRST=file\nSECOND=file\n"})

    sample = inspect.sample(path, **{"the word": "bird"})

    assert sample.read_file("/tmp/ready") == "file inline 1234 /made/here\n"
    assert sample.sh("cat /tmp/word; id -u; pwd").split() == ["bird", "1234", "/made/here"]
    assert (client.get(sample.id).info.cpus, client.get(sample.id).info.memory_mib) == (2, 512)
    with pytest.raises(Raised, match=r"^PermissionError"):
        sample.write_file("file", "")
    assert "is ignored" not in inspect.log.read_text()


def test_an_images_entrypoint_command_and_health_check_combine_as_in_compose(inspect, registry, tmp_path):
    settings = {"Entrypoint": ["sh", "-c", 'sleep 0.7; echo "$0 $WHO" > /said'], "Cmd": ["own"]}
    image = registry.push("entry:1", busybox_layer(), **settings, Healthcheck={"Test": ["CMD-SHELL", "test -s /said"]})

    def said(**service):
        return inspect.sample(one_service(tmp_path, image=image, environment=["WHO=me"], **service)).read_file("/said")

    assert said() == "own me\n"
    assert said(command="given") == "given me\n"
    assert said(entrypoint=["sh", "-c", "echo $0 > /said"]) == "sh\n"


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ({"command": "sh -c 'echo broken; exit 3'", "healthcheck": {"test": "false"}}, "ended with code 3\nbroken"),
        ({"healthcheck": {"test": "echo ill; false", "interval": "10ms"}}, "is unhealthy\nill"),
        ({"build": {"dockerfile_inline": "FROM base\nRUN echo unbuilt; false"}}, "(?s)BuildFailed.*unbuilt"),
        ({"cap_drop": ["ALL"], "read_only": True}, "needs Docker in a microVM, for cap_drop, read_only"),
        ({"network-mode": "none"}, "needs Docker in a microVM, for network-mode"),
        ({"shm_size": "1g"}, "needs Docker in a microVM, for shm_size"),
    ],
)
def test_a_service_that_cannot_run_says_why_and_leaves_nothing(inspect, client, tmp_path, service, message):
    with pytest.raises(Raised, match=message):
        inspect.sample(one_service(tmp_path, **service))

    assert client.list(state="running") == []


def test_a_sandbox_has_the_network_that_docker_would_give_it(inspect, client, tmp_path):
    client.templates.build("open", from_template="base", sandbox_network="internet")
    narrow = {"x-sandfarm": {"network": "python-packages"}}

    def allowed(config):
        sample = inspect.sample(config)
        policy = client.request("GET", f"/v1/sandboxes/{sample.id}/network")["network"]
        inspect.end(sample.id)
        return policy if isinstance(policy, str) else policy["allow"]

    def service(**keys):
        return {"services": {"default": {"image": "open", **keys}}}

    assert allowed(service()) == ["internet"]
    assert allowed(service() | narrow) == ["python-packages"]
    assert allowed(service(network_mode="none") | narrow) == "none"
    assert allowed(service(networks=["inner"]) | {"networks": {"inner": {"internal": True}}}) == "none"
    assert allowed({"template": "open"}) == "none"
    assert allowed(dockerfile := write(tmp_path, {"Dockerfile": "FROM open"})) == "none"
    assert allowed({"file": dockerfile, "network": {"allow": ["example.com"]}}) == [{"host": "example.com"}]


def test_a_build_has_a_network_unless_it_is_told_not_to(inspect, tmp_path):
    def lookup(**build):
        """With a policy the proxy answers for any name, and asks nobody."""
        inline = f"FROM base\nRUN getent hosts step-{len(build)}.test > mark || echo refused > mark"
        return inspect.sample(one_service(tmp_path, build={"dockerfile_inline": inline, **build})).read_file("mark")

    assert lookup().startswith("198.1")
    assert lookup(network="none") == "refused\n"


def test_limits_and_errors_are_those_of_inspects_contract(inspect, client):
    sample = inspect.sample()
    assert_keeps_the_contract(sample)

    client.get(sample.id).delete()
    for attempt in (lambda: sample.exec(["true"]), lambda: sample.read_file("a"), lambda: sample.write_file("a", "")):
        with pytest.raises(Raised, match=r"^SandboxUnavailableError: .*has ended"):
            attempt()


def test_what_is_canceled_ends(inspect, client):
    assert inspect.start(None, {}, cancel_after=0) is None
    assert client.list(state=["queued", "starting", "running"]) == []

    sample = inspect.sample()
    assert sample.exec(["sleep", "1000"], cancel_after=0.01) is None
    eventually(lambda: client.get(sample.id).processes() == [])


def test_samples_share_one_build_and_wait_for_each_others_room(inspect, project_farm, client, tmp_path):
    path = one_service(
        tmp_path, build={"dockerfile_inline": "FROM base"}, environment=["NUMBER=$SAMPLE_METADATA_NUMBER"]
    )
    project = client.keys.current().project
    project_farm.client.request("PATCH", f"/v1/projects/{project}", {"quotas": {"sandboxes": 2}})

    assert inspect.work_through(path, 3) == ["0\n", "1\n", "2\n"]
    assert len(list(client.templates.builds())) == 1

    with client.create(), client.create(), pytest.raises(Raised, match=r"^QuotaExceeded"):
        inspect.sample()


def test_kept_sandboxes_last_a_day_or_until_they_are_cleaned_up(inspect, client):
    first, second, other = inspect.sample(__sample_id__=7), inspect.sample(), client.create()
    inspect.finish(cleanup=False)
    assert f"{first.id} of sample 7" in inspect.printed
    assert client.get(first.id).info.lifetime == 24 * 3600

    with pytest.raises(Raised, match="Inspect has no sandbox"):
        inspect.clean_up(other.id)
    inspect.clean_up(first.id)
    assert {each.id for each in client.list()} == {second.id, other.id}
    inspect.clean_up()
    assert [each.id for each in client.list()] == [other.id]
    other.delete()


def sleeping_task(folder, client, command_line, **config):
    """Returns Inspect's process and the sandbox, once the command runs."""
    task = f"@task\ndef sleep(): return reading(('sandfarm', SandfarmConfig(**{config})), 'sleep 1000', '')"
    process = command_line(
        "eval", write(folder, {"tasks.py": TASKS + task, "Dockerfile": "FROM base"}).rpartition("/")[2]
    )

    def sleeper():
        assert process.poll() is None, process.stdout.read()
        return [each for each in client.list(state="running") if "sleep 1000" in str(each.processes())]

    return process, eventually(sleeper, within_s=300)[0]


@pytest.mark.full
def test_an_interrupted_run_leaves_nothing(command_line, client, tmp_path):
    process, _ = sleeping_task(tmp_path, client, command_line, file="Dockerfile")
    process.send_signal(signal.SIGINT)
    process.communicate()

    assert leftovers(client) == []


@pytest.mark.full
def test_a_sandbox_lives_as_long_as_its_run_and_not_much_longer(command_line, client, tmp_path):
    process, sandbox = sleeping_task(tmp_path, client, command_line, file="Dockerfile", orphan_timeout=15)
    first_end = sandbox.info.expires_at
    eventually(lambda: sandbox.refresh().expires_at > first_end)
    process.kill()
    process.communicate()

    assert eventually(lambda: sandbox.refresh().end_reason) == "expired"
    assert re.search("Deleted inspect-run-", output_of(command_line("sandbox", "cleanup", "sandfarm")))
    assert leftovers(client) == []


@pytest.mark.full
def test_the_tools_that_inspect_puts_into_a_sandbox_work(command_line, tmp_path):
    task = """
from inspect_ai.solver import solver
from inspect_ai.tool import text_editor
from inspect_ai.util import sandbox

@solver
def edit():
    async def solve(state, generate):
        await text_editor()("create", "/tmp/note", file_text="edited")
        result = await sandbox().exec_remote(["sh", "-c", "echo $(cat /tmp/note) by $(id -un)"], stream=False)
        state.output = ModelOutput.from_content("mock", result.stdout)
        return state
    return solve

@task
def tools():
    config = ("sandfarm", SandfarmConfig(template="base"))
    return Task([Sample("", target="edited by user")], solver=edit(), scorer=includes(), sandbox=config)
"""
    write(tmp_path, {"tasks.py": TASKS + task})

    output_of(command_line("eval", "tasks.py", "--log-format=json", "--model=mockllm/model"))

    assert scores(tmp_path) == {"tools": 1}


@pytest.mark.full
def test_the_examples_of_the_manual_run(command_line, project_farm, client, image, tmp_path):
    (task,), (text,) = examples(__file__, "python"), examples(__file__, "yaml")
    run, *_ = [line.split()[1:] for line in examples(__file__, "sh")[0].splitlines() if line.startswith("inspect")]
    docker_task = "@task\ndef on_docker(): return reading('docker', 'echo $LEVEL', 'easy')\n"
    typed_task = task + "\n@task\ndef typed(): return reading(sandbox, 'nproc', '2')\n"
    write(
        tmp_path, {"task.py": TASKS + docker_task, "typed.py": TASKS + edited(typed_task, {"python:3.12-slim": image})}
    )
    write(tmp_path, {"compose.yaml": text, "Dockerfile": "FROM base"})

    output_of(command_line(*run, "--log-format=json"))
    output_of(command_line("eval", "typed.py@typed", "--log-format=json"))

    assert scores(tmp_path) == {"on_docker": 1, "typed": 1}
