//! A connector's offsets across its tables, and the ways in which they move without reading.
//!
//! | They move | Module |
//! |---|---|
//! | On an operator's order | [`order`] |
//! | From another connector of ours | [`succession`] |
//! | From the Apache or the Tabular sink | [`takeover`] |

pub(crate) mod order;
pub(crate) mod succession;
pub(crate) mod takeover;

use std::sync::Arc;

use frazil_api::{Claim, Progress, Result, StoredOffsets};

use crate::checkpoint::{Checkpoint, Place};
use crate::config::Routing;
use crate::ledger::{Ledger, Order};
use crate::{Shared, known};

/// Reads all known tables, and changes nothing.
pub(crate) async fn stored(shared: &Arc<Shared>, claim: &Claim) -> Result<StoredOffsets> {
    let ledger = Ledger::load(&**shared.context.state()).await?;
    let targets = known::targets(shared, &ledger, &claim.witnesses);
    let tables = known::load_all(&targets).await?;
    let mut checkpoints = known::read_all(&targets, &tables, Place::read_to_alter)?;
    let ordered = ledger.change.as_ref().map(Order::starts).unwrap_or_default();
    // An order that a crash has interrupted holds already, and the tables follow at the next start.
    if let Some(order) = ledger.change.as_ref().filter(|order| order.is_pending) {
        for behind in checkpoints.iter_mut().flatten().filter(|own| own.epoch < order.epoch) {
            behind.follow_order(order.epoch, &ordered, &order.topic_ids);
        }
    }

    let mut stored = StoredOffsets::default();
    stored.epoch = known::newest_epoch(&ledger, &checkpoints);
    let ids = checkpoints.iter().flatten().flat_map(Checkpoint::topic_ids);
    stored.topic_ids = ids.map(|(topic, id)| (topic.into(), id.into())).collect();
    for partition in &claim.partitions {
        let marks = |own: &Checkpoint| (own.next(partition), own.replay_until(partition));
        let all: Vec<_> =
            checkpoints.iter().map(|c| c.as_ref().map(marks).unwrap_or_default()).collect();
        let progress = progress(&shared.config.routing, &all, ordered.get(partition).copied());
        stored.progress.insert(partition.clone(), progress);
    }
    Ok(stored)
}

/// One partition's progress. Each table comes with its next offset, and with the one that it had
/// reached before a rollback. `ordered` is where an operator last had the partition start.
pub(crate) fn progress(
    routing: &Routing,
    tables: &[(Option<i64>, Option<i64>)],
    ordered: Option<i64>,
) -> Progress {
    let mut progress = Progress::default();
    progress.is_routed = !matches!(routing, Routing::Everywhere(_));
    tables.iter().for_each(|(next, _)| progress.add_target(next.or(ordered)));
    if routing.is_open() {
        // It stands for the tables that this worker has yet to meet.
        progress.add_target(ordered);
    }
    // Where every record goes to every table, one that is behind the others lacks records, be
    // it restored from a backup or back in the config after an absence.
    let owed_to_all = progress.highest.filter(|_| !progress.is_routed);
    for &(next, rolled_back) in tables {
        if let (Some(next), Some(until)) = (next, rolled_back.max(owed_to_all))
            && next < until
        {
            progress.add_replay(next, until);
        }
    }
    progress
}
