//! Keys or values, taken apart into columns that share their arrays with the batch.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{Field, FieldRef, Fields, Schema};
use arrow_select::filter::filter;
use frazil_api::{Error, Result, metadata};

use super::arrays;

/// Whether Connect would have these records as maps, in which a missing field is null.
pub(crate) fn is_schemaless(records: &RecordBatch) -> bool {
    records.schema_ref().metadata().contains_key(metadata::SCHEMALESS)
}

/// The keys or the values of a batch: the fields of a record, or one bare value.
pub(crate) struct Payload {
    notes: HashMap<String, String>,
    /// Exactly one, unless `notes` says that it is a record.
    columns: Vec<Column>,
}

impl Payload {
    pub(crate) fn of(batch: &RecordBatch) -> Self {
        let schema = batch.schema_ref();
        let mut notes = schema.metadata().clone();
        // A transform may have put columns beside a bare value.
        if batch.num_columns() != 1 {
            notes.entry(metadata::RECORD.into()).or_default();
        }
        Self { notes, columns: Column::zip(schema.fields(), batch.columns()) }
    }

    /// See [`is_schemaless`].
    pub(crate) fn is_schemaless(&self) -> bool {
        self.notes.contains_key(metadata::SCHEMALESS)
    }

    /// The name of its record type, if it is a record.
    pub(crate) fn record_name(&mut self) -> Option<&mut String> {
        self.notes.get_mut(metadata::RECORD)
    }

    /// The fields of a record.
    pub(crate) fn fields(&mut self) -> Result<&mut Vec<Column>> {
        if !self.notes.contains_key(metadata::RECORD) {
            return Err(Error::record("it is not a record; make it one with HoistField first"));
        }
        Ok(&mut self.columns)
    }

    /// A field that a record may lack.
    pub(crate) fn find(&mut self, name: &str) -> Result<Option<&mut Column>> {
        Ok(self.fields()?.iter_mut().find(|column| column.name() == name))
    }

    /// A field that a record must have.
    pub(crate) fn field(&mut self, name: &str) -> Result<Column> {
        self.find(name)?.cloned().ok_or_else(|| no_field(name))
    }

    /// A field that a schema must have. Without a schema, a null or missing field has no column.
    pub(crate) fn lookup(&mut self, name: &str) -> Result<Option<Column>> {
        if self.is_schemaless() {
            return Ok(self.find(name)?.cloned());
        }
        self.field(name).map(Some)
    }

    /// Sets a new field, or leaves it null. Without a schema, it replaces one of that name.
    pub(crate) fn put(&mut self, name: &str, column: Option<Column>) -> Result<()> {
        let replaces = self.is_schemaless();
        let fields = self.fields()?;
        if replaces {
            fields.retain(|old| old.name() != name);
        }
        fields.extend(column.map(|column| column.renamed(name)));
        Ok(())
    }

    /// The value, which must not be a record.
    pub(crate) fn bare(&mut self) -> Result<&mut Column> {
        match &mut self.columns[..] {
            [only] if !self.notes.contains_key(metadata::RECORD) => Ok(only),
            _ => Err(Error::record("it is a record; name the field that is to be converted")),
        }
    }

    /// All of it as one column.
    pub(crate) fn to_column(&self, name: &str, rows: usize) -> Result<Column> {
        if let Some(value) = self.as_bare() {
            return Ok(value.renamed(name));
        }
        let values = Column::nest(&self.columns, rows)?;
        let mut notes = self.notes.clone();
        notes.retain(|key, name| key == metadata::RECORD && !name.is_empty());
        let field = Field::new(name, values.data_type().clone(), false).with_metadata(notes);
        Ok(Column { field: Arc::new(field), values })
    }

    /// Makes it a record without a name.
    pub(crate) fn set_fields(&mut self, fields: Vec<Column>) {
        self.notes.insert(metadata::RECORD.into(), String::new());
        self.columns = fields;
    }

    /// Makes it the content of one column, which may be a struct, and may have nulls.
    pub(crate) fn set_value(&mut self, value: &Column) {
        self.notes.remove(metadata::RECORD);
        self.columns = vec![value.renamed("value")];
    }

    /// Keeps the rows for which `keep` is true.
    pub(crate) fn keep(&mut self, keep: &BooleanArray) -> Result<()> {
        for column in &mut self.columns {
            column.values = filter(column.values.as_ref(), keep)?;
        }
        Ok(())
    }

    /// Whether it is a column that stands for records or for nulls, as an optional type makes it.
    pub(super) fn is_wrapped(&self) -> bool {
        let values = self.as_bare().map(|value| &value.values);
        values.is_some_and(|values| values.null_count() > 0 || values.as_struct_opt().is_some())
    }

