"""scripts/hardware-report, with the lab in the place of a host that has KVM."""

import re
import shutil
import socket
import subprocess

import pytest

from bench.hardware.privacy import private_words, without_private_parts
from sandfarm_core.sealing import generate_secrets_key
from sandfarm_core.tenants.keys import generate_api_key
from sandfarm_core.tokens import generate_key_pair
from tests.support.emulated_host import prepare_for_the_report, run_on_emulated_host
from tests.support.minimal_system import CHECKOUT, make_root
from tests.support.processes import ROOT

FAILING_TEST = """
import os, socket
def test_on_purpose(lab_farm):
    raise ValueError(f"{os.environ['SUDO_USER']} at {socket.gethostname()} has {lab_farm.key} {lab_farm.signing_key}")
"""


def test_without_hardware_kvm_it_refuses_before_it_does_anything(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts", ignore=shutil.ignore_patterns("setup"))
    (tmp_path / "cpuinfo").write_text("flags\t\t: fpu hypervisor svm_lock\n")
    script = "mount --bind cpuinfo /proc/cpuinfo; exec scripts/hardware-report"

    done = subprocess.run(["unshare", "--mount", "sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 1
    assert "needs hardware KVM" in done.stderr


@pytest.fixture
def scrub(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Rack7.corp.example")
    monkeypatch.setenv("SUDO_USER", "alice")
    monkeypatch.setenv("https_proxy", "outgate:3128")
    return lambda text: without_private_parts(text, private_words(ROOT))


def test_nothing_private_stays(scrub):
    secrets = [generate_api_key(), *generate_key_pair(), *(generate_secrets_key() for _ in range(200))]
    names = "alice RACK7 rack7-corp-example-1f2e3d rack7.other.example http://mirror.corp.example/debian outgate:3128"
    addresses = "10.1.2.3:80 [2001:db8::7]:80 52:54:00:12:34:56 redis://:hunter2@localhost"

    text = scrub(f"{ROOT}/tests {names} {addresses} " + " ".join(f"key='{secret}'" for secret in secrets))

    assert not re.search(r"(?i)alice|rack7|example|outgate|10\.1|db8|52:54|hunter2", text)
    assert not [secret for secret in (str(ROOT), *secrets) if secret[5:25] in text]


def test_what_a_maintainer_needs_stays(scrub):
    text = (
        "12:34:56 Linux 6.1.0-37-cloud-amd64, v1.17.0, http://127.0.0.1:8700 192.0.2.2 malice "
        "e2b.test_commands::test_a_command_goes_on_after_a_pause_and_a_resume[lab_farm-20000000] "
        "workers/sandfarm_workers/machines/backends/firecracker.py:135"
    )

    assert scrub(text) == text


def test_a_stock_name_of_a_user_or_host_erases_no_fact(monkeypatch, tmp_path):
    monkeypatch.setenv("SUDO_USER", "ubuntu")
    monkeypatch.setattr("socket.gethostname", lambda: "debian")
    text = "Ubuntu 24.04 LTS, Debian GNU/Linux 12"

    assert without_private_parts(text, private_words(tmp_path)) == text


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_one_command_tests_and_measures_firecracker_and_reports(workspace, prebuilt):
    folder = workspace("hardware")
    make_root(root := folder / "root", "bookworm")
    prepare_for_the_report(root, prebuilt(for_lab=True))
    (root / CHECKOUT.lstrip("/") / "tests/test_failing.py").write_text(FAILING_TEST)
    tests = "tests/test_failing.py tests/machines/test_firecracker.py -k 'on_purpose or jailed'"
    script = f"""hostname rack7; SUDO_USER=alice scripts/hardware-report --bench lab --trials 1 {tests}
        echo "status $?"; cat .cache/hardware-report.md"""

    console = run_on_emulated_host(root, folder / "lab", script, within_s=3000)

    before, _, report = console.partition("# Sandfarm's hardware report")
    assert before.endswith("status 1\n"), console[-5000:]
    assert "| Contract tests | 1 passed, 1 failed, 0 skipped |" in report
    assert re.search(r"\| passed \| [\d.]+ \| `machines.test_firecracker::test_firecracker_runs_jailed` \|", report)
    assert re.search(r"\| KVM: create to first output, pool empty \| 1 \| [\d.,]+ m?s \|", report)
    for expected in ("| Firecracker | v1.", "ok    KVM", "worker ready", "[user] at [host] has e2b_[secret] [secret]"):
        assert expected in report
    assert not re.search("alice|rack7", report)
