//! Applies `sort-by` to a table that exists, once for each change of the option.

use frazil_api::{Error, Result};
use iceberg::{TableRequirement, TableUpdate};

use crate::applied;
use crate::config::SortBy;
use crate::outline::{Change, Outline, Subject};
use crate::schema::Rules;
use crate::stored::SORT_BY;

/// The change that applies `wanted`, unless it is what the connector applied last.
pub(crate) fn change(
    table: &Outline,
    connector: &str,
    wanted: &SortBy,
    rules: Rules,
) -> Result<Option<Change>> {
    let last = applied::last(table, SORT_BY, connector)?;
    if last == wanted.to_string() {
        return Ok(None);
    }
    let next_id =
        table.sort_orders.iter().map(|order| order.order_id + 1).max().unwrap_or(0).max(1);
    let bind = |by: &SortBy| by.bind(next_id, &table.schema, |name| rules.column_id(table, name));
    let sort_order =
        bind(wanted).map_err(|why| Error::fatal(format!("sort-by cannot be applied: {why}")))?;
    let current = &table.sort_order;
    // Removing the option takes back our own order, but not one that someone else has set.
    let is_ours = || {
        SortBy::parse(&last)
            .and_then(|last| bind(&last))
            .is_ok_and(|last| last.fields == current.fields)
    };

    let mut change = table.change(Subject::Properties);
    if sort_order.fields != current.fields && (!sort_order.is_unsorted() || is_ours()) {
        change.subject = Subject::SortOrder;
        let earlier = table.sort_orders.iter().find(|earlier| earlier.fields == sort_order.fields);
        // The id -1 means the order just added, and catalogs do not add one that they have.
        let sort_order_id = earlier.map_or(-1, |earlier| earlier.order_id);
        change
            .updates
            .extend(earlier.is_none().then_some(TableUpdate::AddSortOrder { sort_order }));
        change.updates.push(TableUpdate::SetDefaultSortOrder { sort_order_id });
    }
    let default_sort_order_id = current.order_id;
    change.requirements.push(TableRequirement::DefaultSortOrderIdMatch { default_sort_order_id });
    let (key, value) = applied::property(SORT_BY, connector, wanted);
    change.set_property(key, value);
    Ok(Some(change))
}
