"""The manifests, as kustomize builds them. No cluster runs."""

import base64
import re
import shutil

import pytest
import yaml

from sandfarm_core.settings import PREFIX, Settings, load_settings, variable
from tests.deploy.conftest import needs, output_of, read_secrets
from tests.support.processes import ROOT

pytestmark = needs("kubectl")


def build(folder):
    documents = yaml.safe_load_all(output_of("kubectl", "kustomize", folder))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


@pytest.fixture(scope="module")
def on_kind(secrets_file, tmp_path_factory):
    copy = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("kustomize") / "copy")
    shutil.copy(secrets_file, copy / "kind/secrets.env")
    return build(copy / "kind")


def environment_of(objects, workload):
    """What the kubelet would give its container."""
    (container,) = objects[workload]["spec"]["template"]["spec"]["containers"]
    env = dict(objects["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"])
    for entry in container["env"]:
        match entry:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                env[entry["name"]] = base64.b64decode(objects["Secret", name]["data"][key]).decode()
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                env[entry["name"]] = "192.0.2.1"
            case _:
                env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], entry["value"])
    return env


@pytest.mark.parametrize(
    ("workload", "keys"),
    [
        (("Deployment", "api"), {"signing_key", "operator_key", "public_key", "secrets_key"}),
        (("Deployment", "scheduler"), set()),
        (("DaemonSet", "worker"), {"public_key", "secrets_key"}),
    ],
)
def test_a_role_gets_valid_settings_and_only_its_own_keys(on_kind, secrets_file, workload, keys):
    env = environment_of(on_kind, workload)
    settings, known = load_settings(env), Settings.__struct_fields__

    assert {name for name in env if name.startswith(PREFIX)} <= set(map(variable, known))
    assert {name for name in known if name.endswith("_key") and getattr(settings, name)} == keys
    assert settings.redis_url == f"redis://:{read_secrets(secrets_file)['REDIS_PASSWORD']}@redis:6379/0"


def test_every_service_selects_its_pods(on_kind):
    services = {name: found for (kind, name), found in on_kind.items() if kind == "Service"}
    assert services.keys() == {"api", "redis", "s3"}
    for name, service in services.items():
        assert service["spec"]["selector"] == on_kind["Deployment", name]["spec"]["template"]["metadata"]["labels"]


def test_workers_need_kvm_nodes_and_are_never_replaced_unasked():
    worker = build(ROOT / "deploy/kubernetes/base")["DaemonSet", "worker"]["spec"]

    assert worker["template"]["spec"]["nodeSelector"] == {"sandfarm/kvm": "true"}
    assert worker["updateStrategy"] == {"type": "OnDelete"}
