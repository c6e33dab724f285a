"""Random calls in random order, from users, workers and the scheduler."""

import json
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from sandfarm_core.errors import RequestError
from sandfarm_core.records import Failure, IdlePolicy, Operation, Task
from sandfarm_core.states import OPERATION_MOVES, SANDBOX_MOVES, TASK_MOVES, EndReason, Isolation, OperationKind
from tests.jobs.test_queue import lapse, submit
from tests.support.simulation import Simulation, forget_ended
from tests.support.stored_fields import undeclared_fields

SAVING = [OperationKind.SUSPEND_SANDBOX, OperationKind.SNAPSHOT_SANDBOX, OperationKind.FORK_SANDBOX]
TRANSITIONS = [*SAVING, OperationKind.PAUSE_SANDBOX, OperationKind.WAKE_SANDBOX, OperationKind.ROLL_BACK_SANDBOX]
hosts, intervals = st.sampled_from(["one", "two"]), st.sampled_from([None, 1000])
wanted_volumes = st.sampled_from([(), (), (), ("v",), ("v:ro",), ("w", "v:ro"), ("w", "v")])


class Lifecycle(RuleBasedStateMachine):
    sandboxes, claims = Bundle("sandboxes"), Bundle("claims")

    def __init__(self, redis_server):
        super().__init__()
        self.world, self.made, self.uploads = Simulation(redis_server), [], set()
        self.jobs, self.saved_with, self.read_by = [], {}, {}
        self.world.heartbeat("one", memory_mib=2048, isolation=Isolation.MICROVM, max_cold_starts=3)

    @initialize(target=sandboxes, checkpoint_every_s=intervals, volumes=wanted_volumes)
    def begin_with_one_that_runs(self, checkpoint_every_s, volumes):
        sandbox = self.create("a", 256, checkpoint_every_s, volumes)
        self.work(sandbox)
        return sandbox

    def snapshots(self, project):
        return self.world.store.snapshots.page(project, lambda _: True, 500, None, only_open=False).data

    def complete(self, claim):
        saved = claim.operation.kind in (*SAVING, OperationKind.CHECKPOINT_SANDBOX) and self.world.capture(claim)
        is_current = self.world.complete(claim)
        if is_current and saved:
            self.uploads.add(saved.id)
            if not (after := self.world.now(claim.sandbox)).end_reason:
                self.saved_with[saved.id] = contents_of(after)
        return is_current

    def volumes(self):
        return [volume for project in "ab" for volume in self.world.store.volumes.all_of(project)]

    def open_jobs(self):
        return [job for job in self.world.store.tasks.get_many(self.jobs) if not job.ended_at]

    @rule(volumes=wanted_volumes.filter(bool))
    def submit_job(self, volumes):
        self.jobs += [
            job.id for job in submit(self.world, project="a", mounts=self.world.mounts(*volumes, project="a"))
        ]
        self.world.upkeep.admit_tasks()

    @rule(fate=st.sampled_from(["finish", "finish", "lapse", "cancel"]), is_oldest=st.booleans())
    def end_an_attempt(self, fate, is_oldest):
        for job in self.open_jobs()[:1] if is_oldest else self.open_jobs()[-1:]:
            if fate == "cancel":
                self.world.store.tasks.cancel_job("a", job.id)
            elif job.host:
                if fate == "lapse":
                    lapse(self.world, job)
                contents = self.world.contents(job, Isolation.MICROVM)
                assert self.world.store.tasks.finish(job, "{}", contents=contents) == (fate == "finish")

    @rule()
    def delete_volumes(self):
        for volume in self.volumes():
            with pytest.raises(RequestError, match="in use") if volume.users else nullcontext():
                self.world.store.volumes.delete(volume.project, volume.id)

    def uploading(self):
        """The forks' operations whose uploads are under way. Their sandboxes may have ended."""
        operations = self.world.store.operations.get_many(
            [name.decode() for name in self.world.redis.zrange("sf:due", 0, -1)]
        )
        return [operation for operation in operations if operation.captured]

    def work(self, sandbox):
        if claim := self.world.now(sandbox).host and self.world.claim(sandbox):
            assert self.complete(claim)

    @rule(
        target=sandboxes,
        sandbox=sandboxes,
        kinds=st.lists(st.sampled_from(TRANSITIONS), max_size=4),
        at_once=st.booleans(),
    )
    def change(self, sandbox, kinds, at_once):
        forks = []
        for kind in kinds:
            latest = next((snapshot.id for snapshot in self.snapshots(sandbox.project)), "none")
            details = {OperationKind.FORK_SANDBOX: {"count": 2}, OperationKind.ROLL_BACK_SANDBOX: {"snapshot": latest}}
            with suppress(RequestError):
                operation = self.world.begin(sandbox, kind, **details.get(kind, {})).operation
                forks += self.world.store.sandboxes.get_many(operation.fork_ids)
            if at_once:
                self.work(sandbox)
        self.made += forks
        return multiple(*forks)

    @rule(target=claims, sandbox=sandboxes, count=st.integers(1, 9), starts_one=st.booleans())
    def fork_and_begin_the_upload(self, sandbox, count, starts_one):
        try:
            operation = self.world.begin(sandbox, OperationKind.FORK_SANDBOX, count=count).operation
        except RequestError:
            return multiple()
        self.made += self.world.store.sandboxes.get_many(operation.fork_ids)
        if not operation.host:
            return multiple()
        claim = self.world.claim(sandbox)
        assert self.world.capture(claim)
        self.world.admit()
        if starts_one:
            self.work(self.made[-count])
        return claim

    @rule(succeeds=st.booleans())
    def upload_again(self, succeeds):
        for operation in self.uploading()[:1]:
            self.world.lapse_lease(operation.id)
            self.world.upkeep.redispatch_stalled()
            if claim := self.world.store.operations.claim(operation.id, operation.host, "working"):
                self.finish(claim, succeeds)

    @rule(sandbox=sandboxes, every_s=st.sampled_from([0, 500, 1000]))
    def set_checkpoints(self, sandbox, every_s):
        with suppress(RequestError):
            self.world.store.sandboxes.update(sandbox.project, sandbox.id, checkpoint_every_s=every_s)

    @rule(sandbox=sandboxes, at_once=st.booleans())
    def take_checkpoint(self, sandbox, at_once):
        self.world.pass_checkpoint_time(sandbox)
        if at_once:
            self.work(sandbox)

    @rule(sandbox=sandboxes, memory_mib=st.sampled_from([256, 1024]), at_once=st.booleans())
    def resize(self, sandbox, memory_mib, at_once):
        with suppress(RequestError):
            self.world.begin(sandbox, OperationKind.SUSPEND_SANDBOX)
            self.work(sandbox)
            self.world.begin(sandbox, OperationKind.WAKE_SANDBOX, sizes={"memory_mib": memory_mib})
        if at_once:
            self.work(sandbox)

    @rule(target=sandboxes, delete=st.booleans())
    def use_a_snapshot(self, delete):
        for snapshot in self.snapshots("a")[:1]:
            if delete:
                self.world.store.snapshots.delete("a", snapshot.id)
            with suppress(RequestError):
                self.made.append(self.world.submit("a", snapshot.shape.memory_mib, origin=snapshot.id))
                return self.made[-1]
        return multiple()

    @rule(sandbox=sandboxes, action=st.sampled_from(["pause", "suspend"]))
    def fall_idle(self, sandbox, action):
        with suppress(RequestError):
            self.world.store.sandboxes.update(sandbox.project, sandbox.id, None, IdlePolicy(1000, action))
        self.world.redis.zadd("sf:idle", {sandbox.id: 0}, xx=True)
        self.world.upkeep.rest_idle()

    @rule(
        target=sandboxes,
        project=st.sampled_from("ab"),
        memory_mib=st.sampled_from([256, 512, 1024]),
        checkpoint_every_s=intervals,
        volumes=wanted_volumes,
    )
    def create(self, project, memory_mib, checkpoint_every_s, volumes):
        mounts = self.world.mounts(*volumes, project=project)
        written = {mount.volume_id for mount in mounts if not mount.is_read_only}
        options = {"checkpoint_every_s": checkpoint_every_s, "mounts": mounts or None}
        if any(volume.writer for volume in self.volumes() if volume.id in written):
            with pytest.raises(RequestError, match="is writable in"):
                self.world.submit(project, memory_mib, **options)
            return multiple()
        self.made.append(self.world.submit(project, memory_mib, **options))
        return self.made[-1]

    @rule(sandbox=sandboxes)
    def delete(self, sandbox):
        assert self.world.stop(sandbox).sandbox.end_reason

    @rule(sandbox=sandboxes)
    def cancel(self, sandbox):
        with suppress(RequestError):
            self.world.store.operations.cancel(sandbox.project, sandbox.operation_id)

    @rule(sandbox=sandboxes)
    def extend(self, sandbox):
        with suppress(RequestError):
            self.world.store.sandboxes.update(sandbox.project, sandbox.id, 100)

    @rule(target=claims, sandbox=sandboxes, lease_lapsed=st.booleans(), at_once=st.booleans())
    def claim(self, sandbox, lease_lapsed, at_once):
        if lease_lapsed:
            self.world.lapse_lease(self.world.now(sandbox).operation_id)
        claim = self.world.now(sandbox).host and self.world.claim(sandbox)
        if claim and at_once:
            assert self.complete(claim)
        return claim or multiple()

    @rule(claim=claims, succeeds=st.booleans())
    def finish(self, claim, succeeds):
        if succeeds:
            self.complete(claim)
        elif claim.sandbox.state in ("running", "paused") or claim.operation.captured:
            self.world.store.sandboxes.mark_failed(claim, Failure("farm_error", "it failed"))
        else:
            self.world.store.sandboxes.mark_ended(
                claim.sandbox, EndReason.START_FAILED, "it failed", try_elsewhere=claim.sandbox.state == "starting"
            )

    @rule(sandbox=sandboxes)
    def pass_deadline(self, sandbox):
        self.world.pass_deadline(sandbox)
        self.world.upkeep.expire_overdue()

    @rule()
    def schedule(self):
        self.world.wake_moving()
        self.world.admit()
        self.world.upkeep.redispatch_stalled()

    @rule(host=hosts, is_lost=st.booleans())
    def change_host(self, host, is_lost):
        if is_lost:
            self.world.store.hosts.remove(host, "it was lost")
        else:
            self.world.heartbeat(host, memory_mib=2048, isolation=Isolation.MICROVM, max_cold_starts=3)

    @invariant()
    def reservations_are_exactly_those_of_placed_sandboxes(self):
        placed = [s for s in map(self.world.now, self.made) if s.state in ("starting", "running", "paused", "stopping")]
        for host in self.world.store.hosts.all():
            here = [sandbox.shape for sandbox in placed if sandbox.host == host.id]
            assert host.reserved_memory_mib - host.batch_memory_mib == sum(shape.memory_mib for shape in here)
            assert host.reserved_memory_mib <= host.memory_capacity_mib
            assert host.cold_starts <= min(3, sum(s.host == host.id and s.state != "running" for s in placed))
            assert host.reserved_cpus - host.batch_cpus == len(here) == len(self.world.store.sandboxes.on_host(host.id))

    @invariant()
    def nothing_can_be_left_waiting_for_ever(self):
        for sandbox in map(self.world.now, self.made):
            has_deadline = self.world.redis.zscore("sf:deadlines", sandbox.id) is not None
            is_watched = self.world.redis.zscore("sf:due", sandbox.operation_id) is not None
            assert has_deadline == (sandbox.state not in ("stopping", "ended"))
            assert is_watched == bool(sandbox.host and sandbox.pending)
            assert self.world.operation(sandbox).state.is_final == (sandbox.pending is None)
            assert sandbox.pending or sandbox.state in ("running", "paused", "suspended", "ended")

    @invariant()
    def an_upload_is_garbage_exactly_when_nothing_holds_it(self):
        sandboxes = list(map(self.world.now, self.made))
        snapshots = [*self.snapshots("a"), *self.snapshots("b")]
        volumes = self.volumes()
        self.uploads |= {volume.saved.id for volume in volumes if volume.saved}
        holders = [saved for record in (*sandboxes, *snapshots, *volumes) for saved in record.saved_states if saved]
        holders += [mount.saved for job in self.open_jobs() for mount in job.mounts if mount.saved]
        holders += [operation.captured for operation in self.uploading()]
        assert Counter(saved.id for saved in holders) == self.counts("sf:saved-users")
        garbage = {folder.decode().removeprefix("saved/") for folder in self.world.redis.smembers("sf:garbage")}
        assert self.uploads - garbage == {saved.id for saved in holders if not saved.is_local}
        assert all(sandbox.saved for sandbox in sandboxes if sandbox.state == "suspended")
        bases = [saved for sandbox in sandboxes for saved in (sandbox.checkpoint, sandbox.basis) if saved]
        assert Counter(saved.id for saved in bases) == self.counts("sf:saved-bases")

    @invariant()
    def a_volume_has_one_writer_and_no_job_waits_for_a_free_one(self):
        users = [*(each for each in map(self.world.now, self.made) if not each.ended_at), *self.open_jobs()]
        for volume in self.volumes():
            mounts = [(user, mount) for user in users for mount in user.mounts if mount.volume_id == volume.id]
            writers = {user.id: (user, mount) for user, mount in mounts if not mount.is_read_only}
            assert volume.users == len(mounts)
            assert volume.writer in writers or not (
                volume.writer or self.world.redis.exists(f"sf:volume-waiters:{volume.id}")
            )
            for user, mount in writers.values():
                if not isinstance(user, Task) or user.epoch:
                    assert (volume.writer, volume.saved) == (user.id, mount.saved)

    @invariant()
    def readers_keep_their_content_and_memory_finds_its_own(self):
        for sandbox in (each for each in map(self.world.now, self.made) if not each.end_reason):
            read = [mount.saved for mount in sandbox.mounts if mount.is_read_only]
            assert self.read_by.setdefault(sandbox.id, self.read_by.get(sandbox.origin, read)) == read
            for saved in (sandbox.saved, sandbox.source, sandbox.checkpoint):
                if saved and saved.memory and saved.id in self.saved_with:
                    assert self.saved_with[saved.id] == contents_of(sandbox)

    @invariant()
    def what_is_not_durable_stays_on_its_host(self):
        for sandbox in map(self.world.now, self.made):
            assert not any(saved and saved.is_local for saved in (sandbox.saved, sandbox.checkpoint, sandbox.basis))
            if sandbox.source and sandbox.source.is_local:
                assert sandbox.host in (None, sandbox.source.host)

    @invariant()
    def checkpoints_are_due_only_for_those_that_want_them_and_are_on_a_host(self):
        for sandbox in map(self.world.now, self.made):
            is_due = self.world.redis.zscore("sf:checkpoints", sandbox.id) is not None
            if sandbox.state not in ("running", "paused"):
                assert not is_due
                assert not (sandbox.checkpoint)
                assert not (sandbox.basis)
            elif sandbox.checkpoint_every_s:
                assert is_due or (sandbox.state == "paused" and sandbox.checkpoint)
            else:
                assert not is_due
                assert not (sandbox.checkpoint)

    @invariant()
    def quotas_count_the_present_sizes(self):
        awake = [s for s in map(self.world.now, self.made) if s.state not in ("suspended", "ended")]
        awake += [job for job in self.open_jobs() if job.host]
        for project in "ab":
            used = self.counts(f"sf:project:{project}:usage").get("memory_mib", 0)
            assert used == sum(sandbox.shape.memory_mib for sandbox in awake if sandbox.project == project)

    def counts(self, key):
        return {name.decode(): int(count) for name, count in self.world.redis.hgetall(key).items()}

    def teardown(self):
        for job in self.open_jobs():
            self.world.store.tasks.cancel_job("a", job.id)
        for sandbox in self.made:
            self.world.stop(sandbox)
        for snapshot in (*self.snapshots("a"), *self.snapshots("b")):
            self.world.store.snapshots.delete(snapshot.project, snapshot.id)
        for host in ("one", "two"):
            self.world.store.hosts.remove(host, "the test is over")
        for operation in self.uploading():
            self.world.lapse_lease(operation.id)
        self.world.upkeep.redispatch_stalled()
        self.world.wake_moving()
        assert undeclared_fields(self.world.redis) == set()
        self.delete_volumes()
        for project in "ab":
            self.check_history(self.world.store.events.of_project(project, 0))
        counts = self.world.store.stats.overview(None).counts
        for kind in ("sandbox", "operation"):
            states = Counter(
                json.loads(self.world.redis.get(key))["state"] for key in self.world.redis.keys(f"sf:{kind}:*")
            )
            assert {state: number for state, number in counts[kind].items() if number} == states
        while forget_ended(self.world.upkeep, retention_s=0):
            pass
        kept = [key for key in self.world.redis.keys("sf:*") if not key.startswith(b"sf:stats:")]
        lasting = {b"seq", b"events", b"garbage", b"has-microvms", b"hosts-revision", b"no-webhooks"}
        assert {key.rpartition(b":")[2] for key in kept} <= lasting

    def check_history(self, events):
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        for record_id in {event.id for event in events}:
            for before, after in pairwise(event for event in events if event.id == record_id):
                moves = {Operation: OPERATION_MOVES, Task: TASK_MOVES}.get(type(before), SANDBOX_MOVES)
                assert after.state in (before.state, *moves[before.state])
                assert getattr(before, "end_reason", None) in (None, getattr(after, "end_reason", None))


def contents_of(sandbox):
    return [mount.saved for mount in sandbox.mounts]


def test_no_order_of_calls_breaks_a_rule_or_leaks_a_key(redis_server):
    run_state_machine_as_test(
        lambda: Lifecycle(redis_server), settings=settings(max_examples=100, stateful_step_count=40)
    )
