"""Real records for every path parameter, and for every route a request that succeeds."""

import hashlib
import io
import json
import os
import re
import tarfile
from collections import namedtuple
from functools import cached_property

import msgspec

from sandfarm_core.redis.database import HOST_FRESH_S
from sandfarm_core.tenants.projects import QUOTAS
from tests.support.processes import ROOT, eventually

PROBLEM, SAMPLE = (
    (ROOT / "examples/evaluation" / name).read_bytes().splitlines()[0] for name in ("problems.jsonl", "samples.jsonl")
)
WAIT = {"Prefer": "wait=300"}
Request = namedtuple("Request", ["parts", "query", "body"])


def _tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return data.getvalue()


TAR = _tar()
_JOB = {"command": "echo out | tee kept", "collect": ["kept"]}
_EVALUATION = {"problems": [json.loads(PROBLEM)], "samples": [json.loads(SAMPLE)]}
_SECRET = {"value": "a-value", "host": "api.example.com"}
_LOGIN = {"registry": "registry.example.com/team", "username": "ci", "password": "a-password"}
_WEBHOOK = {"url": "https://hooks.example.com/", "events": ["job"]}
_IMAGE = "registry.example.com/team/task:1"
_BODIES = {
    "extend_sandbox": {"lifetime": 3600},
    "start_command": {"command": "true"},
    "resize_terminal": {"cols": 80, "rows": 24},
    "set_network": {"network": {"allow": ["python-packages", {"host": "example.com", "paths": ["/v1"]}]}},
    "write_file": b"text",
    **dict.fromkeys(["write_archive", "upload_build_context"], TAR),
    "set_secret": _SECRET,
    "rotate_secret": {"value": "another-value"},
    "tag_template": {"source": "base"},
    "change_template": {"pool_size": 0},
    "start_build": {"name": "built"},
    "set_registry_login": _LOGIN,
    "find_images": {"images": [_IMAGE, "not an image"]},
    "start_import": {"image": _IMAGE},
    "submit_jobs": _JOB,
    "put_problem_set": PROBLEM,
    "create_evaluation": _EVALUATION,
    "create_key": {"project": "guests"},
    "create_webhook": _WEBHOOK,
    "run_code": {"code": "print(1)", "language": "python"},
}
_QUERIES = {
    **{name: {"path": "note"} for name in ("read_file", "write_file", "remove_file", "stat_file")},
    **{name: {"path": "."} for name in ("list_directory", "read_archive", "watch_directory")},
    **{name: {"path": "folder"} for name in ("make_directory", "write_archive")},
    "move_file": {"path": "note", "destination": "moved"},
    "delete_registry_login": {"registry": _LOGIN["registry"]},
    "read_artifact": {"path": "kept"},
}


def _unguessable():
    return f"n{os.urandom(8).hex()}"


