//! How an Arrow field's type stands to an Iceberg type.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use frazil_api::metadata;
use frazil_iceberg_table::data::arrow_type;
use iceberg::spec::{FormatVersion, PrimitiveType, StructType, Type};

use super::convert::conversion;

/// The type of a new column for a field that has no fields inside.
pub(super) fn primitive(field: &Field, version: FormatVersion) -> Result<PrimitiveType, String> {
    use PrimitiveType as P;
    Ok(match field.data_type() {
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
        DataType::FixedSizeBinary(16) if is_uuid(field) => P::Uuid,
        DataType::FixedSizeBinary(size) => P::Fixed(size.unsigned_abs().into()),
        DataType::Date32 => P::Date,
        DataType::Time32(_) | DataType::Time64(_) => P::Time,
        DataType::Timestamp(TimeUnit::Nanosecond, _) if version < FormatVersion::V3 => P::Long,
        DataType::Timestamp(TimeUnit::Nanosecond, None) => P::TimestampNs,
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => P::TimestamptzNs,
        DataType::Timestamp(_, None) => P::Timestamp,
        DataType::Timestamp(_, Some(_)) => P::Timestamptz,
        other => return Err(format!("field {}: no Iceberg type holds {other}", field.name())),
    })
}

/// The promotions that Iceberg allows.
pub(super) fn widened(current: &PrimitiveType, wanted: &DataType) -> PrimitiveType {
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

/// Whether the column can take the field, widened if need be. A struct's members are judged apart.
pub(super) fn can_hold(column: &Type, field: &Field) -> bool {
    match (column, field.data_type()) {
        (Type::Struct(_), DataType::Struct(_)) => true,
        (Type::Struct(_), _) => as_union(column, field).is_some(),
        (Type::List(list), DataType::List(item)) => can_hold(&list.element_field.field_type, item),
        (Type::Map(map), DataType::Map(entry, _)) => {
            map_members(entry).is_ok_and(|(key, value)| {
                can_hold(&map.key_field.field_type, key)
                    && can_hold(&map.value_field.field_type, value)
            })
        }
        (Type::Primitive(primitive), data_type) => {
            let wide = widened(primitive, data_type);
            arrow_type(&wide.clone().into()).is_ok_and(|to| conversion(field, &wide, &to).is_some())
        }
        _ => false,
    }
}

/// For a field of one type whose column is a union with a member for that type: the field as a
/// union of that one branch.
pub(super) fn as_union(column: &Type, field: &Field) -> Option<Field> {
    let Type::Struct(members) = column else { return None };
    let name = field.metadata().get(metadata::BRANCH).cloned().unwrap_or_else(|| label(field));
    let has_it_too = struct_members(field).is_some_and(|own| own.find(&name).is_some());
    let wider = || match name.as_str() {
        "int" => members.field_by_name("long"),
        "float" => members.field_by_name("double"),
        _ => None,
    };
    let member = members.field_by_name(&name).or_else(wider);
    let member = member.filter(|_| !is_union(field) && !has_it_too)?;
    let mut branch = field.clone().with_name(&member.name).with_nullable(true);
    branch.metadata_mut().retain(|key, _| key != metadata::ALIASES && key != metadata::DOC);
    can_hold(&member.field_type, &branch).then(|| {
        let union = Field::new_struct(field.name(), vec![Arc::new(branch)], field.is_nullable());
        union.with_metadata(field.metadata().clone())
    })
}

/// For a union whose column was made for one type: its branches, and the one that has that type.
/// `has_held` tells whether the column is known to have held a branch of some name.
pub(super) fn outgrown<'a>(
    column: &Type,
    field: &'a Field,
    version: FormatVersion,
    has_held: impl Fn(&str) -> bool,
) -> Option<(&'a Fields, Option<usize>)> {
    let branches = struct_members(field).filter(|_| is_union(field))?;
    let likeness = |branch: &Field| {
        let fit = match (column, struct_members(branch)) {
            (Type::Struct(columns), members) => members.map_or(0, |own| overlap(columns, own)),
            (Type::Primitive(ty), _) if primitive(branch, version).as_ref() == Ok(ty) => 2,
            _ => usize::from(can_hold(column, branch)),
        };
        let is_known = has_held(branch.name()) && can_hold(column, branch);
        let is_plain = *branch.name() == label(branch);
        let size = Reverse(struct_members(branch).map_or(0, |members| members.len()));
        (is_known || fit > 0).then_some((is_known, fit, is_plain, size))
    };
    let ranked =
        branches.iter().enumerate().filter_map(|(at, b)| Some((likeness(b)?, Reverse(at))));
    let heir = ranked.max().map(|(_, Reverse(position))| position);
    match column {
        Type::Struct(columns) if heir.is_none() || overlap(columns, branches) > 0 => None,
        _ => Some((branches, heir)),
    }
}

/// Whether the items of a list or map have become a union. They have no room for siblings.
pub(super) fn has_outgrown_items(column: &Type, field: &Field) -> bool {
    let (column, item) = match (column, field.data_type()) {
        (Type::List(list), DataType::List(item)) => (&list.element_field, &**item),
        (Type::Map(map), DataType::Map(entry, _)) => match map_members(entry) {
            Ok((_, value)) => (&map.value_field, value),
            Err(_) => return false,
        },
        _ => return false,
    };
    let column = &*column.field_type;
    (is_union(item) && !column.is_struct()) || has_outgrown_items(column, item)
}

fn overlap(columns: &StructType, fields: &Fields) -> usize {
    fields.iter().filter(|field| columns.field_by_name(field.name()).is_some()).count()
}

/// A field's type as the end of a column's name.
pub(super) fn label(field: &Field) -> String {
    match (field.data_type(), primitive(field, FormatVersion::V3)) {
        (DataType::List(item), _) => format!("list_{}", label(item)),
        (DataType::Map(entry, _), _) => {
            format!("map_{}", map_members(entry).map(|(_, value)| label(value)).unwrap_or_default())
        }
        (_, Ok(PrimitiveType::Decimal { scale, .. })) => format!("decimal_{scale}"),
        (_, Ok(PrimitiveType::Fixed(size))) => format!("fixed_{size}"),
        (_, Ok(plain)) => plain.to_string(),
        (_, Err(_)) => "struct".to_owned(),
    }
}

/// A field's type as an operator knows it.
pub(super) fn describe(field: &Field) -> String {
    match primitive(field, FormatVersion::V3) {
        Ok(plain) => plain.to_string(),
        Err(_) if is_union(field) => "a union".to_owned(),
        Err(_) => label(field).replace('_', " of "),
    }
}

/// The key and the value of an Arrow map's entry.
pub(super) fn map_members(entry: &Field) -> Result<(&Field, &Field), String> {
    match entry.data_type() {
        DataType::Struct(members) if members.len() == 2 => Ok((&members[0], &members[1])),
        other => Err(format!("{other} is not a map's entry")),
    }
}

pub(crate) fn struct_members(field: &Field) -> Option<&Fields> {
    match field.data_type() {
        DataType::Struct(members) => Some(members),
        _ => None,
    }
}

pub(crate) fn is_union(field: &Field) -> bool {
    field.metadata().contains_key(metadata::UNION)
}

pub(crate) fn is_uuid(field: &Field) -> bool {
    field.metadata().get(metadata::EXTENSION).is_some_and(|name| name == metadata::UUID)
}
