"""Metrics, alert rules and logs."""

import json
import re
import subprocess

import pytest

from tests.support.fleet import Fleet
from tests.support.processes import ROOT, eventually

RULES = ROOT / "deploy" / "prometheus" / "alerts.yml"
TOKEN = "the-metrics-token"


@pytest.fixture(scope="module")
def watched(workspace, folder_store):
    settings = {"object_store": folder_store, "api_processes": 2, "metrics_token": TOKEN, "log_format": "json"}
    with Fleet(workspace("watched"), pool_size=0, **settings) as fleet:
        fleet.worker = fleet.start().add_worker("plain")
        yield fleet


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(fleet):
    with fleet.http_for(TOKEN) as scraper:
        return scraper.get("/metrics").raise_for_status().text


def values(fleet):
    lines = (line.rpartition(" ") for line in scrape(fleet).splitlines() if not line.startswith("#"))
    return {series.removeprefix("sandfarm_"): float(value) for series, _, value in lines}


def test_metrics_need_their_own_token_and_are_off_without_one(watched, container_farm):
    assert watched.http.get("/metrics").status_code == 401
    assert watched.http.get("/metrics", headers={"Authorization": "Bearer é".encode()}).status_code == 401
    assert container_farm.http.get("/metrics", headers={"Authorization": "Bearer"}).status_code == 404


def test_metrics_follow_a_sandbox_and_satisfy_promtool(watched):
    before = values(watched)
    with watched.client.create():
        during = values(watched)
        promtool("check", "metrics", input=scrape(watched))
    after = values(watched)

    assert (during['sandboxes{state="running"}'], after['sandboxes{state="running"}']) == (1, 0)
    assert during['host_reserved_memory_bytes{host="plain"}'] == 256 << 20
    for series in (
        'sandboxes_ended_total{reason="deleted"}',
        'operations_ended_total{kind="sandbox.create",state="succeeded"}',
        'operation_duration_seconds_bucket{kind="sandbox.delete",le="+Inf"}',
    ):
        assert after[series] - before[series] == 1


def test_the_requests_of_all_processes_add_up(watched):
    def unchanged():
        return values(watched)['api_requests_total{code="3xx"}']

    known = {"If-None-Match": watched.http.get("/v1/operations").headers["ETag"], "Connection": "close"}
    for _ in range(30):
        assert watched.http.get("/v1/operations", headers=known).status_code == 304

    eventually(lambda: unchanged() == 30)


def test_a_request_leads_to_its_operation_in_the_log(watched):
    def line_of(reply):
        eventually(lambda: reply.headers["X-Request-Id"] in watched.api.output())
        lines = [json.loads(line) for line in watched.api.output().splitlines() if line.startswith("{")]
        (line,) = [line for line in lines if line.get("request_id") == reply.headers["X-Request-Id"]]
        return line

    created = watched.http.post("/v1/sandboxes", json={"env": {"A": "hunter2"}}, headers={"Prefer": "wait=60"})
    refused = watched.http.post("/v1/sandboxes?hunter2")
    watched.client.get(created.json()["sandbox_id"]).delete()

    assert line_of(created)["operation_id"] == created.json()["operation_id"]
    assert (line_of(refused)["status"], line_of(refused).get("operation_id")) == (400, None)
    assert "hunter2" not in watched.api.output()
    assert f'"operation_id": "{created.json()["operation_id"]}"' in watched.worker.output()


def test_the_alert_rules_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULES.with_name("alerts.test.yml"))


def test_every_alert_has_a_runbook_entry_and_reads_real_metrics(watched):
    rules, exposed = RULES.read_text(), scrape(watched)
    alerts = re.findall(r"alert: (\w+)", rules)

    assert alerts == re.findall(
        r"^### (Sandfarm\w+)$", (ROOT / "docs/hosting/troubleshooting.md").read_text(), re.MULTILINE
    )
    assert re.findall(r"runbook_url: \S+#(\w+)", rules) == [alert.lower() for alert in alerts]
    assert set(re.findall(r"sandfarm_\w+", rules)) <= set(
        re.findall(r"^(?:# TYPE )?(sandfarm_\w+)", exposed, re.MULTILINE)
    )


def test_outcomes_are_counted_apart_from_states(watched):
    before = values(watched)
    watched.client.jobs.wait(watched.client.jobs.submit("exit 3").id)
    after = values(watched)

    changed = {
        series for series in after if series.startswith(("outcomes", "tasks_ended")) and after[series] != before[series]
    }
    assert changed == {'outcomes_total{kind="job",outcome="error"}', 'tasks_ended_total{kind="job",state="succeeded"}'}


def test_each_query_of_the_grafana_dashboard_is_valid_and_reads_real_series(watched, tmp_path):
    panels, exposed = json.loads((ROOT / "deploy/grafana/sandfarm.json").read_text())["panels"], values(watched)
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "grafana", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules")

    for query in queries:
        grouped = [f"{label}=" for label in re.findall(r"by \((\w+)\)", query)]
        for name, matchers in re.findall(r"sandfarm_(\w+)(?:{(.+?)})?", query):
            series = [each for each in exposed if each.partition("{")[0] == name]
            assert any(all(part in each for part in (*matchers.split(","), *grouped)) for each in series), query
