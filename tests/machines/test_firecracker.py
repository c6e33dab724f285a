"""What only the Firecracker back end has to take care of. Real Firecracker runs in the lab."""

import json
import shlex
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sandfarm import OperationFailed
from tests.support.fleet import crash, machine_of
from tests.support.humaneval import judge, recorded_samples
from tests.support.processes import eventually

COUNTER = """
import json, os, sys, time
count = 0
print("ready", end="")
for line in sys.stdin:
    count += int(line)
    print(json.dumps([count, os.urandom(16).hex(), time.time()]))
"""

WRITE_TO_A_CLONE = """
import os, pathlib, sys, tempfile
from sandfarm_workers.host import disk_copies, linux
with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
    original, clone = pathlib.Path(folder, "original"), pathlib.Path(folder, "clone")
    with original.open("wb", 0) as file:
        for block in (32, 40, 48, 999):
            os.pwrite(file.fileno(), b"x" * 4096, block * 4096)
    disk_copies.copy_disk(original, clone)
    with clone.open("r+b", 0) as file:
        os.pwrite(file.fileno(), b"y" * 4096, 32 * 4096)
        os.fsync(file.fileno())
        print(*(linux.next_data(file.fileno(), block * 4096) // 4096 for block in (0, 33, 41, 49)))
"""
MIB = 1 << 20


def snapshots(s3):
    """When each built-in memory snapshot was stored."""
    listed = s3.client.list_objects_v2(Bucket="lab", Prefix="farm/artifacts/snapshots/")["Contents"]
    return {item["Key"]: item["LastModified"].timestamp() for item in listed if item["Key"].endswith("/manifest")}


def bucket_bytes(s3):
    pages = s3.client.get_paginator("list_objects_v2").paginate(Bucket="lab")
    return sum(item["Size"] for page in pages for item in page["Contents"])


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


def test_no_data_of_a_clone_that_was_written_to_passes_for_a_hole(lab_farm):
    """The lab's kernel has this fault of XFS, which would leave pages out of a stored memory file."""
    worker = lab_farm.worker
    assert worker.shell(f"python3 -c {shlex.quote(WRITE_TO_A_CLONE)} {worker.host_root} 2>&1") == "32 40 48 999"


def test_the_clock_is_right_long_after_the_snapshot(lab_farm, s3):
    time.sleep(max(0, min(snapshots(s3).values()) + 25 - time.time()))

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


@pytest.mark.full
def test_another_disk_and_a_wake_from_the_disk_need_no_other_snapshot_and_get_fresh_entropy(lab_farm, s3):
    before, randoms = snapshots(s3), set()

    with lab_farm.client.create(disk_mib=1024, lifetime=1800) as sandbox:
        for _ in range(2):
            with start_counter(sandbox) as counter:
                randoms.add(ask(counter, 1)[1])
            jail = f"{machine_of(lab_farm.worker, sandbox)}/firecracker/*/root"
            assert "vmlinux" not in lab_farm.worker.shell(f"ls {jail}")
            assert sandbox.run("cat /sys/block/vdc/size").stdout == f"{1024 * 2048}\n"
            sandbox.suspend(memory=False)

    assert len(randoms) == 2
    assert snapshots(s3) == before


@pytest.mark.full
def test_a_save_writes_what_has_changed_and_keeps_no_deleted_file(lab_farm, s3):
    client, check = lab_farm.client, "cat /dev/shm/* kept | md5sum"
    with client.create(lifetime=1800) as sandbox:
        sandbox.run("head -c 8M /dev/urandom | tee /dev/shm/1 > kept; head -c 40M /dev/urandom > gone; sync; rm gone")
        size = bucket_bytes(s3)
        on_disk = sandbox.snapshot(memory=False)
        assert 8 * MIB < bucket_bytes(s3) - size < 12 * MIB

        first, first_sum = sandbox.snapshot(), sandbox.run(check).stdout
        sandbox.run("head -c 1M /dev/urandom > /dev/shm/2")
        pid = f"$(cat {machine_of(lab_farm.worker, sandbox)}/firecracker/*/root/firecracker.pid)"
        written = f"awk '/wchar/ {{ print $2 }}' /proc/{pid}/io"
        size, written_before = bucket_bytes(s3), int(lab_farm.worker.shell(written))
        second, second_sum = sandbox.snapshot(), sandbox.run(check).stdout
        assert MIB < int(lab_farm.worker.shell(written)) - written_before < 64 * MIB
        assert MIB < bucket_bytes(s3) - size < 30 * MIB

        for snapshot, expected in ((first, first_sum), (second, second_sum)):
            sandbox.rollback(snapshot)
            assert sandbox.run(f"echo 3 > /proc/sys/vm/drop_caches; cd ~user; {check}", user="root").stdout == expected
        for snapshot in (on_disk, first, second):
            client.snapshots.delete(snapshot)


@pytest.mark.full
@pytest.mark.parametrize(
    ("harm", "repair"),
    [
        pytest.param(
            "stat -c %u disk.ext4 > uid; chown 1 disk.ext4", "chown $(cat uid) disk.ext4", id="in the snapshot"
        ),
        pytest.param("mv origin.json away", "mv away origin.json", id="after it"),
    ],
)
def test_a_save_that_fails_costs_the_next_one_no_page(lab_farm, harm, repair):
    with lab_farm.client.create(lifetime=1800) as sandbox:
        digest = sandbox.run("head -c 4M /dev/urandom | tee /dev/shm/1 | md5sum").stdout
        machine = machine_of(lab_farm.worker, sandbox)
        lab_farm.worker.shell(f"cd {machine}; {harm}")
        with pytest.raises(OperationFailed, match="could not save it"):
            sandbox.snapshot()
        lab_farm.worker.shell(f"cd {machine}; {repair}")

        sandbox.suspend()

        assert sandbox.run("md5sum < /dev/shm/1").stdout == digest


