import pytest

from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.records import Shape
from sandfarm_core.sandboxes.shapes import choose_shape
from sandfarm_core.settings import Settings, load_settings
from sandfarm_core.store import Store
from sandfarm_workers.machines.backends.firecracker_release import check_version


def test_values_are_read_as_people_type_them():
    given = {"SANDFARM_CPU_SIZES": "1, 2 ,4", "SANDFARM_POOL_SIZE": " 3\r", "SANDFARM_HEARTBEAT_S": "", "OTHER": "x"}

    assert load_settings(given) == Settings(cpu_sizes=(1, 2, 4), pool_size=3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POOL_SIZE", "many"),
        ("POOL_SIZE", "-1"),
        ("CPU_SIZES", "1,0"),
        ("SUSPENDED_RETENTION_S", "999999999999"),
        ("BACKEND", "docker"),
        ("API_LISTEN", "8700"),
        ("API_LISTEN", "localhost:99999"),
        ("CPU_OVERCOMMIT", "inf"),
        ("DEFAULT_MEMORY_MIB", "999999"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(SetupError, match=f"SANDFARM_{name}"):
        load_settings({f"SANDFARM_{name}": value})


def test_redis_without_a_password_is_refused():
    with pytest.raises(SetupError, match="no password"):
        Store(Settings(redis_url="redis://127.0.0.1:1/0"))


def test_sizes_are_rounded_up_to_the_operators_lists():
    assert choose_shape(Settings()) == Shape(1, 512, 2048)
    assert choose_shape(Settings(), 3, 1, 1025) == Shape(4, 256, 2048)
    with pytest.raises(RequestError, match=r"memory_mib: .* 32768"):
        choose_shape(Settings(), memory_mib=32769)


def test_firecracker_releases_with_known_faults_are_refused():
    assert check_version("Firecracker v1.17.0\n") == "v1.17.0"
    for banner in ("Firecracker v1.16.0", "Jailer v1.16.1", "Firecracker v1.9.1", "something else"):
        with pytest.raises(SetupError, match=r"v1\.17\.0"):
            check_version(banner)
