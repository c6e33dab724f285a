"""Real processes for tests, and waiting without a fixed sleep."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from sandfarm_workers.host import linux

ROOT = Path(__file__).parents[2]
SANDFARM = [sys.executable, "-P", "-m", "sandfarm_cli"]


def clean_environment(**variables):
    """The caller's environment without anything that could point a test at a real farm or cloud."""
    prefixes = ("SANDFARM_", "AWS_", "E2B_", "OTEL_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return inherited | {"AWS_EC2_METADATA_DISABLED": "true"} | {name: str(value) for name, value in variables.items()}


def output_of(*argv, timeout=600, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(condition, within_s=60):
    """Return the condition's first true value. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + within_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Service:
    def __init__(self, argv, log, env=None):
        self.argv, self.log, self.env = list(map(str, argv)), log, env
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.argv,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: linux.signal_when_parent_ends(signal.SIGTERM),
            )

    def favour(self, niceness=-15):
        """Give the process, and those that it starts, the CPU before other tests' processes."""
        with suppress(OSError):
            os.setpriority(os.PRIO_PGRP, self.process.pid, niceness)
            # Sessions are weighed before processes.
            Path(f"/proc/{self.process.pid}/autogroup").write_text(str(niceness))

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, within_s=300):
        def holds():
            assert self.process.poll() is None, f"{self.argv} ended:\n{self.output()[-3000:]}"
            return condition()

        return eventually(holds, within_s)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        self.kill()
