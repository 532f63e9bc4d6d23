//! The columns that make a table's key, and how to read them from a record that is not a whole row.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow_schema::{DataType, FieldRef};
use frazil_api::{Error, Result, metadata};
use frazil_iceberg_table::data::arrow_type;
use iceberg::spec::{FormatVersion, PrimitiveType};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::TableConfig;
use crate::outline::Outline;
use crate::schema::{Rules, conversion, is_union};
use crate::stored::{KAFKA_KEY, parse_versioned};

const VERSION: u32 = 1;
/// The column of a Kafka key that is a bare value.
const BARE_KEY: &str = "_key";

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    columns: Vec<String>,
}

/// The property that says that these columns hold the Kafka key.
pub(crate) fn kafka_key_property(columns: Vec<String>) -> (String, String) {
    let text = serde_json::to_string(&Stored { v: VERSION, columns });
    (KAFKA_KEY.to_owned(), text.expect("a flat struct serializes"))
}

pub(crate) struct TableKey {
    pub table: Uuid,
    /// In the order of their ids.
    pub columns: Vec<Column>,
    /// Missing if none is set, or the table has yet to get it.
    pub version: Option<Column>,
    pub is_kafka_key: bool,
    /// Equal for keys that give a row the same hash.
    pub identity: String,
}

pub(crate) struct Column {
    pub id: i32,
    ty: PrimitiveType,
    /// Its name, and then those that it had before.
    pub names: Vec<String>,
}

impl TableKey {
    /// Gives none if the table is append-only, or nothing says yet what its key is.
    pub(crate) fn of(
        table: &Outline,
        config: &TableConfig,
        rules: Rules,
    ) -> Result<Option<Self>, String> {
        let Some(keyed) = &config.keyed else { return Ok(None) };
        if table.version == FormatVersion::V1 {
            return Err(
                "is in format v1, which has no deletes; upgrade it to v2 for upserts".into()
            );
        }
        let kafka_key = table.properties.get(KAFKA_KEY).filter(|_| config.id_columns.is_empty());
        let kafka_key = kafka_key.map(|text| parse_versioned::<Stored>(text, VERSION)).transpose();
        let kafka_key = kafka_key.map_err(|error| format!("{KAFKA_KEY}: {error}"))?;
        let names = kafka_key.as_ref().map_or(&config.id_columns, |stored| &stored.columns);
        let named = names.iter().map(|name| rules.column_id(table, name));
        let mut ids: Vec<i32> =
            named.collect::<Result<_, _>>().map_err(|why| format!("id-columns: {why}"))?;
        if ids.is_empty() {
            ids.extend(table.schema.identifier_field_ids());
        }
        ids.sort_unstable();
        ids.dedup();
        let columns = ids.into_iter().map(|id| Column::of(table, id, "key", is_exact));
        let columns: Vec<Column> = columns.collect::<Result<_, _>>()?;
        let version =
            keyed.version_column.iter().find_map(|name| rules.column_id(table, name).ok());
        let version = version.map(|id| Column::of(table, id, "version", is_ordinal)).transpose()?;
        let identity = identity(&columns);
        let table = table.uuid;
        let is_kafka_key = kafka_key.is_some();
        Ok((!columns.is_empty()).then_some(Self {
            table,
            columns,
            version,
            is_kafka_key,
            identity,
        }))
    }

    /// Its identity, and that of its version.
    pub(super) fn signature(&self) -> String {
        let version = self.version.iter().map(|column| format!(" by {}", column.signature()));
        self.identity.clone() + &version.collect::<String>()
    }

    pub(crate) fn ids(&self) -> Vec<i32> {
        self.columns.iter().map(|column| column.id).collect()
    }