class Stage:
    """Generated requests are never given the name of their own project or the id of their own key.

    That project has every quota as its own, so that a change of the defaults lifts none.
    """

    host_kind = "a-kind"

    def __init__(self, fleet):
        self.fleet, project = fleet, _unguessable()
        quotas = dict.fromkeys(QUOTAS, 8) | {"memory_mib": 3072, "queued_jobs": 400, "requests_per_second": None}
        fleet.client.projects.create(project, **quotas)
        self.key = fleet.client.keys.create(project, "operator").key
        self.http = fleet.enter_context(fleet.http_for(self.key))

    def call(self, method, path, body=None, **options):
        reply = self.http.request(method, f"/v1{path}", json=body, **{"headers": WAIT, **options})
        assert reply.is_success, f"{method} {path}: {reply.text}"
        return reply.json() if reply.content else None

    def good_request(self, endpoint):
        name, kind = endpoint.view.__name__, endpoint.path.split("/")[-2 if endpoint.is_for_trainers else 2]
        parts = {part: self._part(part, kind, name) for part in re.findall(r"<(\w+)>", endpoint.path)}
        body = _BODIES.get(name, {})
        if name == "roll_back_sandbox":
            body = {"snapshot": self.snapshot_id}
        elif name in ("create_project", "create_volume"):
            body = {"name": _unguessable()}
        elif name == "delete_registry_login":
            self.call("PUT", "/registry-logins", _LOGIN)
        return Request(parts, _QUERIES.get(name, {}), body)

    def clear(self):
        """Undo whatever a route's requests may have done that would starve or stop the next route's."""
        self.call("POST", "/hosts/host/resume")
        for kind in ("jobs", "builds", "evaluations"):
            for task in self.call("GET", f"/{kind}?limit=500")["data"]:
                if task["ended_at"] is None:
                    self.http.post(f"/v1/{kind}/{task['id']}/cancel")
        for sandbox in self.call("GET", "/sandboxes")["data"]:
            self.call("DELETE", f"/sandboxes/{sandbox['id']}")
        for snapshot in self.call("GET", "/snapshots")["data"]:
            self.http.delete(f"/v1/snapshots/{snapshot['id']}")
        for volume in self.call("GET", "/volumes")["data"]:
            self.http.delete(f"/v1/volumes/{volume['id']}")
        for webhook in self.call("GET", "/webhooks")["data"]:
            self.call("DELETE", f"/webhooks/{webhook['id']}")
        for name in ("sandbox_id", "session_id", "snapshot_id"):
            vars(self).pop(name, None)

    def _part(self, part, kind, route):
        if route.startswith("cancel_"):
            return self._unfinished(kind)
        if route == "remove_host":
            return self._silent_host()
        if part == "sha256":
            path, data = f"/{kind}", PROBLEM if kind == "problem-sets" else TAR
            self.call("PUT", f"{path}/{hashlib.sha256(data).hexdigest()}", content=data)
            return hashlib.sha256(data).hexdigest()
        return self._named(kind) if part == "name" else getattr(self, part)

    def _named(self, kind):
        name = _unguessable()
        if kind == "projects":
            self.call("POST", "/projects", {"name": name})
        else:
            self.call("PUT", f"/{kind}/{name}", _SECRET if kind == "secrets" else {"source": "base"})
        return name

    def _unfinished(self, kind):
        """On a host that is draining, it waits until it is canceled."""
        self.call("POST", "/hosts/host/drain")
        if kind == "operations":
            return self.call("POST", "/sandboxes", headers={})["operation_id"]
        body = {"jobs": _JOB, "evaluations": _EVALUATION, "builds": {"name": "canceled"}}[kind]
        return self.call("POST", f"/{kind}", body, headers={})["id"]

    def _silent_host(self):
        real = self.fleet.store.hosts.get("host")
        silent = msgspec.structs.replace(real, id="silent", seen_at=real.seen_at - 2000 * HOST_FRESH_S)
        self.fleet.redis.client.hset("sf:hosts", silent.id, msgspec.json.encode(silent))
        return silent.id

    host_id, port = "host", 8000

    @cached_property
    def sandbox_id(self):
        sandbox_id = self.call("POST", "/sandboxes", {"lifetime": 3600})["sandbox_id"]
        self.call("PUT", f"/sandboxes/{sandbox_id}/files?path=note", content=b"text")
        return sandbox_id

    @cached_property
    def session_id(self):
        command = {"command": "cat", "terminal": {"cols": 80, "rows": 24}, "detached": True, "keep_stdin_open": True}
        return self.call("POST", f"/sandboxes/{self.sandbox_id}/commands", command, headers={})["session_id"]

    @cached_property
    def snapshot_id(self):
        return self.call("POST", f"/sandboxes/{self.sandbox_id}/snapshots")["snapshot"]["id"]

    @property
    def volume_id(self):
        self.http.post("/v1/volumes", json={"name": "staged"})
        return self.call("GET", "/volumes/staged")["id"]

    @property
    def operation_id(self):
        return self.call("GET", f"/sandboxes/{self.sandbox_id}")["operation_id"]

    @cached_property
    def job_id(self):
        return self.call("POST", "/jobs", _JOB)["id"]

    @cached_property
    def evaluation_id(self):
        return self.call("POST", "/evaluations", _EVALUATION)["id"]

    @cached_property
    def build_id(self):
        return self.call("POST", "/builds", {"name": "staged"})["id"]

    @property
    def webhook_id(self):
        return (self.call("GET", "/webhooks")["data"] or [self.call("POST", "/webhooks", _WEBHOOK)])[0]["id"]

    @property
    def key_id(self):
        return self.call("POST", "/keys", {"project": "guests"})["id"]

    @property
    def authority_id(self):
        return eventually(lambda: self.http.post("/v1/keyring/authorities").json().get("authorities"))[-1]["id"]
