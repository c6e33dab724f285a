"""A fleet that runs the first release is upgraded as the manual says, while it works, and loses nothing."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sandfarm import AuthenticationError, Client, QuotaExceeded
from tests.faults.checks import violations
from tests.faults.cluster import PATIENCE_S, Cluster
from tests.faults.load import Resident
from tests.faults.scenario import Scenario
from tests.network.probes import status
from tests.support.internet import ADDRESSES, CLOSED, FIRST, Internet
from tests.support.judging import ADD, RIGHT, WRONG
from tests.support.processes import SANDFARM, eventually
from tests.support.released import KEPT, ReleasedFleet
from tests.support.services import S3Server

pytestmark = [pytest.mark.full, pytest.mark.faults, pytest.mark.timeout(2400)]

# Until the upgrade is over, this name leads to an address that is refused.
UNTIL_UPGRADED = "until curl -sfo /dev/null http://upgraded.test; do sleep 2; done"
BUILD_AND_USE = """
    client.templates.build("meanwhile", dockerfile="FROM app\\nRUN echo more >> built")
    for sandbox in [client.create("meanwhile") for _ in range(4)]:  # They spread over the hosts.
        with sandbox:
            assert sandbox.run("cat built").stdout == "built\\nmore\\n"
"""
SAMPLES = [{"task_id": "add", "completion": completion} for completion in (RIGHT, WRONG)]


class ReleasedCluster(ReleasedFleet, Cluster):
    def replace_each(self, roles, wait_until_ready):
        for role in roles:
            print(time.strftime("%T"), "replacing", role.log.stem, file=sys.stderr, flush=True)
            role.process.terminate()
            assert role.process.wait(PATIENCE_S) == 0
            self.install_upgrade(role)
            role.start()
            wait_until_ready(role)
            yield role

    def back_up(self, role, place):
        """With the code that the role runs."""
        argv = [*SANDFARM, "backup", "create", place, "--json"]
        return json.loads(subprocess.run(argv, env=role.env, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def cluster(released_code, workspace):
    if not any(KEPT.glob("artifacts/releases/*")):  # The cluster will have no way to Debian's mirror.
        with ReleasedFleet(workspace("builder"), released_code) as builder:
            builder.start().add_worker("host")
            builder.keep_what_was_built()
    with ExitStack() as cleanup:
        internet = cleanup.enter_context(Internet(workspace("internet")))
        cleanup.enter_context(internet.farm_side.entered())
        s3 = S3Server(workspace("s3"))
        cleanup.callback(s3.stop)
        settings = internet.settings | s3.new_bucket("upgrade", copy_of=KEPT) | {"host_timeout_s": PATIENCE_S}
        made = cleanup.enter_context(ReleasedCluster(workspace("upgrade"), released_code, **settings))
        made.internet, made.s3 = internet, s3
        yield made.start()


def stock_up(cluster):
    """One of everything, made with that release's client. A quota keeps the work of the second project queued."""
    key, reader, revoked, queuer = cluster.use("""
        client.projects.create("owner", snapshots=1)
        client.projects.create("queuer", cpus=1)
        keys = [client.keys.create("owner", role) for role in ("member", "read-only", "member")]
        client.keys.revoke(keys[2].id)
        print(*(each.key for each in [*keys, client.keys.create("queuer")]))
    """)
    running, paused, suspended, done_job, done_evaluation = cluster.use(
        f"""
        client.secrets.set("api", "the-secret", host="allowed.test")
        client.templates.build("app", dockerfile="FROM base\\nRUN echo built > built")
        options = dict(env=dict(WHO="me"), lifetime=3600, network=dict(allow=["allowed.test"], secrets=["api"]))
        running, paused, suspended = boxes = [client.create("app", **options) for _ in range(3)]
        for box in boxes:
            box.run("head -c 5M /dev/urandom > data; md5sum data > sum; echo early > note")
        suspended.snapshot(name="early")
        for box in boxes:
            box.run("echo late > note; setsid sleep infinity > /dev/null 2>&1 &")
        paused.pause()
        suspended.suspend()
        job = client.jobs.wait(client.jobs.submit("echo done | tee out", collect=["out"]).id)
        evaluation = client.evaluations.wait(client.evaluations.submit([{ADD}], {SAMPLES}).id)
        print(running.id, paused.id, suspended.id, job.id, evaluation.id)
        """,
        key,
    )
    running_job, queued_job, queued_evaluation = cluster.use(
        f"""
        import time
        running = client.jobs.submit("{UNTIL_UPGRADED}; echo ran", network="upgraded.test", timeout=3600)
        while not client.jobs.get(running.id).started_at:
            time.sleep(0.1)
        print(running.id, client.jobs.submit("cat note", files=dict(note="queued")).id)
        print(client.evaluations.submit([{ADD}], {SAMPLES}).id)
        """,
        queuer,
    )
    return SimpleNamespace(**locals())


def verdicts(client, evaluation_id):
    assert client.evaluations.wait(evaluation_id).state == "succeeded"
    return [result.verdict for result in client.evaluations.results(evaluation_id)]


