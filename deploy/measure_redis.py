"""Measures what a sandbox costs Redis, for docs/hosting/sizing.md.

Run it against a new farm with no other client, and one worker that has room for 100 sandboxes. It needs
SANDFARM_REDIS_URL besides the client's variables, and takes a few minutes.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from sandfarm import Client
from sandfarm_core.redis.database import Database
from sandfarm_core.settings import load_settings

LIVES, HELD, WATCH_S = 200, 100, 20
GROUPS = {b"sf:metrics:": "usage samples", b"sf:operation-log:": "operation logs", b":events": "event log"}

redis, farm = Database(load_settings()).redis, Client()


def work_during(action: Callable[[], None]) -> tuple[dict[str, float], float]:
    """Redis's work, and the seconds that it took. Commands include those that scripts run."""

    def reading() -> dict[str, float]:
        info = redis.info("everything")
        return {
            "commands": info["total_commands_processed"],
            "scripts": info["cmdstat_evalsha"]["calls"],
            "CPU ms": 1000 * (info["used_cpu_sys"] + info["used_cpu_user"]),
            "network bytes": info["total_net_input_bytes"] + info["total_net_output_bytes"],
        }

    started, before = time.monotonic(), reading()
    action()
    return {name: value - before[name] for name, value in reading().items()}, time.monotonic() - started


def stored_bytes() -> Counter[str]:
    sizes: Counter[str] = Counter()
    for key in set(redis.scan_iter(count=1000)):
        group = next((name for part, name in GROUPS.items() if part in key), "records and indexes")
        sizes[group] += redis.memory_usage(key, samples=0) or 0
    return sizes


def live(count: int) -> None:
    for _ in range(count):
        with farm.create("base") as sandbox:
            sandbox.run("true")


def show(subject: str, amounts: dict[str, float], per: float) -> None:
    print(f"{subject}: {', '.join(f'{amount / per:,.2f} {name}' for name, amount in amounts.items())}", flush=True)


def main() -> None:
    live(3)
    idle, idle_s = work_during(lambda: time.sleep(WATCH_S))
    show("an idle farm, each second", idle, idle_s)

    def above_idle(work: dict[str, float], seconds: float) -> dict[str, float]:
        return {name: amount - idle[name] / idle_s * seconds for name, amount in work.items()}

    before = stored_bytes()
    show("create, run and delete", above_idle(*work_during(lambda: live(LIVES))), LIVES)
    show("bytes that this leaves", dict(stored_bytes() - before), LIVES)

    with ExitStack() as held:
        keys = [f"sf:metrics:{held.enter_context(farm.create('base')).id}" for _ in range(HELD)]
        work, seconds = work_during(lambda: time.sleep(WATCH_S))
        show("a running sandbox, each second", above_idle(work, seconds), HELD * seconds)

    # An hour's samples would take an hour, so a real one is repeated.
    ((_, sample),) = redis.xrevrange(keys[0], count=1)
    for number in range(720):
        redis.xadd("measured-samples", sample, id=f"{1 + number * 5000}-0")
    show("a usage sample", {"bytes": redis.memory_usage("measured-samples", samples=0)}, 720)
    redis.delete("measured-samples")


if __name__ == "__main__":
    main()