    /// The key's columns in records that have them as fields.
    pub(crate) fn in_record(&self, record: &StructArray, rules: Rules) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|column| column.in_record(record, &column.names, rules)).collect()
    }

    /// The key's columns in Kafka keys.
    pub(crate) fn in_kafka_key(&self, key: &KafkaKey, rules: Rules) -> Result<Vec<ArrayRef>> {
        match (key, &self.columns[..]) {
            (KafkaKey::Bare(field, values), [only]) => Ok(vec![only.parse(field, values)?]),
            (KafkaKey::Record(record), columns)
                if !self.is_kafka_key || record.num_columns() == columns.len() =>
            {
                self.in_record(record, rules).map_err(|error| error.context("its Kafka key"))
            }
            (_, columns) => {
                let names: Vec<&str> = columns.iter().map(|column| &*column.names[0]).collect();
                let names = names.join(", ");
                Err(Error::record(format!("its Kafka key must have the fields {names}")))
            }
        }
    }
}

fn identity(columns: &[Column]) -> String {
    columns.iter().map(Column::signature).collect::<Vec<_>>().join(",")
}

fn is_exact(ty: &PrimitiveType) -> bool {
    !matches!(ty, PrimitiveType::Float | PrimitiveType::Double)
}

/// Whether it can be the type of a version.
pub(crate) fn is_ordinal(ty: &PrimitiveType) -> bool {
    let ty = arrow_type(&ty.clone().into());
    ty.is_ok_and(|ty| ty.is_integer() || ty.is_temporal())
}

impl Column {
    fn of(
        table: &Outline,
        id: i32,
        role: &str,
        is_usable: fn(&PrimitiveType) -> bool,
    ) -> Result<Self, String> {
        let schemas = std::iter::once(&table.schema).chain(table.schemas.iter().rev());
        let is_own = |name: &&str| table.schema.field_id_by_name(name).is_none_or(|own| own == id);
        let names = schemas.filter_map(|schema| schema.name_by_field_id(id)).filter(is_own);
        let mut names: Vec<String> = names.map(Into::into).collect();
        names.dedup();
        // Only columns outside lists and maps have accessors.
        let column = table.schema.accessor_by_field_id(id).and(table.schema.field_by_id(id));
        match column.and_then(|column| column.field_type.as_primitive_type()) {
            Some(ty) if is_usable(ty) => Ok(Self { id, ty: ty.clone(), names }),
            other => Err(format!(
                "column {} cannot be the {role} of upserts, since it is {}; choose another",
                names.join(" or "),
                other.map_or("nested".to_owned(), |ty| format!("a {ty}")),
            )),
        }
    }

    /// It stays the same when the column is widened. Tables store it with their deleted keys, which
    /// are forgotten if it changes.
    fn signature(&self) -> String {
        match &self.ty {
            PrimitiveType::Int => format!("{}:long", self.id),
            PrimitiveType::Decimal { .. } => format!("{}:decimal", self.id),
            ty => format!("{}:{ty}", self.id),
        }
    }

    /// The values at the first of these paths that exists. Those that do not fit become null.
    pub(crate) fn in_record(
        &self,
        record: &StructArray,
        paths: &[String],
        rules: Rules,
    ) -> Result<ArrayRef> {
        let found = paths.iter().find_map(|path| rules.field(record, path));
        let missing = || Error::record(format!("it lacks the key field {}", self.names[0]));
        found.ok_or_else(missing).and_then(|(field, values)| self.convert(&field, &values))
    }

    fn convert(&self, field: &FieldRef, values: &ArrayRef) -> Result<ArrayRef> {
        let to = arrow_type(&self.ty.clone().into()).map_err(Error::fatal)?;
        let convert = conversion(field, &self.ty, &to).ok_or_else(|| {
            let (name, ty) = (&self.names[0], &self.ty);
            Error::record(format!("its key is {}, but column {name} is {ty}", field.data_type()))
        })?;
        Ok(convert(values)?)
    }

