//! One task's writer: checks batches against every table first, and only then writes them.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use fail::fail_point;
use frazil_api::{Batch, Context, Error, ErrorKind, MemoryAccount, Rejects, Result, SinkWriter};
use frazil_iceberg_table::data::{DataWriter, Layout, WrittenFile};
use frazil_iceberg_table::{self as table};

use crate::commit::Committer;
use crate::schema::Projection;

/// The most batch schemas for which one table's projections are kept.
const MAX_PLANS: usize = 256;

pub(crate) struct Writer {
    context: Context,
    memory: MemoryAccount,
    tables: Vec<TableWriter>,
}

struct TableWriter {
    committer: Arc<Committer>,
    plans: Vec<Plan>,
    open: Option<DataWriter>,
    /// Files of this round that were finished when the layout changed.
    finished: Vec<WrittenFile>,
}

struct Plan {
    schema: SchemaRef,
    layout: Arc<Layout>,
    projection: Projection,
}

impl Writer {
    pub(crate) fn new(context: &Context, committers: &[Arc<Committer>]) -> Self {
        let tables = committers.iter().map(|committer| TableWriter {
            committer: committer.clone(),
            plans: Vec::new(),
            open: None,
            finished: Vec::new(),
        });
        Self {
            context: context.clone(),
            memory: context.memory().account(),
            tables: tables.collect(),
        }
    }

    fn keep_within_budget(&mut self) -> Result<()> {
        loop {
            let excess = self.memory.report(self.tables.iter().map(TableWriter::memory_size).sum());
            match self.tables.iter_mut().max_by_key(|table| table.memory_size()) {
                Some(largest) if excess > 0 => {
                    largest.shrink(excess).map_err(|e| largest.lost(e))?
                }
                _ => return Ok(()),
            }
        }
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batches: &[Batch], rejects: &mut dyn Rejects) -> Result<()> {
        let mut checked = Vec::new();
        for (position, table) in self.tables.iter_mut().enumerate() {
            for batch in batches {
                checked.extend(
                    table.check(&self.context, batch, rejects)?.map(|rows| (position, rows)),
                );
            }
        }
        fail_point!("writer.write", |_| Err(Error::reread("storage has no space left")));
        for (position, (layout, rows)) in checked {
            let table = &mut self.tables[position];
            table.write(layout, &rows).map_err(|error| table.lost(error))?;
        }
        self.keep_within_budget()
    }

    fn flush(&mut self) -> Result<()> {
        for table in &mut self.tables {
            table.finish_files().map_err(|error| table.lost(error))?;
            table.committer.add(std::mem::take(&mut table.finished));
        }
        self.keep_within_budget()
    }
}

impl TableWriter {
    /// The rows of `batch` that the table lacks and can hold, in its schema.
    fn check(
        &mut self,
        context: &Context,
        batch: &Batch,
        rejects: &mut dyn Rejects,
    ) -> Result<Option<(Arc<Layout>, RecordBatch)>> {
        let batch = self.without_stored_rows(batch)?;
        if batch.is_empty() {
            return Ok(None);
        }
        let committer = self.committer.clone();
        let blame = |error| committer.target.blame(error);
        let plan = match self.plan(context, batch.values().schema_ref()).map_err(blame) {
            Err(error) if error.kind() == ErrorKind::Record => {
                let mut indexes = batch.indexes().iter();
                return indexes
                    .try_for_each(|&i| rejects.reject(i as usize, error.clone()))
                    .map(|()| None);
            }
            other => other?,
        };
        let (mut rows, misfits) =
            plan.projection.apply(batch.values()).map_err(|e| blame(e.into()))?;
        if !misfits.is_empty() {
            for (&row, why) in &misfits {
                rejects.reject(batch.indexes()[row] as usize, blame(Error::record(why)))?;
            }
            let fits: Vec<bool> = (0..batch.len()).map(|row| !misfits.contains_key(&row)).collect();
            rows = filter_record_batch(&rows, &fits.into())?;
        }
        Ok(Some((plan.layout.clone(), rows)))
    }

    /// Reading resumes where the table furthest behind needs it, so others see some records again.
    fn without_stored_rows(&self, batch: &Batch) -> Result<Batch> {
        let origins = batch.origins();
        let mut last = None;
        let mut is_new = |&index: &u32| {
            let index = index as usize;
            let partition = origins.partitions()[index];
            let next = match last {
                Some((same, next)) if same == partition => next,
                _ => self.committer.claimed.next(&origins.partition(index)).unwrap_or(0),
            };
            last = Some((partition, next));
            origins.offsets()[index] >= next
        };
        if batch.indexes().iter().all(&mut is_new) {
            return Ok(batch.clone());
        }
        batch.filter(&BooleanArray::from(batch.indexes().iter().map(is_new).collect::<Vec<_>>()))
    }

    fn plan(&mut self, context: &Context, schema: &SchemaRef) -> Result<&Plan> {
        let target = &self.committer.target;
        let current = target.layout();
        self.plans
            .retain(|plan| current.as_ref().is_some_and(|now| Arc::ptr_eq(now, &plan.layout)));
        // `Arc` compares the pointers first.
        if let Some(position) = self.plans.iter().position(|plan| plan.schema == *schema) {
            return Ok(&self.plans[position]);
        }
        let (layout, projection) = context.block_on(target.fit(schema.fields()))?;
        if !projection.left_out.is_empty() {
            let (table, fields) = (&target.config.name, projection.left_out.join(", "));
            tracing::warn!(%table, fields, "leaving out fields, because schema evolution is off");
        }
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.insert(0, Plan { schema: schema.clone(), layout, projection });
        Ok(&self.plans[0])
    }

    fn write(&mut self, layout: Arc<Layout>, rows: &RecordBatch) -> table::Result<()> {
        if self.open.as_ref().is_some_and(|open| !Arc::ptr_eq(open.layout(), &layout)) {
            self.finish_files()?;
        }
        self.open.get_or_insert_with(|| DataWriter::new(layout)).write(rows)
    }

    fn finish_files(&mut self) -> table::Result<()> {
        self.finished.extend(self.open.take().map_or(Ok(Vec::new()), DataWriter::finish)?);
        Ok(())
    }

    fn memory_size(&self) -> usize {
        self.open.as_ref().map_or(0, DataWriter::memory_size)
    }

    fn shrink(&mut self, bytes: usize) -> table::Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.shrink(bytes))
    }

    /// A failed write may have lost any row of the round, so the round must be read again.
    fn lost(&self, error: table::Error) -> Error {
        let is_passing = error.kind != table::ErrorKind::Invalid;
        self.committer.target.blame(if is_passing {
            Error::reread(error)
        } else {
            Error::fatal(error)
        })
    }
}
