"""A fleet under steady load outlives the loss of each of its parts."""

import copy
import os

import pytest

from tests.faults.checks import CHECKS, violations
from tests.faults.cluster import Cluster
from tests.faults.scenario import HOST_TIMEOUT_S, SHORT, Scenario

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def evidence(workspace, folder_store, own_s3):
    bucket = own_s3.new_bucket("faults", copy_of=folder_store)
    with Cluster(workspace("faults"), host_timeout_s=HOST_TIMEOUT_S, **bucket) as cluster:
        scenario = Scenario(cluster.start(), own_s3, "faults", seed=int(os.environ.get("FAULTS_SEED", 1)))
        scenario.inflict(SHORT)
        return scenario.conclude()


@pytest.mark.parametrize("check", CHECKS)
def test_after_every_fault(evidence, check):
    assert list(check(evidence)) == []


def last(evidence, kind, **fields):
    return next(r for _, k, r in reversed(evidence.log) if k == kind and r.items() >= fields.items())


def finish_twice(evidence):
    evidence.log.append((len(evidence.log) + 1, "task", last(evidence, "task")))


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        ("every_accepted_operation_ends", lambda e: last(e, "operation").pop("ended_at")),
        ("every_accepted_operation_ends", lambda e: e.accepted.append("op_forgotten")),
        ("every_job_has_one_result", finish_twice),
        ("every_job_has_one_result", lambda e: next(iter(e.outputs.values())).append(b"another\n")),
        ("sandboxes_survive", lambda e: last(e, "sandbox", end_reason="deleted").update(end_reason="crashed")),
        ("streams_miss_no_event", lambda e: e.streams[0].pop(20)),
        ("streams_miss_no_event", lambda e: e.streams[1].insert(20, e.streams[1][20])),
    ],
)
def test_a_check_notices_what_it_is_for(evidence, check, spoil):
    """The search for leaks is tried during the run, on the sandboxes that it must find."""
    spoilt = copy.deepcopy(evidence)
    spoil(spoilt)

    assert violations(spoilt)[check] != violations(evidence).get(check)
