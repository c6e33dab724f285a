"""Samples what each sandbox uses. Each agent is asked in a thread of its own, so a silent one delays no other."""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from sandfarm_core.errors import RequestError
from sandfarm_core.records import Sandbox
from sandfarm_core.sandboxes.metrics import Sample, Usage, UsageWriter
from sandfarm_core.settings import Settings
from sandfarm_core.states import Isolation, SandboxState
from sandfarm_core.store import Store
from sandfarm_guest.protocol import ProtocolError
from sandfarm_workers.host.machine import Machine
from sandfarm_workers.machines.agent import AgentCaller
from sandfarm_workers.sandboxes.tenancy import Placement, Tenancy

_SAMPLED = ("running", "paused")
_AGENT_PATIENCE_S = 1
_FIRST_SPAN_S = 0.2  # CPU use is a difference, so even the first sample needs two readings.
_CLOCK_TRUSTED_S = 60  # Samples have Redis's time.
_SETTLING_S, _ANSWERING_CPU_S = 0.02, 0.005  # By then an agent has done with its answer, for at most so much CPU time.
_MOST_REPEATS = 11  # The kernel may take memory back even from a container in which nothing runs.

Size = Annotated[int, Meta(ge=0)]


class _AgentReport(Struct, tag="ok"):
    disk_used: Size
    disk_total: Size
    memory_used: Size | None = None
    memory_cache: Size | None = None


class Sampler:
    def __init__(self, settings: Settings, store: Store, tenancy: Tenancy) -> None:
        self._settings = settings
        self._store = store
        self._writer = UsageWriter(store.database, settings.metrics_interval_s)
        self._tenancy = tenancy
        self._meters: dict[Placement, _Meter] = {}
        self._taken: deque[tuple[str, float, Usage]] = deque()
        self._clock_read_at, self._clock_ms = -math.inf, 0

    def sample(self) -> None:
        """Store the samples that are taken, and start those that are due."""
        now, machines = time.monotonic(), self._tenancy.machines()
        self._meters = {placement: self._meters.get(placement) or self._new_meter() for placement in machines}
        due = {placement: meter for placement, meter in self._meters.items() if meter.due_at <= now}
        unsure = [placement for placement, meter in due.items() if not meter.hears_from_agent]
        for placement, sandbox in zip(
            unsure, self._store.sandboxes.get_many([each for each, _ in unsure]), strict=True
        ):
            is_sampled = sandbox and sandbox.epoch == placement[1] and sandbox.state in _SAMPLED
            due[placement].sandbox = sandbox if is_sampled else None
            if sandbox is None:  # a job, a shard or a build
                due[placement].due_at = math.inf
        for placement, meter in due.items():
            if meter.sandbox and (usage := meter.repeat_if_idle(machines[placement])):
                self._taken.append((placement[0], time.monotonic(), usage))
                meter.due_at = now + self._settings.metrics_interval_s
            elif meter.sandbox:
                meter.due_at = math.inf
                arguments = meter, meter.sandbox, machines[placement], now
                threading.Thread(target=self._take, args=arguments, daemon=True).start()
        self._write({tenant_id for tenant_id, _ in machines})

    def _new_meter(self) -> "_Meter":
        return _Meter(self._tenancy.agent, _AGENT_PATIENCE_S * self._settings.time_scale)

    def _take(self, meter: "_Meter", sandbox: Sandbox, machine: Machine, began_at: float) -> None:
        try:
            with suppress(OSError):  # The machine has just gone.
                usage = meter.read(sandbox, machine)
                self._taken.append((sandbox.id, time.monotonic(), usage))
                if sandbox.isolation is Isolation.CONTAINER:
                    meter.note_rest(machine, usage)
        finally:
            meter.due_at = began_at + self._settings.metrics_interval_s

    def _write(self, present: set[str]) -> None:
        taken = [self._taken.popleft() for _ in range(len(self._taken))]
        if taken and time.monotonic() > self._clock_read_at + _CLOCK_TRUSTED_S:
            self._clock_ms, self._clock_read_at = self._store.database.now(), time.monotonic()
        new: dict[str, list[Sample]] = {}
        for sandbox_id, taken_at, usage in taken:
            sampled_at = self._clock_ms + round(1000 * (taken_at - self._clock_read_at))
            new.setdefault(sandbox_id, []).append(Sample(sampled_at, usage))
        self._writer.write(new, present)


