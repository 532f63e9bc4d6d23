//! The Iceberg schema that a batch's schema calls for. Changes only ever add or loosen.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use frazil_api::metadata;
use iceberg::spec::{
    FormatVersion, ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema,
    StructType, Type,
};

type Mapped<T> = Result<T, String>;

/// The schema of a new table. Identifier fields are required, whatever the batch says.
pub(crate) fn initial(
    fields: &Fields,
    id_columns: &[String],
    version: FormatVersion,
) -> Mapped<Schema> {
    let mut mapper = Mapper { version, last_id: 0, identifiers: HashSet::new() };
    let fields: Vec<_> =
        fields.iter().map(|field| mapper.new_field(field)).collect::<Mapped<_>>()?;
    let plain = build(fields.clone(), &HashSet::new())?;
    for name in id_columns {
        let column = super::column(&plain, name).map_err(|why| format!("id-columns: {why}"))?;
        mapper.identifiers.insert(column.id);
    }
    let fields = fields.iter().map(|field| mapper.require_identifiers(field)).collect();
    build(fields, &mapper.identifiers).map_err(|why| format!("id-columns: {why}"))
}

/// The schema that `current` must become to hold `fields`, unless it can stay as it is.
///
/// Types that cannot be reconciled are left alone; the projection then refuses them.
pub(crate) fn evolved(
    current: &Schema,
    last_column_id: i32,
    fields: &Fields,
    version: FormatVersion,
) -> Mapped<Option<Schema>> {
    let identifiers = current.identifier_field_ids().collect();
    let mut mapper = Mapper { version, last_id: last_column_id, identifiers };
    let merged = mapper.merge_struct(current.as_struct(), fields)?;
    if merged == *current.as_struct() {
        return Ok(None);
    }
    build(merged.fields().to_vec(), &mapper.identifiers).map(Some)
}

fn build(fields: Vec<NestedFieldRef>, identifiers: &HashSet<i32>) -> Mapped<Schema> {
    let builder =
        Schema::builder().with_fields(fields).with_identifier_field_ids(identifiers.clone());
    builder.build().map_err(|error| error.message().to_owned())
}

struct Mapper {
    version: FormatVersion,
    last_id: i32,
    identifiers: HashSet<i32>,
}

impl Mapper {
    fn merge_struct(&mut self, columns: &StructType, fields: &Fields) -> Mapped<StructType> {
        let mut merged = Vec::new();
        for column in columns.fields() {
            merged.push(match fields.find(&column.name) {
                Some((_, field)) => self.merge(column, field)?,
                None if column.write_default.is_some() => column.clone(),
                None => self.loosened((**column).clone(), true),
            });
        }
        for field in fields.iter().filter(|field| columns.field_by_name(field.name()).is_none()) {
            // The rows that the table has already are null here.
            let added = Arc::unwrap_or_clone(self.new_field(field)?);
            merged.push(self.loosened(added, true));
        }
        Ok(StructType::new(merged))
    }

    fn merge(&mut self, column: &NestedField, field: &Field) -> Mapped<NestedFieldRef> {
        let ty = match (&*column.field_type, field.data_type()) {
            (Type::Struct(columns), DataType::Struct(fields)) => {
                self.merge_struct(columns, fields)?.into()
            }
            (Type::List(list), DataType::List(item)) => {
                ListType::new(self.merge(&list.element_field, item)?).into()
            }
            (Type::Map(map), DataType::Map(entry, _)) => {
                let value = self.merge(&map.value_field, map_members(entry)?.1)?;
                MapType::new(map.key_field.clone(), value).into()
            }
            (Type::Primitive(current), wanted) => widened(current, wanted).into(),
            (other, _) => other.clone(),
        };
        let merged = NestedField { field_type: ty.into(), ..column.clone() };
        Ok(self.loosened(merged, field.is_nullable()))
    }

    fn loosened(&self, mut column: NestedField, may_be_null: bool) -> NestedFieldRef {
        column.required &= !may_be_null || self.holds_identifier(&column);
        column.into()
    }

