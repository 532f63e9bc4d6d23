//! The three runs, and the figures of each.

use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};

use crate::events::REGIONS;
use crate::simulation::{COMMITS_PER_DAY, SECONDS_PER_DAY, Simulation};
use crate::statistics::summary;
use crate::{Result, clock};

/// The default interval of five minutes.
const COMMITS_PER_UPKEEP: usize = 10;
const COMMITS_PER_UPKEEP_OF_HISTORY: usize = 100;
/// Commit times are compared between parts of a run, which for a week are a thousand commits long.
const PARTS: usize = 20;
/// How long after its day a partition counts as closed. By default it is quiet after 15 minutes.
const CLOSED_AFTER_SECONDS: i64 = 30 * 60;

pub(crate) fn week(folder: &Path, commits: usize, first_day: usize) -> Result<Value> {
    if commits < first_day.max(PARTS) {
        return Err(format!("--commits must be at least {PARTS}, and at least --first-day").into());
    }
    let an_hour = [("iceberg.maintenance.snapshot-max-age-ms", "3600000")];
    let mut run = Simulation::start("week", folder, first_day, &an_hour)?;
    let last_hours = first_day + 1 - first_day.div_ceil(8)..=first_day;
    let mut sawtooth = Vec::new();
    let mut most_manifests = 0_usize;
    let mut at_midnight = Value::Null;

    for number in 1..=commits {
        run.commit(REGIONS)?;
        let is_due = number.is_multiple_of(COMMITS_PER_UPKEEP);
        // Files and manifests are at their most just before upkeep.
        if is_due || last_hours.contains(&number) {
            let view = run.table.look()?;
            most_manifests = most_manifests.max(view.manifests());
            if last_hours.contains(&number) {
                sawtooth.push(f64::from(view.live_files()));
            }
        }
        if is_due {
            run.maintain()?;
        }
        if number == first_day {
            let view = run.table.look()?;
            let kept_in = folder.join("first-day");
            view.keep_metadata(&kept_in)?;
            at_midnight = json!({
                "commits": first_day,
                "rows": run.table.ingested.rows,
                "live_files": view.live_files(),
                "live_files_in_last_hours": summary(&sawtooth),
                "metadata_file": view.metadata_file,
                "metadata_kept_in": kept_in,
            });
        }
    }

    let (view, mut figures) = run.finish(folder)?;
    let ingested = run.table.ingested;
    let rewritten = run.table.rewritten;
    if figures["rows"] != ingested.rows {
        return Err(format!("{} rows were appended, not {}", ingested.rows, figures["rows"]).into());
    }
    let first_open_day = (clock::now()? - CLOSED_AFTER_SECONDS) / SECONDS_PER_DAY;
    let closed = view.files_per_partition_before(first_open_day)?;
    let part = commits / PARTS;
    figures["first_day"] = at_midnight;
    figures["files_per_closed_partition"] = summary(&closed);
    figures["most_manifests"] = json!(most_manifests.max(view.manifests()));
    figures["write_amplification"] = json!({
        "bytes": (ingested.bytes + rewritten.bytes) as f64 / ingested.bytes as f64,
        "rows": (ingested.rows + rewritten.rows) as f64 / ingested.rows as f64,
    });
    figures["second_part"] = times(&run, part..2 * part);
    figures["last_part"] = times(&run, commits - part..commits);
    figures["upkeep_ms"] = summary(&run.upkeep_ms);
    Ok(figures)
}

pub(crate) fn day(folder: &Path, commits: usize) -> Result<Value> {
    let mut run = Simulation::start("day", folder, commits, &[])?;
    for _ in 0..commits {
        run.commit(REGIONS)?;
    }
    let (_, mut figures) = run.finish(folder)?;
    figures["last_part"] = times(&run, commits - commits.div_ceil(PARTS)..commits);
    Ok(figures)
}

/// What a long history costs a commit does not depend on the files that its snapshots added, so it
/// is grown with small commits.
pub(crate) fn retention(folder: &Path, history: usize, commits: usize) -> Result<Value> {
    if commits == 0 {
        return Err("--commits must be at least 1".into());
    }
    let mut run = Simulation::start("retention", folder, COMMITS_PER_DAY, &[])?;
    for number in 1..=history {
        run.commit(1)?;
        if number.is_multiple_of(COMMITS_PER_UPKEEP_OF_HISTORY) || number == history {
            run.maintain()?;
        }
    }
    run.upkeep_ms.clear();
    for number in 1..=commits {
        run.commit(REGIONS)?;
        if number.is_multiple_of(COMMITS_PER_UPKEEP) {
            run.maintain()?;
        }
    }
    let (_, mut figures) = run.finish(folder)?;
    figures["last_part"] = times(&run, history..history + commits);
    figures["upkeep_ms"] = summary(&run.upkeep_ms);
    Ok(figures)
}

fn times(run: &Simulation, commits: Range<usize>) -> Value {
    json!({
        "write_ms": summary(&run.write_ms[commits.clone()]),
        "commit_ms": summary(&run.commit_ms[commits]),
    })
}
