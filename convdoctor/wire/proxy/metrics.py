"""The proxy's Prometheus metrics. No label holds anything that a client chose, so the number of series is bounded."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from convdoctor.wire.events import Account

_ONLY_UPSTREAM = "default"
_OUTCOMES = ("cured", "uncured", "passed_on", "observed", "abandoned")
_STATUS_CLASSES = ("2xx", "3xx", "4xx", "5xx", "none")
_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    content_type = CONTENT_TYPE_LATEST

    def __init__(self, upstreams: Iterable[str | None]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = self._counter("requests", "Requests of clients, by the status that they got.", "status")
        self._rejections = self._counter("rejections", "Requests that were rejected for their history.", "outcome")
        self._cures = self._counter("cures", "Requests in which a rule's fault was cured.", "rule", "lost", "source")
        self._extra_requests = self._counter("extra_requests", "Requests sent upstream beyond one for each client's.")
        self._failures = self._counter("healer_errors", "Requests that went on unhealed after an internal error.")
        self._healing = Histogram(
            "convdoctor_healing_seconds",
            "Time from a rejection to the start of the response that the client got.",
            ["upstream"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._lost_events = Counter(
            "convdoctor_lost_events", "Events that the log did not take.", registry=self._registry
        )
        for upstream in upstreams:
            self._start_at_zero(upstream or _ONLY_UPSTREAM)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"convdoctor_{name}", description, ["upstream", *labels], registry=self._registry)

    def _start_at_zero(self, upstream: str) -> None:
        """Prometheus cannot see the first increase of a series that was not there before."""
        for status in _STATUS_CLASSES:
            self._requests.labels(upstream, status)
        for outcome in _OUTCOMES:
            self._rejections.labels(upstream, outcome)
        for metric in (self._extra_requests, self._failures, self._healing):
            metric.labels(upstream)

    def watch_open_requests(self, how_many: Callable[[], float]) -> None:
        gauge = Gauge("convdoctor_open_requests", "Requests that are in progress.", registry=self._registry)
        gauge.set_function(how_many)

    def count_request(self, upstream: str | None, status: int | None) -> None:
        status_class = f"{status // 100}xx" if status else "none"
        self._requests.labels(
            upstream or _ONLY_UPSTREAM, status_class if status_class in _STATUS_CLASSES else "none"
        ).inc()

    def count_healing(self, account: Account) -> None:
        upstream = account.upstream or _ONLY_UPSTREAM
        kinds = {event.event for event in account.events}
        if outcome := _outcome_of(account):
            self._rejections.labels(upstream, outcome).inc()
        if "failed" in kinds:
            self._failures.labels(upstream).inc()
        cures = (event for event in account.events if event.event in ("cured", "remembered"))
        for rule, lost, kind in {(event.rule, "+".join(event.lost) or "nothing", event.event) for event in cures}:
            self._cures.labels(upstream, rule, lost, "rejection" if kind == "cured" else "memory").inc()
        self._extra_requests.labels(upstream).inc(account.extra_requests)
        if outcome or account.extra_requests:
            self._healing.labels(upstream).observe(account.seconds)

    def count_lost_event(self) -> None:
        self._lost_events.inc()

    def page(self) -> bytes:
        return generate_latest(self._registry)


def _outcome_of(account: Account) -> str | None:
    for event in account.events:
        if event.event in ("cured", "uncured", "observed", "abandoned"):
            return "passed_on" if event.reason else event.event
    return None
