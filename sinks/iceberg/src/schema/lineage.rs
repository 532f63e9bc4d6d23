//! What a table remembers of its columns' past, as one writer schema needs to know it.
//!
//! Old and new producers run side by side and are first seen in any order, so the current schema is
//! not enough to tell a new field from one that was renamed or dropped. Each writer schema
//! therefore leaves a [`Trace`] in a table property of its own, which no other commit overwrites.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use frazil_api::{Result, metadata};
use iceberg::spec::{MappedField, NameMapping, NestedFieldRef, Type};
use serde::{Deserialize, Serialize};

use crate::outline::Outline;
use crate::stored::{NAME_MAPPING, WRITER_PREFIX, parse_versioned};

/// The id that stands for the parent of top-level columns.
pub(super) const ROOT: i32 = 0;

const VERSION: u32 = 1;
/// Beyond this many, only writers that change the schema are recorded, and none drops a column.
const MAX_TRACES: usize = 1000;

/// What one writer schema has written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Trace {
    /// The columns of its fields, dropped ones included.
    pub columns: BTreeSet<i32>,
    /// By column, the other names that it knows the column by.
    pub names: BTreeMap<i32, BTreeSet<String>>,
    /// By column, the name of the type that it writes there, unless the column's type tells it.
    pub types: BTreeMap<i32, String>,
}

#[derive(Serialize, Deserialize)]
struct StoredTrace {
    v: u32,
    /// Ranges, such as `1-5,8`.
    columns: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<i32, BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    types: BTreeMap<i32, String>,
}

/// How another writer schema stands to ours.
#[derive(Clone, Copy, PartialEq)]
enum Kin {
    Older(u64),
    Newer,
    /// It is of another record type, or one of the two has no number.
    Unrelated,
}

#[derive(Default)]
pub(super) struct Lineage {
    /// The property of our trace. A batch that does not name its schema leaves none.
    pub key: Option<String>,
    pub own: Option<Trace>,
    others: Vec<(Kin, Trace)>,
    /// By column, each name that it has had or been given, the latest last.
    names: HashMap<i32, Vec<String>>,
    docs: HashMap<i32, BTreeSet<String>>,
    /// By parent, the columns that are gone.
    dropped: HashMap<i32, BTreeSet<i32>>,
}

impl Lineage {
    /// The lineage of a table that does not exist yet.
    pub(super) fn blank(writer: &arrow_schema::Schema) -> Self {
        let key = identity(writer).map(|(record, id)| format!("{WRITER_PREFIX}{record}.{id}"));
        Self { key, ..Self::default() }
    }

    pub(super) fn new(table: &Outline, writer: &arrow_schema::Schema) -> Result<Self> {
        let mut lineage = Self::blank(writer);
        let mapping = table.properties.get(NAME_MAPPING);
        if let Some(Ok(mapping)) = mapping.map(|text| serde_json::from_str::<NameMapping>(text)) {
            mapping.fields().iter().for_each(|field| lineage.learn_mapping(field));
        }
        for (key, text) in &table.properties {
            let Some(name) = key.strip_prefix(WRITER_PREFIX) else { continue };
            let trace = Trace::parse(text, table.last_column_id).map_err(|e| e.context(key))?;
            for (&id, names) in &trace.names {
                names.iter().for_each(|name| lineage.learn_name(id, name));
            }
            if lineage.key.as_ref() == Some(key) {
                lineage.own = Some(trace);
            } else {
                let kin = identity(writer).and_then(|ours| kinship(ours, name.rsplit_once('.')?));
                lineage.others.push((kin.unwrap_or(Kin::Unrelated), trace));
            }
        }
        for schema in &table.schemas {
            lineage.learn_columns(ROOT, schema.as_struct().fields(), table);
        }
        Ok(lineage)
    }

    /// Whether a newer version of the same record type has written the table.
    pub(super) fn is_old(&self) -> bool {
        self.others.iter().any(|(kin, _)| *kin == Kin::Newer)
    }

    /// Whether a newer version has written the column, and so has the say about its name and doc.
    pub(super) fn is_overruled(&self, column: i32) -> bool {
        self.others.iter().any(|(kin, trace)| *kin == Kin::Newer && trace.columns.contains(&column))
    }

    /// Whether a writer that changes nothing may go unrecorded.
    pub(super) fn is_full(&self) -> bool {
        self.others.len() >= MAX_TRACES
    }

