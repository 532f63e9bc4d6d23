//! An executable as a transform. Each task has a process of its own.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Schema};
use frazil_api::{
    Batch, Context, Error, PerTask, Refused, Rejects, Result, Settings, Transform, TransformPlugin,
    metadata,
};
use serde::Deserialize;

use crate::child::Child;
use crate::manifest::{Launch, Manifest};
use crate::records::{self, Rejection};

const OP: &str = "transform";

impl TransformPlugin for Manifest {
    fn configure(
        &self,
        settings: &Settings,
        context: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
        let launch = self.launch(settings, context)?;
        Ok(Box::new(move || Box::new(Outside { launch: launch.clone(), child: None })))
    }

    fn needs_keys(&self) -> bool {
        self.needs_keys
    }
}

struct Outside {
    launch: Launch,
    /// It is started for the first records, and again after a failure.
    child: Option<Child>,
}

#[derive(Deserialize)]
pub(crate) struct Reply {
    topic: Option<String>,
    #[serde(default)]
    rejected: Vec<Rejection>,
}

impl Transform for Outside {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let body = records::encode(&batch, self.launch.needs_keys)?;
        let mut child = self.child.take().map_or_else(|| self.launch.start(), Ok)?;
        let (reply, body): (Reply, _) = child.call(&records::header(OP, &batch), &body)?;
        let made = result(&batch, &reply, body).map_err(|why| child.nonsense(OP, why))?;
        self.child = Some(child);
        let is_renamed = made.iter().any(|made| made.topic() != batch.topic());
        if is_renamed && !self.launch.needs_keys && !batch.has_null_keys() {
            return Err(Error::fatal(
                "the plugin renames topics, but tombstones pass it by and would miss their rows; \
                 have it describe itself with `needs_keys`, and rename those too",
            ));
        }
        records::report(&batch, reply.rejected, rejects)?;
        Ok(made.into_iter().collect())
    }

    fn takes_tombstones(&self) -> bool {
        self.launch.needs_keys
    }
}

pub(crate) fn result(batch: &Batch, reply: &Reply, body: Vec<u8>) -> Result<Option<Batch>, String> {
    let unrejected = records::unrejected(batch, &reply.rejected)?;
    let Some(returned) = records::decode(body)? else { return Ok(None) };
    let is_returned = rows(&returned, batch.len())?;
    if is_returned.values().set_indices().any(|row| !unrejected.value(row)) {
        return Err("it both rejects and returns a row".into());
    }
    let mut made = match returned.num_rows() == batch.len() {
        true => Ok(batch.clone()),
        false => batch.filter(&is_returned),
    };
    if !batch.is_tombstones() {
        let values = values(&returned, batch)?;
        made = made.and_then(|kept| kept.with_values(values));
    }
    let made = made.map_err(|error| error.to_string())?;
    Ok(Some(reply.topic.iter().fold(made, |made, topic| made.with_topic(topic.as_str()))))
}

/// For each row that was sent, whether it has come back.
fn rows(returned: &RecordBatch, sent: usize) -> Result<BooleanArray, String> {
    let numbers = returned.column_by_name("row").filter(|column| column.data_type().is_integer());
    let numbers = numbers.and_then(|column| arrow_cast::cast(column, &DataType::Int64).ok());
    let numbers = numbers
        .filter(|column| column.null_count() == 0)
        .ok_or("its body has no column `row` of whole numbers")?;
    let (mut is_returned, mut next) = (vec![false; sent], 0);
    for &row in numbers.as_primitive::<Int64Type>().values() {
        if !(next..sent as i64).contains(&row) {
            return Err(format!("it returns row {row}, but rows must rise, and {sent} were sent"));
        }
        (is_returned[row as usize], next) = (true, row + 1);
    }
    Ok(is_returned.into())
}

/// The new values, with what the converter has said about the old ones.
fn values(returned: &RecordBatch, batch: &Batch) -> Result<RecordBatch, String> {
    let column = returned.column_by_name("value");
    let column =
        column.filter(|column| column.as_struct_opt().is_some() && column.null_count() == 0);
    let column = column.ok_or("its body has no column `value` of structs without nulls")?;
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let column = cast_with_options(column, &records::usual_type(column.data_type()), &exactly);
    let (fields, columns, _) =
        column.map_err(|error| error.to_string())?.as_struct().clone().into_parts();

    let mut notes = batch.values().schema_ref().metadata().clone();
    if !matches!(&fields[..], [only] if only.name() == "value") {
        notes.entry(metadata::RECORD.into()).or_default();
    }
    let options = RecordBatchOptions::new().with_row_count(Some(returned.num_rows()));
    RecordBatch::try_new_with_options(
        Schema::new_with_metadata(fields, notes).into(),
        columns,
        &options,
    )
    .map_err(|error| error.to_string())
}
