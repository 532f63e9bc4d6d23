//! The `sort-by` option.

use std::fmt;

use iceberg::spec::{NullOrder, Schema, SortDirection, SortField, SortOrder, Transform};

use super::partition_by::{parse_term, split_terms, term_text};

/// The fields of a sort order, by the names of their source columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SortBy(pub Vec<SortTerm>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SortTerm {
    column: String,
    transform: Transform,
    is_descending: bool,
    has_nulls_last: bool,
}

impl SortBy {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let terms = split_terms(text).map(|term| {
            parse_sort_term(term)
                .ok_or_else(|| format!("`{term}` is not col [asc|desc] [nulls first|last]"))
        });
        terms.collect::<Result<_, _>>().map(Self)
    }

    /// The order, which gets the id `id` unless it is no order at all.
    pub(crate) fn bind(
        &self,
        id: i64,
        schema: &Schema,
        column_id: impl Fn(&str) -> Result<i32, String>,
    ) -> Result<SortOrder, String> {
        if self.0.is_empty() {
            return Ok(SortOrder::unsorted_order());
        }
        let mut builder = SortOrder::builder();
        for SortTerm { column, transform, is_descending, has_nulls_last } in &self.0 {
            let source_id = column_id(column)?;
            if schema.accessor_by_field_id(source_id).is_none() {
                return Err(format!(
                    "{column} is not a single value; choose a column outside any list or map"
                ));
            }
            builder.with_sort_field(SortField {
                source_id,
                transform: *transform,
                direction: if *is_descending {
                    SortDirection::Descending
                } else {
                    SortDirection::Ascending
                },
                null_order: if *has_nulls_last { NullOrder::Last } else { NullOrder::First },
            });
        }
        builder.with_order_id(id).build(schema).map_err(|error| error.message().to_owned())
    }
}

/// The one spelling of an option, which `parse` reads back.
impl fmt::Display for SortBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|term| {
            let direction = if term.is_descending { "desc" } else { "asc" };
            let nulls = if term.has_nulls_last { "last" } else { "first" };
            format!("{} {direction} nulls {nulls}", term_text(&term.column, term.transform))
        });
        f.write_str(&terms.collect::<Vec<_>>().join(", "))
    }
}

fn parse_sort_term(term: &str) -> Option<SortTerm> {
    let end = term.find(')').map(|at| at + 1).or_else(|| term.find(char::is_whitespace));
    let (source, words) = term.split_at(end.unwrap_or(term.len()));
    let (column, transform) = parse_term(source)?;
    let words = words.to_lowercase();
    let words: Vec<&str> = words.split_whitespace().collect();
    let (is_descending, rest) = match &words[..] {
        [direction @ ("asc" | "desc"), rest @ ..] => (*direction == "desc", rest),
        rest => (false, rest),
    };
    let has_nulls_last = match rest {
        [] => is_descending,
        ["nulls", place @ ("first" | "last")] => *place == "last",
        _ => return None,
    };
    Some(SortTerm { column, transform, is_descending, has_nulls_last })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_meaning() {
        let parsed = SortBy::parse("a.b,  c\tDESC  Nulls First, bucket(d, 4) nulls last,").unwrap();
        let text = "a.b asc nulls first, c desc nulls first, bucket(d, 4) asc nulls last";
        assert_eq!(
            (parsed.to_string().as_str(), Ok(&parsed)),
            (text, SortBy::parse(text).as_ref())
        );
        for wrong in ["a up", "a nulls", "a nulls first desc", "a b", "week(a)", "day(a desc"] {
            assert!(SortBy::parse(wrong).is_err(), "{wrong}");
        }
    }
}
