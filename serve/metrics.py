"""The Prometheus metrics. alerts.yaml has alert rules for them."""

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
        self.distance = Gauge("bertforge_drift_statistic", "Last KS statistic", ["task"], registry=registry)
        Gauge("bertforge_queue_texts", "Texts not yet answered", registry=registry).set_function(lambda: batcher.texts)
        for status in ("200", "500", "503"):  # start at 0, or rate() misses the first error and no alert fires
            self.requests.labels("/predict", status)
