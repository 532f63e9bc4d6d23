//! What each watermark policy trades: how soon an hour is final, against the rows that come late.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use datasketches::tdigest::TDigestMut;
use frazil_api::{Batch, Offsets, Partition, Record, RecordsBuilder};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};

use crate::connector::Connector;
use crate::events::{SOURCE_PARTITIONS, TOPIC};
use crate::statistics::summary;
use crate::table::Table;
use crate::{Result, clock};

const POLICIES: [(&str, f64); 4] = [("min", 0.0), ("p0.1", 0.001), ("p1", 0.01), ("p5", 0.05)];
const RANKS: [f64; 5] = [0.001, 0.01, 0.05, 0.5, 0.99];
const ROWS_PER_PARTITION: usize = 2000;
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Delays are log-normal. One row in a hundred takes 3.5 minutes, and one in ten thousand an hour.
const MEDIAN_DELAY_MS: f64 = 2000.0;
const DELAY_SIGMA: f64 = 2.0;

pub(crate) fn run(folder: &Path, hours: i64) -> Result<Value> {
    let each = POLICIES.map(|(policy, rank)| {
        Ok((policy.to_owned(), one(&folder.join(policy), policy, rank, hours)?))
    });
    Ok(each.into_iter().collect::<Result<Map<_, _>>>()?.into())
}

/// Every policy gets the same delays, and commits each minute.
fn one(folder: &Path, policy: &str, rank: f64, hours: i64) -> Result<Value> {
    std::fs::create_dir(folder)?;
    let config = [
        ("iceberg.tables", "bench.events"),
        ("iceberg.tables.default-partition-by", "hour(ts)"),
        ("iceberg.tables.default-watermark-policy", policy),
        ("iceberg.maintenance.enabled", "false"),
    ];
    let config = config.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let mut connector = Connector::start(folder, config, ends(0))?;
    let mut table = Table::new(folder);
    let start = (clock::now()? / 3600 + 1) * HOUR_MS;
    let mut random = StdRng::seed_from_u64(1);
    let mut watermark = i64::MIN;
    let mut next_hour_end = start + HOUR_MS;
    let mut errors = Errors::default();
    let mut late = 0;
    let mut reported = 0;
    let mut rows = 0;
    let mut delays = Vec::new();

    for minute in 1..=hours * 60 {
        let now = start + minute * MINUTE_MS;
        clock::advance_to(now / 1000);
        let times = event_times(&mut random, now);
        connector.write(batch(&times, minute - 1)?)?;
        connector.commit(&ends(minute))?;
        rows += times.len();
        late += times.iter().filter(|&&time| time < watermark).count();

        let stored = table.look()?.summary;
        let time =
            |key| Some(DateTime::parse_from_rfc3339(stored.get(key)?).ok()?.timestamp_millis());
        watermark = time("frazil.watermark").unwrap_or(watermark);
        while time("frazil.finalized-through") >= Some(next_hour_end) {
            delays.push((now - next_hour_end) as f64 / MINUTE_MS as f64);
            next_hour_end += HOUR_MS;
        }
        reported += entry(&stored, "frazil.late-records")["count"].as_u64().unwrap_or(0);
        errors.add(&stored, times, rank)?;
    }
    if reported != late as u64 {
        return Err(format!("{late} rows were late, but the table says {reported}").into());
    }
    let of_digest = RANKS
        .iter()
        .zip(&errors.of_digest)
        .map(|(rank, errors)| (rank.to_string(), summary(errors)));
    Ok(json!({
        "rows": rows,
        "late_percent": 100.0 * late as f64 / rows as f64,
        "finalization_delay_minutes": summary(&delays),
        "frontier_rank_error_percent": summary(&errors.of_frontier),
        "stored_digest_rank_error_percent": of_digest.collect::<Map<_, _>>(),
    }))
}

/// How far the true rank of each estimate is from the one asked for.
#[derive(Default)]
struct Errors {
    of_frontier: Vec<f64>,
    of_digest: [Vec<f64>; RANKS.len()],
}

impl Errors {
    fn add(&mut self, stored: &HashMap<String, String>, times: Vec<i64>, rank: f64) -> Result<()> {
        let error = |times: &[i64], estimate: f64, rank: f64| {
            let below = times.iter().filter(|&&time| (time as f64) < estimate).count();
            100.0 * (below as f64 / times.len() as f64 - rank).abs()
        };
        let frontiers = entry(stored, "frazil.frontiers.bench");
        for (number, own) in times.chunks(ROWS_PER_PARTITION).enumerate() {
            let recent = frontiers["topics"][TOPIC]["partitions"][number]["recent"].as_array();
            let estimate =
                recent.and_then(|all| all.last()?.as_f64()).ok_or("a frontier is missing")?;
            self.of_frontier.push(error(own, estimate, rank));
        }
        let text = entry(stored, "frazil.event-time")["t-digest"]
            .as_str()
            .map(|text| STANDARD.decode(text));
        let mut digest = TDigestMut::deserialize(&text.ok_or("the digest is missing")??)?;
        for (rank, errors) in RANKS.into_iter().zip(&mut self.of_digest) {
            errors.push(error(&times, digest.quantile(rank)?.ok_or("the digest is empty")?, rank));
        }
        Ok(())
    }
}

fn entry(summary: &HashMap<String, String>, key: &str) -> Value {
    summary.get(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Those of the rows that arrive in the minute before `now`, one partition after the other.
fn event_times(random: &mut StdRng, now: i64) -> Vec<i64> {
    let each = (0..SOURCE_PARTITIONS as usize * ROWS_PER_PARTITION).map(|row| {
        let arrival = now - MINUTE_MS
            + (row % ROWS_PER_PARTITION) as i64 * MINUTE_MS / ROWS_PER_PARTITION as i64;
        let radius = 1.0 - random.random::<f64>();
        let angle = random.random::<f64>() * std::f64::consts::TAU;
        let normal = (-2.0 * radius.ln()).sqrt() * angle.cos();
        arrival - (MEDIAN_DELAY_MS * (DELAY_SIGMA * normal).exp()) as i64
    });
    each.collect()
}

fn batch(times: &[i64], earlier_minutes: i64) -> Result<Batch> {
    let mut records = RecordsBuilder::new(TOPIC.into(), times.len());
    for row in 0..times.len() {
        let offset =
            earlier_minutes * ROWS_PER_PARTITION as i64 + (row % ROWS_PER_PARTITION) as i64;
        records.push(Record::new((row / ROWS_PER_PARTITION) as i32, offset, None), []);
    }
    let column = TimestampMillisecondArray::from(times.to_vec()).with_timezone("+00:00");
    let values = RecordBatch::try_from_iter([("ts", Arc::new(column) as ArrayRef)])?;
    Ok(Batch::new(records.finish().origins().clone(), (0..times.len() as u32).collect(), values)?)
}

fn ends(minutes: i64) -> Offsets {
    (0..SOURCE_PARTITIONS)
        .map(|number| (Partition::new(TOPIC, number as i32), minutes * ROWS_PER_PARTITION as i64))
        .collect()
}
