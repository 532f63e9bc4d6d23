//! Sums up a series of measurements.

use serde_json::{Value, json};

/// Null if there are no values.
pub(crate) fn summary(values: &[f64]) -> Value {
    let Some(most) = values.iter().copied().reduce(f64::max) else { return Value::Null };
    json!({
        "count": values.len(),
        "median": median(values),
        "mean": total(values) / values.len() as f64,
        "most": most,
        "total": total(values),
    })
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
}

pub(crate) fn total(values: &[f64]) -> f64 {
    // An empty `sum` is a negative zero, and prints as one.
    values.iter().copied().reduce(|sum, value| sum + value).unwrap_or(0.0)
}
