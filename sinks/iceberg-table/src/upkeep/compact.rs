//! Rewrites the live rows of some files of one partition.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_select::filter::filter_record_batch;
use iceberg::metadata_columns::{last_updated_sequence_number_field, row_id_field};
use iceberg::spec::{FormatVersion, NestedField, Schema, SchemaRef};

use super::{Job, Limits};
use crate::data::{DataWriter, Layout, Spilling, WrittenFile};
use crate::deletes::{self, Positions};
use crate::{Error, LiveFile, Result, Scan, Table, read};

/// Keeps a compaction within its share of the machine.
pub trait Governor {
    /// The memory that rows may take while they wait for their files.
    fn room(&self) -> usize;

    /// Where rows go beyond that.
    fn spilling(&self) -> Option<Spilling>;

    /// Called between batches with the memory in use. It may pause, and fails to end the work.
    fn proceed(&mut self, held_bytes: usize) -> Result<()>;
}

/// A finished job. Its rows are numbered from 0 in the order in which they were read.
pub struct Compacted {
    /// Each file that it replaces, with the rows that were deleted when it was read.
    pub(super) inputs: Vec<(Scan, Positions)>,
    pub(super) outputs: Vec<(LiveFile, Numbers)>,
}

/// The numbers of a new file's rows.
pub(super) enum Numbers {
    Consecutive(Range<u32>),
    Each(Vec<u32>),
    Unknown,
}

/// Does a job, and gives none if its files would be no better than those it had. Blocks.
///
/// If the table `expects_deletes`, it spends 4 bytes a row on knowing where sorting has put each.
pub fn compact(
    table: &Table,
    overrides: &HashMap<String, String>,
    job: &Job,
    limits: Limits,
    expects_deletes: bool,
    governor: &mut dyn Governor,
) -> Result<Option<(Compacted, Vec<WrittenFile>)>> {
    let (spec, _) = table.partitioning(job.0[0].file.spec_id)?;
    let has_lineage = table.metadata.format_version() >= FormatVersion::V3;
    let layout = Arc::new(Layout::with(table, overrides, &schema(table, has_lineage)?, spec)?);
    let is_sorted = layout.sort_order_id().is_some();
    let room = governor.room();
    let is_tagged = is_sorted && expects_deletes;
    let spilling = governor.spilling().map(|spilling| spilling.within(room / 2));
    let mut writer = DataWriter::new(layout.clone(), room / 2, spilling);

    let deleted = deletes::deleted(table, &Vec::from_iter(&job.0), room)?;
    let (mut inputs, mut written) = (Vec::new(), 0_u32);
    for (scan, deleted) in job.0.iter().zip(deleted) {
        let mut first = 0;
        for stored in read::rows(table, &scan.file, layout.schema().as_struct().fields(), None)? {
            let stored = stored?;
            let positions = first..first + stored.num_rows() as u32;
            first = positions.end;
            let rows =
                if has_lineage { with_lineage(stored, &scan.file, &positions)? } else { stored };
            let rows = without(rows, &deleted, positions)?;
            let numbers = written..written + rows.num_rows() as u32;
            written = numbers.end;
            match is_tagged {
                true => writer.write_tagged(&rows, numbers.collect())?,
                false => writer.write(&rows)?,
            }
            if writer.memory_size() > room + layout.encoder_bytes() {
                writer.shrink()?;
            }
            let tag_bytes = if is_tagged { 4 * written as usize } else { 0 };
            governor.proceed(writer.memory_size() + writer.working_size().min(room) + tag_bytes)?;
        }
        if u64::from(first) != scan.file.rows {
            let LiveFile { location, rows, .. } = &*scan.file;
            let why = format!("{location} has {first} rows, not {rows}");
            return Err(Error::invalid(why).blaming(location));
        }
        inputs.push((scan.clone(), deleted));
    }

    let held_bytes = writer.memory_size() + writer.working_size().min(room);
    let mut files = writer.finish_in_steps(&mut || governor.proceed(held_bytes))?.0;
    let mut first = 0;
    let small = |rows, bytes| usize::from(limits.is_small(rows, bytes));
    let small_before: usize = job.0.iter().map(|scan| small(scan.file.rows, scan.file.bytes)).sum();
    let small_after: usize = files.iter().map(|file| small(file.rows(), file.bytes())).sum();
    if small_after >= small_before && job.0.iter().all(|scan| scan.deletes().next().is_none()) {
        return Ok(None);
    }
    let is_in_order =
        !is_sorted && files.iter().all(|f| f.live().partition == job.0[0].file.partition);
    let outputs = files.iter_mut().map(|file| {
        let numbers = first..first + file.rows() as u32;
        first = numbers.end;
        match (is_in_order, is_tagged) {
            (true, _) => (file.live(), Numbers::Consecutive(numbers)),
            (_, true) => (file.live(), Numbers::Each(file.take_tags())),
            _ => (file.live(), Numbers::Unknown),
        }
    });
    Ok(Some((Compacted { inputs, outputs: outputs.collect() }, files)))
}

/// In v3 a row keeps its id and the number of its last change, so those become columns.
fn schema(table: &Table, has_lineage: bool) -> Result<SchemaRef> {
    let current = table.metadata.current_schema();
    if !has_lineage {
        return Ok(current.clone());
    }
    let lineage = [row_id_field(), last_updated_sequence_number_field()];
    let lineage = lineage.map(|field| NestedField { required: false, ..(**field).clone() }.into());
    let fields = current.as_struct().fields().iter().cloned().chain(lineage);
    Ok(Schema::builder().with_schema_id(current.schema_id()).with_fields(fields).build()?.into())
}

/// Fills in what rows inherit from their file, in the last two columns.
fn with_lineage(rows: RecordBatch, file: &LiveFile, positions: &Range<u32>) -> Result<RecordBatch> {
    let first = file.first_row_id.unwrap_or_default() + i64::from(positions.start);
    let (schema, mut columns, _) = rows.into_parts();
    let inherited: [&dyn Fn(i64) -> i64; 2] = [&|row| first + row, &|_| file.sequence_number];
    let start = columns.len() - inherited.len();
    for (column, inherited) in columns[start..].iter_mut().zip(inherited) {
        let stored = column.as_primitive::<Int64Type>().iter().zip(0..);
        let values = stored.map(|(own, row)| own.unwrap_or_else(|| inherited(row)));
        *column = Arc::new(Int64Array::from_iter_values(values)) as ArrayRef;
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

fn without(rows: RecordBatch, deleted: &Positions, positions: Range<u32>) -> Result<RecordBatch> {
    if deleted.range_cardinality(positions.clone()) == 0 {
        return Ok(rows);
    }
    let mut is_kept = vec![true; rows.num_rows()];
    deleted
        .range(positions.clone())
        .for_each(|row| is_kept[(row - positions.start) as usize] = false);
    Ok(filter_record_batch(&rows, &BooleanArray::from(is_kept))?)
}
