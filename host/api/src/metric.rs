//! Figures for monitoring.

/// How a metric behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricKind {
    /// It only rises. Its name gets `_total` added.
    Counter,
    /// It goes up and down, and several add up.
    Gauge,
    /// It goes up and down, and of several the greatest counts.
    Maximum,
}

/// The definition of a metric.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metric {
    /// Its name, which ends in its unit.
    pub name: &'static str,
    /// How it behaves.
    pub kind: MetricKind,
    /// What it measures.
    pub help: &'static str,
}

impl Metric {
    /// Defines a metric.
    pub const fn new(name: &'static str, kind: MetricKind, help: &'static str) -> Self {
        Self { name, kind, help }
    }

    /// Its value now.
    pub fn is(self, value: f64) -> Sample {
        Sample { metric: self, labels: Vec::new(), value }
    }
}

/// One value of a metric.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// What it is a value of.
    pub metric: Metric,
    /// Names and values. The host adds the connector's, and bounds the number of values of each.
    pub labels: Vec<(&'static str, String)>,
    /// The value.
    pub value: f64,
}

impl Sample {
    /// Adds a label.
    #[must_use]
    pub fn of(mut self, label: &'static str, value: impl ToString) -> Self {
        self.labels.push((label, value.to_string()));
        self
    }
}
