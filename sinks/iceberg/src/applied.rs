//! What a connector's `partition-by` or `sort-by` was when it was last applied to a table.
//!
//! An option is applied when it differs from this, and so never undoes what someone has altered.

use frazil_api::Result;
use serde::{Deserialize, Serialize};

use crate::outline::Outline;
use crate::stored::parse_versioned;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Applied {
    v: u32,
    by: String,
}

/// The property that says that `by` has been applied.
pub(crate) fn property(option: &str, connector: &str, by: &impl ToString) -> (String, String) {
    let text = serde_json::to_string(&Applied { v: VERSION, by: by.to_string() });
    (format!("{option}{connector}"), text.expect("a flat struct serializes"))
}

/// It is empty if the option has never been applied.
pub(crate) fn last(table: &Outline, option: &str, connector: &str) -> Result<String> {
    let key = format!("{option}{connector}");
    match table.properties.get(&key) {
        Some(text) => Ok(parse_versioned::<Applied>(text, VERSION).map_err(|e| e.context(key))?.by),
        None => Ok(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{PartitionBy, SortBy};
    use crate::stored::{PARTITION_BY, SORT_BY};

    #[test]
    fn version_1_is_written_unchanged() {
        let by = PartitionBy::parse("DAYS(at),bucket(id,8), a.b").unwrap();
        let (key, value) = property(PARTITION_BY, "c", &by);
        assert_eq!(key, "frazil.partition-by.c");
        assert_eq!(value, r#"{"v":1,"by":"day(at), bucket(id, 8), a.b"}"#);
        let (key, value) = property(SORT_BY, "c", &SortBy::parse("a, day(at) DESC").unwrap());
        assert_eq!(key, "frazil.sort-by.c");
        assert_eq!(value, r#"{"v":1,"by":"a asc nulls first, day(at) desc nulls last"}"#);
    }

    #[test]
    fn each_transform_keeps_its_normal_form() {
        let option = "identity(a),YEARS(b),months( c ),Hours(d),truncate(e,4)";
        let (_, value) = property(PARTITION_BY, "c", &PartitionBy::parse(option).unwrap());
        assert_eq!(value, r#"{"v":1,"by":"a, year(b), month(c), hour(d), truncate(e, 4)"}"#);
    }
}
