//! Which tables each row of a batch goes to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::Schema;
use frazil_api::{Batch, Error, ErrorKind, Rejects, Result, Route, metadata};

use super::slot::Slots;
use super::template::Texts;
use super::{Picks, forward};
use crate::config::{Routing, Segment, Template, derived_name};
use crate::schema::{is_union, struct_members};

/// The most texts of one template whose tables are remembered, and the longest of them.
const MAX_TEXTS: usize = 50_000;
const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct Routed {
    pub batch: Batch,
    /// By slot.
    pub tables: Vec<(usize, Picks)>,
}

/// The slots that a text leads to, or why it leads nowhere.
type Destinations = Result<Vec<usize>>;

#[derive(Default)]
pub(super) struct Router {
    /// For each template.
    known: Vec<HashMap<Box<str>, Destinations, foldhash::fast::RandomState>>,
    everywhere: Option<Vec<usize>>,
    /// By slot, the rows of the batch at hand, and the slots that have any.
    rows: Vec<Vec<u32>>,
    touched: Vec<usize>,
}

/// A transform may make rows for several tables of one record, and each copy that arrives is for
/// one of them. This leaves out the batches of the others.
pub(super) fn without_strays(batches: &[Batch], slots: &mut Slots) -> Result<Vec<Batch>> {
    let arrival = batches.first().and_then(|batch| batch.origins().arrival());
    let own = arrival.and_then(|arrival| forward::slot_of(arrival, slots).ok());
    let is_stray = |batch: &&Batch| {
        own.is_some() && batch.route().is_some_and(|to| chosen(to, slots).ok() != own)
    };
    let (strays, kept): (Vec<&Batch>, Vec<&Batch>) = batches.iter().partition(is_stray);
    // A record with no row for its table is routed in another way by now, and still goes there.
    let served: HashSet<u32> = match strays.is_empty() {
        true => HashSet::new(),
        false => kept.iter().flat_map(|batch| batch.indexes()).copied().collect(),
    };
    let unserved = strays.into_iter().map(|batch| {
        batch.filter(&batch.indexes().iter().map(|index| Some(!served.contains(index))).collect())
    });
    kept.into_iter().cloned().map(Ok).chain(unserved).collect()
}

impl Router {
    pub(super) fn route(
        &mut self,
        batch: &Batch,
        slots: &mut Slots,
        rejects: &mut dyn Rejects,
    ) -> Result<Vec<Routed>> {
        let tables = slots.tables.clone();
        if let Some(arrival) = batch.origins().arrival().filter(|_| !batch.is_empty()) {
            return arrived(batch, forward::slot_of(arrival, slots), slots, rejects);
        }
        let templates = match (&tables.shared.config.routing, batch.route()) {
            _ if batch.is_empty() => return Ok(Vec::new()),
            (Routing::Named(_), Some(route)) => {
                return whole(batch, chosen(route, slots).map(|slot| vec![slot]), rejects);
            }
            (_, Some(_)) => {
                return Err(Error::fatal(
                    "a transform has chosen a table, but iceberg.tables lists them; set \
                     iceberg.tables.dynamic-enabled=true in its place",
                ));
            }
            (Routing::Everywhere(names), None) => {
                if self.everywhere.is_none() {
                    let found = names.iter().map(|name| slots.find(name.clone(), None));
                    self.everywhere = Some(found.collect::<Result<_>>()?);
                }
                return whole(batch, Ok(self.everywhere.clone().unwrap_or_default()), rejects);
            }
            (Routing::Named(none), None) if none.is_empty() => {
                return whole(
                    batch,
                    Err(Error::record("no transform chose a table for it")),
                    rejects,
                );
            }
            (Routing::Named(templates), None) => templates.as_slice(),
            (Routing::Matching(template, _), None) => std::slice::from_ref(template),
        };
        let batches =
            if names_record(templates) { by_record_type(batch)? } else { vec![batch.clone()] };
        batches.into_iter().map(|batch| self.group(batch, templates, slots, rejects)).collect()
    }

    fn group(
        &mut self,
        batch: Batch,
        templates: &[Template],
        slots: &mut Slots,
        rejects: &mut dyn Rejects,
    ) -> Result<Routed> {
        let Self { known, rows, touched, .. } = self;
        // An error may have cut the last batch short.
        touched.drain(..).for_each(|slot| rows[slot].clear());
        known.resize_with(templates.len(), HashMap::default);
        let rules = slots.tables.shared.config.rules;
        for (template, known) in templates.iter().zip(known) {
            let mut texts = Texts::new(template, &batch, rules);
            for (row, &index) in batch.indexes().iter().enumerate() {
                let text = match texts.of(row) {
                    Ok(text) => text,
                    Err(error) => {
                        rejects.reject(index as usize, error)?;
                        continue;
                    }
                };
                let mut follow = |destinations: &Destinations| {
                    let found = match destinations {
                        Ok(found) => found,
                        Err(error) => return rejects.reject(index as usize, error.clone()),
                    };
                    for &slot in found {
                        rows.resize_with(rows.len().max(slot + 1), Vec::new);
                        touched.extend(rows[slot].is_empty().then_some(slot));
                        rows[slot].push(row as u32);
                    }
                    Ok(())
                };
                if let Some(destinations) = known.get(text) {
                    follow(destinations)?;
                    continue;
                }
                let destinations = resolve(template, text, slots);
                follow(&destinations)?;
                if known.len() < MAX_TEXTS && text.len() <= MAX_TEXT_BYTES {
                    known.insert(text.into(), destinations);
                }
            }
        }
        let tables = touched.drain(..).map(|slot| {
            let mut picks: Vec<u32> = rows[slot].drain(..).collect();
            if templates.len() > 1 {
                picks.sort_unstable();
                picks.dedup();
            }
            (slot, (picks.len() < batch.len()).then_some(picks))
        });
        Ok(Routed { tables: tables.collect(), batch })
    }
}

