//! Table names, and the patterns that select them.

use iceberg::TableIdent;

const MAX_NAME_BYTES: usize = 255;

/// A name from the config. It becomes folders and URL segments, so it holds nothing that means
/// something there.
pub(crate) fn table_name(text: &str) -> Result<TableIdent, String> {
    let is_legal = |character: char| !character.is_control() && !"/\\?#%".contains(character);
    parse(text, is_legal).ok_or_else(|| {
        format!("`{text}` must be namespace.table, within 255 bytes and without / \\ ? # %")
    })
}

/// A name from a record, which anyone who can produce may have chosen.
pub(crate) fn derived_name(text: &str) -> Result<TableIdent, String> {
    parse(text, |character| character.is_alphanumeric() || "._-".contains(character)).ok_or_else(
        || {
            format!(
                "{:?} is no table name: it must be namespace.table, within 255 bytes, of letters, \
             digits, `_` and `-`",
                &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
            )
        },
    )
}

fn parse(text: &str, is_legal: impl Fn(char) -> bool) -> Option<TableIdent> {
    let is_legal = text.len() <= MAX_NAME_BYTES
        && text.chars().all(is_legal)
        && !text.split('.').any(str::is_empty);
    is_legal.then(|| TableIdent::from_strs(text.split('.')).ok())?
}

/// Like the Apache sink, this also takes a table's name without its namespace.
pub(super) fn selects(pattern: &str, table: &TableIdent) -> bool {
    let name = table.to_string();
    let mut pieces = pattern.split('*');
    let first = pieces.next().unwrap_or_default();
    let last = pieces.next_back();
    let Some(last) = last else { return pattern == name || pattern == table.name };
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_cannot_leave_the_warehouse() {
        let long = format!("a.{}", "b".repeat(254));
        for name in ["orders", "a..b", "a./etc/x", "../a.b", "a.b?c", "a.b\0", "a.", &long] {
            assert!(table_name(name).is_err() && derived_name(name).is_err(), "{name}");
        }
        assert!(table_name("a.b c").is_ok() && derived_name("a.b c").is_err());
        assert_eq!(derived_name("a.b.größe-1").unwrap().name, "größe-1");
    }
}
