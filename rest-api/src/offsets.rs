//! The routes under `/connectors/{name}/offsets`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use frazil_api::{ExistingRows, Offsets, Partition};
use frazil_runtime::OffsetOrder;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::{Body, InPath, Parameters, Reply, Shared, parameter, wire};

pub(crate) async fn get(State(api): Shared, InPath(name): InPath) -> Reply {
    Ok(Json(to_json(&api.worker.offsets(&name).await?)))
}

pub(crate) async fn alter(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
    body: Body,
) -> Reply {
    let offsets = Some(from_json(&body?).map_err(ApiError::bad_request)?);
    api.worker
        .alter_offsets(&name, &OffsetOrder { offsets, existing_rows: existing_rows(parameters)? })
        .await?;
    Ok(Json(json!({"message": "The offsets for this connector have been altered successfully"})))
}

pub(crate) async fn reset(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
) -> Reply {
    api.worker
        .alter_offsets(
            &name,
            &OffsetOrder { offsets: None, existing_rows: existing_rows(parameters)? },
        )
        .await?;
    Ok(Json(json!({"message": "The offsets for this connector have been reset successfully"})))
}

fn existing_rows(parameters: Parameters) -> Reply<Option<ExistingRows>> {
    match parameter(&parameters?, "existing_rows").map(str::to_lowercase).as_deref() {
        None => Ok(None),
        Some("keep") => Ok(Some(ExistingRows::Keep)),
        Some("replace") => Ok(Some(ExistingRows::Replace)),
        Some(_) => Err(ApiError::bad_request("existing_rows must be keep or replace")),
    }
}

pub(crate) fn to_json(offsets: &Offsets) -> Value {
    let entries = offsets.iter().map(|(partition, offset)| {
        json!({
            "partition": {"kafka_topic": &*partition.topic, "kafka_partition": partition.index},
            "offset": {"kafka_offset": offset},
        })
    });
    json!({"offsets": entries.collect::<Value>()})
}

fn from_json(bytes: &[u8]) -> Result<BTreeMap<Partition, Option<i64>>, String> {
    let body = wire::object(bytes)?;
    let entries = body.get("offsets").and_then(Value::as_array).filter(|all| !all.is_empty());
    let entries = entries.ok_or("offsets: must list at least one partition with its offset")?;
    let each = entries.iter().map(|entry| {
        let topic = entry["partition"]["kafka_topic"].as_str();
        let index = number(&entry["partition"]["kafka_partition"]);
        let (topic, index) = topic
            .zip(index)
            .ok_or("partition: must have a kafka_topic and a whole kafka_partition")?;
        let offset = match &entry["offset"] {
            Value::Null => None,
            offset => Some(
                number(&offset["kafka_offset"])
                    .ok_or("offset: must be null, or have a whole kafka_offset")?,
            ),
        };
        Ok((Partition::new(topic, index), offset))
    });
    each.collect()
}

/// Like Connect, this takes a number as text too.
fn number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
}
