"""Steady use of a farm through the client, with a note of all that it accepted, said and got wrong."""

import itertools
import random
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

from sandfarm import OperationFailed, SandboxEnded, SandfarmError
from tests.faults.cluster import PATIENCE_S

_LIFETIME_S = 3600
_PASSING_TROUBLE = re.compile("object store failed|its host stop|disk is nearly full|No space left")


def write_files(sandbox, chance, folder, size):
    """Returns their contents by their paths."""
    files = {f"{folder}/large": chance.randbytes(size), f"{folder}/small": chance.randbytes(chance.randrange(5000))}
    for path, content in files.items():
        sandbox.files.write(path, content)
    return files


def damage(sandbox, files):
    return [
        f"{path} of {sandbox.id} has other bytes"
        for path, content in files.items()
        if sandbox.files.read(path) != content
    ]


class Load:
    def __init__(self, cluster, seed, pause_s):
        self._cluster, self._client = cluster, cluster.client
        self._seed, self._pause_s = seed, pause_s
        self._stopping = threading.Event()
        self._actors = []
        self.rounds = Counter()  # by actor
        self.errors = []
        self.accepted = []  # ids of operations and jobs
        self.outputs = {}  # by job, as first read
        self.streams = [[], []]  # what each follower of the project's events got
        self.may_be_lost = set()  # sandboxes whose host was away for its whole timeout
        self.residents = []

    def start(self):
        for stream in self.streams:
            threading.Thread(target=self._follow, args=(stream,), daemon=True).start()
        self.settle_residents()
        for act in (self._run_commands, self._cycle_sandbox, self._run_job):
            self._actors.append(threading.Thread(target=self._repeat, args=(act,), name=act.__name__, daemon=True))
            self._actors[-1].start()

    def stop(self):
        self._stopping.set()
        deadline = time.monotonic() + PATIENCE_S
        for actor in self._actors:
            actor.join(max(0, deadline - time.monotonic()))
        self.errors += [f"{actor.name} is stuck" for actor in self._actors if actor.is_alive()]

    def wait_for_progress(self):
        """Until each actor has finished a round, so that every fault meets a farm at work."""
        before, deadline = self.rounds.copy(), time.monotonic() + PATIENCE_S
        while stuck := [actor.name for actor in self._actors if self.rounds[actor.name] == before[actor.name]]:
            assert time.monotonic() < deadline, f"no progress in {stuck}; errors: {self.errors}"
            time.sleep(0.05)

    def settle_residents(self):
        """See that each host has a sandbox with a process that is to outlast every fault."""
        lacking = {worker.host_id for worker in self._cluster.workers}
        lacking -= {each.sandbox.info.host for each in self.residents if each.sandbox.id not in self.may_be_lost}
        self.residents += [Resident(sandbox) for sandbox in self.create_on(lacking)]

    def create_on(self, hosts):
        """A sandbox on each."""
        lacking, wanted, spare, deadline = set(hosts), [], [], time.monotonic() + PATIENCE_S
        while lacking:
            assert time.monotonic() < deadline, f"nothing is placed on {lacking}"
            sandbox = self._client.create(lifetime=_LIFETIME_S)
            if sandbox.info.host in lacking:
                lacking.remove(sandbox.info.host)
                wanted.append(sandbox)
            else:
                spare.append(sandbox)
                if len(spare) > 12:  # A host may be cordoned for a while.
                    spare.pop(0).delete()
                    time.sleep(1)
        for sandbox in spare:
            sandbox.delete()
        return wanted

    def submit_job(self, seconds):
        """Each attempt prints something else, so a second result would show."""
        job = self._client.jobs.submit(f"sleep {seconds}; cat /proc/sys/kernel/random/uuid")
        self.accepted.append(job.id)
        return job

    def output_of(self, job_id):
        return b"".join(self._client.jobs.output(job_id))

    def _repeat(self, act):
        chance = random.Random(f"{self._seed} {act.__name__}")
        while not self._stopping.wait(chance.uniform(0, 2 * self._pause_s)):
            try:
                act(chance)
            except Exception as error:
                self.errors.append(f"{time.strftime('%T')} {act.__name__}: {error!r}")
            self.rounds[act.__name__] += 1

    def _run_commands(self, _):
        for resident in list(self.residents):
            with self._unless_lost(resident.sandbox):
                resident.visit()

    def _cycle_sandbox(self, chance):
        sandbox = self._client.create(lifetime=_LIFETIME_S, wait=False)
        self.accepted.append(sandbox.info.operation_id)
        with sandbox, self._unless_lost(sandbox):
            sandbox.wait_until_running()
            written = write_files(sandbox, chance, "notes", chance.randrange(1 << 20))
            for step in chance.choice([(sandbox.suspend, sandbox.wake)] * 3 + [(sandbox.pause, sandbox.wake)]):
                self.insist(step)
            self.errors += damage(sandbox, written)
        self.accepted.append(sandbox.info.operation_id)

    def insist(self, step):
        """A suspend or a wake may fail without the object store, its host or room, but must leave the sandbox whole."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return self.accepted.append(step().id)
            except OperationFailed as error:
                if time.monotonic() > deadline or not _PASSING_TROUBLE.search(str(error)):
                    raise
                time.sleep(0.5)

    def _run_job(self, chance):
        job = self._client.jobs.wait(self.submit_job(round(chance.random(), 2)).id, timeout=PATIENCE_S)
        assert job.state == "succeeded", job
        self.outputs[job.id] = self.output_of(job.id)

    def _follow(self, stream):
        with suppress(SandfarmError, RuntimeError):  # The client is closed at the end. An earlier end shows as a loss.
            for event in self._client.events(after=0):
                stream.append((event.id, event.record and event.record.id, event.record and event.record.state))

    @contextmanager
    def _unless_lost(self, sandbox):
        try:
            yield
        except (SandboxEnded, OperationFailed):
            if sandbox.refresh().end_reason != "host_lost":  # The log shows whether that was right.
                raise


class Resident:
    def __init__(self, sandbox):
        self.sandbox, self._visits = sandbox, itertools.count(1)
        self._pid = int(sandbox.run("setsid sleep infinity > /dev/null 2>&1 & echo $!").stdout)

    def visit(self):
        """The count shows a command that ran twice, or a disk that went back."""
        expected = f"{next(self._visits)}\n"
        found = self.sandbox.run(f"kill -0 {self._pid} && echo >> visits && wc -l < visits").stdout
        assert found == expected, f"{self.sandbox.id} answers {found!r}, not {expected!r}"
