//! Which records leave through the repartition topic, and where those that arrive from it go.

use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_select::take::take_record_batch;
use frazil_api::internal::{Arrival, Forward};
use frazil_api::{Batch, Error, Exchange, Result};

use super::haul::Part;
use super::slot::Slots;
use super::{FastMap, Lane, Piece, spread};
use crate::committer::Committer;
use crate::known::{table_of, witness_of};
use crate::repartition::DRAIN_FIRST;
use crate::upsert::Kind;

/// Whether the table's rows of these batches are to be forwarded rather than written.
pub(super) fn is_leaving(lane: &Lane, batches: &[Batch]) -> bool {
    lane.table.target.config.repartition_topic.is_some()
        && batches.first().is_some_and(|batch| batch.origins().arrival().is_none())
}

/// The forwards of one write, by table.
#[derive(Default)]
pub(super) struct Leaving(FastMap<usize, (Arc<Committer>, Vec<Forward>)>);

impl Leaving {
    /// Rows go by their table partition, or by their id columns.
    pub(super) fn add_piece(&mut self, Piece { lane, rows, picks }: &Piece) -> Result<()> {
        let values = match picks {
            Some(picks) if picks.is_empty() => return Ok(()),
            Some(picks) => take_record_batch(&rows.values, &UInt32Array::from(picks.clone()))?,
            None => rows.values.clone(),
        };
        let (target, forwards) = self.of(lane);
        // Otherwise all tables would have the same day on the same worker.
        let salt = Exchange::hash(target.as_bytes());
        let hashes = spread::hashes(lane, &spread::key_columns(lane)?, &values)?.into_iter();
        let hashes = hashes.flat_map(|(length, hash)| std::iter::repeat_n(hash ^ salt, length));
        forwards.extend(hashes.enumerate().map(|(row, hash)| {
            let row = picks.as_ref().map_or(row, |picks| picks[row] as usize);
            Forward::new(target.clone(), rows.indexes[row], hash)
        }));
        Ok(())
    }

    /// Changes go by their key's hash, which is the same in every version. A record that changes
    /// its row's key goes to the workers of both.
    pub(super) fn add_part(&mut self, Part { lane, changes, source, .. }: &Part) {
        let (target, forwards) = self.of(lane);
        let of_keys = changes.iter().filter(|change| change.kind != Kind::Truncate);
        forwards.extend(of_keys.map(|change| {
            let index = (change.order - source.first_order) as u32;
            Forward::new(target.clone(), index, change.key.0).divisible()
        }));
    }

    /// A table that has been set aside may have got only some of the records, and to forward those
    /// would pass over the others for good.
    pub(super) fn finish(self) -> Vec<Forward> {
        let whole = self.0.into_values().filter(|(table, _)| !table.is_set_aside());
        whole.flat_map(|(_, forwards)| forwards).collect()
    }

    fn of(&mut self, Lane { table, .. }: &Lane) -> (Arc<str>, &mut Vec<Forward>) {
        let entry = self.0.entry(table.address());
        let (_, forwards) = entry.or_insert_with(|| (table.clone(), Vec::new()));
        (witness_of(&table.target.config).into(), forwards)
    }
}

/// Of a record that was sent once for each of its keys, keeps the change that this copy is for.
pub(super) fn keep_own_keys(Part { changes, source, .. }: &mut Part, arrival: &Arrival) {
    changes.retain(|change| {
        let part = arrival.parts.get(&((change.order - source.first_order) as usize));
        part.is_none_or(|hash| *hash == change.key.0)
    });
}

/// The slot of the table that records were forwarded for. They are not routed again, since the
/// config may have changed meanwhile.
pub(super) fn slot_of(arrival: &Arrival, slots: &mut Slots) -> Result<usize> {
    let Arrival { target, partition, .. } = arrival;
    let table = table_of(&slots.tables.shared.config, target);
    match table.filter(|table| table.repartition_topic.is_some()) {
        Some(table) => slots.find(table.name, Some(&table.branch)),
        None => Err(Error::fatal(format!(
            "{partition} has records for table {target}, which no longer takes them; {DRAIN_FIRST}"
        ))),
    }
}
