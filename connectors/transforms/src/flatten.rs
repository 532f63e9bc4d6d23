//! Replaces structs with their members, at every depth.

use std::mem::take;

use arrow_schema::DataType;
use frazil_api::{Error, Key, Kind, Refused, Result, Settings};

use crate::shared::{Column, Configure, Draft, Edit, config};

const DELIMITER: Key =
    Key::new("delimiter", Kind::String, "What joins the names of a struct and its member.").or(".");

#[derive(Clone)]
pub(crate) struct Flatten {
    delimiter: String,
}

impl Configure for Flatten {
    const KEYS: &'static [Key] = &[DELIMITER];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        Ok(Self { delimiter: config::maybe_empty(settings, &DELIMITER)?.to_owned() })
    }
}

impl Edit for Flatten {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let fields = draft.payload.fields()?;
        for column in take(fields) {
            self.add(column, fields)?;
        }
        Ok(())
    }
}

impl Flatten {
    fn add(&self, column: Column, flat: &mut Vec<Column>) -> Result<()> {
        if matches!(column.field.data_type(), DataType::Map(..)) {
            return Err(Error::record(format!(
                "field {} is a map, which cannot be flattened; exclude it with ReplaceField first",
                column.name()
            )));
        }
        let Some(members) = column.members()? else {
            flat.push(column);
            return Ok(());
        };
        for member in members {
            let name = format!("{}{}{}", column.name(), self.delimiter, member.name());
            self.add(member.renamed(&name), flat)?;
        }
        Ok(())
    }
}
