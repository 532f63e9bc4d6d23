//! Which field of a record goes into which column.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Field, Fields};
use frazil_iceberg_table::data::arrow_type;
use iceberg::spec::{StructType, Type};

use super::convert::conversion;
use super::evolve::{map_members, widened};

/// The operator's choices about how fields become columns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    pub ignore_case: bool,
    pub force_optional: bool,
    /// Whether a field that its column cannot hold goes to a sibling, rather than being rejected.
    pub new_column: bool,
}

/// How the fields of one record meet the columns of one struct.
pub(super) struct Pairs {
    /// For each column, the position of its field.
    pub fields: Vec<Option<usize>>,
    pub unplaced: Vec<Unplaced>,
}

/// A field without a column.
pub(super) struct Unplaced {
    pub position: usize,
    /// The name that its column would have.
    pub name: String,
    /// Whether it does have a column under its own name, which cannot hold it.
    pub is_diverted: bool,
}

impl Rules {
    pub(super) fn pair(self, columns: &StructType, fields: &Fields) -> Result<Pairs, String> {
        let field_keys = self.distinct_keys(fields)?;
        let columns = columns.fields();
        let mut by_key = HashMap::<_, Vec<usize>>::new();
        for (index, column) in columns.iter().enumerate() {
            by_key.entry(self.key(&column.name)).or_default().push(index);
        }
        let find = |name: &str| match by_key.get(&self.key(name)).map(Vec::as_slice) {
            None => Ok(None),
            Some(&[index]) => Ok(Some(index)),
            Some(_) => {
                Err(format!("field {name} is ambiguous: columns differ from it only in case"))
            }
        };

        let mut pairs = Pairs { fields: vec![None; columns.len()], unplaced: Vec::new() };
        for (position, field) in fields.iter().enumerate() {
            let (mut name, mut index) = (field.name().clone(), find(field.name())?);
            let unfit = index.map(|index| &columns[index]);
            let unfit =
                unfit.filter(|column| self.new_column && !can_hold(&column.field_type, field));
            if let Some(column) = unfit {
                name = format!("{}_{}", column.name, type_name(field));
                if field_keys.contains(&self.key(&name)) {
                    return Err(format!(
                        "field {} needs the column {name}, which another field has",
                        field.name()
                    ));
                }
                index = find(&name)?;
            }
            match index {
                Some(index) if pairs.fields[index].is_none() => {
                    pairs.fields[index] = Some(position)
                }
                Some(_) => return Err(format!("two fields need the column {name}")),
                None => {
                    pairs.unplaced.push(Unplaced { position, name, is_diverted: unfit.is_some() })
                }
            }
        }
        Ok(pairs)
    }

    /// Fails if two fields would go to one column.
    pub(super) fn distinct_keys(self, fields: &Fields) -> Result<HashSet<String>, String> {
        let mut keys = HashSet::new();
        match fields.iter().find(|field| !keys.insert(self.key(field.name()))) {
            None => Ok(keys),
            Some(field) => Err(format!(
                "field {} is ambiguous: another differs from it at most in case",
                field.name()
            )),
        }
    }

    fn key(self, name: &str) -> String {
        if self.ignore_case { name.to_lowercase() } else { name.to_owned() }
    }
}

/// Whether the column can take the field, widened if need be. A struct's members are judged apart.
fn can_hold(column: &Type, field: &Field) -> bool {
    match (column, field.data_type()) {
        (Type::Struct(_), DataType::Struct(_)) => true,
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

/// A field's type as the end of a column's name.
fn type_name(field: &Field) -> String {
    match field.data_type() {
        DataType::List(item) => format!("list_{}", type_name(item)),
        DataType::Map(entry, _) => {
            format!(
                "map_{}",
                map_members(entry).map(|(_, value)| type_name(value)).unwrap_or_default()
            )
        }
        DataType::Decimal128(_, scale) => format!("decimal_{scale}"),
        DataType::FixedSizeBinary(size) if !super::is_uuid(field) => format!("fixed_{size}"),
        other => match other {
            DataType::Boolean => "boolean",
            DataType::Int32 => "int",
            DataType::Int64 => "long",
            DataType::Float32 => "float",
            DataType::Float64 => "double",
            DataType::Utf8 => "string",
            DataType::FixedSizeBinary(_) => "uuid",
            DataType::Date32 => "date",
            DataType::Time32(_) | DataType::Time64(_) => "time",
            DataType::Timestamp(_, None) => "timestamp",
            DataType::Timestamp(_, Some(_)) => "timestamptz",
            DataType::Struct(_) => "struct",
            _ => "binary",
        }
        .to_owned(),
    }
}