class _Meter:
    """The readings of one machine. CPU, and a container's memory, come from the host, so no guest can fake them."""

    def __init__(self, agent: AgentCaller, patience_s: float) -> None:
        self._agent = agent
        self._patience_s = patience_s
        self._cpu_reading: tuple[float, float] | None = None
        self._report: _AgentReport | None = None
        self._at_rest: tuple[float, Usage] | None = None  # its CPU time, and the sample that holds while that stays
        self._repeats_left = 0
        self.due_at = 0.0
        self.sandbox: Sandbox | None = None

    @property
    def hears_from_agent(self) -> bool:
        """Then nothing that matters here can have changed in its record."""
        return self._report is not None

    def read(self, sandbox: Sandbox, machine: Machine) -> Usage:
        assert sandbox.isolation
        cpus_in_use = self._cpus_in_use(machine, sandbox.isolation)
        # A paused agent does not answer, and its last word still holds.
        if sandbox.state is SandboxState.RUNNING and not (machine.is_known_paused or machine.is_held):
            self._report = self._ask_agent(machine)
        shape, report = sandbox.shape, self._report
        memory, disk = shape.memory_mib << 20, shape.disk_mib << 20
        used, cache = (report.memory_used, report.memory_cache) if report else (None, None)
        if sandbox.isolation is Isolation.CONTAINER:
            used, cache = machine.cgroup.memory_bytes()
        disk = min(disk, report.disk_total) if report else disk
        return Usage(
            cpus=shape.cpus,
            cpu_percent=round(100 * min(1.0, cpus_in_use / shape.cpus), 1),
            memory_total_bytes=memory,
            memory_used_bytes=_at_most(memory, used),
            memory_cache_bytes=_at_most(memory, cache),
            disk_total_bytes=disk,
            disk_used_bytes=_at_most(disk, report.disk_used if report else None),
        )

    def note_rest(self, machine: Machine, usage: Usage) -> None:
        assert self._cpu_reading
        time.sleep(_SETTLING_S)
        cpu_s = machine.cgroup.cpu_seconds(Isolation.CONTAINER)
        if self._report and cpu_s - self._cpu_reading[1] < _ANSWERING_CPU_S:
            self._at_rest, self._repeats_left = (cpu_s, replace(usage, cpu_percent=0.0)), _MOST_REPEATS

    def repeat_if_idle(self, machine: Machine) -> Usage | None:
        """A container that has used no CPU time has not changed, and is spared a thread and a word with its agent."""
        with suppress(OSError):  # The machine has just gone.
            if self._at_rest and self._repeats_left:
                cpu_s, usage = self._at_rest
                if machine.cgroup.cpu_seconds(Isolation.CONTAINER) == cpu_s:
                    self._repeats_left -= 1
                    self._cpu_reading = time.monotonic(), cpu_s
                    return usage
        self._at_rest = None
        return None

    def _cpus_in_use(self, machine: Machine, isolation: Isolation) -> float:
        def reading() -> tuple[float, float]:
            return time.monotonic(), machine.cgroup.cpu_seconds(isolation)

        if self._cpu_reading is None:
            self._cpu_reading = reading()
            time.sleep(_FIRST_SPAN_S)
        before, self._cpu_reading = self._cpu_reading, reading()
        return max(0.0, self._cpu_reading[1] - before[1]) / (self._cpu_reading[0] - before[0])

    def _ask_agent(self, machine: Machine) -> _AgentReport | None:
        try:
            with self._agent.link(machine, self._patience_s) as link:
                return link.ask(_AgentReport, "measure_usage")
        except (OSError, ProtocolError, RequestError):
            return None


def _at_most(limit: int, size: int | None) -> int | None:
    return None if size is None else min(limit, size)
