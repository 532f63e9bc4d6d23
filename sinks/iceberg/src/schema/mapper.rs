//! Walks a table's columns beside a writer's fields, and makes the columns that hold both.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Field, Fields};
use frazil_api::metadata;
use iceberg::spec::{
    FormatVersion, ListType, MapType, NestedField, NestedFieldRef, StructType, Type,
};

use super::Rules;
use super::lineage::{Lineage, Trace, children};
use super::names::aliases;
use super::placing::{Homeless, Pick, Placer, Use};
use super::types::{self, as_union, describe, map_members};

pub(super) type Mapped<T> = Result<T, String>;

/// Where a table's columns find their values in a batch.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Binding {
    /// By the id of each struct member that has values.
    pub picks: HashMap<i32, Pick>,
    /// The fields that have no column.
    pub left_out: Vec<String>,
}

pub(super) struct Mapper<'a> {
    rules: Rules,
    version: FormatVersion,
    lineage: &'a Lineage,
    pub last_id: i32,
    pub identifiers: HashSet<i32>,
    /// The columns that must not be dropped.
    pub pinned: HashSet<i32>,
    pub binding: Binding,
    pub trace: Trace,
}

impl<'a> Mapper<'a> {
    pub(super) fn new(rules: Rules, version: FormatVersion, lineage: &'a Lineage) -> Self {
        Self {
            rules,
            version,
            lineage,
            last_id: 0,
            identifiers: HashSet::new(),
            pinned: HashSet::new(),
            binding: Binding::default(),
            trace: lineage.own.clone().unwrap_or_default(),
        }
    }

    pub(super) fn merge_struct(
        &mut self,
        parent: i32,
        columns: &StructType,
        fields: &Fields,
        path: &str,
    ) -> Mapped<StructType> {
        let Self { rules, version, lineage, .. } = *self;
        let columns = columns.fields();
        let placing = Placer { rules, version, lineage, parent, columns }.place(fields)?;
        let mut merged = Vec::new();
        for (column, usage) in columns.iter().zip(placing.uses) {
            let mut column = NestedField::clone(column);
            let pick = match usage {
                Use::Own(pick, new_name) => {
                    column.name = new_name.unwrap_or(column.name);
                    self.note_names(&column, &fields[pick.position], columns);
                    pick
                }
                Use::Sibling(pick) => pick,
                Use::Unused if self.should_drop(&column) => continue,
                Use::Unused | Use::Bypassed => {
                    self.trace.columns.extend(matches!(usage, Use::Bypassed).then_some(column.id));
                    let has_default = column.write_default.is_some();
                    merged.push(self.loosened(column, !has_default));
                    continue;
                }
            };
            self.bind(column.id, pick, fields);
            let path = format!("{path}{}.", column.name);
            merged.push(self.merge(column, pick.field(fields), &path)?);
        }
        for homeless in placing.homeless {
            merged.extend(self.house(homeless, fields, columns, path)?);
        }
        // A struct cannot be empty, so its last members stay.
        if merged.is_empty() {
            merged.extend(columns.iter().map(|column| self.loosened((**column).clone(), true)));
        }
        Ok(StructType::new(merged))
    }

    fn merge(
        &mut self,
        mut column: NestedField,
        field: &Field,
        path: &str,
    ) -> Mapped<NestedFieldRef> {
        let union = as_union(&column.field_type, field);
        let mut inner = |inner: &NestedField, field| self.merge(inner.clone(), field, path);
        *column.field_type =
            match (&*column.field_type, union.as_ref().unwrap_or(field).data_type()) {
                (Type::List(list), DataType::List(item)) => {
                    ListType::new(inner(&list.element_field, item)?).into()
                }
                (Type::Map(map), DataType::Map(entry, _)) => {
                    let value = inner(&map.value_field, map_members(entry)?.1)?;
                    MapType::new(map.key_field.clone(), value).into()
                }
                (Type::Struct(columns), DataType::Struct(fields)) => {
                    self.merge_struct(column.id, columns, fields, path)?.into()
                }
                (Type::Primitive(current), wanted) => types::widened(current, wanted).into(),
                // The projection will refuse it.
                (other, _) => other.clone(),
            };
        let is_news = |doc: &&String| {
            !self.lineage.is_overruled(column.id) && !self.lineage.has_had_doc(column.id, doc)
        };
        column.doc = field.metadata().get(metadata::DOC).filter(is_news).cloned().or(column.doc);
        Ok(self.loosened(column, field.is_nullable()))
    }

