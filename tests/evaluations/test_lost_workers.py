import pytest

from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_scheduler.upkeep import Upkeep
from tests.support.fleet import leftovers
from tests.support.judging import ADD, RIGHT, WRONG, results_of
from tests.support.processes import eventually
from tests.support.simulation import forget_ended


@pytest.mark.full
def test_a_lost_shard_is_run_again_and_retention_removes_every_trace(own_fleet, folder_store):
    fleet = own_fleet(pool_size=0)
    doomed, _ = fleet.add_worker("doomed", host_cpus=1), fleet.add_worker("steady", host_cpus=1)
    slow = "    import time; time.sleep(0.03)\n"
    samples = [{"task_id": "add", "completion": slow + (WRONG if n % 4 else RIGHT), "n": n} for n in range(400)]
    stored_before = set(folder_store.rglob("*/*/*"))
    evaluation_id = fleet.http.post("/v1/evaluations", json={"problems": [ADD], "samples": samples}).json()["id"]

    eventually(
        lambda: list(doomed.host.gateway.iterdir()) and fleet.store.evaluations.get("default", evaluation_id).judged
    )
    doomed.kill()
    rows = results_of(fleet, evaluation_id)

    evaluation = fleet.store.evaluations.get("default", evaluation_id)
    assert [(row["n"], row["verdict"]) for row in rows] == [(n, "failed" if n % 4 else "passed") for n in range(400)]
    assert (evaluation.judged, evaluation.verdicts) == (400, {"passed": 100, "failed": 300})
    assert any(shard.faults for shard in fleet.store.tasks.get_many(evaluation.shard_ids))
    doomed.start()
    eventually(lambda: not leftovers(doomed.host))

    forget_ended(Upkeep(fleet.store, Dispatcher(fleet.settings)), retention_s=0)
    eventually(lambda: not fleet.store.garbage.some())
    assert [path for path in set(folder_store.rglob("*/*/*")) - stored_before if path.is_file()] == []
    assert fleet.redis.client.keys(f"*{evaluation_id}*") == []
