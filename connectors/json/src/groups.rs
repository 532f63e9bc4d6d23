//! Sorts records by layout, into one batch for each.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use foldhash::HashMap;
use frazil_api::Result;

use crate::append::Appender;
use crate::column::Column;
use crate::fault::Checked;
use crate::layout::Layout;
use crate::tape::Node;

const MAX_BATCH_BYTES: usize = 32 << 20;
const MAX_BATCHES: usize = 128;
/// What a column takes before it has rows.
const COLUMN_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Groups {
    /// By the address of the layout, which the group keeps alive.
    by_layout: HashMap<usize, Group>,
    spent: usize,
}

struct Group {
    layout: Arc<Layout>,
    columns: Vec<Column>,
    labels: Vec<u32>,
}

impl Groups {
    /// Whether it is time to hand the batches on.
    pub(crate) fn is_full(&self) -> bool {
        self.spent >= MAX_BATCH_BYTES || self.by_layout.len() >= MAX_BATCHES
    }

    /// Adds a row under the caller's label, or leaves the rows as they were.
    pub(crate) fn add(&mut self, label: u32, layout: Arc<Layout>, value: Node<'_>) -> Checked<()> {
        let Self { by_layout, spent } = self;
        let group = by_layout.entry(Arc::as_ptr(&layout).addr()).or_insert_with(|| {
            let columns = Column::all(layout.schema.fields());
            *spent += COLUMN_BYTES * columns.iter().map(Column::count).sum::<usize>();
            Group { layout, columns, labels: Vec::new() }
        });
        let mut appender = Appender::default();
        let appended = appender.record(&group.layout, &mut group.columns, value);
        *spent += appender.spent;
        if appended.is_ok() {
            group.labels.push(label);
        } else {
            let rows = group.labels.len();
            group.columns.iter_mut().for_each(|column| column.truncate(rows));
        }
        appended
    }

    /// Each batch with the labels of its rows, in the order of their first labels.
    pub(crate) fn finish(self) -> Result<Vec<(Vec<u32>, RecordBatch)>> {
        let mut groups: Vec<Group> =
            self.by_layout.into_values().filter(|group| !group.labels.is_empty()).collect();
        groups.sort_by_key(|group| group.labels[0]);
        let mut batches = Vec::with_capacity(groups.len());
        for Group { layout, columns, labels } in groups {
            let arrays = Column::finish_all(columns, layout.schema.fields())?;
            let options = RecordBatchOptions::new().with_row_count(Some(labels.len()));
            let rows = RecordBatch::try_new_with_options(layout.schema.clone(), arrays, &options)?;
            batches.push((labels, rows));
        }
        Ok(batches)
    }
}