    pub(super) fn names(&self, column: i32) -> &[String] {
        self.names.get(&column).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has_had_doc(&self, column: i32, doc: &str) -> bool {
        self.docs.get(&column).is_some_and(|docs| docs.contains(doc))
    }

    pub(super) fn dropped_from(&self, parent: i32) -> impl Iterator<Item = i32> {
        self.dropped.get(&parent).into_iter().flatten().copied()
    }

    /// Whether some writer has put a type of this name into the column.
    pub(super) fn has_held(&self, column: i32, type_name: &str) -> bool {
        let mut traces = self.own.iter().chain(self.others.iter().map(|(_, trace)| trace));
        traces.any(|trace| trace.types.get(&column).is_some_and(|name| name == type_name))
    }

    pub(super) fn has_written(&self, column: i32) -> bool {
        self.own.as_ref().is_some_and(|own| own.columns.contains(&column))
    }

    /// Whether our field `name` is the one that was renamed to `column` through an alias, although
    /// `namesake` has the name now.
    pub(super) fn predates_reuse(&self, name: &str, column: i32, namesake: i32) -> bool {
        let is_proven = self.has_written(column) && !self.has_written(namesake);
        self.others.iter().any(|(kin, trace)| {
            (is_proven || *kin == Kin::Newer)
                && trace.names.get(&column).is_some_and(|names| names.contains(name))
        })
    }

    /// Whether our field of a dropped column's name is that column's field, and not a new one.
    pub(super) fn continues(&self, dropped: i32) -> bool {
        let older = self.others.iter().filter_map(|(kin, trace)| match kin {
            Kin::Older(number) => Some((number, trace)),
            _ => None,
        });
        let previous = older.max_by_key(|(number, _)| **number);
        self.is_old()
            || self.has_written(dropped)
            || previous.is_some_and(|(_, trace)| trace.columns.contains(&dropped))
    }

    /// Whether earlier versions of our record type have written the column, and nobody else has.
    pub(super) fn is_only_of_older_versions(&self, column: i32) -> bool {
        let mut users = self.others.iter().filter(|(_, trace)| trace.columns.contains(&column));
        users.clone().next().is_some() && users.all(|(kin, _)| matches!(kin, Kin::Older(_)))
    }

    fn learn_name(&mut self, column: i32, name: &str) {
        let names = self.names.entry(column).or_default();
        if names.last().is_none_or(|last| last != name) {
            names.retain(|known| known != name);
            names.push(name.to_owned());
        }
    }

    fn learn_mapping(&mut self, field: &MappedField) {
        if let Some(id) = field.field_id() {
            field.names().iter().for_each(|name| self.learn_name(id, name));
        }
        field.fields().iter().for_each(|member| self.learn_mapping(member));
    }

    fn learn_columns(&mut self, parent: i32, columns: &[NestedFieldRef], table: &Outline) {
        for column in columns {
            self.learn_name(column.id, &column.name);
            if let Some(doc) = column.doc.as_ref().filter(|doc| !self.has_had_doc(column.id, doc)) {
                self.docs.entry(column.id).or_default().insert(doc.clone());
            }
            if table.schema.field_by_id(column.id).is_none() {
                self.dropped.entry(parent).or_default().insert(column.id);
            }
            self.learn_columns(column.id, children(&column.field_type), table);
        }
    }
}

/// The columns inside a type that can change. A map's key cannot.
pub(super) fn children(ty: &Type) -> &[NestedFieldRef] {
    match ty {
        Type::Struct(members) => members.fields(),
        Type::List(list) => std::slice::from_ref(&list.element_field),
        Type::Map(map) => std::slice::from_ref(&map.value_field),
        _ => &[],
    }
}

/// The record type's short name, since producers move namespaces freely, and the schema's id.
fn identity(writer: &arrow_schema::Schema) -> Option<(&str, &str)> {
    let record = writer.metadata().get(metadata::RECORD).map_or("", String::as_str);
    let record = record.rsplit('.').next().unwrap_or_default();
    Some((&record[..record.floor_char_boundary(200)], writer.metadata().get(metadata::SCHEMA_ID)?))
}

fn kinship(ours: (&str, &str), theirs: (&str, &str)) -> Option<Kin> {
    let our_number = ours.1.parse::<u64>().ok()?;
    let number = theirs.1.parse().ok()?;
    (ours.0 == theirs.0).then_some(if number > our_number {
        Kin::Newer
    } else {
        Kin::Older(number)
    })
}

impl Trace {
    fn parse(text: &str, last_column_id: i32) -> Result<Self> {
        let StoredTrace { columns, names, types, .. } = parse_versioned(text, VERSION)?;
        let ranges = columns.split(',').filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last_column_id.min(last.parse().ok()?))
        });
        Ok(Self { columns: ranges.flatten().collect(), names, types })
    }

    pub(super) fn to_json(&self) -> String {
        let ids: Vec<i32> = self.columns.iter().copied().collect();
        let ranges = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let columns = ranges.collect::<Vec<_>>().join(",");
        let stored = StoredTrace {
            v: VERSION,
            columns,
            names: self.names.clone(),
            types: self.types.clone(),
        };
        serde_json::to_string(&stored).expect("maps with simple keys serialize")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let sample = r#"{"v":1,"columns":"1-3,8","names":{"2":["a","b"]},"types":{"3":"Card"}}"#;
        let trace = Trace::parse(sample, 9).unwrap();
        assert_eq!(trace.columns, [1, 2, 3, 8].into());
        assert_eq!(trace.to_json(), sample);
        assert!(Trace::parse(r#"{"v":2}"#, 9).unwrap_err().to_string().contains("upgrade"));
    }
}
