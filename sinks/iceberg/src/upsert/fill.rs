//! Completes partial rows with the values that their keys had before.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::interleave::{interleave, interleave_record_batch};
use frazil_iceberg_table::data::{DataWriter, Layout, WrittenFile};
use frazil_iceberg_table::{LiveFile, Result, read};
use iceberg::spec::NestedFieldRef;

use super::{RowPlace, View};

/// The values are large, so few rows are completed at first, and then about this much at a time.
const FIRST_ROWS: usize = 16;
const STEP_BYTES: usize = 8 << 20;

pub(super) struct Patch {
    /// The tag of the completed row.
    pub entry: u32,
    pub place: RowPlace,
    /// Each missing column, and the row that has its value.
    pub sources: Vec<(i32, RowPlace)>,
}

type Files<'a> = &'a dyn Fn(u32) -> Arc<LiveFile>;

/// Writes the completed rows. Blocks.
pub(super) fn complete(
    view: &View,
    layout: &Arc<Layout>,
    mut patches: Vec<Patch>,
    files: Files<'_>,
) -> Result<Vec<WrittenFile>> {
    if patches.is_empty() {
        return Ok(Vec::new());
    }
    let memory = view.shared.context.memory();
    let spilling = view.shared.spilling.clone();
    let room = memory.charge(memory.limit() / 8);
    let half = room.bytes() / 2;
    let mut writer = DataWriter::new(layout.clone(), half, spilling.map(|s| s.within(half)));
    // So that each page of the table is read once.
    patches.sort_by_key(|patch| patch.sources[0].1);
    let (mut left, mut count) = (&patches[..], FIRST_ROWS);
    while !left.is_empty() {
        let (step, rest) = left.split_at(count.min(left.len()));
        let Some(rows) = completed(view, layout, step, files)? else {
            count = step.len().div_ceil(4);
            continue;
        };
        left = rest;
        writer.write_tagged(&rows, step.iter().map(|patch| patch.entry).collect())?;
        if writer.memory_size() > half {
            writer.shrink()?;
        }
        count = (count * STEP_BYTES / rows.get_array_memory_size().max(1)).clamp(1, 4 * count);
    }
    Ok(writer.finish()?.0)
}

/// Gives none if the rows are far too large for one step.
fn completed(
    view: &View,
    layout: &Layout,
    patches: &[Patch],
    files: Files<'_>,
) -> Result<Option<RecordBatch>> {
    let columns = layout.schema().as_struct().fields();
    let places: Vec<RowPlace> = patches.iter().map(|patch| patch.place).collect();
    let Some(own) = gather(view, &places, columns, files)? else { return Ok(None) };
    let mut arrays = own.columns().to_vec();
    for (column, array) in columns.iter().zip(&mut arrays) {
        let (mut places, mut picks) = (Vec::new(), Vec::new());
        for (row, patch) in patches.iter().enumerate() {
            let source = patch.sources.iter().find(|(id, _)| *id == column.id);
            picks.push(if source.is_some() { (1, places.len()) } else { (0, row) });
            places.extend(source.map(|(_, place)| *place));
        }
        if !places.is_empty() {
            let values = gather(view, &places, std::slice::from_ref(column), files)?;
            let Some(values) = values else { return Ok(None) };
            *array = interleave(&[&**array, values.column(0)], &picks)?;
        }
    }
    Ok(Some(RecordBatch::try_new(layout.arrow_schema().clone(), arrays)?))
}

/// The rows at these places, in that order, unless they are far too large for one step.
fn gather(
    view: &View,
    places: &[RowPlace],
    columns: &[NestedFieldRef],
    files: Files<'_>,
) -> Result<Option<RecordBatch>> {
    let sorted = Vec::from_iter(places.iter().copied().collect::<BTreeSet<RowPlace>>());
    let mut batches = Vec::new();
    let mut found = Vec::new();
    let mut bytes = 0;
    for of_file in sorted.chunk_by(|a, b| a.file == b.file) {
        let positions: Vec<u32> = of_file.iter().map(|place| place.row).collect();
        for batch in read::rows(&view.table, &files(of_file[0].file), columns, Some(&positions))? {
            let batch = batch?;
            bytes += batch.get_array_memory_size();
            if bytes > 4 * STEP_BYTES && places.len() > 1 {
                return Ok(None);
            }
            found.extend((0..batch.num_rows()).map(|row| (batches.len(), row)));
            batches.push(batch);
        }
    }
    let picks = places.iter().map(|place| found[sorted.partition_point(|other| other < place)]);
    Ok(Some(interleave_record_batch(&Vec::from_iter(&batches), &Vec::from_iter(picks))?))
}
