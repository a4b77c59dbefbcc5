"""The proxy as a service: health, metrics, several upstreams, the environment, and events that can be traced."""

import json
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers.command import convdoctor
from tests.provider import Provider

CHAT = "/v1/chat/completions"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SOUND = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "A secret plan"}]}


def wedged(*call_ids, model="gpt-4.1"):
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in call_ids]
    messages = [*SOUND["messages"], {"role": "assistant", "tool_calls": calls}, {"role": "user", "content": "Well?"}]
    return {"model": model, "messages": messages}


def samples(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/_convdoctor/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name.startswith("convdoctor_")]


def total(url, name, **labels):
    return sum(s.value for s in samples(url) if s.name == f"convdoctor_{name}" and labels.items() <= s.labels.items())


def events(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_the_counters_add_up(provider, proxy):
    url = proxy(provider.url)
    for body in (SOUND, wedged("c1", "c2"), wedged("c1", "c2")):
        assert httpx.post(url + CHAT, json=body).status_code == 200
    provider.use(lambda seen: "prompt is too long: 300000 tokens > 200000 maximum")
    assert httpx.post(url + CHAT, json=SOUND).status_code == 400
    assert [total(url, "requests_total", status=status) for status in ("2xx", "4xx")] == [3, 1]
    assert [total(url, "rejections_total", outcome=outcome) for outcome in ("cured", "passed_on")] == [1, 1]
    for source in ("rejection", "memory"):
        assert total(url, "cures_total", rule="missing-tool-result", lost="nothing", source=source) == 1
    assert total(url, "extra_requests_total") == 1
    assert (total(url, "healing_seconds_count"), total(url, "open_requests")) == (2, 0)


def test_a_client_cannot_add_a_series(provider, proxy):
    url = proxy(provider.url)
    httpx.post(url + CHAT, json=wedged("c1"))
    before = {(sample.name, str(sample.labels)) for sample in samples(url)}
    for number in range(5):
        httpx.post(url + CHAT, json=wedged(f"other_{number}", model=f"gpt-4.{number}"))
        httpx.post(f"{url}/{number}{CHAT}", json=SOUND)
    assert {(sample.name, str(sample.labels)) for sample in samples(url)} == before


def test_health_answers_any_host_and_metrics_do_not_answer_a_web_page(provider, proxy):
    url = proxy(provider.url)
    statuses = [
        httpx.get(f"{url}/_convdoctor/{page}", headers={"host": "pod.example:8400"}).status_code
        for page in ("health", "metrics")
    ]
    assert statuses == [200, 403]
    assert httpx.get(f"{url}/_convdoctor/other").status_code == 404


def test_each_name_has_its_own_upstream(provider, proxy, tmp_path):
    with Provider() as other:
        other.use(lambda seen: "Invalid API key")
        url = proxy(f"one={provider.url}", "--upstream", f"two={other.url}", "--log", tmp_path / "log")
        statuses = [httpx.post(f"{url}/{name}{CHAT}", json=wedged("c1")).status_code for name in ("one", "two", "on")]
    assert statuses == [200, 400, 404]
    assert [event["upstream"] for event in events(tmp_path / "log")] == ["one"]
    assert total(url, "requests_total", upstream="two", status="4xx") == 1


def test_an_event_leads_to_its_request_and_the_log_survives_rotation(provider, proxy, tmp_path):
    log = tmp_path / "cures.jsonl"
    url = proxy(provider.url, CONVDOCTOR_LOG=str(log))
    httpx.post(url + CHAT, json=wedged("c1", "c2"), headers={"traceparent": TRACEPARENT, "x-request-id": "r-1"})
    (cured,) = events(log.rename(tmp_path / "rotated"))
    assert (cured["traceparent"], cured["request_id"], cured["call_ids"]) == (TRACEPARENT, "r-1", ["c1", "c2"])
    httpx.post(url + CHAT, json=wedged("c1", "c2"), headers={"traceparent": "A secret", "x-request-id": "A secret"})
    (remembered,) = events(log)
    assert (remembered["traceparent"], remembered["request_id"], remembered["call_ids"]) == (None, None, ["c1", "c2"])


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CONVDOCTOR_PORT", "tcp://10.0.0.1:8400"),
        ("CONVDOCTOR_OBSERVE", "perhaps"),
        ("CONVDOCTOR_PROVIDER", "nobody"),
        ("CONVDOCTOR_MAX_REQUESTS", "0"),
        ("CONVDOCTOR_MAX_REQUEST", "5"),
        ("CONVDOCTOR_LOG", "no/such/folder/log"),
        ("CONVDOCTOR_UPSTREAM", "http://127.0.0.1:1 http://127.0.0.1:2"),
        ("CONVDOCTOR_UPSTREAM", "a=http://127.0.0.1:1 a=http://127.0.0.1:2"),
        ("CONVDOCTOR_UPSTREAM", "a=localhost"),
    ],
)
def test_a_bad_variable_names_itself(provider, variable, value):
    done = convdoctor("proxy", env={"CONVDOCTOR_UPSTREAM": provider.url, "CONVDOCTOR_PORT": "0", variable: value})
    assert done.returncode == 2 and f"{variable}:" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot tell that a pipe is full")
def test_a_log_that_nobody_reads_loses_events_and_stops_no_request(provider, proxy):
    url = proxy(provider.url, "--log", "/dev/stdout")
    ids = [f"call_{number:035}" for number in range(20)]
    with httpx.Client() as client:
        assert {client.post(url + CHAT, json=wedged(*ids)).status_code for _ in range(100)} == {200}
    assert total(url, "lost_events_total") > 0
