//! Shows the rows that a writer takes to the accumulators of their tables.

use std::sync::Arc;

use frazil_api::{Accumulators, Rows};

use super::haul::Part;
use super::{FastMap, Piece};
use crate::committer::Committer;
use crate::tables::Tables;
use crate::upsert::Kind;

#[derive(Default)]
pub(super) struct Tally {
    tables: FastMap<usize, (Arc<Committer>, Accumulators)>,
    pub rejected: u64,
    /// The tables that records were forwarded for.
    forwarded: FastMap<usize, Arc<Committer>>,
}

impl Tally {
    pub(super) fn add_piece(&mut self, Piece { lane, rows, picks }: &Piece, is_leaving: bool) {
        self.note(&lane.table, is_leaving);
        let Some((batch, narrowed)) = &rows.source else { return };
        let in_batch: Option<Vec<u32>> = narrowed.as_ref().map(|all| match picks {
            Some(picks) => picks.iter().map(|&row| all[row as usize]).collect(),
            None => all.clone(),
        });
        let records = Rows::new(batch, in_batch.as_deref().or(picks.as_deref()));
        self.add(&lane.table, &records.with_stored(&rows.values, picks.as_deref()), is_leaving);
    }

    pub(super) fn add_part(
        &mut self,
        Part { lane, rows, changes, source, .. }: &Part,
        is_leaving: bool,
    ) {
        self.note(&lane.table, is_leaving);
        if let Some(upserts) = &source.upserts {
            let with_rows =
                changes.iter().filter(|change| matches!(change.kind, Kind::Row | Kind::Partial(_)));
            let picks: Vec<u32> = with_rows.map(|change| change.place.row).collect();
            let picks = (picks.len() < upserts.len()).then_some(&picks[..]);
            self.add(&lane.table, &Rows::new(upserts, picks).with_stored(rows, picks), is_leaving);
        }
        if let Some((deletes, picks)) = &source.deletes {
            self.add(&lane.table, &Rows::new(deletes, Some(picks)), is_leaving);
        }
    }

    /// Hands all that it has gathered to the next commit.
    pub(super) fn flush(&mut self, tables: &Tables) {
        let mut all = tables.harvest.lock();
        all.rejected += std::mem::take(&mut self.rejected);
        self.forwarded.drain().for_each(|(_, table)| table.note_forwards());
        for (_, (table, rows)) in self.tables.drain() {
            table.evidence.lock().own.add(&rows, &table.target.processors);
            all.add(&rows, &table.target.processors);
        }
    }

    fn note(&mut self, table: &Arc<Committer>, is_leaving: bool) {
        if is_leaving {
            self.forwarded.entry(table.address()).or_insert_with(|| table.clone());
        }
    }

    fn add(&mut self, table: &Arc<Committer>, rows: &Rows<'_>, is_leaving: bool) {
        if rows.is_empty() {
            return;
        }
        let new = || (table.clone(), table.target.processors.accumulators());
        let (_, accumulators) = self.tables.entry(table.address()).or_insert_with(new);
        if is_leaving { accumulators.add_forwarded(rows) } else { accumulators.add(rows) }
    }
}
