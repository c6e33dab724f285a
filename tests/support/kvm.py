"""With `--kvm`, the fixture `lab_farm` has its Firecracker worker on this machine. scripts/hardware-report uses it.

PYTEST_DONT_REWRITE, since conftest.py also imports it.
"""

import os
from contextlib import contextmanager

import pytest

from sandfarm_core.settings import load_settings
from sandfarm_workers.machines.backends import preflight
from tests.support.disks import disk_with_reflinks
from tests.support.fleet import Fleet

_LOG_LINES = 40
_running = []


def pytest_addoption(parser):
    parser.addoption("--kvm", action="store_true", help="run only the tests of `lab_farm`, on this machine's KVM")


def pytest_configure(config):
    if config.getoption("--kvm") and not config.getoption("--collect-only") and (problem := preflight.kvm_problem()):
        raise pytest.UsageError(f"--kvm cannot be used: {problem}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    for log in [log for fleet in _running for log in fleet.folder.glob("*.log")] if report.failed else []:
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
        report.longrepr = f"{report.longrepr}\n\n--- the end of {log.name}\n{ending}"
    return report


@contextmanager
def farm_on_kvm(folder, **settings):
    """The worker gets a disk like the lab's, since a test fills it."""
    given = load_settings(os.environ)
    settings |= {name: getattr(given, name) for name in ("debian_mirror", "firecracker_dir", "time_scale")}
    with disk_with_reflinks(folder / "kvm", 32768), Fleet(folder, **settings) as fleet:
        _running.append(fleet)
        fleet.callback(_running.remove, fleet)
        fleet.worker = fleet.start().add_worker("kvm", "firecracker", host_memory_mib=3072, pool_size=1)
        fleet.slowness = round(given.time_scale)
        yield fleet
