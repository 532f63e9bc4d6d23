//! Which writer gets each row: the distribution modes.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use frazil_api::{Distribution, Error, Exchange, Parcel, Result};
use frazil_iceberg_table::data::{PartitionKeys, values};

use super::files::Files;
use super::{FastMap, Lane, LaneKey};
use crate::report;
use crate::traffic::{Ranges, Sampler};

/// Under `auto`, a task writes a partition itself once it sees this many bytes of it in a round,
/// which make a decent file, or so many a second that one writer could not keep up with all tasks.
const FORWARD_BYTES: usize = 64 << 20;
const FORWARD_BYTES_PER_SECOND: f64 = (16 << 20) as f64;

pub(super) struct Spreader {
    pub exchange: Exchange,
    forward_bytes: usize,
    lanes: FastMap<LaneKey, LaneState>,
    /// The same in all writers, since they all flush in every round.
    round: u64,
}

struct LaneState {
    lane: Lane,
    /// The lane's writers are `writers` in a row, from the number `first` on.
    first: usize,
    writers: usize,
    /// What `hash` goes by if the table is not partitioned.
    key_columns: Vec<i32>,
    batches: usize,
    volumes: FastMap<Box<[u8]>, Volume>,
    range: Option<(Arc<Ranges>, Sampler)>,
}

#[derive(Default)]
struct Volume {
    bytes: usize,
    was_enough: bool,
    is_forwarded: bool,
}

/// Each stretch of rows that go to one writer, as its length and that writer.
type Stretches = Vec<(usize, usize)>;

impl Spreader {
    pub(super) fn new(exchange: Exchange, interval: Duration) -> Self {
        let forward_bytes =
            FORWARD_BYTES.min((FORWARD_BYTES_PER_SECOND * interval.as_secs_f64()) as usize);
        Self { exchange, forward_bytes, lanes: FastMap::default(), round: 0 }
    }

    /// Writes the rows that are this writer's, and sends the others on.
    pub(super) fn spread(
        &mut self,
        lane: &Lane,
        rows: RecordBatch,
        files: &mut Files,
    ) -> Result<()> {
        let (exchange, own) = (&self.exchange, self.exchange.own());
        let state = match self.lanes.entry(lane.key()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(LaneState::new(lane, exchange.writers())?),
        };
        state.batches += 1;
        let all_to = |writer| vec![(rows.num_rows(), writer)];
        let stretches = match lane.spread.mode {
            Distribution::Forward => all_to(own),
            Distribution::Auto => state.by_volume(&rows, own, self.forward_bytes)?,
            _ if state.writers == 1 => all_to(state.first),
            Distribution::Hash => state.by_hash(&rows)?,
            Distribution::Range => state.by_range(&rows, self.round)?,
            // Tasks start at different writers, so that rare batches are spread too.
            _ => all_to(state.writer((own + state.batches) as u64)),
        };
        let to = stretches.iter().flat_map(|&(length, writer)| std::iter::repeat_n(writer, length));
        let parts = match stretches[..] {
            [(_, writer)] => vec![(writer % exchange.writers(), rows)],
            _ => exchange.split(&rows, to)?,
        };
        for (writer, rows) in parts {
            if writer == own {
                files.write(lane, &rows)?;
            } else {
                exchange.send(writer, Parcel::new(rows, lane.clone()));
            }
        }
        Ok(())
    }

    /// Tells the other writers what this one has seen. All do so before any ends the round.
    pub(super) fn share_traffic(&mut self) {
        for LaneState { lane, volumes, range, .. } in self.lanes.values_mut() {
            let mut traffic = lane.table.traffic.lock();
            for (partition, volume) in volumes.iter().filter(|(_, volume)| volume.bytes > 0) {
                *traffic.choices.entry(partition.clone()).or_default() |= volume.is_forwarded;
            }
            if let Some((_, sampler)) = range.take() {
                traffic.sketches.entry(lane.layout.key_signature()).or_default().add(sampler);
                traffic.sketches.retain(|_, sketch| sketch.is_recent(self.round));
            }
        }
    }

    pub(super) fn end_round(&mut self) {
        self.round += 1;
        for state in self.lanes.values_mut() {
            if std::mem::take(&mut state.batches) > 0 {
                state.report();
            }
            let enough = self.forward_bytes.min(state.lane.layout.target_file_bytes());
            state.volumes.retain(|_, volume| {
                *volume = Volume { was_enough: volume.bytes >= enough, ..Volume::default() };
                volume.was_enough
            });
        }
        self.lanes.retain(|_, state| !state.volumes.is_empty());
    }
}

impl LaneState {
    fn new(lane: &Lane, all_writers: usize) -> Result<Self> {
        let key_columns = key_columns(lane)?;
        let (first, writers) = lane.writers(all_writers);
        Ok(Self {
            lane: lane.clone(),
            first,
            writers,
            key_columns,
            batches: 0,
            volumes: FastMap::default(),
            range: None,
        })
    }

    /// It may lie beyond the last writer, and then counts from the first again.
    fn writer(&self, hash: u64) -> usize {
        self.first + (hash % self.writers as u64) as usize
    }

    fn partitions(&self, rows: &RecordBatch) -> Result<PartitionKeys> {
        self.lane.layout.partition_keys(rows).map_err(|error| self.lane.lost(error))
    }

