"""The settings for production, on a made-up /sys and /proc. `test_production_host.py` sets real ones, in the lab."""

import os

import pytest

from sandfarm_cli.hosting import production
from sandfarm_cli.hosting.embedded import doctor
from sandfarm_core.errors import SetupError
from sandfarm_workers.host import tuning

CPU, KVM = "sys/devices/system/cpu", "sys/module/kvm/parameters"
OPTIONS = "rw,nosuid,nodev,noexec,relatime,nsdelegate,memory_recursiveprot"
SWAPS = "Filename Type Size Used Priority\n/dev/zram0 partition 1 0 5\n"
STOCK = {
    "proc/sys/kernel/osrelease": "6.1.0-37-amd64",
    "proc/2/comm": "kthreadd",
    "proc/self/mounts": f"cgroup2 /sys/fs/cgroup cgroup2 {OPTIONS} 0 0",
    "proc/swaps": f"{SWAPS}/made\\040up file 1 0 -2",
    "sys/kernel/mm/ksm/run": "1",
    f"{CPU}/smt/active": "1",
    f"{CPU}/smt/control": "on",
    f"{CPU}/vulnerabilities/itlb_multihit": "Not affected",
    f"{KVM}/nx_huge_pages": "N",
    f"{KVM}/min_timer_period_us": "200",
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a stock machine, with changes. Its `mount` and `swapoff` act on its own files."""
    scripts = {
        "mount": f'[ "$3" = {tmp_path}/sys/fs/cgroup ] && echo "- /sys/fs/cgroup cgroup2 ${{2#*,}}" > proc/self/mounts',
        "swapoff": f'[ "$# $1" = "1 /made up" ] && printf "{SWAPS}" > proc/swaps',
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def make(changes=None):
        for name, text in (STOCK | (changes or {})).items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


def files_of(root):
    return {name: (root / name).read_text().strip() for name in STOCK}


def test_advice_names_every_setting_and_changes_none(machine):
    root = machine()

    assert [line.partition(":")[0] for line in production.kernel_advice(root)] == list(tuning.SETTINGS)
    assert files_of(root) == STOCK


def test_tuning_sets_them_and_notices_what_the_kernel_ignored(machine):
    root = machine()

    outcomes = tuning.tune(root)

    assert files_of(root) == STOCK | {
        "proc/self/mounts": f"- /sys/fs/cgroup cgroup2 {OPTIONS},favordynmods",
        "proc/swaps": SWAPS.strip(),
        "sys/kernel/mm/ksm/run": "2",
        f"{CPU}/smt/control": "off",
        f"{KVM}/nx_huge_pages": "never",
        f"{KVM}/min_timer_period_us": "500",
    }
    assert "ignored" in outcomes.pop("smt")  # No kernel has made it inactive.
    assert set(outcomes.values()) == {None}
    (root / CPU / "smt/active").write_text("0\n")
    assert (tuning.tune(root), production.kernel_advice(root)) == ({}, [])


@pytest.mark.parametrize(
    ("changes", "spared"),
    [
        ({f"{CPU}/vulnerabilities/itlb_multihit": "KVM: Mitigation: Split huge pages"}, {"nx_huge_pages"}),
        ({f"{CPU}/vulnerabilities/itlb_multihit": None}, {"nx_huge_pages"}),
        ({"proc/sys/kernel/osrelease": "5.10.0-30-amd64"}, {"nx_huge_pages", "favordynmods"}),
        ({f"{KVM}/min_timer_period_us": "1000"}, {"timer_period"}),
        ({f"{CPU}/smt/active": None, "sys/kernel/mm/ksm/run": None, "proc/swaps": None}, {"smt", "ksm", "swap"}),
    ],
)
def test_a_mitigation_that_is_needed_stays_and_so_does_what_is_right_or_absent(machine, changes, spared):
    assert tuning.SETTINGS.keys() - tuning.tune(machine(changes)).keys() == spared


def test_one_that_cannot_be_set_stops_no_other(machine):
    root = machine({"proc/self/mounts": "cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0"})

    outcomes = tuning.tune(root, ["smt"])

    assert "cgroup_favordynmods=true" in outcomes.pop("favordynmods")
    assert outcomes == dict.fromkeys(["nx_huge_pages", "ksm", "timer_period", "swap"])
    assert files_of(root)[f"{CPU}/smt/control"] == "on"


def test_a_misspelt_exception_changes_nothing(machine):
    root = machine()

    with pytest.raises(SetupError, match=r"no setting 'SMT'.*smt"):
        tuning.tune(root, ["SMT"])

    assert files_of(root) == STOCK


def test_a_machine_without_kvm_is_not_tuned(monkeypatch):
    monkeypatch.setattr(production.preflight, "kvm_problem", lambda: "no KVM")
    monkeypatch.setattr(tuning, "tune", lambda **_: pytest.fail("it was tuned"))

    with pytest.raises(SetupError, match="nothing was changed"):
        production.tune_machine([])


@pytest.mark.parametrize(("is_production", "mark"), [(False, "note"), (True, "FAIL")])
def test_advice_fails_only_a_host_for_production(machine, monkeypatch, capsys, is_production, mark):
    root = machine({"proc/2/comm": "sh"})
    monkeypatch.setattr(doctor, "all_checks", lambda *_, **__: [])
    monkeypatch.setattr(doctor, "kernel_advice", lambda: production.kernel_advice(root))
    monkeypatch.setenv("SANDFARM_STATE_DIR", str(root))

    assert doctor.examine("firecracker", False, False, production=is_production) is not is_production

    printed = capsys.readouterr().out
    assert f"{mark}  smt: SMT is on" in printed
    assert "host's PID namespace" in printed
