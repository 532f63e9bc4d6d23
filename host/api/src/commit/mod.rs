//! Two ways to add facts to a sink's commits: accumulators see the rows, and commit processors turn
//! what those have gathered into entries of the commit.

mod erased;
mod facts;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::erased::{Accumulators, AnyProcessor, Processors};
pub use self::facts::{Commit, Grain, Outlook, Position, TableState};
pub use self::rows::Rows;
use crate::Result;

/// Makes a commit processor for each table, and for each branch of one.
pub type PerTable = Arc<dyn Fn() -> AnyProcessor + Send + Sync>;

/// Gathers facts about the rows that one writer takes for one table.
///
/// It sees a row only once that has passed every check, and is dropped with any round that is
/// discarded. So what reaches a commit is about the committed rows, each counted once.
pub trait Accumulator: Send + Sync + 'static {
    /// Takes in rows. This runs on a task's thread, for every batch.
    fn add(&mut self, rows: &Rows<'_>);

    /// Takes in rows that leave through the repartition topic. The worker that writes them has
    /// them [added](Self::add) when they [arrive](crate::Origins::arrival).
    fn add_forwarded(&mut self, rows: &Rows<'_>) {
        let _ = rows;
    }

    /// Takes in what another has gathered. The result must not depend on the order of merging.
    fn merge(&mut self, other: &Self);
}

/// Adds entries to one table's commits.
///
/// # Life cycle
///
/// 1. The sink lets it [observe](Self::observe) each version of the table that it meets.
/// 2. Each writer asks for an [accumulator](Self::accumulator) in each round that has rows for the
///    table.
/// 3. It [processes](Self::process) each *attempt* to commit, on the very version of the table that
///    the attempt follows, and also rounds without rows. So it must change nothing outside itself.
/// 4. It hears when an attempt has been [committed](Self::committed), unless the worker dies first.
///
/// # Example
///
/// This keeps a running total of the rows that each topic has given a table.
///
/// ```
/// use std::collections::BTreeMap;
///
/// use frazil_api::{Accumulator, Commit, CommitProcessor, Entries, Result, Rows};
///
/// #[derive(Default)]
/// struct Counts(BTreeMap<String, usize>);
///
/// impl Accumulator for Counts {
///     fn add(&mut self, rows: &Rows<'_>) {
///         *self.0.entry(rows.origins().topic().to_string()).or_default() += rows.len();
///     }
///
///     fn merge(&mut self, other: &Self) {
///         for (topic, count) in &other.0 {
///             *self.0.entry(topic.clone()).or_default() += count;
///         }
///     }
/// }
///
/// struct Totals;
///
/// impl CommitProcessor for Totals {
///     type Accumulator = Counts;
///
///     fn accumulator(&self) -> Counts {
///         Counts::default()
///     }
///
///     fn process(&self, commit: &Commit<'_>, rows: &Counts, _: &[&Counts]) -> Result<Entries> {
///         let mut entries = Entries::default();
///         for (topic, count) in &rows.0 {
///             let key = format!("acme.rows.{topic}");
///             let before: usize = commit.table.kept(&key).and_then(|n| n.parse().ok()).unwrap_or(0);
///             entries.kept.insert(key, (before + count).to_string());
///         }
///         Ok(entries)
///     }
/// }
/// ```
pub trait CommitProcessor: Send + Sync + 'static {
    /// What it needs to know about rows.
    type Accumulator: Accumulator;

    /// Makes an accumulator that has seen nothing.
    fn accumulator(&self) -> Self::Accumulator;

    /// Decides the entries of a commit, which adds these `rows`.
    ///
    /// `source` has the rows that this worker has given any table of the connector, for each round
    /// since the last call. An error keeps the commit from going ahead.
    fn process(
        &self,
        commit: &Commit<'_>,
        rows: &Self::Accumulator,
        source: &[&Self::Accumulator],
    ) -> Result<Entries>;

    /// Sees a version of the table. Versions may come twice, and out of order.
    fn observe(&self, table: &dyn TableState) {
        let _ = table;
    }

    /// Hears that a snapshot with its entries is in the table. It must not block.
    fn committed(&self, snapshot_id: i64, summary: &BTreeMap<String, String>) {
        let _ = (snapshot_id, summary);
    }

    /// Fields for the operator's description of the table.
    fn describe(&self, outlook: Outlook<'_>) -> serde_json::Map<String, serde_json::Value> {
        let _ = outlook;
        serde_json::Map::new()
    }
}

/// What a [`CommitProcessor`] adds to a commit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Entries {
    /// Entries of this snapshot's summary alone.
    pub summary: BTreeMap<String, String>,
    /// State, which goes into the summary and into a table property. Read back through
    /// [`TableState::kept`], it follows a rollback and outlives compaction and expiry.
    pub kept: BTreeMap<String, String>,
    /// Table properties.
    pub properties: BTreeMap<String, String>,
    /// Whether they are worth a commit even if it has no rows.
    pub is_due: bool,
    /// Topics beyond the connector's own that later [surveys](Commit::survey) are to cover.
    pub watched_topics: BTreeSet<Arc<str>>,
}
