"""The real store and scheduler on a real Redis, with hosts that exist only as records."""

import json
from contextlib import suppress

from msgspec.structs import replace

from sandfarm_core.errors import RequestError
from sandfarm_core.operations.dispatch import Dispatcher
from sandfarm_core.placement.placement import Placement, SandboxOrder
from sandfarm_core.placement.transitions import Transition, Transitions
from sandfarm_core.records import HostOffer, SavedState, Shape, Template, VolumeMount, new_id
from sandfarm_core.settings import Settings
from sandfarm_core.states import EndReason, Isolation, OperationKind
from sandfarm_core.store import Store
from sandfarm_scheduler.draining import Draining
from sandfarm_scheduler.upkeep import Upkeep


class Simulation:
    def __init__(self, redis_server):
        self.redis = redis_server.client
        self.redis.flushall()
        self.settings = Settings(redis_url=redis_server.url)
        self.store = Store(self.settings)
        self.placement = Placement(self.store)
        self.transitions = Transitions(self.store, queue_timeout_s=300)
        self.upkeep = Upkeep(self.store, Dispatcher(self.settings))

    def heartbeat(self, host_id="host", memory_mib=1024, cpus=4, isolation=Isolation.CONTAINER, operations=(), **more):
        sizes = {"cpus": cpus, "cpu_capacity": cpus, "memory_mib": memory_mib, "memory_capacity_mib": memory_mib}
        offer = HostOffer(id=host_id, isolation=isolation, gateway="", **(sizes | {"store_version": 2} | more))
        self.store.hosts.heartbeat(offer, list(operations))

    def submit(self, project="p", memory_mib=512, cpus=1, release="r", disk_mib=1024, **options):
        template, shape = Template(name="base", release=release), Shape(cpus, memory_mib, disk_mib)
        order = SandboxOrder(project=project, template=template, shape=shape, lifetime_s=300, **options)
        return self.placement.submit(order, queue_timeout_s=300).sandbox

    def mounts(self, *names, project="p"):
        """Of volumes that are made if need be. `NAME:ro` is read-only."""
        found = []
        for name, _, read_only in (each.partition(":") for each in names):
            with suppress(RequestError):
                self.store.volumes.create(project, name, 256)
            facts = {"volume_id": self.store.volumes.get(project, name).id, "name": name, "size_mib": 256}
            found.append(VolumeMount(path=f"/{name}", is_read_only=bool(read_only), **facts))
        return found

    def contents(self, record, isolation=None):
        """What a host would upload for the volumes that a sandbox or a job writes."""
        facts = {"size_bytes": 1, "isolation": isolation or record.isolation, "memory": False, "host_kind": ""}
        written = [mount.volume_id for mount in record.mounts if not mount.is_read_only]
        return {each: SavedState(id=new_id("content"), host=record.host or "", **facts) for each in written} or None

    def admit(self):
        return self.upkeep.admit_sandboxes() or self.upkeep.admit_tasks()

    def now(self, sandbox):
        return self.store.sandboxes.get(sandbox.project, sandbox.id)

    def operation(self, sandbox):
        return self.store.operations.get(sandbox.project, self.now(sandbox).operation_id)

    def claim(self, sandbox):
        sandbox = self.now(sandbox)
        return self.store.operations.claim(sandbox.operation_id, sandbox.host, "working")

    def capture(self, claim):
        """Returns the state that a save would upload, or None if the claim is gone. A fork's copies can then start."""
        operation, sandbox = claim.operation, claim.sandbox
        saved = self.store.operations.get(sandbox.project, operation.id).captured
        if saved is None:
            saved = SavedState(
                id=f"{operation.id}-{operation.attempt}",
                size_bytes=1,
                isolation=sandbox.isolation,
                memory=operation.memory,
                host_kind=host.kind if (host := self.store.hosts.get(operation.host)) else "",
                host=operation.host,
                saved_at=operation.phases[-1].started_at,
                is_local=True,
            )
            if operation.kind is OperationKind.FORK_SANDBOX and not self.store.operations.start_forks(claim, saved):
                return None
        return saved

    def complete(self, claim):
        sandboxes, operation = self.store.sandboxes, claim.operation
        match operation.kind:
            case OperationKind.DELETE_SANDBOX:
                if claim.sandbox.has_unstored_writes and not sandboxes.report_volumes(
                    claim, self.contents(claim.sandbox)
                ):
                    return False
                return sandboxes.mark_ended(claim.sandbox)
            case OperationKind.PAUSE_SANDBOX:
                return sandboxes.mark_paused(claim, retention_s=1000)
            case OperationKind.CREATE_SANDBOX | OperationKind.WAKE_SANDBOX | OperationKind.ROLL_BACK_SANDBOX:
                return sandboxes.mark_running(claim)
        saved = self.capture(claim)
        stored = {"contents": self.contents(claim.sandbox)} if claim.sandbox.writes_volumes else {}
        return bool(saved) and sandboxes.mark_saved(claim, replace(saved, is_local=False), retention_s=1000, **stored)

    def work(self, sandbox):
        """Do its open operation, and return it as it then is."""
        assert self.complete(self.claim(sandbox))
        return self.now(sandbox)

    def begin(self, sandbox, kind, **details):
        return self.transitions.begin(sandbox.project, sandbox.id, Transition(kind, **details))

    def stop(self, sandbox):
        return self.store.sandboxes.stop(sandbox.project, sandbox.id, EndReason.DELETED, "it was deleted")

    def delete(self, sandbox):
        self.stop(sandbox)
        self.complete(self.claim(sandbox))

    def pass_deadline(self, sandbox):
        self.redis.zadd("sf:deadlines", {sandbox.id: 0}, xx=True)

    def pass_checkpoint_time(self, sandbox):
        self.redis.zadd("sf:checkpoints", {sandbox.id: 0}, xx=True)
        self.upkeep.take_checkpoints()

    def wake_moving(self):
        Draining(self.store, Dispatcher(self.settings), queue_timeout_s=300).advance()

    def lapse_lease(self, operation_id):
        if text := self.redis.get(key := f"sf:operation:{operation_id}"):
            self.redis.set(key, json.dumps(json.loads(text) | {"leased_until": 0}))
        self.redis.zadd("sf:due", {operation_id: 0}, xx=True)

    def age_heartbeat(self, host_id, seconds):
        host = json.loads(self.redis.hget("sf:hosts", host_id))
        self.redis.hset("sf:hosts", host_id, json.dumps(host | {"seen_at": host["seen_at"] - seconds * 1000}))


def forget_ended(upkeep, retention_s, evaluation_retention_s=0):
    """Both of the scheduler's duties. Returns whether there may be more."""
    has_more = upkeep.forget_records(retention_s, evaluation_retention_s)
    return upkeep.forget_objects(retention_s, evaluation_retention_s) or has_more
