//! Shows and alters a connector's offsets, which its sink stores and its floors follow.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fail::fail_point;
use frazil_api::internal::{Bounds, Log};
use frazil_api::{Error, ErrorKind, ExistingRows, OffsetChange, Offsets, Partition, Result, Sink};
use tracing::Instrument;

use super::{Outcome, Worker, WorkerError};
use crate::order::TargetState;
use crate::visit::Visit;
use crate::{floor, handle};

/// Long enough for a group to forget a worker that has crashed.
const AWAIT_EMPTY_GROUP: Duration = Duration::from_secs(15);

/// An operator's request to move offsets.
pub struct OffsetOrder {
    /// The new offsets, where none resets a partition. Without the map, all are reset.
    pub offsets: Option<BTreeMap<Partition, Option<i64>>>,
    /// What becomes of rows that would be written again.
    pub existing_rows: Option<ExistingRows>,
}

impl Worker {
    /// For each partition, the offset before which the sink has all its records.
    pub async fn offsets(&self, name: &str) -> Outcome<Offsets> {
        let pipeline = self.configure(name, &self.find(name)?.0.config)?;
        let read = async {
            let visit = Visit::new(pipeline.source.visit().await?).await?;
            let stored = pipeline.sink.offsets(&visit.claim).await?;
            let reached = visit.claim.partitions.iter().filter_map(|partition| {
                let offset =
                    visit.facts(partition, &stored).reached(visit.bookmarks.get(partition))?;
                Some((partition.clone(), offset))
            });
            Ok(reached.collect())
        };
        read.instrument(handle::span(name))
            .await
            .map_err(|error| failure(error, WorkerError::Conflict))
    }

    /// Moves the offsets of a stopped connector.
    pub async fn alter_offsets(&self, name: &str, order: &OffsetOrder) -> Outcome<()> {
        let _turn = self.turn().await?;
        self.shelf.catch_up().await.map_err(WorkerError::unavailable)?;
        self.align(name).await;
        let (stored, _) = self.find(name)?;
        if stored.state() != TargetState::Stopped {
            return Err(WorkerError::Refused(format!(
                "Connector {name} must be in the STOPPED state before its offsets can be modified; \
                 send PUT /connectors/{name}/stop first"
            )));
        }
        let pipeline = self.configure(name, &stored.config)?;
        let refused = |error| failure(error, WorkerError::Refused);
        let log = pipeline.source.visit().await.map_err(refused)?;
        if !becomes_empty(&*log).await.map_err(refused)? {
            return Err(WorkerError::Conflict(format!(
                "Consumer group {} still has members; stop the connector on every worker",
                log.group()
            )));
        }
        let alter = async { Visit::new(log).await?.alter(&*pipeline.sink, order).await };
        alter.instrument(handle::span(name)).await.map_err(refused)?;
        // What the old sink has seen of its targets no longer holds.
        self.launch(name, stored);
        Ok(())
    }
}

fn failure(error: Error, for_good: fn(String) -> WorkerError) -> WorkerError {
    match error.kind() {
        ErrorKind::Retry | ErrorKind::Reread => WorkerError::unavailable(error),
        _ => for_good(error.to_string()),
    }
}

async fn becomes_empty(log: &dyn Log) -> Result<bool> {
    let began = Instant::now();
    while log.members(log.group()).await? > 0 {
        if began.elapsed() > AWAIT_EMPTY_GROUP {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(true)
}

impl Visit {
    async fn alter(&self, sink: &dyn Sink, order: &OffsetOrder) -> Result<()> {
        let wanted = self.wanted(sink, order).await?;
        if wanted.is_empty() {
            return Ok(());
        }
        if order.offsets.is_some() && !self.claim.forwarded.is_empty() {
            return Err(Error::fatal(
                "records have been forwarded beyond the offsets; resume the connector and stop it \
                 again first, or reset all offsets",
            ));
        }
        let bounds = self.log.bounds(&self.claim.partitions).await?;
        let mut change = OffsetChange::default();
        for (partition, offset) in &wanted {
            change
                .starts
                .insert(partition.clone(), start(partition, *offset, bounds.get(partition))?);
        }
        change.earliest = bounds.into_iter().map(|(p, bounds)| (p, bounds.earliest)).collect();
        (change.existing_rows, change.is_reset) = (order.existing_rows, order.offsets.is_none());
        sink.alter_offsets(&self.claim, &change).await?;
        tracing::info!(partitions = wanted.len(), "altered the offsets");

        fail_point!("floor.before-order");
        let stored = sink.offsets(&self.claim).await?;
        let floors = self.claim.partitions.iter().filter_map(|partition| {
            let facts = self.facts(partition, &stored);
            let old = self.bookmarks.get(partition);
            let floor = match change.starts.get(partition) {
                Some(&start) => facts.ordered(old, start, wanted[partition].is_none()),
                None => facts.renewed(old?)?,
            };
            Some((partition.clone(), floor))
        });
        self.log.save_bookmarks(&floors.collect()).await
    }

    /// The order, and a reset for what it leaves of a recreated topic.
    async fn wanted(
        &self,
        sink: &dyn Sink,
        order: &OffsetOrder,
    ) -> Result<BTreeMap<Partition, Option<i64>>> {
        let all = self.claim.partitions.iter().map(|partition| (partition.clone(), None));
        let Some(given) = &order.offsets else { return Ok(all.collect()) };
        if let Some(unknown) = given.keys().find(|p| !self.claim.partitions.contains(p)) {
            return Err(Error::fatal(format!(
                "{unknown} does not exist, or is not among the connector's topics"
            )));
        }
        let stored = sink.offsets(&self.claim).await?;
        let is_recreated = |partition: &Partition| {
            let of_floor = self.bookmarks.get(partition).and_then(floor::topic_id);
            let mut earlier = of_floor.iter().chain(stored.topic_ids.get(&partition.topic));
            self.claim
                .topic_ids
                .get(&partition.topic)
                .is_some_and(|now| earlier.any(|id| id != now))
        };
        Ok(all.filter(|(partition, _)| is_recreated(partition)).chain(given.clone()).collect())
    }
}

fn start(partition: &Partition, wanted: Option<i64>, bounds: Option<&Bounds>) -> Result<i64> {
    let &Bounds { earliest, end, start, .. } =
        bounds.ok_or_else(|| Error::retry(format!("{partition} has no offsets")))?;
    match wanted.unwrap_or(start) {
        offset if (earliest..=end).contains(&offset) => Ok(offset),
        offset => Err(Error::fatal(format!(
            "{partition} has no offset {offset}; choose one from {earliest} to {end}"
        ))),
    }
}
