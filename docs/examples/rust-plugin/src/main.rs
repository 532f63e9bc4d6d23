//! Frazil with one more transform, `Uppercase`, which puts a text field in capitals.

use std::process::ExitCode;
use std::sync::Arc;

use frazil_api::arrow_array::cast::AsArray;
use frazil_api::arrow_array::{RecordBatch, StringArray};
use frazil_api::{
    Batch, Context, Error, Key, Kind, PerTask, Plugin, Refused, Rejects, Result, Settings,
    Transform, TransformPlugin,
};

// Frazil's memory cap counts on this allocator to give free memory back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIELD: Key = Key::new("field", Kind::String, "The text field to put in capitals.").required();

struct UppercasePlugin;

impl Plugin for UppercasePlugin {
    fn names(&self) -> &'static [&'static str] {
        &["Uppercase"]
    }

    fn keys(&self) -> &'static [Key] {
        &[FIELD]
    }
}

impl TransformPlugin for UppercasePlugin {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
        let field = settings.required(&FIELD)?.to_owned();
        Ok(Box::new(move || Box::new(Uppercase { field: field.clone() })))
    }
}

struct Uppercase {
    field: String,
}

impl Transform for Uppercase {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let (schema, mut columns, _) = batch.values().clone().into_parts();
        let column = schema.index_of(&self.field).ok().map(|place| &mut columns[place]);
        let Some(column) = column.filter(|column| column.as_string_opt::<i32>().is_some()) else {
            // All rows of a batch have one schema, so none of them has the field.
            let reason = Error::record(format!("it has no text field `{}`", self.field));
            for &index in batch.indexes() {
                rejects.reject(index as usize, reason.clone())?;
            }
            return Ok(vec![]);
        };
        let capitals = column.as_string::<i32>().iter().map(|text| text.map(str::to_uppercase));
        *column = Arc::new(capitals.collect::<StringArray>());
        Ok(vec![batch.with_values(RecordBatch::try_new(schema, columns)?)?])
    }
}

fn main() -> ExitCode {
    frazil::run(frazil::plugins().with_transform(UppercasePlugin))
}
