//! Files in a table's folders that it has no use for.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use frazil_storage::Listed;

use super::reach::{self, Candidates, name};
use crate::table::mark;
use crate::{Catalog, Error, Inventory, Result, Table, blocking};

/// The most that one search holds at a time, and about the most orphans that it gives.
const MAX_CANDIDATES: usize = 200_000;
/// A metadata file names its table within so many bytes of its start.
const HEAD_BYTES: u64 = 512;

/// The files that we wrote for this table under its location, at least `min_age` ago, and that no
/// snapshot reaches. Those with the `spared` ending are left out.
pub async fn orphans(
    catalog: &dyn Catalog,
    table: &Table,
    known: &Inventory,
    min_age: Duration,
    spared: &'static str,
) -> Result<Vec<Listed>> {
    let mut orphans = Vec::new();
    let mut shard = Shard { number: 0, of: 1 };
    while shard.number < shard.of && orphans.len() < MAX_CANDIDATES {
        let (listed, inventory) = (table.clone(), known.clone());
        let (found, all) =
            blocking(move || list(&listed, &inventory, min_age, spared, shard)).await?;
        if shard.of == 1 && all > MAX_CANDIDATES {
            shard.of = (all * 2).div_ceil(MAX_CANDIDATES) as u32;
            continue;
        }
        orphans.extend(unreached(catalog, table, known, found).await?);
        shard.number += 1;
    }
    orphans.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(orphans)
}

/// A part of the files, for a search that has too many to hold at once.
#[derive(Clone, Copy)]
struct Shard {
    number: u32,
    of: u32,
}

/// By location, a shard's old files that are not live, and how many it has in all. Blocks.
fn list(
    table: &Table,
    inventory: &Inventory,
    min_age: Duration,
    spared: &str,
    shard: Shard,
) -> Result<(HashMap<String, Listed>, usize)> {
    let live: HashSet<&str> = inventory.files().map(|file| name(&file.location)).collect();
    let mark = mark(table.metadata.uuid());
    let mut found = HashMap::new();
    let mut all = 0;
    let is_wanted = |name: &str| {
        name.contains(&mark)
            && !name.ends_with(spared)
            && !live.contains(name)
            && crc32fast::hash(name.as_bytes()) % shard.of == shard.number
    };
    table.storage.list(table.metadata.location(), &is_wanted, &mut |file| {
        if file.is_older_than(min_age) {
            all += 1;
            found.extend((all <= MAX_CANDIDATES).then(|| (file.location.clone(), file)));
        }
    })?;
    Ok((found, all))
}

async fn unreached(
    catalog: &dyn Catalog,
    table: &Table,
    known: &Inventory,
    mut found: HashMap<String, Listed>,
) -> Result<Vec<Listed>> {
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let uuid = table.metadata.uuid();
    // Loaded after the listing, so that it has whatever was committed meanwhile.
    let table = catalog.load(&table.name).await?.filter(|table| table.metadata.uuid() == uuid);
    let table =
        table.ok_or_else(|| Error::invalid("it was dropped during the search for orphans"))?;
    let mut candidates = Candidates::new();
    for location in found.keys() {
        candidates.entry(name(location).to_owned()).or_default().push(location.clone());
    }
    let snapshots: Vec<_> = table.metadata.snapshots().collect();
    snapshots.iter().for_each(|snapshot| _ = candidates.remove(name(snapshot.manifest_list())));
    let manifests = reach::manifests_of(&table, &snapshots).await?;
    candidates.retain(|name, _| !manifests.contains_key(name));
    reach::strike_out(&table, &manifests, known, &mut candidates).await?;
    Ok(candidates.values().flatten().filter_map(|at| found.remove(at)).collect())
}

/// This table's metadata files that are older than all in its metadata log. Blocks.
pub fn old_metadata(table: &Table) -> Result<Vec<String>> {
    let version = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
    let logged = table.metadata.metadata_log().iter().map(|log| version(name(&log.metadata_file)));
    let is_allowed = table.property("write.metadata.delete-after-commit.enabled");
    let is_allowed = is_allowed.is_none_or(|allowed| allowed.trim().eq_ignore_ascii_case("true"));
    let Some(oldest) = logged.min().flatten().filter(|_| is_allowed) else { return Ok(Vec::new()) };

    let is_wanted =
        |name: &str| name.ends_with(".metadata.json") && version(name).is_some_and(|v| v < oldest);
    let folder = table.metadata.metadata_location()?;
    let mut found = Vec::new();
    // Numbers start again after a table is registered from a file with an unusual name.
    let first_ms = table.metadata.metadata_log().iter().map(|log| log.timestamp_ms).min();
    let first = UNIX_EPOCH + Duration::from_millis(first_ms.unwrap_or(0).max(0).cast_unsigned());
    table.storage.list(&folder, &is_wanted, &mut |file| {
        found.extend((file.modified <= first).then_some(file.location));
    })?;
    // Another table may have the same folder.
    let uuid = table.metadata.uuid().to_string();
    found.retain(|location| {
        let head = table.storage.read_range(location, 0..HEAD_BYTES);
        head.is_ok_and(|head| String::from_utf8_lossy(&head).contains(&uuid))
    });
    Ok(found)
}

/// The files with this ending that we wrote into the metadata folder at least `age` ago. Blocks.
pub fn old_files(table: &Table, ending: &str, age: Duration) -> Result<Vec<String>> {
    let ending = format!("{}{ending}", mark(table.metadata.uuid()));
    let mut found = Vec::new();
    let folder = table.metadata.metadata_location()?;
    table.storage.list(&folder, &|name| name.ends_with(&ending), &mut |file| {
        found.extend(file.is_older_than(age).then_some(file.location));
    })?;
    Ok(found)
}
