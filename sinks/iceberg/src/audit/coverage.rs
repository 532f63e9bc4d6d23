//! Which records a table answers for, and what keeps an audit from knowing all of its history.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use frazil_api::internal::Reading;
use frazil_api::{Claim, Offsets, Partition, Result};
use frazil_iceberg_table::Table;
use iceberg::spec::Operation;

use super::Floors;
use crate::checkpoint::{self, Checkpoint};
use crate::config::Routing;
use crate::target::Target;

pub(super) struct Coverage {
    checkpoint: Checkpoint,
    pub stretches: BTreeMap<Partition, Stretch>,
    /// The topics whose records it has, and that the connector does not read.
    former_topics: BTreeSet<String>,
    has_other_connectors: bool,
    /// Whether every snapshot that it has had is still there, and is the connector's or a rewrite.
    is_all_ours: bool,
}

pub(super) struct Stretch {
    pub offsets: Range<i64>,
    /// Whether the table says where its records begin. If not, it may be younger than they are.
    pub has_start: bool,
    jumps: Vec<Range<i64>>,
}

/// The ways in which a table may rightly differ from the records that were read.
#[derive(Default)]
pub(super) struct Doubts {
    /// Sentences on the records that could not be read.
    pub unread: Vec<String>,
    /// The most records that those may be.
    pub unread_records: u64,
    /// Why it may have rows of no record, beyond those.
    pub strangers: Option<&'static str>,
    /// Whether Frazil has written it from records that are not among the connector's.
    pub has_other_sources: bool,
    /// Whether records may be on their way to it.
    pub is_in_transit: bool,
    /// Whether records may have been rejected without a letter that could be read.
    pub lacks_letters: bool,
}

impl Stretch {
    pub(super) fn is_jumped(&self, offset: i64) -> bool {
        self.jumps.iter().any(|jump| jump.contains(&offset))
    }
}

impl Coverage {
    pub(super) fn of(
        target: &Target,
        table: &Table,
        claim: &Claim,
        floors: &Floors,
    ) -> Result<Self> {
        let config = &target.shared.config;
        let branch = &target.place.branch;
        let stored = target.place.read(table)?;
        let epoch = stored.as_ref().map(|stored| stored.epoch);
        let checkpoint = stored.unwrap_or_default();
        checkpoint.check_topics(&claim.topic_ids)?;
        let held: BTreeMap<_, _> = checkpoint.holdings(&claim.topic_ids).collect();

        // Where every record goes to each of several tables, one may be catching up with the floor.
        let may_lag = matches!(&config.routing, Routing::Everywhere(all) if all.len() > 1);
        let stretches = claim.partitions.iter().map(|partition| {
            let next = checkpoint.next(partition);
            let own =
                held.get(partition).cloned().or(next.map(|next| next..next)).unwrap_or_default();
            let is_replaying = checkpoint.replay_until(partition).is_some();
            let floor = floors
                .get(partition)
                .filter(|(of_floor, _)| epoch.is_none_or(|own| own == *of_floor));
            let floor =
                floor.filter(|_| !may_lag && !is_replaying).map_or(0, |&(_, offset)| offset);
            let offsets = own.start..own.end.max(floor);
            let jumps = checkpoint.jumps(partition);
            (partition.clone(), Stretch { offsets, has_start: next.is_some(), jumps })
        });
        let former = held.keys().filter(|partition| !claim.partitions.contains(partition));

        let connector = target.shared.context.connector();
        let rewrites =
            table.ancestry(branch).filter(|own| own.summary().operation == Operation::Replace);
        let is_rooted = table.ancestry(branch).last().is_none_or(|oldest| {
            oldest.parent_snapshot_id().is_none() && oldest.sequence_number() <= 1
        });
        let ours = target.place.snapshots(table).count() + rewrites.count();
        Ok(Self {
            stretches: stretches.collect(),
            former_topics: former.map(|partition| partition.topic.to_string()).collect(),
            has_other_connectors: checkpoint::connectors(table, branch)
                .iter()
                .any(|&other| other != connector),
            is_all_ours: is_rooted && ours == table.ancestry(branch).count(),
            checkpoint,
        })
    }

    /// For how long the connector has been writing the table.
    pub(super) fn age_ms(&self) -> i64 {
        chrono::Utc::now().timestamp_millis() - self.checkpoint.first_ms()
    }

    pub(super) fn epoch(&self) -> u64 {
        self.checkpoint.epoch
    }

    /// `unpassed` has the ends of the repartition topic's partitions whose floors are not there.
    pub(super) fn doubts(&self, read: &BTreeMap<Partition, Reading>, unpassed: &Offsets) -> Doubts {
        let hop = self.checkpoint.repartition_topic();
        let mut doubts = Doubts::default();
        let is_behind =
            |(partition, &end): (&Partition, &i64)| self.checkpoint.next(partition) < Some(end);
        doubts.is_in_transit = hop.is_some() && unpassed.iter().any(is_behind);
        let [mut expired, mut compacted, mut unread] = [0; 3];
        for (partition, Stretch { offsets, has_start, .. }) in &self.stretches {
            let Some(reading) = read.get(partition) else { continue };
            doubts.is_in_transit |= hop.is_some() && offsets.end < reading.retained.end;
            if *has_start {
                let gone = overlap(offsets, &(0..reading.retained.start));
                unread += overlap(offsets, offsets) - gone - overlap(offsets, &reading.offsets);
                (expired, compacted) = (expired + gone, compacted + reading.compacted);
            }
        }
        let causes = [
            (expired, "offsets that retention has deleted"),
            (compacted, "offsets whose records compaction may have removed"),
            (unread, "offsets that the topics did not have yet, or no longer"),
        ];
        let causes = causes.into_iter().filter(|(count, _)| *count > 0);
        doubts.unread = causes.map(|(count, cause)| format!("{cause}: {count}")).collect();
        doubts.unread_records = expired + compacted + unread;
        let former = self.former_topics.iter();
        doubts.unread.extend(former.map(|topic| {
            format!("its records of topic {topic}, which the connector no longer reads")
        }));

        doubts.has_other_sources = self.has_other_connectors || !self.former_topics.is_empty();
        doubts.strangers = if doubts.has_other_sources {
            Some("it also has records of other connectors or topics")
        } else if self.checkpoint.epoch > 0 {
            Some("its offsets have been altered")
        } else {
            (!self.is_all_ours).then_some("others may have written it")
        };
        doubts
    }
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> u64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0).unsigned_abs()
}