fn whole(batch: &Batch, to: Destinations, rejects: &mut dyn Rejects) -> Result<Vec<Routed>> {
    match to {
        Ok(slots) => {
            let tables = slots.into_iter().map(|slot| (slot, None)).collect();
            Ok(vec![Routed { batch: batch.clone(), tables }])
        }
        Err(error) => {
            let mut indexes = batch.indexes().iter();
            indexes.try_for_each(|&index| rejects.reject(index as usize, error.clone()))?;
            Ok(Vec::new())
        }
    }
}

/// Gives forwarded records to their table, in the shape that routing gave them at first.
fn arrived(
    batch: &Batch,
    slot: Result<usize>,
    slots: &mut Slots,
    rejects: &mut dyn Rejects,
) -> Result<Vec<Routed>> {
    let slot = match slot {
        Err(error) if error.kind() != ErrorKind::Record => return Err(error),
        slot => slot.map(|slot| vec![slot]),
    };
    let goes_by_record = match (&slots.tables.shared.config.routing, batch.route()) {
        (Routing::Named(templates), None) => names_record(templates),
        (Routing::Matching(template, _), None) => names_record(std::slice::from_ref(template)),
        _ => false,
    };
    let batches = if goes_by_record { by_record_type(batch)? } else { vec![batch.clone()] };
    let routed = batches.iter().map(|batch| whole(batch, slot.clone(), rejects));
    Ok(routed.collect::<Result<Vec<_>>>()?.concat())
}

fn names_record(templates: &[Template]) -> bool {
    templates.iter().any(|template| template.segments.contains(&Segment::Record))
}

/// The slot of a transform's route, or why its records must be rejected.
fn chosen(route: &Route, slots: &mut Slots) -> Result<usize> {
    let is_usable =
        |branch: &str| (1..=255).contains(&branch.len()) && !branch.contains(char::is_control);
    if !route.branch.as_deref().is_none_or(is_usable) {
        return Err(Error::record("a branch must have 1 to 255 bytes and no control characters"));
    }
    slots.find(derived_name(&route.table).map_err(Error::record)?, route.branch.as_deref())
}

fn resolve(template: &Template, text: &str, slots: &mut Slots) -> Destinations {
    let quoted = || format!("{:?}", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
    if let Routing::Matching(_, tables) = &slots.tables.clone().shared.config.routing {
        let matching =
            tables.iter().filter(|(_, regex)| regex.as_ref().is_some_and(|r| r.is_match(text)));
        let found: Vec<usize> =
            matching.map(|(name, _)| slots.find(name.clone(), None)).collect::<Result<_>>()?;
        if found.is_empty() {
            return Err(Error::record(format!(
                "the route value {} matches no route-regex",
                quoted()
            )));
        }
        return Ok(found);
    }
    if template.dots() > 0 && text.matches('.').count() > template.dots() {
        return Err(Error::record(format!(
            "{} is no table name of its pattern: a dot from the record would change the namespace",
            quoted()
        )));
    }
    let name = if template.is_lower_case {
        derived_name(&text.to_lowercase())
    } else {
        derived_name(text)
    };
    Ok(vec![slots.find(name.map_err(Error::record)?, None)?])
}

/// For a schema that is a union of records, one batch for each, as if it had been sent alone.
/// Rows of other branches stay as they are.
fn by_record_type(batch: &Batch) -> Result<Vec<Batch>> {
    let schema = batch.values().schema();
    let is_a_record = schema.metadata().contains_key(metadata::RECORD);
    let Some(value) = schema.fields().first().filter(|_| !is_a_record) else {
        return Ok(vec![batch.clone()]);
    };
    let column = batch.values().column(0);
    let branches: Vec<_> = match struct_members(value).filter(|_| is_union(value)) {
        Some(members) => members.iter().zip(column.as_struct().columns()).collect(),
        None => vec![(value, column)],
    };
    let mut parts = Vec::new();
    let mut is_left = vec![true; batch.len()];
    for (branch, rows) in branches {
        let (Some(name), Some(rows)) =
            (branch.metadata().get(metadata::RECORD), rows.as_struct_opt())
        else {
            continue;
        };
        let mut notes = schema.metadata().clone();
        notes.insert(metadata::RECORD.into(), name.clone());
        // Transforms may have added columns beside the value.
        let fields = rows.fields().iter().chain(&schema.fields()[1..]).cloned();
        let columns = rows.columns().iter().chain(&batch.values().columns()[1..]).cloned();
        let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), notes));
        let is_it: Vec<bool> = (0..batch.len()).map(|row| rows.is_valid(row)).collect();
        is_left.iter_mut().zip(&is_it).for_each(|(left, taken)| *left &= !taken);
        let unwrapped =
            batch.clone().with_values(RecordBatch::try_new(schema, columns.collect())?)?;
        parts.push(unwrapped.filter(&BooleanArray::from(is_it))?);
    }
    parts.push(batch.filter(&BooleanArray::from(is_left))?);
    parts.retain(|part| !part.is_empty());
    Ok(parts)
}