def start_counter(sandbox):
    command = sandbox.start(["python3", "-uc", COUNTER], keep_stdin_open=True)
    next(iter(command))
    return command


def ask(counter, step):
    """Add to the count. Returns it and fresh random bytes, having checked the clock."""
    before = time.time()
    counter.write(f"{step}\n")
    line = ""
    while not line.endswith("\n"):
        line += next(iter(counter)).text
    count, random, clock = json.loads(line)
    assert before - 1 <= clock <= time.time() + 1
    return count, random


@pytest.fixture(scope="module")
def emptied(lab_farm, s3):
    """The worker is killed and loses its cache, while one sandbox runs and one, with a counter, is suspended."""
    worker, before = lab_farm.worker, SimpleNamespace(snapshots=snapshots(s3))
    with ExitStack() as cleanup:
        before.running, before.suspended = (cleanup.enter_context(lab_farm.client.create(lifetime=1800)) for _ in "ab")
        before.running.run("sleep 1800 &")
        before.counter = cleanup.enter_context(start_counter(before.suspended))
        assert ask(before.counter, 40)[0] == 40
        assert before.suspended.suspend().memory

        before.log_size = len(worker.output())
        crash(worker, meanwhile=f"rm -r {worker.host_root}/cache")
        eventually(lambda: "worker ready" in worker.output()[before.log_size :], within_s=600)
        yield before


@pytest.mark.full
def test_a_worker_with_an_empty_cache_adopts_its_sandboxes_and_restores_from_s3(lab_farm, s3, emptied):
    emptied.running.pause()

    assert emptied.running.run("pgrep -c sleep").stdout == "1\n"
    assert "fetching snapshots/" in lab_farm.worker.output()[emptied.log_size :]
    assert "building" not in lab_farm.worker.output()[emptied.log_size :]
    assert snapshots(s3) == emptied.snapshots
    with lab_farm.client.create() as restored:
        assert "192.0.2.2/30" in restored.run("ip -brief address show eth0 up").stdout


@pytest.mark.full
def test_a_process_carries_on_after_a_suspension_on_an_empty_cache_and_in_each_fork(emptied):
    parent, counters = emptied.suspended, [emptied.counter]
    assert parent.refresh().state == "suspended"  # An open stream does not wake it; its input does.
    assert ask(emptied.counter, 2)[0] == 42

    with ExitStack() as cleanup:
        forks = [cleanup.enter_context(fork) for fork in parent.fork(3)]
        for fork in forks:
            (process,) = fork.processes()
            counters.append(cleanup.enter_context(fork.attach(process.session_id, stdout_offset=process.stdout_size)))
        answers = [ask(each, step) for step, each in enumerate(counters)]

        assert [count for count, _ in answers] == [42, 43, 44, 45]
        assert len({random for _, random in answers}) == 4
        assert forks[0].run("echo $SANDFARM_SANDBOX_ID").stdout.strip() == forks[0].id


@pytest.mark.full
def test_memory_that_no_host_can_load_is_refused_with_the_offer_of_the_disk(lab_farm):
    with lab_farm.client.create(lifetime=1800) as sandbox:
        sandbox.run("echo kept > file; setsid sleep 9999 > /dev/null 2>&1 &")
        sandbox.suspend()
        redis, key = lab_farm.redis.client, f"sf:sandbox:{sandbox.id}"
        record = json.loads(redis.get(key))
        record["saved"]["host_kind"] = "of another Firecracker"
        redis.set(key, json.dumps(record))

        with pytest.raises(OperationFailed, match="from_disk") as refusal:
            sandbox.run("true")
        assert (refusal.value.code, sandbox.refresh().state) == ("incompatible_snapshot", "suspended")

        assert sandbox.wake(from_disk=True).memory is False
        assert sandbox.run("cat file; pgrep -c sleep").stdout == "kept\n0\n"


@pytest.mark.full
def test_a_paused_microvm_stands_still_and_can_be_saved_more_than_once(lab_farm):
    with lab_farm.client.create(lifetime=1800) as sandbox, start_counter(sandbox) as counter:
        ask(counter, 7)
        sandbox.pause()
        jail = f"{machine_of(lab_farm.worker, sandbox)}/firecracker/*/root"
        cpu_ticks = f"cat /proc/$(cat {jail}/firecracker.pid)/task/*/stat | grep fc_vcpu | cut -d ' ' -f 14,15"
        before = lab_farm.worker.shell(cpu_ticks)
        lab_farm.client.snapshots.delete(sandbox.snapshot(memory=False))
        assert before == lab_farm.worker.shell(cpu_ticks) != ""

        lab_farm.client.snapshots.delete(sandbox.snapshot())
        assert sandbox.state == "paused"
        sandbox.suspend()

        assert ask(counter, 1)[0] == 8


@pytest.mark.full
def test_microvms_give_the_recorded_verdicts(lab_farm, emptied):
    """These machines come from the snapshot that was pulled."""
    samples = recorded_samples()
    chosen = [*[sample for sample in samples if sample.passed][:4], next(s for s in samples if not s.passed)]

    outcomes = [judge(lab_farm.client, sample, timeout=120) for sample in chosen]

    assert [passed for _, passed in outcomes] == [True, True, True, True, False]
    assert {sandbox.isolation for sandbox, _ in outcomes} == {"microvm"}
