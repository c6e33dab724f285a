"""`sandfarm eval` on instances in SWE-bench's form, graded by the real `swebench` package."""

import json
import os
import re
import signal
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pyarrow
import pytest
from pyarrow import parquet

from sandfarm import Client
from sandfarm_cli.evaluations.swe_bench.recognition import instance_files, is_swe_bench
from tests.harnesses.swebench_instances import (
    instance,
    patch,
    prediction,
    programs_layer,
    repository_layer,
    right_patch_that_runs,
)
from tests.support.fleet import Fleet
from tests.support.harnesses import PROGRAMS, harness_environment
from tests.support.manual import examples
from tests.support.processes import SANDFARM, clean_environment, eventually
from tests.support.registry import CREDENTIALS, Registry, busybox_layer

FILES = ["--problems", "instances.jsonl", "--samples", "predictions.jsonl"]
WRONG = patch("add() { echo $(($1 * $2)); }")
# It ends the command before any packet or query could leave the machine.
ONLY_LOOPBACK = """
import os, sys

def check(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        os.write(2, f"contacted {host}".encode())
        os._exit(99)

sys.addaudithook(check)
"""
# Importing swebench takes seconds, so several commands share a process.
SEVERAL_COMMANDS = """
import contextlib, io, json, sys
from sandfarm_cli.main import main

done = []
for arguments in json.load(sys.stdin):
    sys.argv, out, err = ["sandfarm", "eval", *arguments], io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            done.append([arguments, ending.code, out.getvalue(), err.getvalue()])
print(json.dumps(done))
"""


@pytest.fixture(scope="module")
def registries(workspace):
    servers = [Registry(workspace("registry"), locked=locked) for locked in (False, True)]
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    repository = repository_layer(tmp_path_factory.mktemp("sums"))
    return [busybox_layer(), repository, programs_layer("bash", "cat"), programs_layer("git", "patch")]


@pytest.fixture(scope="module")
def image(registries, layers):
    return registries[0].push("example/sums:1", *layers, WorkingDir="/testbed")


@pytest.fixture(scope="module")
def fleet(workspace, folder_store, registries):
    settings = {"insecure_registries": ",".join(each.address for each in registries), "api_processes": 1}
    with Fleet(workspace("swebench"), object_store=folder_store, pool_size=0, **settings) as started:
        started.start().add_worker("one", host_cpus=4, host_memory_mib=32768)
        yield started


