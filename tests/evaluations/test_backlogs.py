"""Shards of one evaluation on one host even out each other's ends."""

from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from sandfarm_core.evaluations.judging import IndexEntry, Sample
from sandfarm_workers.evaluations.backlogs import Backlogs, batches_in
from tests.support.judging import ADD, evaluate
from tests.support.processes import eventually


@pytest.fixture
def batches(tmp_path):
    """Of 20 samples for one problem, and one for another."""
    samples = [Sample(IndexEntry(number // 20, 1, None, 1, True), f"{number}\n") for number in range(21)]
    (tmp_path / "samples").write_bytes(msgspec.json.Encoder().encode_lines(samples))
    return batches_in(tmp_path / "samples", "python")


def numbers_in(batch):
    return [int(sample.row) for sample in batch.samples()]


def break_off(batch):
    yield numbers_in(batch)[0]
    raise ConnectionError


def test_each_batch_is_judged_once_and_one_that_a_helper_dropped_goes_back_whole(batches):
    first, second, third = batches

    third.take_over(numbers_in)
    third.take_over(break_off)
    with pytest.raises(ConnectionError):
        second.take_over(break_off)
    assert [batch.is_free for batch in batches] == [True, True, False]
    assert first.finish(numbers_in) == list(range(16))
    first.take_over(break_off)

    assert (second.finish(numbers_in), third.finish(break_off)) == ([16, 17, 18, 19], [20])


@pytest.mark.parametrize("difference", ["evaluation_id", "template", "shape"])
def test_samples_go_only_to_a_sandbox_of_the_same_evaluation_and_setting(batches, difference):
    backlogs, same = Backlogs(), {"evaluation_id": "a", "template": "a", "shape": "a"}

    with backlogs.offering(SimpleNamespace(**same), batches):
        assert backlogs.open_to(SimpleNamespace(**same)) == batches[::-1]
        assert backlogs.open_to(SimpleNamespace(**same | {difference: "b"})) == []
    assert backlogs.open_to(SimpleNamespace(**same)) == []


@pytest.mark.full
def test_samples_do_not_wait_behind_a_slow_one_while_another_sandbox_is_free(own_fleet):
    fleet = own_fleet(pool_size=0)
    fleet.add_worker("host", host_cpus=2)
    problems = [ADD | {"task_id": number} for number in range(64)]
    code = "    import os, time; time.sleep({}); print({}, os.readlink('/proc/self/ns/net'))\n"
    samples = [{"task_id": number, "completion": code.format(0 if number else 15, number)} for number in range(64)]

    rows = evaluate(fleet, problems, samples, timeout=30)

    printed = [row["output"].split()[:2] for row in rows]
    assert [(row["verdict"], int(number)) for row, (number, _) in zip(rows, printed, strict=True)] == [
        ("failed", number) for number in range(64)
    ]
    shares = Counter(sandbox for _, sandbox in printed)
    assert len(shares) == 2
    assert shares[printed[0][1]] < 32


@pytest.mark.full
def test_a_finished_shard_counts_its_samples_while_it_helps_and_gives_way_to_a_queued_job(own_fleet):
    fleet = own_fleet(pool_size=0)
    fleet.add_worker("host", host_cpus=2, batch_overcommit=1)
    problems = [ADD | {"task_id": number} for number in range(64)]
    code = "    import time; time.sleep({})\n"
    samples = [{"task_id": number, "completion": code.format(0 if number % 2 else 5)} for number in range(64)]
    evaluation = fleet.client.evaluations.submit(problems, samples, timeout=30)

    def shards():
        return fleet.store.tasks.get_many(fleet.store.evaluations.get("default", evaluation.id).shard_ids)

    eventually(lambda: shards()[1].judged == 32)
    assert [shard.state for shard in shards()] == ["running", "running"]
    assert fleet.client.jobs.wait(fleet.client.jobs.submit("true").id).outcome == "ok"

    slow, quick = shards()
    assert (slow.state, quick.state) == ("running", "succeeded")
    assert (slow.judged or 0) < 12  # Helped to the end, it would have judged half of its 32.
    fleet.client.evaluations.cancel(evaluation.id)
