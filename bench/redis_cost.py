"""What a sandbox and each role cost Redis on a real farm, beside the first release's own code."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from bench.bucket_farm import store_with
from bench.figures import Figure, Result, Series, Target, Unit
from bench.redis_work import Work, work_during
from bench.sizing import LOADS, Load
from bench.tables import markdown_table
from bench.trials import require_output
from sandfarm_workers.machines.tools import interpreter_recipe
from sandfarm_workers.templates.builtin.recipes import base_recipe

_ROUNDS, _LIVES, _CALLERS = 10, 20, 4
_HELD = 100
_IDLE_S, _HELD_S = 10, 60  # whole periods of the chores that matter in each
_CATCH_UP_S = 2
_POLICY = {"allow": ["example.invalid"]}
# It runs with each release's own client.
_USER = f"""
import concurrent.futures, sandfarm, sys
client, callers = sandfarm.Client(), concurrent.futures.ThreadPoolExecutor({_CALLERS})

def live(_):
    with client.create("base") as sandbox:
        assert sandbox.run("true").exit_code == 0

for _ in sys.stdin:
    list(callers.map(live, range({_LIVES})))
    print("done", flush=True)
"""


class _Farm:
    def __init__(self, fleet: Any) -> None:
        self.fleet = fleet
        self.worker = fleet.start().add_worker("host", host_cpus=64, host_memory_mib=64 << 10)
        env = fleet.api.env | {"SANDFARM_URL": fleet.url, "SANDFARM_API_KEY": fleet.key}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._user = fleet.enter_context(subprocess.Popen([sys.executable, "-Pc", _USER], env=env, text=True, **pipes))
        self.lives()

    def watch(self, seconds: float) -> Work:
        return work_during(self.fleet.redis.client, partial(time.sleep, seconds))

    def await_full_pool(self) -> None:
        since = self.fleet.store.database.now()
        self.worker.wait_until(
            lambda: (host := self.fleet.store.hosts.get("host")).seen_at > since and host.warm_machines >= _LIVES
        )

    def lives(self) -> Work:
        def live() -> None:
            print(file=self._user.stdin, flush=True)
            require_output(self._user.stdout.readline(), "done\n")

        self.await_full_pool()
        return work_during(self.fleet.redis.client, live)


def _row(name: str, work: Work, *, shows_cpu: bool = True) -> list[str]:
    cpu = f"{work.cpu_s * 1000:.1f} ms" if shows_cpu else ""
    return [name, f"{work.commands:,.2f}", cpu, f"{work.network_bytes:,.0f} bytes"]


def _compare_lives(farms: list[_Farm], rounds: int) -> tuple[list[list[Work]], list[Work]]:
    """For each farm, the work of one life in each round, and that of the farm at rest."""
    for farm in farms:
        farm.await_full_pool()
    with ThreadPoolExecutor() as threads:
        idle = list(threads.map(lambda farm: farm.watch(_IDLE_S), farms))
    lives: list[list[Work]] = [[] for _ in farms]
    for _ in range(rounds):
        for farm, background, own in zip(farms, idle, lives, strict=True):
            for each in farms:  # so that neither is measured while the other refills its pool
                each.await_full_pool()
            own.append(farm.lives().above(background) * (1 / _LIVES))
    return lives, idle


def _running_sandbox(farm: _Farm, idle: Work) -> Work:
    """Every other one has a network policy."""
    with ExitStack() as held:
        for number in range(_HELD):
            held.enter_context(farm.fleet.client.create(lifetime=3600, network=_POLICY if number % 2 else None))
        farm.await_full_pool()
        return farm.watch(_HELD_S).above(idle).each_second * (1 / _HELD)


def _roles(farm: _Farm) -> dict[str, Work]:
    """Each is measured alone, less what Redis spends with no client at all."""
    roles = {"worker": farm.worker, "scheduler": farm.fleet.scheduler, "API": farm.fleet.api}

    def watch_only(*awake: str) -> Work:
        with ExitStack() as asleep:
            for name in roles.keys() - awake:
                os.killpg(group := roles[name].process.pid, signal.SIGSTOP)
                asleep.callback(os.killpg, group, signal.SIGCONT)
            time.sleep(_CATCH_UP_S)
            return farm.watch(_IDLE_S)

    farm.await_full_pool()
    alone = watch_only()
    return {name: watch_only(name).above(alone).each_second for name in roles}


def _at_scale(life: Work, running: Work, worker: Work) -> str:
    def total(load: Load) -> Work:
        return life * load.creates + running * load.running + worker * load.workers

    rows: dict[str, Callable[[Load], str]] = {
        "Creates a second": lambda load: f"{load.creates:.0f}",
        "Running sandboxes": lambda load: f"{load.running:,.0f}",
        "Workers": lambda load: str(load.workers),
        "Redis commands a second": lambda load: f"{total(load).commands:,.0f}",
        "Redis's CPU for the creates, in cores": lambda load: f"{life.cpu_s * load.creates:.2f}",
        "Redis's network": lambda load: f"{total(load).network_bytes / 1e6:.1f} MB/s",
    }
    return markdown_table(
        ("Ten million a day", *LOADS), [[name, *map(of, LOADS.values())] for name, of in rows.items()]
    )


def run(options: argparse.Namespace) -> Result:
    from tests.support.fleet import Fleet
    from tests.support.released import RELEASE, ReleasedFleet, export_release

    (work := options.workspace / "redis").mkdir()
    for name in ("today", "released"):
        (work / name).mkdir()
    settings = {"api_processes": 1, "pool_size": _LIVES, "pool_budget": _LIVES, "host_timeout_s": 600}
    with Fleet(
        work / "today", object_store=store_with(work, [interpreter_recipe(""), base_recipe("")]), **settings
    ) as fleet:
        today = _Farm(fleet)
        with ReleasedFleet(work / "released", export_release(work / "code"), **settings) as old:
            released = _Farm(old)
            old.keep_what_was_built()
            (ours, theirs), (idle, idle_then) = _compare_lives([today, released], options.trials or _ROUNDS)
        running, roles = _running_sandbox(today, idle), _roles(today)

    def of_lives(name: str, unit: Unit, measure: str, target: Target) -> Figure:
        now, then = ([getattr(life, measure) for life in lives] for lives in (ours, theirs))
        return Figure(Series(name, unit, now), Series(RELEASE, unit, then), target)

    def rate(name: str, work: Work, must: float, aim: float) -> Figure:
        return Figure(Series(name, Unit.COMMANDS_PER_SECOND, [work.commands]), target=Target(must, aim, absolute=True))

    life = "a create, a command and a delete"
    figures = [
        of_lives(f"Redis commands for {life}", Unit.COMMANDS, "commands", Target(100, 50, absolute=True)),
        of_lives(f"Redis's CPU for {life}", Unit.SECONDS, "cpu_s", Target(0.4, 0.2)),
        rate("Redis commands for each running sandbox", running, 0.1, 0.02),
        rate("Redis commands for an idle worker", roles["worker"], 30, 10),
    ]
    typical = sorted(ours, key=lambda each: each.cpu_s)[len(ours) // 2]
    rows = [
        _row(life.capitalize(), typical),
        _row("Each second of a running sandbox", running, shows_cpu=False),  # It is lost in the noise.
        *(_row(f"Each second of an idle {role}", cost, shows_cpu=False) for role, cost in roles.items()),
        _row("Each second of the whole idle farm", idle.each_second),
        _row(f"The same with {RELEASE}", idle_then.each_second),
    ]
    costs = markdown_table(("Work", "Commands", "Redis's CPU", "Network"), rows)
    return Result(figures, f"{costs}\n\n{_at_scale(typical, running, roles['worker'])}")