class User:
    """Has a folder and a project, and the small client with the extra."""

    def __init__(self, fleet, folder):
        key = fleet.new_project_key()
        self.folder, self.client = folder, fleet.enter_context(Client(fleet.url, key))
        self.env = harness_environment(SANDFARM_URL=fleet.url, SANDFARM_API_KEY=key)
        (guard := folder / "guard").mkdir()
        (guard / "sitecustomize.py").write_text(ONLY_LOOPBACK)
        self.env["PYTHONPATH"] += f":{guard}"
        self.env["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def predict(self, image, **patches):
        self.write("instances.jsonl", [instance(name, image) for name in patches])
        self.write("predictions.jsonl", [prediction(name, diff) for name, diff in patches.items()])

    def run(self, *argv, **options):
        return subprocess.run(argv, env=self.env, cwd=self.folder, capture_output=True, text=True, **options)

    def evaluate(self, *commands):
        done = self.run("python", "-c", SEVERAL_COMMANDS, input=json.dumps(commands))
        assert done.returncode == 0, done.stderr
        return [subprocess.CompletedProcess(*each) for each in json.loads(done.stdout)]

    def results(self, name="results.jsonl"):
        rows = map(json.loads, (self.folder / name).read_text().splitlines())
        return {row["instance_id"]: row for row in rows}

    def verdicts(self, name="results.jsonl"):
        return {key: row["verdict"] for key, row in self.results(name).items()}

    def report(self, run_id):
        return json.loads((self.folder / f"team__model.{run_id}.json").read_text())

    def logs(self, run_id, name):
        return self.folder / "logs/run_evaluation" / run_id / "team__model" / name


@pytest.fixture
def user(fleet, tmp_path):
    return User(fleet, tmp_path)


@pytest.fixture(scope="module")
def mixed(fleet, image, registries, layers, tmp_path_factory):
    """One run with each usual fate of an instance, and then the gold patch and a second try."""
    user = User(fleet, tmp_path_factory.mktemp("mixed"))
    patches = {
        "right": patch(),
        "fuzzy": patch(heading="# Another heading."),
        "wrong": WRONG,
        "empty": "",
        "null": None,
        "stray": patch(old="add() { :; }"),
        "online": patch("wget -q http://packages.invalid/"),
    }
    images = {"no-image": f"{registries[0].address}/example/absent:1", "no-git": registries[0].push("a:1", *layers[:3])}
    images = dict.fromkeys([*patches, "unanswered"], image) | images
    user.write("instances.jsonl", [instance(name, each) for name, each in images.items()])
    patches |= {"no-image": patch(), "no-git": patch()}
    user.write("predictions.jsonl", [prediction(name, diff) for name, diff in patches.items()])
    command = [*FILES, "--partial", "--run-id", "first"]
    user.first, user.gold, user.second = user.evaluate(
        [*command, "--out", "results.jsonl"],
        [*FILES[:3], "gold", "--instance", "wrong", "--harness-out", "gold", "--json"],
        [*command, "--out", "second.jsonl"],
    )
    return user


def test_only_a_right_patch_resolves_an_instance(mixed):
    assert mixed.verdicts() == {
        **dict.fromkeys(["right", "fuzzy"], "passed"),
        **dict.fromkeys(["wrong", "empty", "null", "stray", "online"], "failed"),
        **dict.fromkeys(["no-image", "no-git"], "farm_error"),
    }
    assert mixed.results()["stray"]["result"] == "the patch does not apply"
    assert re.search(r"pass@1 +28.6% .* 7 of 9 tasks", mixed.first.stdout)
    assert "resolved  20.0%  (2 of all 10 instances)" in mixed.first.stdout


def test_the_report_and_the_logs_are_the_harnesss(mixed):
    assert {name: ids for name, ids in mixed.report("first").items() if ids and name.endswith("_ids")} == {
        "submitted_ids": sorted(mixed.verdicts()),
        "completed_ids": ["fuzzy", "online", "right", "wrong"],
        "resolved_ids": ["fuzzy", "right"],
        "unresolved_ids": ["online", "wrong"],
        "empty_patch_ids": ["empty", "null"],
        "error_ids": ["no-git", "no-image", "stray"],
        "incomplete_ids": ["unanswered"],
    }
    logs = mixed.logs("first", "wrong")
    status = json.loads((logs / "report.json").read_text())["wrong"]["tests_status"]
    assert (status["FAIL_TO_PASS"]["failure"], status["PASS_TO_PASS"]["failure"]) == (["test_add"], ["test_zero"])
    assert (logs / "patch.diff").read_text() == WRONG
    assert "bash test.sh" in (logs / "eval.sh").read_text()
    assert re.search("Start Test Output.*FAILED test_add.*End Test", (logs / "test_output.txt").read_text(), re.DOTALL)
    assert ">>>>> Applied Patch" in (logs / "run_instance.log").read_text()
    assert ">>>>> Patch Apply Failed" in (mixed.logs("first", "stray") / "run_instance.log").read_text()


def test_an_image_that_is_missing_or_unfit_is_the_farms_fault(mixed):
    assert mixed.first.returncode == 1
    assert "2 of 9 samples were NOT JUDGED" in mixed.first.stderr
    assert "example/absent:1" in mixed.first.stderr
    assert "the image has no git" in mixed.first.stderr


def test_the_network_is_closed_and_what_was_refused_is_told(mixed):
    assert mixed.results()["online"]["refused_hosts"] == ["packages.invalid"]
    assert "1 of the unresolved instances were refused the network" in mixed.first.stderr


def test_the_gold_patch_resolves_its_instance(mixed):
    summary = json.loads(mixed.gold.stdout)

    assert (mixed.gold.returncode, summary["verdicts"]["passed"], summary["samples"]) == (0, 1, 1)
    assert summary["report"] == f"gold/gold.{summary['id']}.json"
    assert json.loads((mixed.folder / summary["report"]).read_text())["resolved_ids"] == ["wrong"]


def test_a_second_try_runs_only_what_the_farm_failed(mixed):
    first, second = mixed.results(), mixed.results("second.jsonl")

    assert [name for name in first if first[name]["job"] != second[name]["job"]] == ["no-image", "no-git"]
    assert mixed.second.stdout == mixed.first.stdout


def test_without_the_extra_it_says_what_to_install(tmp_path):
    (tmp_path / "instances.jsonl").write_text(json.dumps(instance("one", "image")))
    done = subprocess.run([*SANDFARM, "eval", *FILES], env=clean_environment(), cwd=tmp_path, capture_output=True)

    assert (done.returncode, b"pip install 'swebench>=5,<6'" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("row", "is_recognised"),
    [(instance("one", "image"), True), ({"task_id": "a", "prompt": json.dumps(instance("one", "image"))}, False)],
)
def test_instances_are_recognised_by_their_fields(tmp_path, row, is_recognised):
    (tmp_path / "rows.json").write_text(json.dumps([row], indent=2))

    assert is_swe_bench(str(tmp_path), "predictions.jsonl", None) is is_recognised
    assert not is_swe_bench(str(tmp_path), "predictions.jsonl", "humaneval")


def test_a_pipe_is_not_read_to_recognise_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")  # Opening it would never return.

    assert [is_swe_bench(str(pipe), "predictions.jsonl", name) for name in (None, "swe-bench")] == [False, True]


@pytest.mark.parametrize("pattern", ["{}.parquet", "{}-00000-of-00001.parquet", "{}/part-1.jsonl"])
def test_of_several_splits_the_test_split_is_taken(tmp_path, pattern):
    for split in ("dev", "test", "train"):
        (path := tmp_path / "data" / pattern.format(split)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    assert instance_files(str(tmp_path)) == [str(tmp_path / "data" / pattern.format("test"))]


@pytest.mark.full
def test_the_commands_of_the_manual_run(user, image):
    (data := user.folder / "SWE-bench_Verified/data").mkdir(parents=True)
    (data.parent / "README.md").write_text("A card.")
    for number, name in enumerate(["pallets__flask-5014", "other"]):
        parquet.write_table(pyarrow.Table.from_pylist([instance(name, image)]), data / f"test-{number}-of-2.parquet")
    user.write("predictions.jsonl", [prediction("pallets__flask-5014", patch()), prediction("other", WRONG)])

    done = [user.run("bash", "-e", "-c", code) for code in examples(__file__, "sh")]

    assert [each.returncode for each in done] == [0, 0], done
    assert ("1 of all 2 instances" in done[0].stdout, "1 of all 1 instances" in done[1].stdout) == (True, True)


@pytest.mark.full
def test_each_form_of_predictions_is_read(user, image):
    user.predict(image, right=patch(), wrong=WRONG)
    rows = [prediction("right", patch()), prediction("wrong", WRONG)]
    by_id = {row["instance_id"]: row for row in rows}
    forms = {
        "list.json": json.dumps(rows, indent=4),
        "by-id.json": json.dumps(by_id),
        "indented.json": "\ufeff" + json.dumps(by_id, indent=2).replace("\n", "\r\n"),
        "repeated.jsonl": "\n\n".join(map(json.dumps, [prediction("right", WRONG), *rows])),
    }
    for name, text in forms.items():
        (user.folder / name).write_text(text)

    done = user.evaluate(*([*FILES[:3], name, "--run-id", "one", "--out", f"{name}.out"] for name in forms))

    assert [each.returncode for each in done] == [0] * 4, done
    assert [user.verdicts(f"{name}.out") for name in forms] == [{"right": "passed", "wrong": "failed"}] * 4
    assert "passing over 1 predictions" in done[-1].stderr


@pytest.mark.full
def test_bad_input_is_refused_with_its_cause_before_any_job(user, image):
    good, answer = instance("one", image), prediction("one", patch())
    old = {name: value for name, value in good.items() if name not in ("image", "eval_script")}
    cases = {
        "p:1: `eval_script` is missing. Version 5": ([old], [answer], []),
        "p:2: one is also at": ([good, good], [answer], []),
        "`instance_id` must be up to": ([good | {"instance_id": "../up"}], [answer], []),
        "does not know the `log_parser`": ([good | {"log_parser": "new"}], [answer], []),
        "is text that is not JSON": ([good | {"FAIL_TO_PASS": "test_add"}], [answer], []),
        "`PASS_TO_PASS` must be a list": ([good | {"PASS_TO_PASS": None}], [answer], []),
        "s:1: `model_patch` must be there": ([good], [{"instance_id": "one"}], []),
        "s:1: it must be an object": ([good], ["text"], []),
        "cannot be a folder's name": ([good], [answer | {"model_name_or_path": ".."}], []),
        "does not have: two": ([good], [answer, prediction("two", "")], []),
        "no prediction for two\nPass --partial": ([good, instance("two", image)], [answer], []),
        "does not have three": ([good], [answer], ["--instance", "three"]),
        "--strict cannot be used with SWE-bench": ([good], [answer], ["--strict"]),
        "--report cannot be used": ([good], [answer], ["--report", "page.html"]),
        "--cpus cannot be used": ([{"task_id": "a"}], [answer], ["--cpus", "2"]),
        "Invalid value for --run-id": ([good], [answer], ["--run-id", "../up"]),
        "without a scheme": ([good], [answer], ["--registry", "http://127.0.0.1"]),
        "writes into a folder": ([good], [answer], ["--harness-out", "0p"]),
        "largest size": ([good], [answer], ["--memory-mib", "9999999"]),
    }
    commands = []
    for number, (instances, predictions, flags) in enumerate(cases.values()):
        user.write(f"{number}p", instances)
        (user.folder / f"{number}s").write_text(json.dumps(predictions))
        commands.append(["--problems", f"{number}p", "--samples", f"{number}s", *flags])

    done = dict(zip(cases, user.evaluate(*commands), strict=True))

    assert {cause: each for cause, each in done.items() if not (each.returncode and cause in each.stderr)} == {}
    assert list(user.client.jobs.list()) == []


@pytest.mark.full
def test_what_a_patch_does_to_its_sandbox_is_its_own_result(user, image):
    user.predict(
        image,
        loud=right_patch_that_runs("yes 'a line of a long log' | head -c 20000000; echo"),
        endless=right_patch_that_runs("yes 'a line of a long log' | head -c 140000000"),
        binary=right_patch_that_runs(r"printf '\377\n' > /dev/stdout"),
        server=right_patch_that_runs("(sleep 3000 &)"),
        greedy=right_patch_that_runs("exec awk 'BEGIN { s = \"a\"; while (1) s = s s }'"),
        tidy=right_patch_that_runs("rm /test_output.txt"),
    )

    (done,) = user.evaluate([*FILES, "--out", "results.jsonl", "--run-id", "one", "--memory-mib", "256"])

    assert done.returncode == 0, done.stderr
    assert user.verdicts() == {
        **dict.fromkeys(["loud", "binary", "server"], "passed"),
        **dict.fromkeys(["endless", "tidy"], "failed"),
        "greedy": "out_of_memory",
    }
    assert user.results()["endless"]["result"] == "the tests printed more than 128 MiB"
    assert "Start Test Output" in (user.logs("one", "binary") / "test_output.txt").read_text()


@pytest.mark.full
def test_a_timeout_is_the_samples_failure_and_the_harnesss_error(user, image):
    user.predict(image, slow=right_patch_that_runs("sleep 3000"))

    (done,) = user.evaluate([*FILES, "--out", "results.jsonl", "--run-id", "one", "--timeout", "2"])

    assert (done.returncode, user.verdicts()) == (0, {"slow": "timeout"})
    assert user.report("one")["error_ids"] == ["slow"]
    assert user.report("one")["failure_reasons"] == {"slow": "tests_timed_out"}


@pytest.mark.full
def test_a_result_is_not_taken_over_for_another_patch(user, image):
    user.predict(image, one=patch())
    user.write("stray.jsonl", [prediction("one", "no diff")])

    done = user.evaluate([*FILES, "--run-id", "same"], [*FILES[:3], "stray.jsonl", "--run-id", "same"])

    assert ["1 of all 1" in each.stdout for each in done] == [True, False]
    assert (user.report("same")["resolved_ids"], user.report("same")["error_ids"]) == ([], ["one"])


@pytest.mark.full
def test_after_ctrl_c_a_run_is_picked_up_or_canceled(user, image):
    user.predict(image, right=patch(), slow=right_patch_that_runs("sleep 3000"))
    start = partial(subprocess.Popen, env=user.env, cwd=user.folder, stderr=subprocess.PIPE, text=True)
    with start(["sandfarm", "eval", *FILES, "--out", "results.jsonl"]) as first:
        eventually(lambda: len(list(user.client.jobs.list())) == 2, 300)
        first.send_signal(signal.SIGINT)
        again, cancel = re.findall(r"To [\w ]+: (.*)", first.stderr.read())
    assert first.returncode == 130
    run_id = cancel.split()[-1]
    assert f"--run-id {run_id}" in user.run("sandfarm", "eval", "--resume", run_id).stderr

    (user.logs(run_id, "slow") / "patch.diff").unlink()
    with start(again.split()) as second:
        written = [user.logs(run_id, "right") / "report.json", user.logs(run_id, "slow") / "patch.diff"]
        eventually(lambda: all(path.exists() for path in written), 300)
        assert "canceled 1 jobs" in user.run(*cancel.split()).stderr
        assert "its job was canceled" in second.stderr.read()

    assert (second.returncode, user.verdicts()) == (1, {"right": "passed", "slow": "farm_error"})
    assert len(list(user.client.jobs.list())) == 2


@pytest.mark.full
def test_canceling_a_run_cancels_the_imports_that_only_it_waits_for(own_fleet):
    fleet = own_fleet()  # It has no worker, so nothing begins.
    jobs = [
        fleet.client.jobs.submit("true", image=f"127.0.0.1:1/{image}", labels={"swe-bench/run": run_id})
        for run_id, image in [("one", "own"), ("one", "shared"), ("two", "shared")]
    ]

    assert fleet.command("eval", "--cancel", "one").returncode == 0
    assert [fleet.client.jobs.get(job.id).state for job in jobs] == ["canceled", "canceled", "queued"]
    assert [build.state for build in fleet.client.templates.builds()] == ["queued", "canceled"]
    assert fleet.command("eval", "--cancel", "three").returncode == 1


@pytest.mark.full
def test_a_login_goes_only_to_the_registry_that_is_named(user, registries, layers):
    locked = registries[1]
    user.predict(locked.push("mirror/example/sums:1", *layers), one=patch())
    user.write("elsewhere.jsonl", [instance("one", "localhost:1/example/sums:1")])
    user.env["SANDFARM_REGISTRY_AUTH"] = ":".join(CREDENTIALS.values())

    unnamed, named = user.evaluate(
        FILES, ["--problems", "elsewhere.jsonl", *FILES[2:], "--registry", f"{locked.address}/mirror/"]
    )

    assert (unnamed.returncode, "SANDFARM_REGISTRY_AUTH is not used" in unnamed.stderr) == (1, True)
    assert (named.returncode, "1 of all 1" in named.stdout) == (0, True), named.stderr


@pytest.mark.full
def test_assets_are_put_in_place_and_an_instance_that_cannot_be_queued_stops_no_other(user, image):
    (user.folder / "expected.png").write_text("a picture")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=user.folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        urls = {"there": f"{site}/expected.png", "gone": f"{site}/gone", "local": f"file://{user.folder}/expected.png"}
        assets = {name: {"test_patch": [{"path": "a b/$c.png", "url": url}]} for name, url in urls.items()}
        rows = [instance(name, image, image_assets=json.dumps(each)) for name, each in assets.items()]
        user.write("instances.jsonl", [instance("huge", image), instance("misspelt", "No Image"), *rows])
        diff = right_patch_that_runs("grep -q picture 'a b/$c.png' || exit")
        patches = {"huge": "x" * (33 << 20), "misspelt": diff} | dict.fromkeys(urls, diff)
        user.write("predictions.jsonl", [prediction(*each) for each in patches.items()])

        (done,) = user.evaluate([*FILES, "--out", "results.jsonl"])
        server.shutdown()

    assert "4 of 5 samples were NOT JUDGED" in done.stderr
    assert user.verdicts() == dict.fromkeys(patches, "farm_error") | {"there": "passed"}
