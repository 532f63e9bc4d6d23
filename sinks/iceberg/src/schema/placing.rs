//! Where each field of one record goes: into its column, a sibling, a new column, or nowhere.

use std::collections::HashSet;

use arrow_schema::{Field, Fields};
use iceberg::spec::{FormatVersion, NestedFieldRef};

use super::Rules;
use super::lineage::Lineage;
use super::names::Names;
use super::types::{can_hold, has_outgrown_items, label, outgrown, struct_members};

/// The place of a column's values within the record around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pick {
    pub position: usize,
    /// Set if the column holds only this branch of a union.
    pub branch: Option<usize>,
}

impl Pick {
    pub(super) fn field(self, fields: &Fields) -> &Field {
        let field = &fields[self.position];
        self.branch.zip(struct_members(field)).map_or(field, |(at, branches)| &branches[at])
    }
}

/// What becomes of one existing column.
#[derive(Clone, Default)]
pub(super) enum Use {
    #[default]
    Unused,
    /// Its field has another type now, and goes to a sibling.
    Bypassed,
    /// It holds its own field, and takes this name if it has been renamed.
    Own(Pick, Option<String>),
    Sibling(Pick),
}

/// A field, or a branch of one, that no column holds yet.
pub(super) struct Homeless {
    pub pick: Pick,
    /// The name that its column would have.
    pub name: String,
    pub is_sibling: bool,
    /// The dropped columns that it used to go to.
    pub graves: Vec<i32>,
}

pub(super) struct Placing {
    /// One for each column.
    pub uses: Vec<Use>,
    pub homeless: Vec<Homeless>,
}

pub(super) struct Placer<'a> {
    pub rules: Rules,
    pub version: FormatVersion,
    pub lineage: &'a Lineage,
    /// The id of the struct.
    pub parent: i32,
    pub columns: &'a [NestedFieldRef],
}

impl Placer<'_> {
    pub(super) fn place(&self, fields: &Fields) -> Result<Placing, String> {
        let names = Names::new(self.rules, self.lineage, self.columns);
        let mut placing =
            Placing { uses: vec![Use::Unused; self.columns.len()], homeless: Vec::new() };
        let mut siblings = Vec::new();
        for (position, index) in names.assign(fields)?.into_iter().enumerate() {
            let field = &fields[position];
            let whole = Pick { position, branch: None };
            let Some(index) = index.filter(|&index| !self.is_usurped(field, index)) else {
                placing.homeless.push(self.homeless(whole, field.name().clone(), false));
                continue;
            };
            let ty = &*self.columns[index].field_type;
            let new_name = names.is_rename(field, index).then(|| field.name().clone());
            let has_held = |branch: &str| self.lineage.has_held(self.columns[index].id, branch);
            let union = outgrown(ty, field, self.version, has_held);
            placing.uses[index] = if let Some((all, heir)) = union {
                let others = all.iter().enumerate().filter(|(at, _)| Some(*at) != heir);
                siblings.extend(others.map(|(at, branch)| {
                    (Pick { position, branch: Some(at) }, index, branch.name().clone())
                }));
                heir.map_or(Use::Bypassed, |_| Use::Own(Pick { position, branch: heir }, new_name))
            } else if has_outgrown_items(ty, field)
                || (self.rules.new_column && !can_hold(ty, field))
            {
                siblings.push((whole, index, label(field)));
                Use::Bypassed
            } else {
                Use::Own(whole, new_name)
            };
        }
        for (pick, index, suffix) in siblings {
            self.place_sibling(&names, &mut placing, pick, index, &suffix)?;
        }
        self.check_names(&mut placing)?;
        Ok(placing)
    }

    /// Whether the field's column was dropped, and one that cannot hold it has its name now.
    fn is_usurped(&self, field: &Field, index: usize) -> bool {
        !can_hold(&self.columns[index].field_type, field)
            && self.graves(field.name()).any(|dropped| self.lineage.has_written(dropped))
    }

    fn graves(&self, name: &str) -> impl Iterator<Item = i32> {
        self.lineage.dropped_from(self.parent).filter(move |&dropped| {
            self.lineage.names(dropped).iter().any(|former| self.rules.is_same(former, name))
        })
    }

    fn homeless(&self, pick: Pick, name: String, is_sibling: bool) -> Homeless {
        let graves =
            self.graves(&name).filter(|&dropped| self.lineage.continues(dropped)).collect();
        Homeless { pick, name, is_sibling, graves }
    }

    fn place_sibling(
        &self,
        names: &Names<'_>,
        placing: &mut Placing,
        pick: Pick,
        of: usize,
        suffix: &str,
    ) -> Result<(), String> {
        let column = &self.columns[of];
        // A sibling keeps its name when its column is renamed.
        for stem in std::iter::once(&column.name).chain(self.lineage.names(column.id)) {
            let name = format!("{stem}_{suffix}");
            let Some(index) = names.find(&name)? else { continue };
            if !matches!(placing.uses[index], Use::Unused) {
                return Err(taken(&name));
            }
            placing.uses[index] = Use::Sibling(pick);
            return Ok(());
        }
        let stem = self.final_name(placing, of);
        let homeless = self.homeless(pick, format!("{stem}_{suffix}"), true);
        placing.homeless.push(homeless);
        Ok(())
    }

    /// Gives up renames to a name that stays taken, and fails if a new column's name does.
    fn check_names(&self, placing: &mut Placing) -> Result<(), String> {
        loop {
            let is_renamed = |index: &usize| matches!(placing.uses[*index], Use::Own(_, Some(_)));
            let key = |index: usize| self.rules.key(self.final_name(placing, index));
            let (renamed, kept): (Vec<_>, Vec<_>) = (0..self.columns.len()).partition(is_renamed);
            let mut names: HashSet<String> = kept.into_iter().map(key).collect();
            let Some(blocked) = renamed.into_iter().find(|&index| !names.insert(key(index))) else {
                let mut new = placing.homeless.iter().filter(|field| field.graves.is_empty());
                return match new.find(|field| !names.insert(self.rules.key(&field.name))) {
                    Some(field) => Err(taken(&field.name)),
                    None => Ok(()),
                };
            };
            if let Use::Own(_, new_name) = &mut placing.uses[blocked] {
                *new_name = None;
            }
        }
    }

    fn final_name<'a>(&'a self, placing: &'a Placing, index: usize) -> &'a str {
        match &placing.uses[index] {
            Use::Own(_, Some(name)) => name,
            _ => &self.columns[index].name,
        }
    }
}

fn taken(name: &str) -> String {
    format!("two fields need the column {name}; rename one of them")
}
