//! Connect's paths to nested fields.

use arrow_array::cast::AsArray;
use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::shared::{Column, Payload};

pub(crate) const SYNTAX: Key = Key::new(
    "field.syntax.version",
    Kind::String,
    "With `V1` a name is that of a top-level field. With `V2` dots lead into structs, and a name \
     that has dots of its own stands in backticks.",
)
.or("V1");

/// The names that lead to a field, from the outside in.
#[derive(Clone)]
pub(crate) struct Path {
    /// As the config has it.
    pub(crate) text: String,
    top: String,
    nested: Vec<String>,
}

impl Path {
    /// Whether [`SYNTAX`] asks for paths.
    pub(crate) fn can_nest(settings: &Settings) -> Result<bool, Refused> {
        settings.choice(&SYNTAX, &[("V1", false), ("V2", true)])
    }

    pub(crate) fn parse(text: &str, can_nest: bool) -> Result<Self, String> {
        let names = if can_nest { split(text) } else { Some(vec![text.to_owned()]) };
        match names.as_deref() {
            Some([top, nested @ ..]) => {
                Ok(Self { text: text.to_owned(), top: top.clone(), nested: nested.to_vec() })
            }
            _ => Err(format!("a backtick in {text} is not closed before a dot or the end")),
        }
    }

    /// The field at its end, which is null wherever a struct on the way is. Without a schema it
    /// may have no column.
    pub(crate) fn follow(&self, record: &mut Payload) -> Result<Option<Column>> {
        let Some(mut column) = record.lookup(&self.top)? else { return Ok(None) };
        for name in &self.nested {
            let members = column.values.as_struct_opt();
            if record.is_schemaless()
                && members.is_some_and(|members| members.column_by_name(name).is_none())
            {
                return Ok(None);
            }
            column = column.member(name)?;
        }
        Ok(Some(column))
    }
}

fn split(path: &str) -> Option<Vec<String>> {
    let (mut names, mut left) = (Vec::new(), Some(path));
    while let Some(text) = left {
        let (name, rest) = match (text.strip_prefix('`'), text.split_once('.')) {
            (Some(quoted), _) => unquote(quoted)?,
            (None, Some((name, rest))) => (name.to_owned(), Some(rest)),
            (None, None) => (text.to_owned(), None),
        };
        names.push(name);
        left = rest;
    }
    Some(names)
}

/// The name up to the closing backtick, and what follows its dot. Only a backtick before a dot or
/// at the end closes, and not after a backslash.
fn unquote(mut text: &str) -> Option<(String, Option<&str>)> {
    let mut name = String::new();
    while let Some((part, rest)) = text.split_once("`.") {
        let Some(escaped) = part.strip_suffix('\\') else {
            return Some((name + part, Some(rest)));
        };
        name.extend([escaped, "`."]);
        text = rest;
    }
    let part = text.strip_suffix('`').filter(|part| !part.ends_with('\\'))?;
    Some((name + part, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_separate_names_except_in_backticks() {
        let cases = [
            ("a.b.c", "a|b|c"),
            ("a.`b.c`.d", "a|b.c|d"),
            ("`a.b`", "a.b"),
            ("a`b.c", "a`b|c"),
            ("`a`b`.c", "a`b|c"),
            (r"`a\`.b`.c", "a`.b|c"),
            ("a.", "a|"),
        ];
        for (path, expected) in cases {
            assert_eq!(split(path).unwrap().join("|"), expected);
        }
    }

    #[test]
    fn an_open_backtick_is_a_mistake_only_in_a_path() {
        for text in ["`a.b", "a.`", r"`a\`"] {
            assert!(Path::parse(text, true).is_err(), "{text}");
            assert_eq!(Path::parse(text, false).unwrap().top, text);
        }
    }
}
