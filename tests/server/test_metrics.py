"""/metrics, and what the chart and the docs build on it."""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harrow_api.metrics import MAX_LABEL_VALUES
from tests.operator.helm import render, template
from tests.support.processes import job

ROOT = Path(__file__).parents[2]


def scrape(farm):
    """Values by name and label values."""
    families = text_string_to_metric_families(farm.api.get(f"{farm.url}/metrics").raise_for_status().text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


@pytest.fixture
def names(farm):
    farm.api.put("/limits/seen", json={"kind": "Limit", "metadata": {"name": "seen"}, "spec": {"max": 1}})
    declared = re.findall(r"^# TYPE (harrow_\w+)", farm.api.get(f"{farm.url}/metrics").text, re.MULTILINE)
    return {*declared, *(key[0] for key in scrape(farm))}


def test_metrics_need_a_token(farm):
    assert farm.client(None, root="").get("/metrics").status_code == 401


def test_each_attempt_is_counted_once_and_the_queue_is_measured(start_farm):
    farm = start_farm(settings={"pools": {"maya": {}}})
    farm.blade(slots=4)
    before = scrape(farm)
    farm.wait(farm.submit(job("sh", "-c", "[ $FRAME != 2 ]", frames="1-200")))
    farm.submit(job("true", frames="1-5", tier="rush", pool="maya", service="absent"))
    after = scrape(farm)
    growth = {key: value - before.get(key, 0) for key, value in after.items()}
    assert growth["harrow_attempts_started_total",] == 200
    assert [growth["harrow_attempts_ended_total", it] for it in ("succeeded", "failed")] == [199, 1]
    assert growth["harrow_job_wait_seconds_count",] == growth["harrow_jobs", "Failed"] == 1
    assert growth["harrow_tier_ready_tasks", "rush"] == growth["harrow_pool_ready_tasks", "maya"] == 5
    assert growth["harrow_dispatch_delay_seconds_sum",] > 0 < growth["harrow_store_commit_seconds_sum",]
    assert after["harrow_slots",] == 4


def test_series_grow_neither_with_jobs_nor_without_bound(start_farm):
    farm = start_farm(settings={"pools": {f"pool{number}": {} for number in range(300)}})
    before = scrape(farm)
    farm.submit(job("true", frames="1-4", pool="pool99", owner="someone", branch="/somewhere"))
    after = scrape(farm)
    assert after.keys() == before.keys()
    assert sum(key[0] == "harrow_pool_ready_tasks" for key in after) == MAX_LABEL_VALUES + 1
    assert after["harrow_pool_ready_tasks", "(other)"] == 4


@pytest.mark.parametrize(
    "file", ["charts/harrow/templates/monitoring.yaml", "charts/harrow/files/grafana.json", "docs/monitoring.md"]
)
def test_every_metric_that_is_named_exists(names, file):
    named = set(re.findall(r"\bharrow_[a-z_]+\b(?!\.)", (ROOT / file).read_text()))
    assert named and named <= names


def test_the_charts_monitoring_is_optional_and_scrapes_the_real_service_with_a_token():
    assert not [it for it in render() if "monitoring" in it["apiVersion"]]
    assert "tokenSecret.name" in template("--set=monitoring.serviceMonitor.enabled=true").stderr
    parts = [f"--set=monitoring.{part}.enabled=true" for part in ("serviceMonitor", "alerts", "grafana")]
    documents = render(*parts, "--set=monitoring.serviceMonitor.tokenSecret.name=m")
    found = {(it["kind"], it["metadata"]["name"]): it for it in documents}
    monitor, service = found["ServiceMonitor", "harrow"]["spec"], found["Service", "harrow"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["endpoints"][0]["authorization"]["credentials"] == {"name": "m", "key": "token"}
    rules = found["PrometheusRule", "harrow"]["spec"]["groups"][0]["rules"]
    assert all('namespace="farm"' in rule["expr"] for rule in rules)
    assert json.loads(found["ConfigMap", "harrow-grafana"]["data"]["harrow.json"])["panels"]
