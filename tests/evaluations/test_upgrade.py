"""What a farm at e4a3e29 stored: a problem set of each kind, an evaluation that had ended, and one that waited."""

import hashlib
import json
import re
from pathlib import Path

from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_core.storage.objects import FolderStore
from sandfarm_scheduler.upkeep import Upkeep
from tests.support.judging import results_of
from tests.support.processes import eventually
from tests.support.simulation import forget_ended

STORED = json.loads(Path(__file__).with_name("stored_by_version_1.json").read_text())
SHA256 = hashlib.sha256(STORED["upload"].encode()).hexdigest()
QUEUE = "sf:task-projects"  # Until this is restored, the scheduler sees no waiting shard.


def restore(fleet, folder_store):
    release = eventually(lambda: fleet.store.templates.find("base")).release
    for key, text in STORED["objects"].items():
        FolderStore(folder_store).create(key, text.encode())
    for key, text in STORED["strings"].items():
        fleet.redis.client.set(key, re.sub(r"releases\\/\w+", release, text))
    for key, members in STORED["sorted_sets"].items():
        if key != QUEUE:
            fleet.redis.client.zadd(key, dict.fromkeys(members, 2e12) if key == "sf:problem-sets" else members)


def outcomes(rows):
    return [(row["task_id"], row["verdict"], row["tests"], row["tests_passed"], row["tests_total"]) for row in rows]


def test_everything_that_version_1_stored_still_works(own_fleet, folder_store):
    fleet = own_fleet(pool_size=0)
    fleet.add_worker("host")
    restore(fleet, folder_store)
    path, recorded = f"/v1/problem-sets/{SHA256}", STORED["results"]

    def garbage_a_day_later():
        for name in fleet.redis.client.zrange("sf:problem-sets", 0, -1):
            if name.endswith(b":replaced"):
                fleet.redis.client.zadd("sf:problem-sets", {name: 0})
        forget_ended(Upkeep(fleet.store, Dispatcher(fleet.settings)), retention_s=3600)

    finished = results_of(fleet, STORED["finished"])
    assert [{name: row[name] for name in recorded[0]} for row in finished] == recorded
    harness_lines = fleet.http.get(f"/v1/evaluations/{STORED['finished']}/harness-results").text.splitlines()
    assert [json.loads(line)["result"] for line in harness_lines] == [row["result"] for row in recorded]

    assert fleet.http.get(path).json() == {"id": SHA256, "problems": 5, "formats": []}
    samples = [{"task_id": row["task_id"], "completion": row["completion"]} for row in recorded]
    anew = fleet.http.post("/v1/evaluations", json={"problem_set": SHA256, "samples": samples}).json()
    assert outcomes(results_of(fleet, anew["id"])) == outcomes(recorded)

    fleet.http.put(path, content=STORED["upload"])
    assert fleet.http.get(path).json()["formats"] == ["humaneval", "mbpp", "cases"]
    garbage_a_day_later()
    fleet.redis.client.zadd(QUEUE, STORED["sorted_sets"][QUEUE])
    assert outcomes(results_of(fleet, STORED["queued"])) == outcomes(recorded)

    garbage_a_day_later()
    eventually(lambda: not any((folder_store / key).exists() for key in STORED["objects"] if "problem-sets" in key))
    assert fleet.http.get(path).is_success
