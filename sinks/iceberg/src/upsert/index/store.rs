//! The index's SQLite file.
//!
//! It has no journal and is never synced, since it can be made again. A seal beside it says that
//! its last write was finished by this release, since the machine started. Without that, it starts
//! empty.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use frazil_api::DiskBudget;
use frazil_iceberg_table::deletes::Positions;
use frazil_iceberg_table::{Error, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::bucket::{Entry, Packing, checked, rank};
use crate::upsert::graves::Link;

/// It is part of the seal, so an index in any other format is built anew. So is the release, which
/// keeps a change of format harmless even if this is not raised.
const VERSION: u32 = 1;
const LAYOUT: &str = "
    PRAGMA page_size = 4096; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -4096;
    CREATE TABLE IF NOT EXISTS buckets (highest_rank INTEGER PRIMARY KEY, entries BLOB);
    CREATE TABLE IF NOT EXISTS staged (number INTEGER PRIMARY KEY, entries BLOB);
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, location TEXT, signature INTEGER);
    CREATE TABLE IF NOT EXISTS deleted (id INTEGER PRIMARY KEY, positions BLOB);
    CREATE TABLE IF NOT EXISTS state (one INTEGER PRIMARY KEY, json TEXT);";
/// The most new entries that are joined to a bucket before it is cut again.
const MAX_JOINED: usize = 16_384;

/// Where the kernel names no boot, a seal is good for this process only.
static SEAL: LazyLock<String> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = boot.unwrap_or_else(|_| uuid::Uuid::new_v4().to_string());
    format!("{VERSION} {} {boot}", env!("CARGO_PKG_VERSION"))
});

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// It differs after every write.
    pub generation: u64,
    pub next_file_id: u32,
    /// The newest file of deleted keys that has been taken in.
    pub graves: Option<Link>,
}

/// No other can be opened on the same file until this one is dropped.
pub(super) struct Store {
    db: Connection,
    seal: File,
    path: PathBuf,
    disk: DiskBudget,
    packing: Packing,
    is_broken: Cell<bool>,
    pub state: State,
}

impl Store {
    pub(super) fn open(disk: &DiskBudget, name: &str, packing: Packing) -> Result<Self> {
        let path = disk.cache_folder().join(format!("{name}.index"));
        let failed = |why: &dyn std::fmt::Display| unusable(&path, why);
        let mut text = String::new();
        let mut options = File::options();
        let seal = fs::DirBuilder::new().recursive(true).mode(0o700).create(disk.cache_folder());
        let seal = seal
            .and_then(|()| {
                options.read(true).write(true).create(true).open(path.with_extension("seal"))
            })
            .and_then(|seal| seal.lock().map(|()| seal))
            .map_err(|error| failed(&error))?;
        let is_sealed = (&seal).read_to_string(&mut text).is_ok() && text == *SEAL;
        let (db, state) = match is_sealed.then(|| connect(&path).ok()).flatten() {
            Some(found) => found,
            None => {
                disk.release(size(&path));
                let _ = fs::remove_file(&path);
                connect(&path)
                    .inspect(|_| disk.count(size(&path)))
                    .map_err(|error| failed(&error))?
            }
        };
        Ok(Self { db, seal, path, disk: disk.clone(), packing, is_broken: false.into(), state })
    }

    pub(super) fn bytes(&self) -> u64 {
        size(&self.path)
    }

    /// Whether it has been found damaged, so that it will be empty when it is next opened.
    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    /// Does work that adds about so many entries. If the work fails, what it has done so far stays.
    pub(super) fn write(
        &mut self,
        new_entries: u64,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        // Buckets that have just been cut are half full.
        let room = 2 * new_entries * self.packing.entry_bytes() as u64;
        let before = self.bytes();
        if room > 0 && !self.disk.reserve(room) {
            let why =
                format!("it needs {} MiB more; raise --disk or free space", room.div_ceil(1 << 20));
            return Err(unusable(&self.path, &why));
        }
        let begun = self.checked(self.seal.set_len(0)).and_then(|()| self.run("BEGIN", []));
        let worked = begun.and_then(|()| work(self));
        self.state.generation = rand::random();
        let state = serde_json::to_string(&self.state).expect("a plain struct serializes");
        let ended = self.run("REPLACE INTO state VALUES (1, ?)", [state]);
        let ended = ended.and_then(|()| self.run("COMMIT", []));
        self.disk.count(self.bytes());
        self.disk.release(before + room);
        if !self.is_broken() {
            self.checked(self.seal.write_all_at(SEAL.as_bytes(), 0))?;
        }
        worked.and(ended)
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        self.state.graves = None;
        let tables = ["buckets", "files", "deleted"];
        tables.into_iter().try_for_each(|table| self.run(&format!("DELETE FROM {table}"), []))
    }

    /// The id, location and signature of each data file whose keys it has.
    pub(super) fn files(&self) -> Result<Vec<(u32, String, i64)>> {
        self.checked(self.db.prepare("SELECT * FROM files").and_then(|mut query| {
            query.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()
        }))
    }

    pub(super) fn deleted(&self, file: u32) -> Result<Positions> {
        let query = self.db.prepare_cached("SELECT positions FROM deleted WHERE id = ?");
        let bytes: Vec<u8> =
            self.checked(query.and_then(|mut q| q.query_one([file], |r| r.get(0))))?;
        let positions = checked(&bytes).and_then(|bytes| Positions::deserialize_from(bytes).ok());
        self.checked(positions.ok_or("a checksum does not match"))
    }

