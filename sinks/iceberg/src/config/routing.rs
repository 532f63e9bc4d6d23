//! The settings that say which tables a record goes to.

use std::collections::BTreeSet;

use frazil_api::{Refused, Settings};
use iceberg::TableIdent;
use regex::Regex;

use super::keys::{DYNAMIC, NAME_PATTERN, ROUTE_FIELD, ROUTE_REGEX, TABLES, foreign};
use super::names::{derived_name, table_name};
use super::options::{Reach, Values};

pub(crate) enum Routing {
    /// Every record goes to every table.
    Everywhere(Vec<TableIdent>),
    /// A record goes to each table whose regex matches the text.
    Matching(Template, Vec<(TableIdent, Option<Regex>)>),
    /// Each text is a table's name. So the tables are not known in advance.
    Named(Vec<Template>),
}

/// Makes a text from a record.
#[derive(Debug, PartialEq)]
pub(crate) struct Template {
    pub segments: Vec<Segment>,
    pub is_lower_case: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Segment {
    Text(String),
    Topic,
    Record,
    /// A dotted path.
    Field(String),
    Header(String),
}

impl Routing {
    /// Whether a table gets records of some topics only, because its name has the topic in it.
    pub(crate) fn goes_by_topic(&self) -> bool {
        let has_topic = |template: &Template| template.segments.contains(&Segment::Topic);
        matches!(self, Self::Named(all) if !all.is_empty() && all.iter().all(has_topic))
    }

    pub(super) fn read(settings: &Settings) -> Result<Self, Refused> {
        let is_dynamic = settings.boolean(&DYNAMIC);
        let listed = listed(settings);
        let patterns = settings.parse(&NAME_PATTERN, |_| {
            settings.list(&NAME_PATTERN).into_iter().map(Template::parse).collect()
        });
        let regexes =
            Values::without_default(settings, &ROUTE_REGEX, listed.as_deref().ok(), regex);
        let is_dynamic = is_dynamic?;
        let listed = listed?;
        let patterns = patterns?;
        let regexes = regexes?;
        let field = settings.text(&ROUTE_FIELD).map(|path| Template {
            segments: vec![Segment::Field(path.to_owned())],
            is_lower_case: is_dynamic,
        });
        let has_regex = settings.each(&ROUTE_REGEX).any(|(_, text)| !text.is_empty());
        let has_transforms = settings.text(&foreign("transforms")).is_some();
        let refuse_field = |why: &str| Err(settings.refuse(ROUTE_FIELD.name, why));
        match (listed.is_empty(), patterns, is_dynamic, field) {
            (false, None, false, None) if has_regex => refuse_field("must be set for route-regex"),
            (false, None, false, None) => Ok(Self::Everywhere(listed)),
            (false, None, false, Some(_)) if !has_regex => {
                refuse_field("no table would get a record; set iceberg.table.<table>.route-regex")
            }
            (false, None, false, Some(field)) => {
                let regex = |name: &TableIdent| regexes.of(name, Reach::Any).flatten();
                let tables = listed.iter().map(|name| (name.clone(), regex(name)));
                Ok(Self::Matching(field, tables.collect()))
            }
            (true, Some(patterns), _, None) => Ok(Self::Named(patterns)),
            (true, Some(_), _, Some(_)) => {
                refuse_field("remove it, and put {field:…} in the pattern")
            }
            (true, None, true, None) if !has_transforms => {
                refuse_field("must name the table's field")
            }
            (true, None, true, field) => Ok(Self::Named(field.into_iter().collect())),
            _ => Err(settings.refuse(
                TABLES.name,
                format!(
                    "must name a table, as namespace.table, unless {} or {} is set, and not beside \
                     them",
                    NAME_PATTERN.name, DYNAMIC.name
                ),
            )),
        }
    }

    /// The tables, if the config lists them.
    pub(crate) fn listed(&self) -> Option<Vec<TableIdent>> {
        match self {
            Self::Everywhere(tables) => Some(tables.clone()),
            Self::Matching(_, tables) => {
                Some(tables.iter().map(|(name, _)| name.clone()).collect())
            }
            Self::Named(_) => None,
        }
    }

    /// Whether records name their tables.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Named(_))
    }

    /// Whether a connector can have more than one table.
    pub(crate) fn has_several_tables(&self) -> bool {
        self.listed().is_none_or(|tables| tables.len() > 1)
    }
}

fn listed(settings: &Settings) -> Result<Vec<TableIdent>, Refused> {
    let texts: BTreeSet<&str> = settings.list(&TABLES).into_iter().collect();
    let names = texts.into_iter().map(table_name).collect::<Result<_, _>>();
    names.map_err(|why| settings.refuse(TABLES.name, why))
}

fn regex(text: &str) -> Result<Option<Regex>, String> {
    // Alone first, so that a stray parenthesis cannot get out of the group.
    let whole = || Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    (!text.is_empty()).then(whole).transpose().map_err(|error| error.to_string())
}

impl Template {
    fn parse(pattern: &str) -> Result<Self, String> {
        let mut segments = Vec::new();
        let mut rest = pattern;
        while let Some((text, after)) = rest.split_once('{') {
            let (inside, after) =
                after.split_once('}').ok_or_else(|| format!("`{pattern}` lacks a }}"))?;
            let segment =
                match inside.split_once(':').map(|(kind, name)| (kind.trim(), name.trim())) {
                    None if inside.trim() == "topic" => Segment::Topic,
                    None if inside.trim() == "record" => Segment::Record,
                    Some(("field", path)) if !path.is_empty() => Segment::Field(path.to_owned()),
                    Some(("header", name)) if !name.is_empty() => Segment::Header(name.to_owned()),
                    _ => {
                        let known = "{topic}, {record}, {field:a.b} and {header:h}";
                        return Err(format!("{{{inside}}} is not one of {known}"));
                    }
                };
            segments.extend([Segment::Text(text.to_owned()), segment]);
            rest = after;
        }
        segments.push(Segment::Text(rest.to_owned()));
        segments.retain(|segment| *segment != Segment::Text(String::new()));

        let template = Self { segments, is_lower_case: false };
        let filler = if template.dots() > 0 { "x" } else { "x.x" };
        let sample = template.segments.iter().map(|segment| segment.text().unwrap_or(filler));
        derived_name(&sample.collect::<String>())
            .map(|_| template)
            .map_err(|why| format!("`{pattern}` gives names such as this: {why}"))
    }

    /// The dots in its own text. If there are any, no record can add one.
    pub(crate) fn dots(&self) -> usize {
        self.segments.iter().filter_map(Segment::text).map(|text| text.matches('.').count()).sum()
    }
}

impl Segment {
    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_text_and_placeholders() {
        let template = Template::parse("lake.{ topic }_{field:a.b}").unwrap();
        let text = |text: &str| Segment::Text(text.into());
        let expected = [text("lake."), Segment::Topic, text("_"), Segment::Field("a.b".into())];
        assert_eq!((template.dots(), &template.segments[..]), (1, &expected[..]));
    }

    #[test]
    fn a_pattern_that_could_give_no_name_is_refused() {
        for pattern in
            ["lake", "a.{topic", "a.{key}", "a.{field:}", "a/{topic}", "a..{topic}", "a.}"]
        {
            assert!(Template::parse(pattern).is_err(), "{pattern}");
        }
    }
}
