"""A fleet under load outlives the silent loss of its hosts' links, and runs nothing in two places."""

import os
from contextlib import ExitStack

import pytest

from sandfarm_workers.host.takeovers import TRUST_S
from tests.faults.checks import CHECKS
from tests.faults.partitions import Partitions
from tests.faults.scenario import HOST_TIMEOUT_S, Scenario
from tests.faults.ticks import longest_pause_s, overlap_s
from tests.faults.wiring import SERVICES, WiredCluster, make_centre
from tests.support.services import S3Server

pytestmark = [pytest.mark.full, pytest.mark.faults, pytest.mark.timeout(2400)]

CUTS = [
    "cut_briefly",
    "cut_inward",
    "cut_outward",
    "cut_both_ways",
    "isolate",
    "isolate_and_restart",
    "isolate_for_a_lease",
    "cut_redis_from_all",
    "cut_open_connections",
]


@pytest.fixture(scope="module")
def run(workspace, folder_store):
    with ExitStack() as cleanup:
        centre = cleanup.enter_context(make_centre())
        cleanup.enter_context(centre.entered())
        s3 = S3Server(workspace("s3"), host=SERVICES)
        cleanup.callback(s3.stop)
        settings = {"host_timeout_s": HOST_TIMEOUT_S, **s3.new_bucket("cuts", copy_of=folder_store)}
        cluster = cleanup.enter_context(WiredCluster(workspace("cuts"), centre, s3, **settings))
        seed = int(os.environ.get("FAULTS_SEED", 1))
        scenario = Scenario(cluster.start(), s3, "cuts", seed, pause_s=1, injuries=Partitions)
        scenario.inflict(CUTS)
        return scenario.conclude(), scenario.injuries.trials


@pytest.mark.parametrize("check", CHECKS)
def test_after_every_cut(run, check):
    assert list(check(run[0])) == []


@pytest.mark.parametrize("kind", ["job", "sandbox"])
@pytest.mark.parametrize("cut", ["inward", "outward", "both ways", "isolated", "restarted"])
def test_a_host_that_is_cut_off_stops_its_copy_before_another_starts(run, cut, kind):
    assert overlap_s(getattr(run[1][cut], kind)) < 0


def test_a_host_that_returns_in_time_has_lost_its_job_but_thaws_its_sandbox(run):
    trial = run[1]["for a lease"]
    (ticks,) = trial.sandbox

    assert overlap_s(trial.job) < 0
    assert longest_pause_s(ticks) > 2


@pytest.mark.parametrize("kind", ["job", "sandbox"])
@pytest.mark.parametrize("cut", ["briefly", "from all"])
def test_a_brief_cut_or_a_redis_that_nobody_reaches_stops_nothing(run, cut, kind):
    (ticks,) = getattr(run[1][cut], kind)

    assert longest_pause_s(ticks) < HOST_TIMEOUT_S - TRUST_S  # A fence would have held it for longer.
