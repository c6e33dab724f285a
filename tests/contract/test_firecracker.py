"""What only the Firecracker back end has to take care of. Real Firecracker runs in the lab."""

import json
import time

from tests.support.fleet import machine_of
from tests.support.humaneval import judge, recorded_samples
from tests.support.processes import eventually


def snapshot_manifest(s3):
    (key,) = s3.keys("lab", "artifacts/snapshots/")
    return json.load(s3.client.get_object(Bucket="lab", Key=key)["Body"])


def test_firecracker_runs_jailed(lab_farm):
    with lab_farm.client.create() as sandbox:
        machine = machine_of(lab_farm.worker, sandbox)
        pid = lab_farm.worker.shell(f"cat {machine}/firecracker/*/root/firecracker.pid")
        status = dict(line.split(":\t") for line in lab_farm.worker.shell(f"cat /proc/{pid}/status").splitlines())
        visible = lab_farm.worker.shell(f"ls /proc/{pid}/root").split()

    assert int(status["Uid"].split()[0]) > 2_000_000_000
    assert (status["Seccomp"], status["CapEff"], status["NSpid"].split()[-1]) == ("2", "0" * 16, "1")
    assert "memory" in visible
    assert not {"etc", "usr", "var", "vmlinux"} & set(visible)  # With no kernel there, it cannot have booted.


def test_a_snapshot_is_keyed_by_all_that_it_depends_on(lab_farm, s3):
    inputs = snapshot_manifest(s3)["inputs"]

    assert inputs["shape"] == {"cpus": 1, "memory_mib": 256, "disk_mib": 2048}
    assert inputs["host"]["host_kernel"] == lab_farm.worker.shell("uname -r")
    assert inputs["host"]["firecracker"] in lab_farm.worker.shell("/opt/firecracker/firecracker --version")
    assert all([inputs["release"], inputs["kernel"], inputs["tools"], *inputs["host"]["cpu"]])


def test_the_clock_is_right_long_after_the_snapshot(lab_farm, s3):
    time.sleep(max(0, snapshot_manifest(s3)["created_at"] / 1000 + 20 - time.time()))

    with (
        lab_farm.client.create() as sandbox,
        sandbox.start("echo; read; echo $EPOCHREALTIME", keep_stdin_open=True) as clock,
    ):
        next(iter(clock))
        before = time.time()
        clock.write("\n")
        inside = float(next(iter(clock)).text)
        after = time.time()

    assert before - 1 <= inside <= after + 1


def test_a_worker_with_an_empty_cache_adopts_its_sandboxes_and_restores_from_s3(lab_farm, s3):
    worker, manifest = lab_farm.worker, snapshot_manifest(s3)
    with lab_farm.client.create(lifetime=900) as survivor:
        survivor.run("sleep 900 &")
        earlier = len(worker.output())
        worker.shell(f"pid=$(pgrep -P 1 -x python3); kill -STOP $pid; rm -r {worker.host_root}/cache; kill -KILL $pid")
        eventually(lambda: "worker ready" in worker.output()[earlier:], within_s=600)

        assert survivor.run("pgrep -c sleep").stdout == "1\n"
    assert "fetching snapshots/" in worker.output()[earlier:]
    assert "building" not in worker.output()[earlier:]
    assert snapshot_manifest(s3) == manifest
    with lab_farm.client.create() as restored:
        assert "192.0.2.2/30" in restored.run("ip -brief address show eth0 up").stdout


def test_microvms_give_the_recorded_verdicts(lab_farm):
    """Follows the test above, so these machines come from the snapshot that was pulled."""
    samples = recorded_samples()
    chosen = [*[sample for sample in samples if sample.passed][:4], next(s for s in samples if not s.passed)]

    outcomes = [judge(lab_farm.client, sample, timeout=120) for sample in chosen]

    assert [passed for _, passed in outcomes] == [True, True, True, True, False]
    assert {sandbox.isolation for sandbox, _ in outcomes} == {"microvm"}
