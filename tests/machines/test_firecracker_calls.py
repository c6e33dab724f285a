"""What is asked of Firecracker and its jailer, against the specification and the flags of the pinned release."""

import ast
import copy
import inspect
import json
import os
import re
import socket
from pathlib import Path

import jsonschema
import pytest
import yaml

from sandfarm_core.settings import BURST_S, Settings
from sandfarm_workers.host.machine import HostFolder
from sandfarm_workers.machines.backends.firecracker_release import VERSION, FirecrackerRelease
from sandfarm_workers.machines.backends.vmm import Vmm
from sandfarm_workers.machines.backends.vmm_api import VmmApi

RELEASE = FirecrackerRelease(Path("firecracker"), Path("jailer"), VERSION)
DEFAULTS = Settings()

# Each method of VmmApi, with the arguments that take it down each of its paths and to the ends of its ranges.
CALLS = {
    "set_boot_source": [{"kernel": "vmlinux", "initrd": "initrd", "arguments": "quiet"}],
    "set_size": [{"cpus": end(DEFAULTS.cpu_sizes), "memory_mib": end(DEFAULTS.memory_sizes_mib)} for end in (min, max)],
    "add_drive": [{"drive": "disk", "file": "disk.ext4", "is_read_only": flag} for flag in (False, True)],
    "add_network": [{"tap": "tap0", "mac": "06:00:00:00:00:01"}],
    "add_vsock": [{"path": "vsock.sock"}],
    "start": [{}],
    "reopen_drive": [{"drive": "disk", "file": "disk.ext4"}],
    "limit_drive": [{"drive": "disk", "bytes_per_s": n << 20, "iops": n, "bucket_s": BURST_S} for n in (0, 10**8)],
    "is_paused": [{}],
    "pause": [{}],
    "resume": [{}],
    "create_snapshot": [{"state": "state", "memory": "memory", "is_difference": flag} for flag in (False, True)],
    "load_snapshot": [{"state": "state", "memory": "memory", "tracks_writes": flag} for flag in (False, True)],
}


@pytest.fixture(scope="module")
def sources():
    if not (checkout := os.environ.get("FIRECRACKER_SOURCE")):
        pytest.skip(f"FIRECRACKER_SOURCE does not name a checkout of Firecracker {VERSION}")
    return Path(checkout, "src")


@pytest.fixture(scope="module")
def specification(sources):
    """Made as strict as Firecracker, which refuses unknown fields. What is deprecated counts as gone."""
    document = yaml.safe_load((sources / "firecracker/swagger/firecracker.yaml").read_text())
    for definition in document["definitions"].values():
        if fields := definition.get("properties"):
            current = {name: it for name, it in fields.items() if "deprecated" not in it.get("description", "").lower()}
            definition |= {"properties": current, "additionalProperties": False}
    return document


def requests_of(method, arguments, version=RELEASE.number):
    """As they arrive at Firecracker's socket."""
    peers = []

    def connect(_):
        ours, theirs = socket.socketpair()
        theirs.sendall(b"HTTP/1.1 204 \r\n\r\n")
        peers.append(theirs)
        return ours

    getattr(VmmApi(version, connect, str), method)(**arguments)
    for peer in peers:
        with peer:
            head, _, body = peer.recv(1 << 16).partition(b"\r\n\r\n")
        yield *head.decode().split()[:2], json.loads(body) if body else None


def faults_of(specification, method, path, body):
    for pattern, operations in specification["paths"].items():
        if (match := re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>\\w+)", pattern), path)) and method.lower() in operations:
            parameters = operations[method.lower()].get("parameters", [])
            schema = next((each["schema"] for each in parameters if each["in"] == "body"), {"type": "null"})
            validator = jsonschema.Draft4Validator(schema | {"definitions": specification["definitions"]})
            faults = [error.message for error in validator.iter_errors(body)]
            return faults + [f"{name} differs" for name, value in match.groupdict().items() if body.get(name) != value]
    return [f"there is no {method} {path}"]


def test_the_specification_is_of_the_release_that_hosts_install(specification):
    assert f"v{specification['info']['version']}".removesuffix("-dev") == VERSION


def test_every_request_is_listed_here():
    (api,) = [node for node in ast.parse(inspect.getsource(VmmApi)).body if isinstance(node, ast.ClassDef)]
    counts = {node.name: ast.unparse(node).count("._call(") for node in api.body if isinstance(node, ast.FunctionDef)}

    # With one request to a method, no branch can hide a second.
    assert {name: count for name, count in counts.items() if count} == dict.fromkeys(CALLS, 1)


@pytest.mark.parametrize("method", CALLS)
def test_each_request_meets_the_specification(specification, method):
    for arguments in CALLS[method]:
        (request,) = requests_of(method, arguments)

        assert faults_of(specification, *request) == []


def test_the_answer_that_a_pause_is_known_by(specification):
    assert "Paused" in specification["definitions"]["InstanceInfo"]["properties"]["state"]["enum"]


def test_a_wrong_request_would_be_noticed(specification):
    (limit,) = requests_of("limit_drive", CALLS["limit_drive"][0])
    nested = copy.deepcopy(limit[2])
    nested["rate_limiter"]["ops"]["burst"] = 1

    for request, fault in [
        (("POST", "/vm", {"state": "Paused"}), "there is no"),
        (("PATCH", "/vm", {"state": "Stopped"}), "is not one of"),
        (("PUT", "/vsock", {"guest_cid": 3}), "is a required property"),
        (("PATCH", "/drives/other", limit[2]), "differs"),
        ((*limit[:2], nested), "'burst' was unexpected"),
        (*requests_of("set_size", {"cpus": 33, "memory_mib": 256}), "greater than the maximum"),
        (*requests_of("load_snapshot", CALLS["load_snapshot"][0], (1, 12, 1)), "'enable_diff_snapshots' was"),
    ]:
        assert fault in "".join(faults_of(specification, *request))


def flags_of(sources, program):
    """Each flag's name, to the source that declares it."""
    source = (sources / program / "src/main.rs").read_text().partition("#[cfg(test)]")[0]
    return dict(re.findall(r'Argument::new\("([\w-]+)"\)(.*?)\.help\(', source, re.DOTALL))


def test_the_flags_exist_and_are_used_as_they_are_declared(sources, tmp_path):
    host = HostFolder(Settings(state_dir=str(tmp_path)))
    host.machines.mkdir(parents=True)
    argv = Vmm(host.new_machine(), RELEASE, 1).jailer_argv({"pids.max": "1", "memory.max": "1"})
    divide = argv.index("--")

    for program, words in {"jailer": argv[1:divide], "firecracker": argv[divide + 1 :]}.items():
        declared, given, rest = flags_of(sources, program), [], iter(words)
        for word in rest:
            assert word.startswith("--")
            given.append(name := word[2:])
            assert given.count(name) == 1 or ".allow_multiple(true)" in declared[name]
            if re.search(r"\.(takes_value|allow_multiple)\(true\)", declared[name]):
                assert not next(rest).startswith("--")
        assert {name for name, source in declared.items() if ".required(true)" in source} <= set(given)
        assert "version" in declared
    assert re.fullmatch(r"[A-Za-z0-9-]{1,64}", argv[argv.index("--id") + 1])