    /// If it is null in some rows, says for each row whether it is there.
    pub(super) fn present(&self) -> Option<BooleanArray> {
        let nulls = self.as_bare()?.values.nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(BooleanArray::new(nulls.inner().clone(), None))
    }

    pub(super) fn check_names(&self) -> Result<()> {
        let mut seen = HashSet::with_capacity(self.columns.len());
        match self.columns.iter().map(Column::name).find(|name| !seen.insert(*name)) {
            Some(name) => Err(Error::record(format!(
                "it would have two fields called {name}; rename or exclude one with ReplaceField"
            ))),
            None => Ok(()),
        }
    }

    /// Puts it together again. A bare struct, which must have no nulls by now, becomes a record.
    pub(crate) fn into_columns(mut self, rows: usize) -> Result<RecordBatch> {
        if let Some(value) = self.as_bare().cloned()
            && let Some(record) = value.values.as_struct_opt()
        {
            let name = value.field.metadata().get(metadata::RECORD).cloned().unwrap_or_default();
            self.notes.insert(metadata::RECORD.into(), name);
            self.columns = Column::zip(record.fields(), record.columns());
        }
        let (fields, arrays) = Column::unzip(&self.columns);
        let schema = Arc::new(Schema::new_with_metadata(fields, self.notes));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }

    fn as_bare(&self) -> Option<&Column> {
        self.columns.first().filter(|_| !self.notes.contains_key(metadata::RECORD))
    }
}

/// A field with its values.
#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) field: FieldRef,
    pub(crate) values: ArrayRef,
}

impl Column {
    pub(crate) fn new(name: &str, values: ArrayRef, is_nullable: bool) -> Self {
        Self { field: Arc::new(Field::new(name, values.data_type().clone(), is_nullable)), values }
    }

    /// A struct of these members.
    pub(crate) fn nest(members: &[Self], rows: usize) -> Result<ArrayRef> {
        let (fields, arrays) = Self::unzip(members);
        Ok(Arc::new(StructArray::try_new_with_length(fields, arrays, None, rows)?))
    }

    pub(crate) fn name(&self) -> &str {
        self.field.name()
    }

    /// The same values under another name, to which the field's aliases do not apply.
    pub(crate) fn renamed(&self, name: &str) -> Self {
        if self.name() == name {
            return self.clone();
        }
        let mut field = Field::clone(&self.field).with_name(name);
        field.metadata_mut().remove(metadata::ALIASES);
        Self { field: Arc::new(field), values: self.values.clone() }
    }

    /// Replaces the values. If their type changes, what was noted about the old one is dropped.
    pub(crate) fn set(&mut self, values: ArrayRef) {
        if values.data_type() != self.field.data_type() {
            let mut field = Field::clone(&self.field).with_data_type(values.data_type().clone());
            field.metadata_mut().retain(|key, _| key == metadata::DOC || key == metadata::ALIASES);
            self.field = Arc::new(field);
        }
        self.values = values;
    }

    /// The members of a struct. Each is null wherever the struct is.
    pub(crate) fn members(&self) -> Result<Option<Vec<Self>>> {
        let Some(record) = self.values.as_struct_opt() else { return Ok(None) };
        let members = Self::zip(record.fields(), record.columns());
        let members = members.into_iter().map(|member| member.inside(self));
        members.collect::<Result<Vec<_>>>().map(Some)
    }

    /// One of those members, which must be there.
    pub(crate) fn member(&self, name: &str) -> Result<Self> {
        let record = self.values.as_struct_opt().ok_or_else(|| no_field(name))?;
        let (at, field) = record.fields().find(name).ok_or_else(|| no_field(name))?;
        Self { field: field.clone(), values: record.column(at).clone() }.inside(self)
    }

    fn inside(mut self, parent: &Self) -> Result<Self> {
        if parent.field.is_nullable() && !self.field.is_nullable() {
            self.field = Arc::new(Field::clone(&self.field).with_nullable(true));
        }
        self.values = arrays::null_where(self.values, parent.values.as_ref())?;
        Ok(self)
    }

    fn zip(fields: &Fields, arrays: &[ArrayRef]) -> Vec<Self> {
        let pairs = fields.iter().cloned().zip(arrays.iter().cloned());
        pairs.map(|(field, values)| Self { field, values }).collect()
    }

    fn unzip(columns: &[Self]) -> (Fields, Vec<ArrayRef>) {
        let fields = columns.iter().map(|column| column.field.clone()).collect();
        (fields, columns.iter().map(|column| column.values.clone()).collect())
    }
}

fn no_field(name: &str) -> Error {
    Error::record(format!(
        "it has no field {name}; correct the name, or limit the transform with a predicate"
    ))
}