    /// Like a conversion, but takes a number as text too, if it is written in the one usual way.
    fn parse(&self, field: &FieldRef, values: &ArrayRef) -> Result<ArrayRef> {
        let is_number = matches!(self.ty, PrimitiveType::Int | PrimitiveType::Long);
        let Some(texts): Option<&StringArray> = values.as_string_opt().filter(|_| is_number) else {
            return self.convert(field, values);
        };
        let parse =
            |text: &str| text.parse().ok().filter(|number: &i64| number.to_string() == text);
        let numbers: arrow_array::Int64Array = texts.iter().map(|text| parse(text?)).collect();
        let field = (**field).clone().with_data_type(DataType::Int64);
        self.convert(&field.into(), &(Arc::new(numbers) as ArrayRef))
    }
}

/// A batch's Kafka keys.
pub(crate) enum KafkaKey {
    Record(StructArray),
    Bare(FieldRef, ArrayRef),
}

impl KafkaKey {
    pub(crate) fn of(keys: &RecordBatch) -> Self {
        let schema = keys.schema_ref();
        match (&schema.fields()[..], schema.metadata().contains_key(metadata::RECORD)) {
            ([only], false) => match keys.column(0).as_struct_opt().filter(|_| !is_union(only)) {
                Some(optional) => Self::Record(optional.clone()),
                None => Self::Bare(only.clone(), keys.column(0).clone()),
            },
            _ => Self::Record(keys.clone().into()),
        }
    }

    /// The names of the columns that it would have in a table.
    pub(crate) fn names(&self) -> Result<Vec<String>, String> {
        let fields = match self {
            Self::Record(record) => record.fields().iter().map(|f| (&**f.name(), f)).collect(),
            Self::Bare(field, _) => vec![(BARE_KEY, field)],
        };
        let names = fields.into_iter().map(|(name, field)| match field.data_type() {
            ty if ty.is_nested() || ty.is_floating() => Err(format!(
                "field {name} of the Kafka key cannot be the key of upserts, since it is a float, \
                 a double or nested; set id-columns"
            )),
            _ => Ok(name.to_owned()),
        });
        names.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_unchanged() {
        let (key, value) = kafka_key_property(vec!["a".into(), "b".into()]);
        assert_eq!((&*key, &*value), ("frazil.kafka-key", r#"{"v":1,"columns":["a","b"]}"#));
    }

    fn column(id: i32, ty: PrimitiveType) -> Column {
        Column { id, ty, names: Vec::new() }
    }

    #[test]
    fn each_type_of_key_keeps_its_signature() {
        let cases = [
            (PrimitiveType::Boolean, "7:boolean"),
            (PrimitiveType::Int, "7:long"),
            (PrimitiveType::Long, "7:long"),
            (PrimitiveType::Decimal { precision: 9, scale: 2 }, "7:decimal"),
            (PrimitiveType::Date, "7:date"),
            (PrimitiveType::Time, "7:time"),
            (PrimitiveType::Timestamp, "7:timestamp"),
            (PrimitiveType::Timestamptz, "7:timestamptz"),
            (PrimitiveType::TimestampNs, "7:timestamp_ns"),
            (PrimitiveType::TimestamptzNs, "7:timestamptz_ns"),
            (PrimitiveType::String, "7:string"),
            (PrimitiveType::Uuid, "7:uuid"),
            (PrimitiveType::Fixed(3), "7:fixed(3)"),
            (PrimitiveType::Binary, "7:binary"),
        ];
        for (ty, signature) in cases {
            assert_eq!(column(7, ty).signature(), signature);
        }
    }

    #[test]
    fn a_composite_key_with_a_version_keeps_its_signature() {
        let columns = vec![column(1, PrimitiveType::Int), column(2, PrimitiveType::String)];
        let key = TableKey {
            table: Uuid::nil(),
            identity: identity(&columns),
            columns,
            version: Some(column(5, PrimitiveType::Timestamptz)),
            is_kafka_key: false,
        };
        assert_eq!(key.signature(), "1:long,2:string by 5:timestamptz");
    }
}
