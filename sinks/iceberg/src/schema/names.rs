//! Which field of a record means which column, going by names, aliases and former names.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow_schema::{Field, Fields};
use frazil_api::metadata;
use iceberg::spec::NestedFieldRef;

use super::Rules;
use super::lineage::Lineage;

/// Why a field may mean a column, the strongest reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// The field has no column, and an alias names this one, which can be renamed.
    Rename,
    Name,
    FormerName,
    /// Another field of the record has this field's name as an alias, so it is likely a new one.
    ReusedFormerName,
    /// The column was renamed from the field's name, and a later column has taken that name.
    NameBeforeReuse,
    /// That later column.
    ReusedName,
    Alias,
}

/// A column, and the number of names that it has had since the one in question.
type Aged = (usize, usize);

/// The columns of one struct, by their names.
pub(super) struct Names<'a> {
    rules: Rules,
    lineage: &'a Lineage,
    columns: &'a [NestedFieldRef],
    current: HashMap<String, Vec<usize>>,
    former: HashMap<String, Vec<Aged>>,
}

impl<'a> Names<'a> {
    pub(super) fn new(rules: Rules, lineage: &'a Lineage, columns: &'a [NestedFieldRef]) -> Self {
        let (mut current, mut former) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, column) in columns.iter().enumerate() {
            current.entry(rules.key(&column.name)).or_default().push(index);
            let names = lineage.names(column.id).iter().rev().enumerate();
            for (age, name) in names.filter(|(_, name)| !rules.is_same(name, &column.name)) {
                former.entry(rules.key(name)).or_default().push((index, age));
            }
        }
        Self { rules, lineage, columns, current, former }
    }

    /// The column that has this name now.
    pub(super) fn find(&self, name: &str) -> Result<Option<usize>, String> {
        match self.current.get(&self.rules.key(name)).map(Vec::as_slice) {
            None => Ok(None),
            Some(&[index]) => Ok(Some(index)),
            Some(_) => {
                Err(format!("field {name} is ambiguous: columns differ from it only in case"))
            }
        }
    }

    /// For each field, its column. No column is given twice.
    pub(super) fn assign(&self, fields: &Fields) -> Result<Vec<Option<usize>>, String> {
        self.rules.check_distinct(fields)?;
        let aliased: HashSet<String> =
            fields.iter().flat_map(|field| aliases(field)).map(|a| self.rules.key(a)).collect();
        let mut claims = Vec::new();
        for (position, field) in fields.iter().enumerate() {
            let is_aliased = aliased.contains(&self.rules.key(field.name()));
            let own = self.claims(field, is_aliased)?.into_iter();
            claims.extend(own.map(|(reason, (index, age))| (reason, age, position, index)));
        }
        claims.sort_unstable();
        let mut assigned = vec![None; fields.len()];
        let mut taken = HashSet::new();
        for (_, _, position, index) in claims {
            if assigned[position].is_none() && taken.insert(index) {
                assigned[position] = Some(index);
            }
        }
        Ok(assigned)
    }

    /// Whether the column that the field was assigned should take the field's name.
    pub(super) fn is_rename(&self, field: &Field, index: usize) -> bool {
        let name = &self.columns[index].name;
        let was_its_name = self.formerly(field.name()).any(|(column, _)| column == index);
        self.may_rename(index)
            && !self.rules.is_same(field.name(), name)
            && (!was_its_name || aliases(field).any(|alias| self.rules.is_same(alias, name)))
    }

    /// Only a writer that is new to the table has a say.
    fn may_rename(&self, index: usize) -> bool {
        self.rules.evolve
            && self.lineage.own.is_none()
            && !self.lineage.is_overruled(self.columns[index].id)
    }

    fn formerly(&self, name: &str) -> impl Iterator<Item = Aged> {
        self.former.get(&self.rules.key(name)).into_iter().flatten().copied()
    }

    fn claims(&self, field: &Field, is_aliased: bool) -> Result<Vec<(Reason, Aged)>, String> {
        let name = field.name();
        let mut claims = Vec::new();
        if let Some(namesake) = self.find(name)? {
            let id = |index: usize| self.columns[index].id;
            let renamed = self.formerly(name).filter(|&(index, _)| {
                !is_aliased && self.lineage.predates_reuse(name, id(index), id(namesake))
            });
            claims.extend(renamed.map(|column| (Reason::NameBeforeReuse, column)));
            let reason = if claims.is_empty() { Reason::Name } else { Reason::ReusedName };
            claims.push((reason, (namesake, 0)));
        } else {
            let reason = if is_aliased { Reason::ReusedFormerName } else { Reason::FormerName };
            claims.extend(self.formerly(name).map(|column| (reason, column)));
        }

        let is_homeless = claims.is_empty();
        let mut named = BTreeSet::new();
        for alias in aliases(field) {
            named.extend(self.find(alias)?);
            claims.extend(self.formerly(alias).map(|(index, age)| (Reason::Alias, (index, age))));
        }
        if is_homeless && named.len() > 1 {
            // An alias may also be an old name of one of them, which a later column has taken.
            let by_former: Vec<usize> = claims.iter().map(|(_, (index, _))| *index).collect();
            named.retain(|index| by_former.contains(index));
            if named.len() != 1 {
                return Err(format!(
                    "field {name} is ambiguous: its aliases name several columns; keep only one"
                ));
            }
        }
        claims.extend(named.into_iter().map(|index| match is_homeless && self.may_rename(index) {
            true => (Reason::Rename, (index, 0)),
            false => (Reason::Alias, (index, 0)),
        }));
        Ok(claims)
    }
}

pub(crate) fn aliases(field: &Field) -> impl Iterator<Item = &str> {
    field.metadata().get(metadata::ALIASES).into_iter().flat_map(|aliases| aliases.split(','))
}
