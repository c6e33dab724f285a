import builtins

import pytest

from sandfarm_cli.hosting import access as host_access
from sandfarm_cli.hosting.embedded import doctor
from sandfarm_core.errors import SetupError
from sandfarm_workers.host import linux
from sandfarm_workers.machines.backends import preflight
from tests.support.disks import disk_with_reflinks, small_disk


def test_kvm_is_not_even_opened_without_the_cpu_flag(monkeypatch):
    monkeypatch.setattr(preflight, "cpu_info", lambda: {"flags": "fpu sse2 hypervisor"})
    monkeypatch.setattr(preflight.platform, "machine", lambda: "x86_64")
    with monkeypatch.context() as guarded:
        guarded.setattr(builtins, "open", lambda path, *_, **__: pytest.fail(f"opened {path}"))
        problem = preflight.kvm_problem()

    assert "no vmx or svm flag" in problem


def test_another_system_is_told_what_to_do_instead(monkeypatch):
    monkeypatch.setattr(host_access.platform, "system", lambda: "Darwin")

    with pytest.raises(SetupError, match=r"needs Linux, and this is Darwin.*SANDFARM_URL"):
        host_access.become_root("to test")


def test_every_problem_comes_with_its_remedy():
    missing = preflight.missing_packages({"sh": "dash", "no-such-program": "some-package"})

    with pytest.raises(SetupError, match=r"missing: some-package\n.*apt-get install some-package"):
        preflight.require([preflight.package_check(missing)])


def test_a_state_folder_in_which_the_jailer_cannot_work_is_refused(tmp_path):
    linux.mount("none", tmp_path, "tmpfs")
    try:
        assert preflight.jail_check(tmp_path).problem is None
        linux.mount("", tmp_path, flags=linux.MS_REMOUNT | linux.MS_NODEV)
        assert preflight.jail_check(tmp_path).problem == f"{tmp_path} is mounted with nodev"
    finally:
        linux.unmount(tmp_path)


@pytest.mark.parametrize(("version", "problem"), [("6.0.16", "redis-server is version 6.0"), ("6.2.6", None)])
def test_a_redis_that_is_too_old_is_named(tmp_path, monkeypatch, version, problem):
    (tmp_path / "redis-server").write_text(f"#!/bin/sh\necho Redis server v={version} bits=64\n")
    (tmp_path / "redis-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert [check.problem for check in doctor.all_checks("container") if check.subject == "Redis"] == [problem]


def test_doctor_advises_reflinks_only_where_there_are_none(tmp_path, monkeypatch):
    with small_disk(tmp_path / "ext4", 16) as plain, disk_with_reflinks(tmp_path / "xfs", 320) as sharing:
        monkeypatch.setenv("SANDFARM_STATE_DIR", str(plain / "state"))
        assert "has no reflinks" in doctor.advice("container")[0]

        monkeypatch.setenv("SANDFARM_STATE_DIR", str(sharing / "state"))
        assert doctor.advice("container") == []
