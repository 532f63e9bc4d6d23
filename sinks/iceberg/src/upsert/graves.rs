//! The versions of deleted keys, which no row of the table holds any more.
//!
//! Each commit that deletes such keys writes a file of them, which names the file before it. The
//! snapshot's summary and a table property name the newest. A file is a line of JSON, and then 16
//! bytes of key and 8 of version for each key.

use std::collections::HashSet;

use chrono::Utc;
use frazil_iceberg_table::{Error, Result, RowKey, Table};
use serde::{Deserialize, Serialize};

use super::View;
use crate::checkpoint::property_key;
use crate::notes::Notes;
use crate::stored::parse_versioned;

pub(crate) const KEY: &str = "frazil.deleted-keys";
pub(crate) const ENDING: &str = ".deleted-keys";
const VERSION: u32 = 1;

/// What a snapshot says of deleted keys.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Graves {
    v: u32,
    /// The columns of the key and the version. What was stored for others means nothing.
    columns: String,
    pub newest: Option<Link>,
    /// The version of the last truncate. All keys were deleted at that version.
    pub truncated: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Link {
    file: String,
    pub time_ms: i64,
}

#[derive(Serialize, Deserialize)]
struct Header {
    v: u32,
    previous: Option<Link>,
    /// The keys that follow.
    count: usize,
}

/// What a snapshot stores that deletes no key. Each says it again, since the table's property would
/// be too new after a rollback. One that empties the table lets no old version bar a new row.
pub(crate) fn carried(table: &Table, branch: &str, is_emptied: bool) -> Notes {
    let none = Graves { v: VERSION, columns: String::new(), newest: None, truncated: None };
    let mut notes = none.notes(branch);
    let stored = table.inherited(branch, KEY, &property_key(KEY, branch)).filter(|_| !is_emptied);
    stored.into_iter().for_each(|text| notes.set(KEY, branch, text.to_owned()));
    notes
}

impl Graves {
    pub(super) fn of(view: &View) -> Result<Self> {
        let branch = &view.config.branch;
        let stored = || view.table.inherited(branch, KEY, &property_key(KEY, branch));
        let parse =
            |text| parse_versioned(text, VERSION).map_err(|e| Error::invalid(e.context(KEY)));
        let stored: Option<Self> =
            view.key.version.as_ref().and_then(|_| stored()).map(parse).transpose()?;
        let none = Self::none(view);
        Ok(stored.filter(|stored| stored.columns == none.columns).unwrap_or(none))
    }

    pub(super) fn none(view: &View) -> Self {
        Self { v: VERSION, columns: view.key.signature(), newest: None, truncated: None }
    }

    /// Writes the next file.
    pub(super) fn add(&mut self, view: &View, keys: &[(RowKey, i64)]) -> Result<()> {
        let previous = self.newest.take().filter(|link| !link.has_expired(view));
        let bytes = encode(&Header { v: VERSION, previous, count: keys.len() }, keys);
        let file = view.table.new_metadata_file("", ENDING)?;
        view.table.storage.write_now(&file, &bytes)?;
        self.newest = Some(Link { file, time_ms: Utc::now().timestamp_millis() });
        Ok(())
    }

    pub(super) fn notes(&self, branch: &str) -> Notes {
        let text = serde_json::to_string(self);
        let mut notes = Notes::default();
        notes.set(KEY, branch, text.expect("a plain struct serializes"));
        notes
    }

    /// The files that have come after `known`, or none if that is no longer part of the chain.
    pub(super) fn since(&self, view: &View, known: Option<&Link>) -> Result<Option<Vec<Link>>> {
        let mut links = Vec::new();
        let mut visited = HashSet::new();
        let mut next = self.newest.clone();
        while let Some(link) = next.take_if(|link| Some(&*link) != known && !link.has_expired(view))
        {
            // Only a damaged chain comes round again.
            next = link.read(view)?.0.filter(|previous| visited.insert(previous.file.clone()));
            links.push(link);
        }
        let is_joined =
            known.is_none_or(|known| next.as_ref() == Some(known) || known.has_expired(view));
        Ok(is_joined.then_some(links))
    }
}

/// A file's link to the one before it, and its keys with their versions.
type Content = (Option<Link>, Vec<(RowKey, i64)>);

impl Link {
    pub(super) fn read(&self, view: &View) -> Result<Content> {
        let Some(bytes) = view.table.storage.read_now(&self.file)? else {
            let table = &view.config.name;
            tracing::warn!(%table, "forgetting deleted keys, since {} is gone", self.file);
            return Ok(Content::default());
        };
        let (header, keys) = decode(&bytes).map_err(|e| Error::invalid(e.context(&self.file)))?;
        Ok((header.previous, keys))
    }

    fn has_expired(&self, view: &View) -> bool {
        self.time_ms < forgotten_before_ms(view)
    }
}

/// Keys that were deleted before this time are forgotten.
pub(super) fn forgotten_before_ms(view: &View) -> i64 {
    Utc::now().timestamp_millis() - view.keyed.deleted_key_retention.as_millis() as i64
}

fn encode(header: &Header, keys: &[(RowKey, i64)]) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(header).expect("a plain struct serializes");
    bytes.push(b'\n');
    for (key, version) in keys {
        bytes.extend(key.to_bytes().into_iter().chain(version.to_le_bytes()));
    }
    bytes
}

fn decode(bytes: &[u8]) -> frazil_api::Result<(Header, Vec<(RowKey, i64)>)> {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    let header = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let header: Header = parse_versioned(&header, VERSION)?;
    let (entries, rest) = parts.next().unwrap_or_default().as_chunks::<24>();
    if entries.len() != header.count || !rest.is_empty() {
        return Err(frazil_api::Error::fatal(format!(
            "damaged, and must be restored: its length is not that of the {} deleted keys that \
             it counts",
            header.count
        )));
    }
    let keys = entries.iter().filter_map(|entry| {
        Some((RowKey::from_bytes(*entry.first_chunk()?), i64::from_le_bytes(*entry.last_chunk()?)))
    });
    Ok((header, keys.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let pointer = r#"{"v":1,"columns":"1:long by 2:long","newest":{"file":"/t/a.deleted-keys","time-ms":5},"truncated":9}"#;
        let graves: Graves = parse_versioned(pointer, VERSION).unwrap();
        assert_eq!(graves.notes("b").properties["frazil.deleted-keys@b"], pointer);

        let mut file = br#"{"v":1,"previous":{"file":"/t/a","time-ms":5},"count":1}"#.to_vec();
        file.push(b'\n');
        file.extend([2_u64, 1, 10].map(u64::to_le_bytes).concat());
        let (header, keys) = decode(&file).unwrap();
        assert_eq!((&keys[..], encode(&header, &keys)), (&[(RowKey(1, 2), 10)][..], file));
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused() {
        let header = Header { v: VERSION, previous: None, count: 2 };
        let file = encode(&header, &[(RowKey(1, 2), 10), (RowKey(3, 4), 11)]);
        for length in 0..file.len() {
            let error = decode(&file[..length]).err().unwrap().to_string();
            assert!(error.contains("damaged, and must be restored"), "{length}: {error}");
        }
    }
}
