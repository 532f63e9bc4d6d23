//! The values that a partition field, a sort field or an identifier takes from a batch.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::NullBuffer;
use iceberg::spec::{NestedFieldRef, Schema, Transform, Type};

use super::transform;
use crate::Result;

#[derive(Debug)]
pub(super) struct Source {
    /// The column's position at each level of structs.
    path: Vec<usize>,
    pub transform: Transform,
}

impl Source {
    /// Gives none if the column is missing, or inside a list or map.
    pub(super) fn new(schema: &Schema, column: i32, transform: Transform) -> Option<Self> {
        Some(Self { path: find(schema.as_struct().fields(), column)?, transform })
    }

    /// The transformed values, null wherever a struct around the column is.
    pub(super) fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut column = batch.column(self.path[0]).clone();
        for &position in &self.path[1..] {
            let member = column.as_struct().column(position);
            let nulls = NullBuffer::union(column.nulls(), member.nulls());
            column = make_array(member.to_data().into_builder().nulls(nulls).build()?);
        }
        transform::apply(self.transform, &column)
    }
}

/// The values of those of these columns that are outside lists and maps, in rows of this schema.
pub fn values(schema: &Schema, ids: &[i32], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let sources = ids.iter().filter_map(|&id| Source::new(schema, id, Transform::Identity));
    sources.map(|source| source.values(batch)).collect()
}

fn find(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(position, field)| {
        let below = match &*field.field_type {
            _ if field.id == id => Vec::new(),
            Type::Struct(members) => find(members.fields(), id)?,
            _ => return None,
        };
        Some([vec![position], below].concat())
    })
}
