//! A table's sort order, as keys that compare byte by byte.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{SchemaRef, SortOptions};
use iceberg::spec::{NullOrder, Schema, SortDirection, SortOrder};

use super::source::Source;
use crate::Result;

#[derive(Debug)]
pub(super) struct Sorter {
    pub order_id: i64,
    /// Equal for sorters whose keys can be compared.
    pub signature: String,
    sources: Vec<Source>,
    converter: RowConverter,
}

impl Sorter {
    /// Gives none for no order, and for one that we cannot follow, so that no file claims it.
    pub(super) fn new(order: &SortOrder, schema: &Schema, arrow: &SchemaRef) -> Option<Self> {
        let nothing = RecordBatch::new_empty(arrow.clone());
        let fields = order.fields.iter().map(|field| {
            let source = Source::new(schema, field.source_id, field.transform)?;
            let options = SortOptions {
                descending: field.direction == SortDirection::Descending,
                nulls_first: field.null_order == NullOrder::First,
            };
            let ty = source.values(&nothing).ok()?.data_type().clone();
            Some((source, SortField::new_with_options(ty, options)))
        });
        let (sources, fields): (Vec<_>, Vec<_>) = fields.collect::<Option<_>>()?;
        let signature = format!("order {} {fields:?}", order.order_id);
        let converter = RowConverter::new(fields).ok().filter(|_| !sources.is_empty())?;
        Some(Self { order_id: order.order_id, signature, sources, converter })
    }

    pub(super) fn keys(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&self.columns(batch)?)?)
    }

    /// About the memory that the batch's keys will take.
    pub(super) fn key_bytes(&self, batch: &RecordBatch) -> Result<usize> {
        let values: usize = self.columns(batch)?.iter().map(|c| c.get_buffer_memory_size()).sum();
        Ok(values + batch.num_rows() * (size_of::<usize>() + 2 * self.sources.len()))
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.sources.iter().map(|source| source.values(batch)).collect()
    }
}
