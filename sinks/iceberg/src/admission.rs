//! Lets a table into a session, and refuses one whose offsets cannot be followed.

use frazil_api::{Error, Result};
use frazil_iceberg_table::Table;

use crate::checkpoint::Checkpoint;
use crate::commit::{Hold, land_empty};
use crate::known::known_tables;
use crate::ledger::Ledger;
use crate::offsets::succession;
use crate::repartition;
use crate::target::Target;

/// The checkpoint from which a session goes on with a table, unless that would be a guess.
pub(crate) async fn accept(
    target: &Target,
    table: Option<Table>,
    hold: &Hold,
) -> Result<Checkpoint> {
    hold.check_name(target)?;
    repartition::check_forwarded(target, hold)?;
    let mut stored = None;
    if let Some(table) = table {
        let table = repartition::follow(target, table, hold).await?;
        stored = target.place.read(&succession::follow(target, table, hold).await?)?;
    }
    let checkpoint = stored.unwrap_or_else(|| Checkpoint::empty(hold.epoch));
    if checkpoint.epoch > hold.epoch {
        // It is the session that has missed a change. The next takes its epoch from this table.
        remember(target).await?;
        return Err(Error::reread("an operator altered its offsets"));
    }
    if checkpoint.epoch < hold.epoch || checkpoint.undoes_change {
        remember(target).await?;
        return Err(Error::fatal(
            "it missed a change of the connector's offsets, or was rolled back to before one; \
             alter the offsets again",
        ));
    }
    checkpoint.check_topics(&hold.topic_ids)?;
    if !target.shared.config.routing.is_open() {
        target.key()?;
    }
    if checkpoint.shows_rollback {
        record_rollback(target).await?;
    }
    Ok(checkpoint)
}

/// Adds a table that only other workers have met, so that the next change of offsets reaches it.
async fn remember(target: &Target) -> Result<()> {
    let add = |ledger: &mut Ledger| ledger.list(&[], &known_tables([target]));
    Ledger::update(&**target.shared.context.state(), add).await.map(drop)
}

/// Until a snapshot says what is to be replayed, an outside expiry could erase the evidence.
async fn record_rollback(target: &Target) -> Result<()> {
    tracing::warn!(table = %target.config.name, "the table was rolled back; writing its records again");
    let unrecorded = |table: &Table| {
        let stored = target.place.read(table)?;
        Ok(stored.filter(|stored| stored.shows_rollback && !stored.undoes_change))
    };
    land_empty(target, unrecorded).await.map(drop)
}
