//! `/metrics`.

use std::fmt;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use frazil_api::{MetricKind, Sample};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::Shared;
use crate::error::ApiError;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(State(api): Shared) -> Result<impl IntoResponse, ApiError> {
    let mut samples = api.worker.metrics();
    let mut registry = Registry::default();
    let mut page = String::new();
    samples.sort_by_key(|sample| sample.metric.name);
    registry.register_collector(Box::new(Samples(samples)));
    text::encode(&mut page, &registry)
        .map_err(|_| ApiError::plain(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page))
}

/// Those of one metric are next to each other.
#[derive(Debug)]
struct Samples(Vec<Sample>);

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for samples in self.0.chunk_by(|a, b| a.metric.name == b.metric.name) {
            let metric = samples[0].metric;
            let is_counter = metric.kind == MetricKind::Counter;
            let kind = if is_counter { MetricType::Counter } else { MetricType::Gauge };
            let put = |value: f64, encoder: MetricEncoder<'_>| match is_counter {
                true => ConstCounter::new(value).encode(encoder),
                false => ConstGauge::new(value).encode(encoder),
            };
            let mut family = encoder.encode_descriptor(metric.name, metric.help, None, kind)?;
            match samples {
                [only] if only.labels.is_empty() => put(only.value, family)?,
                _ => samples.iter().try_for_each(|sample| {
                    put(sample.value, family.encode_family(&sample.labels)?)
                })?,
            }
        }
        Ok(())
    }
}