    fn by_volume(
        &mut self,
        rows: &RecordBatch,
        own: usize,
        forward_bytes: usize,
    ) -> Result<Stretches> {
        let enough = forward_bytes.min(self.lane.layout.target_file_bytes());
        let row_bytes = rows.get_array_memory_size() / rows.num_rows();
        // A table that is confined to some of the writers is not written by all the tasks.
        let forward_to =
            if self.lane.spread.parallelism.is_some() { self.writer(own as u64) } else { own };
        let mut stretches = Vec::new();
        for (run, partition) in self.partitions(rows)?.runs() {
            let gather_to = self.writer(Exchange::hash(partition));
            let volume = match self.volumes.get_mut(partition) {
                Some(known) => known,
                None => self.volumes.entry(partition.into()).or_default(),
            };
            volume.is_forwarded = volume.was_enough || volume.bytes >= enough;
            volume.bytes += run.len() * row_bytes + 1;
            stretches.push((run.len(), if volume.is_forwarded { forward_to } else { gather_to }));
        }
        Ok(stretches)
    }

    fn by_hash(&self, rows: &RecordBatch) -> Result<Stretches> {
        let hashes = hashes(&self.lane, &self.key_columns, rows)?.into_iter();
        Ok(hashes.map(|(length, hash)| (length, self.writer(hash))).collect())
    }

    fn by_range(&mut self, rows: &RecordBatch, round: u64) -> Result<Stretches> {
        let partitions = self.partitions(rows)?;
        let Lane { table, layout, .. } = &self.lane;
        let sort_keys = layout.sort_keys(rows).map_err(|error| self.lane.lost(error))?;
        // Without a sort order the partitions are the keys, of one range for the whole table.
        let mut keyed = Vec::with_capacity(rows.num_rows());
        for (run, partition) in partitions.runs() {
            let hash = Exchange::hash(partition);
            keyed.extend(run.map(|row| match &sort_keys {
                Some(keys) => (hash, keys.row(row).data()),
                None => (0, partition),
            }));
        }
        let (ranges, sampler) = self.range.get_or_insert_with(|| {
            let sketches = &mut table.traffic.lock().sketches;
            let sketch = sketches.entry(layout.key_signature()).or_default();
            (sketch.ranges(round, self.writers, &keyed), Sampler::default())
        });
        sampler.add(&keyed);
        let places = keyed.iter().map(|&(partition, key)| ranges.place(partition, key));
        Ok(places.map(|place| (1, self.first + (place % self.writers as u64) as usize)).collect())
    }

    /// Under `auto`, the first writer to come here reports for all.
    fn report(&self) {
        let Lane { table, spread, .. } = &self.lane;
        let choices = std::mem::take(&mut table.traffic.lock().choices);
        let is_auto = spread.mode == Distribution::Auto;
        if is_auto && choices.is_empty() {
            return;
        }
        let count =
            |choice| is_auto.then(|| choices.values().filter(|&&made| made == choice).count());
        let distribution = report::Distribution {
            mode: spread.mode_name(),
            writers: self.writers,
            forwarded_partitions: count(true),
            gathered_partitions: count(false),
        };
        table.target.shared.reports.note_distribution(&table.target.config, distribution);
    }
}

/// Each stretch of rows with one partition or key, as its length and its hash.
pub(super) fn hashes(
    lane: &Lane,
    key_columns: &[i32],
    rows: &RecordBatch,
) -> Result<Vec<(usize, u64)>> {
    let layout = &lane.layout;
    if layout.spec().is_unpartitioned() {
        let keys = values(layout.schema(), key_columns, rows).map_err(|error| lane.lost(error))?;
        return Ok(Exchange::hash_rows(&keys)?.into_iter().map(|hash| (1, hash)).collect());
    }
    let partitions = layout.partition_keys(rows).map_err(|error| lane.lost(error))?;
    Ok(partitions.runs().map(|(run, key)| (run.len(), Exchange::hash(key))).collect())
}

/// The same as [`id_columns`], once the table is known to suit its mode.
pub(super) fn key_columns(lane: &Lane) -> Result<Vec<i32>> {
    let Lane { table, layout, spread } = lane;
    let columns = id_columns(lane)?;
    let is_partitioned = !layout.spec().is_unpartitioned();
    let checked =
        spread.check(is_partitioned, !columns.is_empty(), layout.sort_order_id().is_some());
    checked.map(|()| columns).map_err(|why| table.target.blame(Error::fatal(why)))
}

/// The columns of `id-columns`, or else the identifier fields, which also follow a rename.
fn id_columns(Lane { table, layout, spread }: &Lane) -> Result<Vec<i32>> {
    if spread.mode != Distribution::Hash || !layout.spec().is_unpartitioned() {
        return Ok(Vec::new());
    }
    let (target, schema) = (&table.target, layout.schema());
    let named = target.config.id_columns.iter();
    let named = named.map(|name| Ok(target.shared.config.rules.column(schema, name)?.id));
    let mut ids: Vec<i32> = schema.identifier_field_ids().collect();
    match named.collect::<Result<Vec<i32>, String>>() {
        Ok(named) if !named.is_empty() => ids = named,
        Err(why) if ids.is_empty() => {
            return Err(target.blame(Error::fatal(format!("id-columns: {why}"))));
        }
        _ => {}
    }
    ids.sort_unstable();
    Ok(ids)
}
