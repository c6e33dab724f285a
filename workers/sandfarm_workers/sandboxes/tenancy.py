"""Which machine serves which sandbox or task. Machines come from the warm pool where it has one."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from sandfarm_core.errors import HostError
from sandfarm_core.records import Sandbox, Shape, Task, Template
from sandfarm_core.settings import Settings
from sandfarm_core.states import SandboxState
from sandfarm_workers.host.machine import ENV_FILE, Machine, Tenant
from sandfarm_workers.machines.backends.base import Backend, Blueprint, Volumes
from sandfarm_workers.machines.pool import WarmPool
from sandfarm_workers.machines.startup import StartupFailed, StartupPlan
from sandfarm_workers.network.egress import Egress

log = structlog.get_logger()

Placement = tuple[str, int]  # an id and an epoch
HELD = "its disk is nearly full, or it has just been cut off from the farm"  # why a host holds a machine
_READY_AGAIN_S = 30


class Tenancy:
    def __init__(self, settings: Settings, backend: Backend, egress: Egress, memory_capacity_mib: int) -> None:
        self._egress = egress
        self._backend = backend
        self._memory_capacity_mib = memory_capacity_mib
        self._lock = threading.Lock()
        self._machines: dict[Placement, Machine] = {}
        self._being_started: set[Tenant] = set()
        self._cold_starts = threading.Semaphore(2 * (os.cpu_count() or 1))
        # A template's start-up, or a wait for the store, may take minutes and must not hold up other starts.
        self._slow_starts = threading.Semaphore(8 * (os.cpu_count() or 1))
        self.agent = backend.agent
        self.pool = WarmPool(settings, backend, self._spare_memory_mib)

    def adopt(self, machines: list[Machine]) -> None:
        """Take over what an earlier worker left. The others are half started or were replaced, so they go."""
        for machine in machines:
            if machine.tenant and machine.is_reachable():
                self._machines[machine.tenant.sandbox_id, machine.tenant.epoch] = machine
            else:
                machine.destroy()

    def machines(self) -> dict[Placement, Machine]:
        with self._lock:
            return dict(self._machines)

    def machine(self, tenant_id: str, epoch: int) -> Machine | None:
        return self._machines.get((tenant_id, epoch))

    def living_machine(self, sandbox: Sandbox) -> Machine:
        machine = self.machine(sandbox.id, sandbox.epoch)
        if machine is None or not machine.is_alive():
            raise HostError("it has stopped")
        return machine

    def provide(
        self,
        tenant: Tenant,
        template: Template,
        shape: Shape,
        env: dict[str, str],
        on_phase: Callable[[str], None] = lambda _: None,
        volumes: Callable[[], Volumes] | None = None,
    ) -> Machine:
        """Give a tenant a machine that is ready for commands. Whether or not this fails, `remove` cleans up."""
        blueprint = Blueprint.of(template, shape)
        if volumes is None and (warm := self.pool.take(blueprint)):
            try:
                return self._hand_over(warm, tenant, template, env)
            except HostError as error:
                if self.machine(tenant.sandbox_id, tenant.epoch) is None:  # It was taken away on purpose.
                    raise
                log.warning("a warm machine failed; starting another", error=str(error))
                self.remove(tenant.sandbox_id, tenant.epoch)
        with self._making_room(tenant):
            on_phase("preparing")
            self._backend.prepare(blueprint)
            images = volumes() if volumes else ()
            with self._turn_to_start(blueprint):
                on_phase("starting")
                machine = self._backend.start(blueprint, images)
            return self._hand_over(machine, tenant, template, env)

    def restore(
        self,
        tenant: Tenant,
        template: Template,
        shape: Shape,
        env: dict[str, str],
        fetch: Callable[[], Path],
        *,
        memory: bool,
        on_phase: Callable[[str], None],
        volumes: Callable[[], Volumes],
    ) -> Machine:
        """Give a tenant a machine made from a saved state. One that it has is replaced only once the new one runs."""
        with self._making_room(tenant):
            on_phase("fetching")
            env = msgspec.json.decode((fetch() / ENV_FILE).read_bytes(), type=dict[str, str]) | env
            blueprint, images = Blueprint.of(template, shape), volumes()
            with self._turn_to_start(blueprint):
                on_phase("starting")
                machine = self._backend.restore(blueprint, fetch, memory=memory, volumes=images)
            try:
                machine.tenant = tenant
                self._introduce(machine, template, env)
                on_phase("switching")  # It may wait for Redis, and the fence does not know the machine yet.
                self._backend.resume(machine)  # only now, so that its processes find their network ready
                if not memory:
                    self._start_up_again(machine, template)
                replaced = self._install(machine, env)
            except BaseException:
                self._destroy(machine)
                raise
        if replaced:
            try:
                self._destroy(replaced)
            except (HostError, OSError):  # Nothing reaches it any more, and the next worker tries again.
                log.exception("a replaced machine could not be removed", sandbox_id=tenant.sandbox_id)
        return machine

    def _turn_to_start(self, blueprint: Blueprint) -> threading.Semaphore:
        return self._slow_starts if self._backend.may_start_slowly(blueprint) else self._cold_starts

    def _start_up_again(self, machine: Machine, template: Template) -> None:
        """The user may have broken the template's server, and must still be able to get at the files."""
        if template.startup:
            brief = replace(template.startup, timeout_s=min(template.startup.timeout_s, _READY_AGAIN_S))
            plan = StartupPlan.of(replace(template, startup=brief))
            assert plan
            with suppress(StartupFailed):
                plan.run(self.agent, machine)

    def pause(self, machine: Machine) -> None:
        with machine.changing_pace:
            if not machine.is_held:
                self._backend.pause(machine)
                machine.is_known_paused = True

    def resume(self, machine: Machine) -> None:
        """Let a paused machine run, and tell its agent what it has missed. A held one waits for its release."""
        with machine.changing_pace:
            if not machine.is_held:
                machine.is_known_paused = False
                self._backend.resume(machine)
                self._egress.catch_up(machine)

    def restore_pace(self, sandbox: Sandbox) -> None:
        """Pause or resume its machine, as its record says."""
        (self.pause if sandbox.state is SandboxState.PAUSED else self.resume)(self.living_machine(sandbox))

    def hold(self, machine: Machine) -> bool:
        """Stop a machine at once, without a last write. Returns False if it is just being paused or resumed."""
        if not machine.changing_pace.acquire(blocking=False):
            return False
        try:
            machine.note_held(True)
            if not machine.is_known_paused:  # A Firecracker that writes a snapshot would not answer for long.
                self._backend.halt(machine)
        finally:
            machine.changing_pace.release()
        return True

    def release(self, machine: Machine, *, stays_paused: bool) -> None:
        with machine.changing_pace:
            machine.is_known_paused = False
            self._backend.resume(machine)
            if stays_paused:  # in good order, this time
                self._backend.pause(machine)
            machine.note_held(False)

    def remove(self, tenant_id: str, epoch: int) -> None:
        if machine := self.machine(tenant_id, epoch):
            self._destroy(machine)  # It stays in the table if this fails, to be tried again.
            with self._lock:
                if self.machine(tenant_id, epoch) is machine:
                    del self._machines[tenant_id, epoch]

    def remove_earlier(self, record: Sandbox | Task) -> None:
        """For one that was taken from this host, and has come back."""
        for tenant_id, epoch in self.machines() if record.taken_from else ():
            if tenant_id == record.id and epoch < record.epoch:
                self.remove(tenant_id, epoch)

    def _destroy(self, machine: Machine) -> None:
        self._egress.close(machine)
        machine.destroy()

    @contextmanager
    def _making_room(self, tenant: Tenant) -> Iterator[None]:
        with self._lock:
            self._being_started.add(tenant)
        try:
            self.pool.give_way()
            with self._backend.cache.holding():
                yield
        finally:
            with self._lock:
                self._being_started.discard(tenant)

    def _hand_over(self, machine: Machine, tenant: Tenant, template: Template, env: dict[str, str]) -> Machine:
        assert machine.tenant is None, "a machine is never used twice"
        machine.tenant = tenant
        try:
            self._install(machine, env)
        except OSError:
            machine.destroy()
            raise
        self._introduce(machine, template, env)
        return machine

    def _install(self, machine: Machine, env: dict[str, str]) -> Machine | None:
        """Returns the machine that its tenant had."""
        assert machine.tenant
        placement = machine.tenant.sandbox_id, machine.tenant.epoch
        with self._lock:
            machine.claim(env)
            replaced, self._machines[placement] = self._machines.get(placement), machine
        return replaced

    def _introduce(self, machine: Machine, template: Template, env: dict[str, str]) -> None:
        assert machine.tenant
        env = template.env | {"SANDFARM_SANDBOX_ID": machine.tenant.sandbox_id} | env
        with self._egress.opening(machine) as network:
            self.agent.tell(machine, "claim", env=env, user=template.user, cwd=template.cwd, **network)

    def _spare_memory_mib(self) -> int:
        with self._lock:
            tenants = {machine.tenant for machine in self._machines.values() if machine.tenant} | self._being_started
        return self._memory_capacity_mib - sum(tenant.memory_mib for tenant in tenants)
