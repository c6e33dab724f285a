"""A farm from which nothing can leave, whatever image, registry or host a generated request names."""

import pytest

from bench.namespaces import Namespace
from tests.conformance.stage import Stage
from tests.support.fleet import Fleet
from tests.support.processes import SANDFARM

# A name service on a Unix socket would look names up on a role's behalf, from outside its network namespace.
_NO_NAME_SERVICE = 'mount --bind "$0" /etc/nsswitch.conf && { [ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd; }'
_BOUNDS = {"pool_size": 1, "pool_budget": 2, "max_processes": 64, "build_timeout_s": 60, "api_processes": 1}
_BOUNDS |= {"disk_sizes_mib": "256,1024", "default_disk_mib": 256, "run_code_template": "base", "run_code_queue_s": 120}


@pytest.fixture(scope="package")
def enclosure():
    with Namespace() as loopback_only:
        yield loopback_only


@pytest.fixture(scope="package")
def enclosed_stage(enclosure, workspace, prebuilt):
    folder = workspace("conformance")
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    confine = ["unshare", "--mount", "sh", "-c", f'{_NO_NAME_SERVICE} && exec "$@"', folder / "nsswitch.conf"]
    with Fleet(folder, object_store=prebuilt(), heartbeat_s=0.05, **_BOUNDS) as fleet:
        with enclosure.entered(), pytest.MonkeyPatch.context() as patch:
            patch.setattr("tests.support.fleet.SANDFARM", [*confine, *SANDFARM])
            fleet.start().add_worker("host", host_cpus=2, host_memory_mib=4096)
            made = Stage(fleet)
        yield made


@pytest.fixture
def stage(enclosure, enclosed_stage):
    with enclosure.entered():
        yield enclosed_stage