    /// The new column of a field, unless it is to have none.
    fn house(
        &mut self,
        Homeless { pick, name, is_sibling, graves }: Homeless,
        fields: &Fields,
        neighbours: &[NestedFieldRef],
        path: &str,
    ) -> Mapped<Option<NestedFieldRef>> {
        let field = pick.field(fields);
        if is_sibling && !self.rules.evolve {
            return Err(format!(
                "field {path}{} holds {}, which needs the column {name}; add it, or set \
                 iceberg.tables.evolve-schema-enabled=true",
                fields[pick.position].name(),
                describe(field)
            ));
        }
        let is_obsolete = self.rules.drop_unused && self.lineage.is_old() && !is_sibling;
        if !self.rules.evolve || is_obsolete || !graves.is_empty() {
            self.trace.columns.extend(graves);
            self.binding.left_out.push(format!("{path}{name}"));
            return Ok(None);
        }
        let id = self.next_id();
        let column = self.new_column(id, &name, field)?;
        self.bind(id, pick, fields);
        if !is_sibling {
            self.note_names(&column, field, neighbours);
        }
        // The rows that the table has already are null here.
        Ok(Some(self.loosened(column, true)))
    }

    fn bind(&mut self, column: i32, pick: Pick, fields: &Fields) {
        let field = pick.field(fields);
        let type_name =
            pick.branch.map(|_| field.name()).or(field.metadata().get(metadata::BRANCH));
        if let Some(name) = type_name.filter(|name| **name != types::label(field)) {
            self.trace.types.insert(column, name.clone());
        }
        self.binding.picks.insert(column, pick);
        self.trace.columns.insert(column);
    }

    /// Notes the field's other names for its column, except those that mean a neighbour.
    fn note_names(&mut self, column: &NestedField, field: &Field, neighbours: &[NestedFieldRef]) {
        for name in aliases(field).chain([field.name().as_str()]) {
            let is_called_so = |other: &NestedField| self.rules.is_same(&other.name, name);
            if !is_called_so(column)
                && !neighbours.iter().any(|other| other.id != column.id && is_called_so(other))
            {
                self.trace.names.entry(column.id).or_default().insert(name.to_owned());
            }
        }
    }

    fn should_drop(&self, column: &NestedField) -> bool {
        self.rules.drop_unused
            && !self.lineage.is_old()
            && !self.lineage.is_full()
            && self.lineage.is_only_of_older_versions(column.id)
            && !holds_any(column, &self.pinned)
    }

    fn loosened(&self, mut column: NestedField, may_be_null: bool) -> NestedFieldRef {
        column.required &= !may_be_null || holds_any(&column, &self.identifiers);
        column.into()
    }

    pub(super) fn require_identifiers(&self, column: &NestedField) -> NestedFieldRef {
        let mut column = column.clone();
        column.required |= holds_any(&column, &self.identifiers);
        if let Type::Struct(members) = &mut *column.field_type {
            let required = members.fields().iter().map(|member| self.require_identifiers(member));
            *members = StructType::new(required.collect());
        }
        column.into()
    }

    fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    /// Numbers a struct's members before theirs, as catalogs do when they create a table.
    pub(super) fn new_members(&mut self, fields: &Fields) -> Mapped<Vec<NestedFieldRef>> {
        self.rules.check_distinct(fields)?;
        let ids: Vec<i32> = fields.iter().map(|_| self.next_id()).collect();
        let members = fields.iter().zip(ids).enumerate().map(|(position, (field, id))| {
            let column = self.new_column(id, field.name(), field)?;
            self.bind(id, Pick { position, branch: None }, fields);
            self.note_names(&column, field, &[]);
            Ok(column.into())
        });
        members.collect()
    }

    fn new_column(&mut self, id: i32, name: &str, field: &Field) -> Mapped<NestedField> {
        let ty = match field.data_type() {
            DataType::Struct(members) => StructType::new(self.new_members(members)?).into(),
            DataType::List(item) => {
                let id = self.next_id();
                ListType::new(self.new_column(id, "element", item)?.into()).into()
            }
            DataType::Map(entry, _) => {
                let (key, value) = map_members(entry)?;
                let ids = [self.next_id(), self.next_id()];
                let key = NestedField { required: true, ..self.new_column(ids[0], "key", key)? };
                MapType::new(key.into(), self.new_column(ids[1], "value", value)?.into()).into()
            }
            _ => Type::Primitive(types::primitive(field, self.version)?),
        };
        let is_required = !field.is_nullable() && !self.rules.force_optional;
        let doc = field.metadata().get(metadata::DOC).cloned();
        Ok(NestedField { doc, ..NestedField::new(id, name, ty, is_required) })
    }
}

fn holds_any(column: &NestedField, ids: &HashSet<i32>) -> bool {
    ids.contains(&column.id) || children(&column.field_type).iter().any(|c| holds_any(c, ids))
}
