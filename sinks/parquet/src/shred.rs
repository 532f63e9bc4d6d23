//! Takes nested columns apart into leaves, with Parquet's definition and repetition levels.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, Fields};
use parquet::errors::Result;

pub(crate) type Level = u16;

type Visit<'a> = dyn FnMut(&dyn Array, &Slots) -> Result<()> + 'a;

/// What some rows have at one node of the schema: a slot for each value, and for each null or empty
/// list at or above the node.
pub(crate) struct Slots {
    pub rows: usize,
    /// For each slot, how many of its optional and repeated ancestors are there.
    pub definitions: Vec<Level>,
    /// For each slot, which of its lists it continues, or 0 at the start of a row.
    pub repetitions: Vec<Level>,
    /// Where the values are in the node's array.
    pub picks: Vec<u32>,
    /// The definition level of a value.
    depth: Level,
    /// The number of lists above the node.
    lists: Level,
}

/// The type of each leaf.
pub(crate) fn leaves(of: &DataType) -> Vec<&DataType> {
    match of {
        DataType::Struct(fields) => fields.iter().flat_map(|own| leaves(own.data_type())).collect(),
        DataType::List(item) | DataType::Map(item, _) => leaves(item.data_type()),
        leaf => vec![leaf],
    }
}

/// Visits the leaves in the order of the schema.
pub(crate) fn rows(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: Range<usize>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let slots = Slots {
        rows: rows.len(),
        definitions: vec![0; rows.len()],
        repetitions: vec![0; rows.len()],
        picks: (rows.start as u32..rows.end as u32).collect(),
        depth: 0,
        lists: 0,
    };
    members(fields, columns, &slots, visit)
}

fn members(fields: &Fields, arrays: &[ArrayRef], of: &Slots, visit: &mut Visit<'_>) -> Result<()> {
    fields.iter().zip(arrays).try_for_each(|(field, array)| node(field, array, of, visit))
}

fn node(field: &Field, array: &dyn Array, above: &Slots, visit: &mut Visit<'_>) -> Result<()> {
    let optional = field.is_nullable().then(|| above.optional(array.nulls()));
    let slots = optional.as_ref().unwrap_or(above);
    match field.data_type() {
        DataType::Struct(fields) => members(fields, array.as_struct().columns(), slots, visit),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            node(item, list.values(), &slots.repeated(list.offsets()), visit)
        }
        DataType::Map(entry, _) => {
            let map = array.as_map();
            node(entry, map.entries(), &slots.repeated(map.offsets()), visit)
        }
        _ => visit(array, slots),
    }
}

impl Slots {
    /// The slots of a node that can be null. No branch depends on a null, since none could be foreseen.
    fn optional(&self, nulls: Option<&NullBuffer>) -> Self {
        let mut definitions = self.definitions.clone();
        let mut picks = self.picks.clone();
        if let Some(nulls) = nulls {
            let values = definitions.iter_mut().filter(|level| **level == self.depth);
            let mut kept = 0;
            for (level, &pick) in values.zip(&self.picks) {
                let is_valid = nulls.is_valid(pick as usize);
                *level += Level::from(is_valid);
                picks[kept] = pick;
                kept += usize::from(is_valid);
            }
            picks.truncate(kept);
        } else {
            definitions.iter_mut().for_each(|level| *level += Level::from(*level == self.depth));
        }
        let repetitions = self.repetitions.clone();
        Self { definitions, repetitions, picks, depth: self.depth + 1, ..*self }
    }

    /// The slots of the items of a node's lists.
    fn repeated(&self, offsets: &[i32]) -> Self {
        let (depth, lists) = (self.depth + 1, self.lists + 1);
        let items_of =
            |&pick: &u32| offsets[pick as usize] as u32..offsets[pick as usize + 1] as u32;
        let count = self.picks.iter().map(|pick| items_of(pick).len()).sum::<usize>();
        // Most slots continue a list, so only the first of each is set.
        let mut definitions = vec![depth; count + self.definitions.len()];
        let mut repetitions = vec![lists; definitions.len()];
        let mut picks = Vec::with_capacity(count);
        let mut own_lists = self.picks.iter().map(items_of);
        let mut next = 0;
        for (&definition, &repetition) in self.definitions.iter().zip(&self.repetitions) {
            let items = if definition == self.depth { own_lists.next() } else { None };
            let items = items.unwrap_or_default();
            definitions[next] = definition + Level::from(!items.is_empty());
            repetitions[next] = repetition;
            next += items.len().max(1);
            picks.extend(items);
        }
        definitions.truncate(next);
        repetitions.truncate(next);
        Self { rows: self.rows, definitions, repetitions, picks, depth, lists }
    }
}