def output(client, job_id):
    assert client.jobs.wait(job_id, timeout=PATIENCE_S).state == "succeeded"
    return b"".join(client.jobs.output(job_id))


def assert_whole(cluster, sandbox):
    assert sandbox.run("cat built note; echo $WHO; md5sum -c --quiet sum").stdout == "built\nlate\nme\n"
    cluster.internet.forget()
    assert [status(sandbox, f"https://{name}.test/") for name in ("allowed", "neighbour")] == [200, 403]
    seen = [each.headers["Authorization"] for each in cluster.internet.requests if each.host != "upgraded.test"]
    assert seen == ["Bearer the-secret"]


def test_a_fleet_under_load_is_upgraded_role_by_role_and_loses_nothing(cluster, prebuilt, workspace, monkeypatch):
    monkeypatch.setitem(ADDRESSES, "upgraded.test", CLOSED)
    stock = stock_up(cluster)
    owner, reader, revoked, queuer = (
        cluster.enter_context(Client(cluster.url, key, retry_for=PATIENCE_S))
        for key in (stock.key, stock.reader, stock.revoked, stock.queuer)
    )
    shutil.rmtree((todays := prebuilt()) / "artifacts/releases")  # `base` is to be converted.
    cluster.s3.fill("upgrade", todays)  # in place of Debian's mirror
    scenario = Scenario(cluster, cluster.s3, "upgrade", seed=1, pause_s=1)
    counted = cluster.begin(
        f"""
        count = "n=0; until test -e enough; do echo $((n += 1)); sleep 0.5; done"
        print(client.get("{stock.running}").run(count, timeout=3600).stdout)
        """,
        stock.key,
    )

    assert cluster.back_up(cluster.api, workspace("backups") / "before")["snapshots"] == 1
    for _ in cluster.replace_each(cluster.schedulers, lambda role: None):
        scenario.load.wait_for_progress()
    slow = [{"task_id": "add", "completion": f"    import time; time.sleep(2)\n{RIGHT}"}] * 6
    running_evaluation = owner.evaluations.submit([ADD], slow).id
    eventually(lambda: owner.evaluations.get(running_evaluation).state == "running", PATIENCE_S)
    for worker in cluster.replace_each(cluster.workers, cluster.wait_until_heard):
        scenario.load.wait_for_progress()
        assert_whole(cluster, owner.get(stock.running))
        if worker is cluster.workers[-2]:
            cluster.use(BUILD_AND_USE, stock.key)
            assert "start failed" not in cluster.workers[-1].output()
    for _ in cluster.replace_each(cluster.apis, cluster.wait_until_serving):
        scenario.load.wait_for_progress()
    scenario.load.stop()

    assert [queuer.jobs.get(each).state for each in (stock.running_job, stock.queued_job)] == ["running", "queued"]
    monkeypatch.setitem(ADDRESSES, "upgraded.test", FIRST)
    assert [output(queuer, each) for each in (stock.running_job, stock.queued_job)] == [b"ran\n", b"queued"]
    assert (output(owner, stock.done_job), owner.jobs.artifact(stock.done_job, "out")) == (b"done\n", b"done\n")
    assert verdicts(owner, stock.done_evaluation) == verdicts(queuer, stock.queued_evaluation) == ["passed", "failed"]
    assert verdicts(owner, running_evaluation) == ["passed"] * len(slow)

    sandboxes = [owner.get(each) for each in (stock.running, stock.paused, stock.suspended)]
    assert [each.state for each in sandboxes] == ["running", "paused", "suspended"]
    sandboxes[0].run("touch enough")
    numbers = counted()
    assert numbers
    assert numbers == [str(number + 1) for number in range(len(numbers))]
    assert [each.run("pgrep -cf 'sleep infinit[y]'").stdout for each in sandboxes[:2]] == ["1\n", "1\n"]
    for sandbox in sandboxes:
        assert_whole(cluster, sandbox)
    sandboxes[0].suspend()  # Today's worker saves a machine that the released one started.
    assert_whole(cluster, sandboxes[0])
    with owner.create(snapshot="early") as copy, owner.create("app") as fresh:
        assert (copy.run("cat built note").stdout, fresh.run("cat built").stdout) == ("built\nearly\n", "built\n")
        with pytest.raises(QuotaExceeded):
            fresh.snapshot()

    assert [secret.name for secret in reader.secrets.list()] == ["api"]
    for refused in (reader.create, revoked.secrets.list):
        with pytest.raises(AuthenticationError):
            refused()
    eventually(lambda: cluster.redis.client.get("sf:store-version") == b"2", PATIENCE_S)
    assert cluster.back_up(cluster.api, workspace("backups") / "after")["snapshots"] == 1

    for sandbox in sandboxes:
        sandbox.delete()
    owner.snapshots.delete("early")
    scenario.load.residents.append(Resident(cluster.client.create()))  # The others are all the old workers'.
    evidence = scenario.conclude()
    assert violations(evidence) == {}
    assert not any(record["faults"] for _, kind, record in evidence.log if kind == "task")
