"""The webhook's own metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

OUTCOMES = ("patched", "injected", "unchanged", "fault", "bad_request")


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        reviews = Counter(
            "gpuledger_webhook_reviews",
            "Admission reviews. After a fault of ours the object is admitted unchanged.",
            ["outcome"],
            registry=registry,
        )
        self.reviews = {outcome: reviews.labels(outcome) for outcome in OUTCOMES}
        self.seconds = Histogram(
            "gpuledger_webhook_review_duration_seconds",
            "Time from a review's arrival to its answer.",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1),
            registry=registry,
        )
        self.direct_reads = Counter(
            "gpuledger_webhook_direct_reads", "Reads of an object that a cache missed.", ["outcome"], registry=registry
        )
        self.lookups_given_up = Counter(
            "gpuledger_webhook_lookups_given_up",
            "Look-ups that a review went on without, so that a pod may lack its job, queue or user.",
            ["reason"],
            registry=registry,
        )
        self.advice = Counter(
            "gpuledger_webhook_advice", "Warnings that a new job's earlier runs used little.", registry=registry
        )
        self.cache_state = Gauge(
            "gpuledger_webhook_cache_state",
            "1 for the state of each watch cache.",
            ["resource", "state"],
            registry=registry,
        )
        self.certificate_expiry = Gauge(
            "gpuledger_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate being served expires.",
            ["serial"],
            registry=registry,
        )
        self.certificate_failures = Counter(
            "gpuledger_webhook_certificate_load_failures",
            "Changed certificate files that could not be used, so that the last good pair stayed.",
            registry=registry,
        )