    pub(super) fn put_file(
        &self,
        id: u32,
        location: &str,
        signature: i64,
        deleted: &Positions,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        self.checked(deleted.serialize_into(&mut bytes))?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.run("REPLACE INTO files VALUES (?, ?, ?)", params![id, location, signature])?;
        self.run("REPLACE INTO deleted VALUES (?, ?)", params![id, bytes])
    }

    pub(super) fn remove_file(&self, id: u32) -> Result<()> {
        self.run("DELETE FROM files WHERE id = ?", [id])?;
        self.run("DELETE FROM deleted WHERE id = ?", [id])
    }

    /// Reads the bucket that a rank belongs to, and returns the highest rank that does.
    pub(super) fn bucket(&self, rank: i64, entries: &mut Vec<Entry>) -> Result<i64> {
        entries.clear();
        let sql = "SELECT * FROM buckets WHERE highest_rank >= ? ORDER BY highest_rank LIMIT 1";
        let found = self.db.prepare_cached(sql).and_then(|mut query| {
            let unpack = |row: &rusqlite::Row<'_>| {
                Ok(self.packing.unpack(row.get_ref(1)?.as_blob()?, entries).and(row.get(0).ok()))
            };
            query.query_row([rank], unpack).optional()
        });
        let highest = self.checked(found)?.unwrap_or(Some(i64::MAX));
        self.checked(highest.ok_or("a checksum does not match"))
    }

    /// Adds sorted entries. Of the old ones in the buckets that they reach, it keeps those that
    /// `keep` wants, which is also shown the new entry with the same key, if there is one.
    pub(super) fn add(
        &self,
        mut new: &[Entry],
        keep: impl Fn(&Entry, Option<&Entry>) -> bool,
    ) -> Result<()> {
        let mut old = Vec::new();
        let mut joined = Vec::<Entry>::new();
        let mut bytes = Vec::new();
        while let Some(first) = new.first() {
            let highest = self.bucket(rank(first.key), &mut old)?;
            let own = new.iter().take(MAX_JOINED).take_while(|entry| rank(entry.key) <= highest);
            let (own, rest) = new.split_at(own.count());
            new = rest;
            joined.clear();
            let mut own = own.iter().peekable();
            for entry in &old {
                joined.extend(std::iter::from_fn(|| own.next_if(|new| new.key < entry.key)));
                if keep(entry, own.peek().copied().filter(|new| new.key == entry.key)) {
                    joined.push(*entry);
                }
            }
            joined.extend(own);
            joined.retain(|entry| entry.place.is_in_a_file() || keep(entry, None));
            // The last bucket keeps the bound, so that every rank still has one.
            let mut buckets: Vec<&[Entry]> = self.packing.split(&joined).collect();
            let last = (highest, buckets.pop().unwrap_or_default());
            let bounded =
                buckets.into_iter().map(|bucket| (rank(bucket[bucket.len() - 1].key), bucket));
            for (highest, bucket) in bounded.chain([last]) {
                self.packing.pack(bucket, &mut bytes);
                let sql =
                    "INSERT INTO buckets VALUES (?1, ?2) ON CONFLICT DO UPDATE SET entries = ?2";
                self.run(sql, params![highest, bytes])?;
            }
        }
        Ok(())
    }

    /// Sets entries aside under a number that has not been used.
    pub(super) fn stage(&self, number: i64, entries: &[Entry]) -> Result<()> {
        let mut bytes = Vec::new();
        self.packing.pack(entries, &mut bytes);
        self.run("INSERT INTO staged VALUES (?, ?)", params![number, bytes])
    }

    /// Takes out the entries that were set aside under numbers below `end`.
    pub(super) fn unstage(&self, end: i64) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let query = self.db.prepare_cached("SELECT entries FROM staged WHERE number < ?");
        let read: Option<()> = self.checked(query.and_then(|mut query| {
            let unpack = |row: &rusqlite::Row<'_>| {
                Ok(self.packing.unpack(row.get_ref(0)?.as_blob()?, &mut entries))
            };
            query.query_map([end], unpack)?.collect()
        }))?;
        self.checked(read.ok_or("a checksum does not match"))?;
        self.run("DELETE FROM staged WHERE number < ?", [end]).map(|()| entries)
    }

    pub(super) fn discard_staged(&self) -> Result<()> {
        self.run("DELETE FROM staged", [])
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        self.checked(self.db.prepare_cached(sql).and_then(|mut query| query.execute(values)))
            .map(drop)
    }

    /// After any failure nothing in the file is trusted.
    fn checked<T>(&self, result: Result<T, impl std::fmt::Display>) -> Result<T> {
        result.map_err(|error| {
            self.is_broken.set(true);
            let _ = self.seal.set_len(0);
            unusable(&self.path, &error)
        })
    }
}

fn connect(path: &std::path::Path) -> Result<(Connection, State), Box<dyn std::error::Error>> {
    let db = Connection::open(path)?;
    db.execute_batch(LAYOUT)?;
    let state: Option<String> =
        db.query_one("SELECT json FROM state", [], |r| r.get(0)).optional()?;
    Ok((db, state.map_or(Ok(State::default()), |state| serde_json::from_str(&state))?))
}

fn size(path: &std::path::Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

fn unusable(path: &std::path::Path, why: &dyn std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot use the key index {}: {why}", path.display()))
}
