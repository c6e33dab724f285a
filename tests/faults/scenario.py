"""A cluster under load, and the evidence of what became of it. `bench/faults.py` uses this too."""

import json
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_scheduler.upkeep import Upkeep
from tests.faults.checks import Evidence
from tests.faults.cluster import PATIENCE_S
from tests.faults.injuries import Injuries
from tests.faults.load import Load
from tests.support.fleet import leftovers_by_kind
from tests.support.processes import eventually
from tests.support.simulation import forget_ended

HOST_TIMEOUT_S = 20
_LASTING = ("artifacts/", "packs/_", "revocations/")  # Templates and keys outlive the work.
SHORT = [
    "kill_apis",
    "kill_schedulers",
    "kill_worker",
    "stop_redis",
    "stop_s3",
    "freeze_worker",
    "fill_host_disk",
    "fill_object_store",
]
LONG = [*SHORT, "freeze_redis", "lose_worker", "fail_over"]


class Scenario:
    def __init__(self, cluster, s3, bucket, seed, pause_s=0.5, injuries=Injuries):
        self._cluster, self._s3, self._bucket = cluster, s3, bucket
        self._redis, self._chance = cluster.store.database.redis, random.Random(seed)
        self.load = Load(cluster, seed, pause_s)
        self.injuries = injuries(cluster, s3, self.load, self._chance)
        self._log = []
        self._stored_before = set(s3.keys(bucket, ""))
        self.inflicted = Counter()
        self.load.start()

    def inflict(self, names, at_least_s=0):
        """Each fault once, in the seed's order, and then more of them until the time is up."""
        until = time.monotonic() + at_least_s
        while True:
            for name in self._chance.sample(names, len(names)):
                self.load.wait_for_progress()
                if self.inflicted[name] and time.monotonic() >= until:
                    return
                self._copy_log()  # Redis keeps only its end.
                print(time.strftime("%T"), name, file=sys.stderr, flush=True)
                getattr(self.injuries, name)()
                self.inflicted[name] += 1

    def conclude(self):
        load, client = self.load, self._cluster.client
        load.stop()
        print(time.strftime("%T"), "the load has stopped", file=sys.stderr, flush=True)
        _wait(lambda: not any(self._redis.zcard(f"sf:project:default:{kind}:open") for kind in ("operation", "task")))
        self._copy_log()  # before the deletes below, which would end what is stuck
        _wait(lambda: all(len(stream) >= len(self._log) for stream in load.streams))
        outputs = {
            job.id: [*filter(None, [load.outputs.get(job.id)]), load.output_of(job.id)]
            for job in client.jobs.list(state="succeeded")
        }
        # Not even a running sandbox has a mount in the host's table.
        unseen = [kind for kind, things in self.holdings().items() if not things and kind != "mounts"]
        assert not unseen, f"sandboxes are running, so the search for leaks must find {unseen}"

        for resident in load.residents:
            resident.sandbox.delete()
        upkeep = Upkeep(self._cluster.store, Dispatcher(self._cluster.settings))
        while forget_ended(upkeep, retention_s=0):
            pass
        _wait(lambda: not any(self.holdings().values()))
        return Evidence(self._log, load.accepted, outputs, load.streams, load.may_be_lost, load.errors, self.holdings())

    def holdings(self):
        """All that the farm holds for its work, by kind."""
        found = defaultdict(list)
        for worker in self._cluster.workers:
            for kind, things in leftovers_by_kind(worker.host).items():
                found[kind] += things
        for host in self._cluster.store.hosts.all():
            amounts = (host.reserved_cpus, host.reserved_memory_mib, host.batch_cpus, host.batch_memory_mib)
            found["reservations"] += [host] if any(amounts) else []
        for pattern in (
            "host:*:sandboxes",
            "host:*:tasks",
            "tasks-running",
            "saved-users",
            "lease:*",
            "due",
        ):
            found["reservations"] += self._redis.keys(f"sf:{pattern}")
        found["quota counters"] = list(self._redis.hgetall("sf:project:default:usage").items())
        held = [folder.decode() for folder in self._redis.hkeys("sf:holders")]
        found["reservations"] += [folder for folder in held if not folder.startswith(_LASTING)]
        stored = set(self._s3.keys(self._bucket, "")) - self._stored_before
        found["objects"] = [key for key in stored if not key.removeprefix("farm/").startswith(_LASTING)]
        return found

    def _copy_log(self):
        after = self._log[-1][0] if self._log else 0
        for _, fields in self._redis.xrange("sf:project:default:events", f"{after + 1}-0", "+"):
            ((kind, text),) = fields.items()
            record = json.loads(text)
            self._log.append((record["seq"], kind.decode(), record))


def _wait(condition):
    """What never comes is for the checks to name."""
    with suppress(AssertionError):
        eventually(lambda: condition() or time.sleep(0.3), PATIENCE_S / 2)