    fn holds_identifier(&self, column: &NestedField) -> bool {
        self.identifiers.contains(&column.id)
            || matches!(&*column.field_type, Type::Struct(members)
                if members.fields().iter().any(|member| self.holds_identifier(member)))
    }

    fn require_identifiers(&self, column: &NestedField) -> NestedFieldRef {
        let mut column = column.clone();
        column.required |= self.holds_identifier(&column);
        if let Type::Struct(members) = &mut *column.field_type {
            *members = StructType::new(
                members.fields().iter().map(|m| self.require_identifiers(m)).collect(),
            );
        }
        column.into()
    }

    fn new_field(&mut self, field: &Field) -> Mapped<NestedFieldRef> {
        self.new_named(field.name(), field)
    }

    fn new_named(&mut self, name: &str, field: &Field) -> Mapped<NestedFieldRef> {
        self.last_id += 1;
        let id = self.last_id;
        let mut column = NestedField::new(id, name, self.new_type(field)?, !field.is_nullable());
        column.doc = field.metadata().get(metadata::DOC).cloned();
        Ok(column.into())
    }

    fn new_type(&mut self, field: &Field) -> Mapped<Type> {
        use PrimitiveType as P;
        let has_nanoseconds = self.version >= FormatVersion::V3;
        Ok(Type::Primitive(match field.data_type() {
            DataType::Struct(members) => {
                let members = members.iter().map(|member| self.new_field(member));
                return Ok(StructType::new(members.collect::<Mapped<_>>()?).into());
            }
            DataType::List(item) => {
                return Ok(ListType::new(self.new_named("element", item)?).into());
            }
            DataType::Map(entry, _) => {
                let (key, value) = map_members(entry)?;
                return Ok(MapType::new(
                    self.new_named("key", key)?,
                    self.new_named("value", value)?,
                )
                .into());
            }
            DataType::Boolean => P::Boolean,
            DataType::Int32 => P::Int,
            DataType::Int64 | DataType::Time64(TimeUnit::Nanosecond) => P::Long,
            DataType::Float32 => P::Float,
            DataType::Float64 => P::Double,
            &DataType::Decimal128(precision, scale @ 0..) => {
                P::Decimal { precision: precision.into(), scale: scale.unsigned_abs().into() }
            }
            DataType::Utf8 => P::String,
            DataType::Binary => P::Binary,
            DataType::FixedSizeBinary(16) if super::is_uuid(field) => P::Uuid,
            DataType::FixedSizeBinary(size) => P::Fixed(size.unsigned_abs().into()),
            DataType::Date32 => P::Date,
            DataType::Time32(_) | DataType::Time64(_) => P::Time,
            DataType::Timestamp(TimeUnit::Nanosecond, _) if !has_nanoseconds => P::Long,
            DataType::Timestamp(TimeUnit::Nanosecond, None) => P::TimestampNs,
            DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => P::TimestamptzNs,
            DataType::Timestamp(_, None) => P::Timestamp,
            DataType::Timestamp(_, Some(_)) => P::Timestamptz,
            other => return Err(format!("field {}: no Iceberg type holds {other}", field.name())),
        }))
    }
}

/// The promotions that Iceberg allows.
fn widened(current: &PrimitiveType, wanted: &DataType) -> PrimitiveType {
    match (current, wanted) {
        (PrimitiveType::Int, DataType::Int64) => PrimitiveType::Long,
        (PrimitiveType::Float, DataType::Float64) => PrimitiveType::Double,
        (&PrimitiveType::Decimal { precision, scale }, &DataType::Decimal128(digits, places))
            if i64::from(scale) == i64::from(places) =>
        {
            PrimitiveType::Decimal { precision: precision.max(digits.into()), scale }
        }
        _ => current.clone(),
    }
}

/// The key and the value of an Arrow map's entry.
pub(super) fn map_members(entry: &Field) -> Mapped<(&Field, &Field)> {
    match entry.data_type() {
        DataType::Struct(members) if members.len() == 2 => Ok((&members[0], &members[1])),
        other => Err(format!("{other} is not a map's entry")),
    }
}
