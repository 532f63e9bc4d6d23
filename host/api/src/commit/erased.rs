//! Commit processors and accumulators of any types, as a sink holds them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Accumulator, Commit, CommitProcessor, Entries, Outlook, Rows, TableState};
use crate::Result;

/// A [`CommitProcessor`] of any type.
#[derive(Clone)]
pub struct AnyProcessor(Arc<dyn ErasedProcessor>);

impl<P: CommitProcessor> From<P> for AnyProcessor {
    fn from(processor: P) -> Self {
        Self(Arc::new(processor))
    }
}

/// One table's processors. The lists of a connector's tables have the same types in the same order.
#[derive(Clone, Default)]
pub struct Processors(Vec<AnyProcessor>);

impl FromIterator<AnyProcessor> for Processors {
    fn from_iter<I: IntoIterator<Item = AnyProcessor>>(processors: I) -> Self {
        Self(processors.into_iter().collect())
    }
}

impl Processors {
    /// An accumulator of each.
    pub fn accumulators(&self) -> Accumulators {
        Accumulators(self.0.iter().map(|processor| processor.0.accumulator()).collect())
    }

    /// The entries of each. `withheld` is the last result, if that was not committed.
    pub fn process(
        &self,
        commit: Commit<'_>,
        rows: &Accumulators,
        source: &[Arc<Accumulators>],
        withheld: &[Entries],
    ) -> Result<Vec<Entries>> {
        let each = self.0.iter().zip(&rows.0).enumerate().map(|(at, (processor, rows))| {
            let source: Vec<_> = source.iter().filter_map(|all| Some(&**all.0.get(at)?)).collect();
            processor.0.process(&Commit { withheld: withheld.get(at), ..commit }, &**rows, &source)
        });
        each.collect()
    }

    /// Has each [observe](CommitProcessor::observe) the table.
    pub fn observe(&self, table: &dyn TableState) {
        self.0.iter().for_each(|processor| processor.0.observe(table));
    }

    /// Tells each what has been [committed](CommitProcessor::committed).
    pub fn committed(&self, snapshot_id: i64, summary: &BTreeMap<String, String>) {
        self.0.iter().for_each(|processor| processor.0.committed(snapshot_id, summary));
    }

    /// All their [fields](CommitProcessor::describe).
    pub fn describe(&self, outlook: Outlook<'_>) -> Map<String, Value> {
        self.0.iter().flat_map(|processor| processor.0.describe(outlook)).collect()
    }
}

/// One accumulator for each of some [`Processors`].
pub struct Accumulators(Vec<Box<dyn ErasedAccumulator>>);

impl Accumulators {
    /// Shows rows to each.
    pub fn add(&mut self, rows: &Rows<'_>) {
        self.0.iter_mut().for_each(|accumulator| accumulator.add(rows));
    }

    /// Shows each the rows that are [forwarded](Accumulator::add_forwarded).
    pub fn add_forwarded(&mut self, rows: &Rows<'_>) {
        self.0.iter_mut().for_each(|accumulator| accumulator.add_forwarded(rows));
    }

    /// Merges each with its like.
    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| own.merge(&**other));
    }
}

trait ErasedAccumulator: Any + Send + Sync {
    fn add(&mut self, rows: &Rows<'_>);
    fn add_forwarded(&mut self, rows: &Rows<'_>);
    fn merge(&mut self, other: &dyn ErasedAccumulator);
}

impl<A: Accumulator> ErasedAccumulator for A {
    fn add(&mut self, rows: &Rows<'_>) {
        Accumulator::add(self, rows);
    }

    fn add_forwarded(&mut self, rows: &Rows<'_>) {
        Accumulator::add_forwarded(self, rows);
    }

    fn merge(&mut self, other: &dyn ErasedAccumulator) {
        typed(other).into_iter().for_each(|other| Accumulator::merge(self, other));
    }
}

fn typed<A: Accumulator>(accumulator: &dyn ErasedAccumulator) -> Option<&A> {
    (accumulator as &dyn Any).downcast_ref()
}

trait ErasedProcessor: Send + Sync {
    fn accumulator(&self) -> Box<dyn ErasedAccumulator>;
    fn process(
        &self,
        commit: &Commit<'_>,
        rows: &dyn ErasedAccumulator,
        source: &[&dyn ErasedAccumulator],
    ) -> Result<Entries>;
    fn observe(&self, table: &dyn TableState);
    fn committed(&self, snapshot_id: i64, summary: &BTreeMap<String, String>);
    fn describe(&self, outlook: Outlook<'_>) -> Map<String, Value>;
}

impl<P: CommitProcessor> ErasedProcessor for P {
    fn accumulator(&self) -> Box<dyn ErasedAccumulator> {
        Box::new(CommitProcessor::accumulator(self))
    }

    fn process(
        &self,
        commit: &Commit<'_>,
        rows: &dyn ErasedAccumulator,
        source: &[&dyn ErasedAccumulator],
    ) -> Result<Entries> {
        let mixed_up =
            || crate::Error::fatal("a sink has mixed up its accumulators, which is a bug");
        let source: Vec<_> = source.iter().filter_map(|&rows| typed(rows)).collect();
        CommitProcessor::process(self, commit, typed(rows).ok_or_else(mixed_up)?, &source)
    }

    fn observe(&self, table: &dyn TableState) {
        CommitProcessor::observe(self, table);
    }

    fn committed(&self, snapshot_id: i64, summary: &BTreeMap<String, String>) {
        CommitProcessor::committed(self, snapshot_id, summary);
    }

    fn describe(&self, outlook: Outlook<'_>) -> Map<String, Value> {
        CommitProcessor::describe(self, outlook)
    }
}
