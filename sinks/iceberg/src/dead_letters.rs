//! The rows of the dead-letter table, and which letters it has already.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use frazil_api::{DeadLetter, Error, Partition, Result};
use frazil_iceberg_table::deletes::Positions;
use frazil_iceberg_table::{LiveFile, Table, read};
use iceberg::spec::{DataFile, Datum};

use crate::committer::Committer;
use crate::target::Target;

const UTC: &str = "+00:00";
/// The columns that say which record a letter is about.
const POSITION: [&str; 4] = ["connector", "topic", "partition", "offset"];

pub(crate) fn schema() -> SchemaRef {
    let time = || DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
    Arc::new(Schema::new(vec![
        Field::new("connector", DataType::Utf8, false),
        Field::new("topic", DataType::Utf8, false),
        Field::new("partition", DataType::Int32, false),
        Field::new("offset", DataType::Int64, false),
        Field::new("timestamp", time(), true),
        Field::new("key", DataType::Binary, true),
        Field::new("value", DataType::Binary, true),
        Field::new_list("headers", header_field(), false),
        Field::new("stage", DataType::Utf8, false),
        Field::new("reason", DataType::Utf8, false),
        Field::new("rejected_at", time(), false),
    ]))
}

fn header_members() -> Fields {
    [Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Binary, true)]
        .into_iter()
        .collect()
}

fn header_field() -> FieldRef {
    Field::new_struct("element", header_members(), false).into()
}

pub(crate) fn rows(connector: &str, letters: &[&DeadLetter<'_>]) -> Result<RecordBatch> {
    let each = || letters.iter();
    let micros = each().map(|letter| letter.origins.timestamps()[letter.index]?.checked_mul(1000));
    let now =
        TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), letters.len());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(each().map(|_| connector))),
        Arc::new(StringArray::from_iter_values(each().map(|letter| letter.origins.topic()))),
        Arc::new(Int32Array::from_iter_values(each().map(|l| l.origins.partitions()[l.index]))),
        Arc::new(Int64Array::from_iter_values(each().map(|letter| letter.offset()))),
        Arc::new(micros.collect::<TimestampMicrosecondArray>().with_timezone(UTC)),
        Arc::new(each().map(|letter| letter.key).collect::<BinaryArray>()),
        Arc::new(each().map(|letter| letter.value).collect::<BinaryArray>()),
        Arc::new(headers(letters)?),
        Arc::new(StringArray::from_iter_values(each().map(|letter| letter.stage.to_string()))),
        Arc::new(StringArray::from_iter_values(each().map(|letter| &letter.reason))),
        Arc::new(now.with_timezone(UTC)),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

fn headers(letters: &[&DeadLetter<'_>]) -> Result<ListArray> {
    let mut names = StringBuilder::new();
    let mut values = BinaryBuilder::new();
    let counts = letters.iter().map(|letter| {
        let mut count = 0;
        for (name, value) in letter.origins.headers(letter.index) {
            names.append_value(String::from_utf8_lossy(name));
            values.append_option(value);
            count += 1;
        }
        count
    });
    let ends = OffsetBuffer::from_lengths(counts);
    let members: Vec<ArrayRef> = vec![Arc::new(names.finish()), Arc::new(values.finish())];
    let headers = StructArray::try_new(header_members(), members, None)?;
    Ok(ListArray::try_new(header_field(), ends, Arc::new(headers), None)?)
}

/// The letters that the table had when the session began, for one task's partitions.
///
/// Its offsets alone cannot tell. A record below them that is read again may have passed the first
/// time, before its table was altered or while that was set aside, and so have no letter.
#[derive(Default)]
pub(crate) struct Stored(HashMap<Partition, HashSet<i64>>);

impl Stored {
    /// A partition's letters must be asked for in the order of their offsets.
    pub(crate) fn contains(&mut self, table: &Committer, letter: &DeadLetter<'_>) -> Result<bool> {
        let partition = letter.origins.partition(letter.index);
        let offset = letter.offset();
        if letter.origins.arrival().is_some() {
            // The offsets of its source are another worker's, and come in no order here.
            let found = offsets_from(&table.target, &partition, offset);
            return Ok(found.map_err(|error| table.target.blame(error))?.contains(&offset));
        }
        let next = table.claimed().and_then(|claimed| claimed.next(&partition));
        if next.is_none_or(|next| offset >= next) {
            self.0.remove(&partition);
            return Ok(false);
        }
        if !self.0.contains_key(&partition) {
            let found = offsets_from(&table.target, &partition, offset);
            self.0.insert(partition.clone(), found.map_err(|error| table.target.blame(error))?);
        }
        Ok(self.0[&partition].contains(&offset))
    }
}

/// The offsets, from `first` on, of the partition's letters in the table. Blocks.
fn offsets_from(target: &Target, partition: &Partition, first: i64) -> Result<HashSet<i64>> {
    let context = &target.shared.context;
    let mut offsets = HashSet::new();
    let Some(table) = context.block_on(target.load())? else { return Ok(offsets) };
    let reader = Reader::new(target, &table)?;
    let [.., offset] = reader.ids;
    let is_below = |file: &DataFile| {
        file.upper_bounds().get(&offset).is_some_and(|highest| *highest < Datum::long(first))
    };
    let files = context.block_on(table.data_files(&target.place.branch, |file| !is_below(file)));
    for file in files.map_err(|error| target.remedy(error))? {
        // A letter that somebody has deleted is not to be written again.
        reader.visit(&file, &Positions::new(), &mut |topic, index, offset| {
            let is_wanted = topic == &*partition.topic && index == partition.index;
            offsets.extend((is_wanted && offset >= first).then_some(offset));
        })?;
    }
    Ok(offsets)
}

/// Reads which records the letters in a table are about.
pub(crate) struct Reader<'a> {
    target: &'a Target,
    table: &'a Table,
    /// The field ids of [`POSITION`].
    ids: [i32; 4],
}

impl<'a> Reader<'a> {
    pub(crate) fn new(target: &'a Target, table: &'a Table) -> Result<Self> {
        let ids = POSITION.map(|name| table.metadata.current_schema().field_id_by_name(name));
        let [Some(connector), Some(topic), Some(index), Some(offset)] = ids else {
            return Err(Error::fatal(format!("it needs the columns {}", POSITION.join(", "))));
        };
        Ok(Self { target, table, ids: [connector, topic, index, offset] })
    }

    /// Gives the topic, partition and offset of each of the connector's letters in a file. Blocks.
    pub(crate) fn visit(
        &self,
        file: &LiveFile,
        deleted: &Positions,
        visit: &mut dyn FnMut(&str, i32, i64),
    ) -> Result<()> {
        let (target, mut positions) = (self.target, 0..);
        let batches = read::columns(self.table, file, &self.ids);
        for batch in batches.map_err(|error| target.remedy(error))? {
            let batch = batch.map_err(|error| target.remedy(error))?;
            let column = |at: usize, ty| arrow_cast::cast(&batch[at], &ty);
            let connectors = column(0, DataType::Utf8)?;
            let topics = column(1, DataType::Utf8)?;
            let indexes = column(2, DataType::Int32)?;
            let offsets = column(3, DataType::Int64)?;
            for (row, position) in (0..offsets.len()).zip(&mut positions) {
                let connector = connectors.as_string::<i32>().value(row);
                if connector == target.shared.context.connector() && !deleted.contains(position) {
                    visit(
                        topics.as_string::<i32>().value(row),
                        indexes.as_primitive::<Int32Type>().value(row),
                        offsets.as_primitive::<Int64Type>().value(row),
                    );
                }
            }
        }
        Ok(())
    }
}
