"""Warm runners for `/run_code`. Each is a sandbox of one project that serves one call at a time."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import RedisError

from sandfarm_api.farm import Farm
from sandfarm_api.http.waiting import await_end
from sandfarm_api.sandboxes import links
from sandfarm_api.sandboxes.creation import place_sandbox
from sandfarm_api.sandboxes.lifecycle import running_sandbox, stop_sandbox
from sandfarm_core.errors import RequestError
from sandfarm_core.evaluations.runner_link import RunnerLink, Unjudged
from sandfarm_core.records import Sandbox
from sandfarm_core.states import EndReason

_MEMORY_MIB = 1024
_IDLE_LIFE_S = 60  # An unused runner ends by itself, also if this process dies.


class Runner:
    def __init__(self, farm: Farm, project: str, template: str) -> None:
        self._farm = farm
        self._project = project
        self._template = template
        self._sandbox: Sandbox | None = None
        self._link: RunnerLink | None = None
        self._lives_until = 0.0

    def ready(self, by: float, for_s: float) -> RunnerLink:
        """Return a link that will last `for_s`. A sandbox that is slow to start stays for a later call."""
        farm, project = self._farm, self._project
        lifetime_s = min(for_s + _IDLE_LIFE_S, farm.settings.max_lifetime_s)
        if self._sandbox and not self._is_usable(self._sandbox):
            self.discard()
        if self._sandbox is None:
            memory_mib = min(_MEMORY_MIB, max(farm.settings.memory_sizes_mib))
            labels = {"sandfarm/runner": "run_code"}
            self._sandbox = place_sandbox(
                farm,
                project,
                template=self._template,
                cpus=1,
                memory_mib=memory_mib,
                labels=labels,
                lifetime=lifetime_s,
            ).sandbox
        if self._link is None:
            await_end(farm, farm.store.operations, project, self._sandbox.operation_id, by - time.monotonic())
            sandbox = running_sandbox(farm, project, self._sandbox.id)
            self._link = RunnerLink(links.connect(farm, sandbox), sandbox.shape.memory_mib)
        if self._lives_until < time.monotonic() + for_s:
            self._lives_until = time.monotonic() + lifetime_s
            farm.store.sandboxes.update(project, self._sandbox.id, lifetime_s)
        return self._link

    def _is_usable(self, sandbox: Sandbox) -> bool:
        (latest,) = self._farm.store.sandboxes.get_many([sandbox.id])
        is_expiring = self._link is not None and time.monotonic() > self._lives_until - 1
        return latest is not None and latest.end_reason is None and not is_expiring

    def discard(self) -> None:
        if self._link:
            self._link.close()
        if self._sandbox:
            with suppress(RequestError, RedisError):
                stop_sandbox(self._farm, self._project, self._sandbox.id, EndReason.DELETED, "its runner was replaced")
        self._sandbox, self._link, self._lives_until = None, None, 0.0


class _Pool:
    """First come, first served, so that no caller is passed over until it gives up."""

    def __init__(self) -> None:
        self.idle: list[Runner] = []
        self.size = 0
        self.waiting: deque[tuple[threading.Event, list[Runner]]] = deque()


class Runners:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._lock = threading.Lock()
        self._pools: dict[tuple[str, str], _Pool] = {}

    @contextmanager
    def borrow(self, project: str, template: str, by: float, for_s: float) -> Iterator[RunnerLink]:
        """Raises `busy` if no runner is ready `by` that time. A runner that fails is replaced."""
        pool = self._pools.setdefault((project, template), _Pool())
        runner = self._take(pool, project, template, by)
        try:
            yield runner.ready(by, for_s)
        except Unjudged:
            raise
        except BaseException as error:
            if isinstance(error, RequestError) and error.code == "sandbox_not_ready":
                raise _busy() from None
            runner.discard()
            raise
        finally:
            with self._lock:
                if pool.waiting:
                    served, hand = pool.waiting.popleft()
                    hand.append(runner)
                    served.set()
                else:
                    pool.idle.append(runner)

    def _take(self, pool: _Pool, project: str, template: str, by: float) -> Runner:
        limit = 0 if pool.idle else self._limit()
        served, hand = place = (threading.Event(), list[Runner]())
        with self._lock:
            if pool.idle:
                return pool.idle.pop()
            if pool.size < max(limit, 1):
                pool.size += 1
                return Runner(self._farm, project, template)
            pool.waiting.append(place)
        served.wait(max(0, by - time.monotonic()))
        with self._lock:
            if hand:
                return hand[0]
            pool.waiting.remove(place)
        raise _busy()

    def _limit(self) -> int:
        settings = self._farm.settings
        return settings.run_code_runners or max(2, self._farm.store.hosts.total_cpus())


def _busy() -> RequestError:
    return RequestError("busy", "no runner became free in time; try again")
