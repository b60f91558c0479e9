"""What Prometheus sees. alerts.yaml has the rules for it."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from .batcher import Batcher

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.5, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, batcher: Batcher) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("bertforge_requests", "Requests", ["route", "status"], registry=registry)
        self.seconds = Histogram("bertforge_request_seconds", "Latency", ["route"], buckets=_SECONDS, registry=registry)
        self.answers = Counter("bertforge_answers", "Answers", ["task", "defer"], registry=registry)
        self.drift = Gauge("bertforge_drift", "1 if the last window had drifted", ["task"], registry=registry)
        self.distance = Gauge("bertforge_drift_statistic", "Of that window", ["task"], registry=registry)
        Gauge("bertforge_queue_texts", "Texts not yet answered", registry=registry).set_function(lambda: batcher.texts)
        for status in ("200", "500", "503"):  # a counter that appears at 1 has no rate, and raises no alert
            self.requests.labels("/predict", status)
