"""The cuts. Each meets a job and a checkpointed sandbox on one host, which the farm may start again elsewhere."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partialmethod

from sandfarm_core.redis.database import LEASE_S
from tests.faults.cluster import PATIENCE_S
from tests.faults.injuries import Injuries
from tests.faults.load import damage, write_files
from tests.faults.ticks import Ticker
from tests.support.processes import eventually

EVERYTHING, BOTH = ("redis", "store", "api"), ("in", "out")
BRIEFLY_S = 3


@dataclass
class Trial:
    """The ticks of each copy."""

    job: list
    sandbox: list


class Partitions(Injuries):
    def __init__(self, *args):
        super().__init__(*args)
        self.trials = {}

    def cut_briefly(self):
        """Each link in each way, for less than a lease. Each host loses another one."""
        with self._trial("briefly") as (victim, *_):
            for directions in (["in"], ["out"], BOTH):
                with ExitStack() as cuts:
                    for worker, peer in zip([victim, *self._others(victim)], EVERYTHING, strict=True):
                        cuts.enter_context(self._cluster.cut(worker, [peer], directions))
                    time.sleep(BRIEFLY_S)
                self._cluster.wait_until_heard(victim)
                self._load.wait_for_progress()

    def _cut_for_long(self, name, peers, directions, restarts=False):
        """Until the host's work runs elsewhere. Another host loses its other links for longer than its timeout."""
        with self._trial(name) as (victim, sandbox, ticker, job_ticker), self._absence_of(victim):
            other = self._others(victim)[0]
            with self._work_on(other) as begin_saving, self._cluster.cut(victim, peers, directions):
                with self._cluster.cut(other, set(EVERYTHING) - set(peers), directions):
                    begin_saving()
                    if restarts:
                        victim.kill()
                        with victim.namespace.entered():
                            victim.start()
                    eventually(lambda: self._store.hosts.get(victim.host_id) is None, PATIENCE_S)
                eventually(lambda: sandbox.refresh().state == "running" and sandbox.info.notice, PATIENCE_S)
                ticker.start_in(sandbox)  # A container comes back without its processes.
                for each in (ticker, job_ticker):
                    each.wait_until(lambda copies: len(copies) > 1)
            self._cluster.wait_until_heard(victim)
            time.sleep(2)  # for an old copy to show, if the host lets it go on

    cut_inward = partialmethod(_cut_for_long, "inward", ["redis"], ["in"])
    cut_outward = partialmethod(_cut_for_long, "outward", ["redis"], ["out"])
    cut_both_ways = partialmethod(_cut_for_long, "both ways", ["redis"], BOTH)
    isolate = partialmethod(_cut_for_long, "isolated", EVERYTHING, BOTH)
    isolate_and_restart = partialmethod(_cut_for_long, "restarted", EVERYTHING, BOTH, restarts=True)

    def isolate_for_a_lease(self):
        """The host returns before it is given up."""
        with self._trial("for a lease") as (victim, sandbox, ticker, job_ticker), self._absence_of(victim):
            with self._cluster.cut(victim, EVERYTHING, BOTH):
                time.sleep(LEASE_S + 1)
            healed_at = time.time()
            job_ticker.wait_until(lambda copies: len(copies) > 1)
            ticker.wait_until(lambda copies: copies[-1][-1] > healed_at or sandbox.refresh().notice)

    def cut_redis_from_all(self):
        with self._trial("from all"):
            with self._cluster.cut_redis_from_all():
                time.sleep(self._timeout_s + 2)
            for worker in self._cluster.workers:
                self._cluster.wait_until_heard(worker)
            self._load.wait_for_progress()

    def cut_open_connections(self):
        """They never answer again, so the host must give up each by itself."""
        worker = self._chance.choice(self._cluster.workers)
        with self._absence_of(worker), self._cluster.cut_open_connections_to_redis(worker):
            self._wait_until_all_take_work()

    def _others(self, victim):
        return [worker for worker in self._cluster.workers if worker is not victim]

    @contextmanager
    def _work_on(self, worker):
        """A command's stream, which needs the API, and a suspend, which needs the store. Yields what begins that."""
        talker, sleeper = (self._load.create_on({worker.host_id})[0] for _ in range(2))
        written = write_files(sleeper, self._chance, "saved", 1 << 20)
        count = "for digit in {0..9}; do printf $digit; sleep 0.5; done"
        with talker, sleeper, talker.start(count) as command, ThreadPoolExecutor() as threads:
            first, saves = next(iter(command)).text, []
            yield lambda: saves.append(threads.submit(self._load.insist, sleeper.suspend))
            assert first + command.wait().stdout == "0123456789"
            saves[0].result()
            self._load.errors += damage(sleeper, written)

    @contextmanager
    def _trial(self, name):
        client, workers = self._cluster.client, self._cluster.workers
        ticker, job_ticker = Ticker(workers), Ticker(workers)
        job = client.jobs.submit(f"{job_ticker.command}; cat /proc/sys/kernel/random/uuid", timeout=3600)
        self._load.accepted.append(job.id)
        job_ticker.wait_until(bool)
        victim = next(worker for worker in workers if worker.host_id == self._task(job).host)
        (sandbox,) = self._load.create_on({victim.host_id})
        with sandbox:
            sandbox.set_checkpoints(3600)
            eventually(lambda: sandbox.refresh().checkpointed_at, PATIENCE_S)
            ticker.start_in(sandbox)
            ticker.wait_until(bool)
            yield victim, sandbox, ticker, job_ticker
            self.trials[name] = Trial(job_ticker.finish(), ticker.finish())
        client.jobs.wait(job.id, timeout=PATIENCE_S)
        self._wait_until_all_take_work()

    def _wait_until_all_take_work(self):
        """A host whose heartbeats are back may still be listening for work on a dead connection."""
        for sandbox in self._load.create_on({worker.host_id for worker in self._cluster.workers}):
            with sandbox:
                assert sandbox.run("echo healed").stdout == "healed\n"
