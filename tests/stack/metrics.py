"""A worker's `/metrics`, as Prometheus's own parser reads them."""

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from stack.worker import Worker


class Metrics:
    """One scrape. The parser refuses whatever is not strictly OpenMetrics."""

    def __init__(self, worker: Worker) -> None:
        response = worker.request("GET", "/metrics")
        response.raise_for_status()
        self.content_type = response.headers["Content-Type"]
        self.families = list(text_string_to_metric_families(response.text))  # type: ignore[no-untyped-call]
        self.samples = [sample for family in self.families for sample in family.samples]

    def by_label(self, name: str, label: str, **labels: str) -> dict[str, float]:
        """The values of the samples that have `labels`, by what they have for `label`."""
        return {
            sample.labels.get(label, ""): sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        }

    def value(self, name: str, **labels: str) -> float | None:
        """The value of the sample with exactly these labels, if there is one."""
        found = (s.value for s in self.samples if (s.name, s.labels) == (name, labels))
        return next(found, None)
