//! The `partition-by` option.

use std::fmt;

use frazil_iceberg_table::data::{check_partitioning, safe_name};
use iceberg::spec::{PartitionSpec, Schema, Transform};

use crate::schema::Rules;

/// The fields of a partition spec, by the names of their source columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PartitionBy(pub Vec<(String, Transform)>);

impl PartitionBy {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let terms = split_terms(text).map(|term| {
            parse_term(term).ok_or_else(|| {
                format!(
                    "`{term}` is not one of col, year(col), month(col), day(col), hour(col), \
                     bucket(col, n) and truncate(col, n), with n above 0"
                )
            })
        });
        terms.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn bind(&self, schema: &Schema, rules: Rules) -> Result<PartitionSpec, String> {
        let mut builder = PartitionSpec::builder(schema.clone());
        for (column, transform) in &self.0 {
            let id = rules.column(schema, column)?.id;
            let column = schema.name_by_field_id(id).unwrap_or(column);
            builder = builder
                .add_partition_field(column, field_name(column, *transform), *transform)
                .map_err(|error| format!("{transform} of {column}: {}", error.message()))?;
        }
        let spec = builder.build().map_err(|error| error.message().to_owned())?;
        check_partitioning(&spec, schema).map_err(|error| error.to_string())?;
        Ok(spec)
    }
}

/// The one spelling of an option, which `parse` reads back.
impl fmt::Display for PartitionBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|(column, transform)| term_text(column, *transform));
        f.write_str(&terms.collect::<Vec<_>>().join(", "))
    }
}

/// The name of a partition field, as Iceberg's Java library gives it.
pub(crate) fn field_name(column: &str, transform: Transform) -> String {
    match transform {
        Transform::Identity => column.to_owned(),
        Transform::Bucket(_) => format!("{}_bucket", safe_name(column)),
        Transform::Truncate(_) => format!("{}_trunc", safe_name(column)),
        by_time => format!("{}_{by_time}", safe_name(column)),
    }
}

/// The items of a list, which commas inside parentheses do not split.
pub(super) fn split_terms(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let terms = text.split(move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    terms.map(str::trim).filter(|term| !term.is_empty())
}

pub(super) fn term_text(column: &str, transform: Transform) -> String {
    match transform {
        Transform::Identity => column.to_owned(),
        Transform::Bucket(count) => format!("bucket({column}, {count})"),
        Transform::Truncate(width) => format!("truncate({column}, {width})"),
        by_time => format!("{by_time}({column})"),
    }
}

pub(super) fn parse_term(term: &str) -> Option<(String, Transform)> {
    let Some((function, rest)) = term.split_once('(') else {
        return (!term.contains(')')).then(|| (term.to_owned(), Transform::Identity));
    };
    let arguments: Vec<&str> = rest.strip_suffix(')')?.split(',').map(str::trim).collect();
    let size = |text: &str| text.parse::<i32>().ok().filter(|&n| n > 0).map(i32::unsigned_abs);
    let transform = match (function.trim().to_lowercase().as_str(), &arguments[..]) {
        ("identity", [_]) => Transform::Identity,
        ("year" | "years", [_]) => Transform::Year,
        ("month" | "months", [_]) => Transform::Month,
        ("day" | "days", [_]) => Transform::Day,
        ("hour" | "hours", [_]) => Transform::Hour,
        ("bucket", [_, count]) => Transform::Bucket(size(count)?),
        ("truncate", [_, width]) => Transform::Truncate(size(width)?),
        _ => return None,
    };
    (!arguments[0].is_empty()).then(|| (arguments[0].to_owned(), transform))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_parentheses_do_not_split() {
        let expected =
            [("id", Transform::Bucket(8)), ("a.b", Transform::Day), ("c", Transform::Identity)];
        let expected = PartitionBy(expected.map(|(column, by)| (column.to_owned(), by)).into());
        assert_eq!(PartitionBy::parse(" bucket(id, 8), DAYS( a.b ) ,c,"), Ok(expected));
    }

    #[test]
    fn malformed_terms_are_refused() {
        for text in
            ["bucket(8, id)", "bucket(id, 0)", "day(a", "day()", "week(a)", "a)", "day(a, 1)"]
        {
            assert!(PartitionBy::parse(text).is_err(), "{text}");
        }
    }
}
