//! The passing of time: a commit every 30 seconds, and what each step took in real time.

use std::path::Path;
use std::time::Instant;

use frazil_api::Config;
use serde_json::{Value, json};

use crate::connector::Connector;
use crate::events::{Events, PARTITION_BY};
use crate::table::{Table, View};
use crate::{Result, clock, footprint, statistics};

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
pub(crate) const COMMITS_PER_DAY: usize = (SECONDS_PER_DAY / COMMIT_SECONDS) as usize;

const COMMIT_SECONDS: i64 = 30;
const COMMITS_PER_PROGRESS: usize = 500;

pub(crate) struct Simulation {
    pub table: Table,
    /// For each commit: from the batch to durable data files.
    pub write_ms: Vec<f64>,
    /// For each commit: from there to the catalog's answer.
    pub commit_ms: Vec<f64>,
    pub upkeep_ms: Vec<f64>,
    name: &'static str,
    connector: Connector,
    events: Events,
    last_upkeep: Value,
    /// The simulated time of the last commit, in seconds since 1970.
    time: i64,
    began: Instant,
}

impl Simulation {
    /// Starts `first_day` commits before a midnight.
    pub(crate) fn start(
        name: &'static str,
        folder: &Path,
        first_day: usize,
        more_config: &[(&str, &str)],
    ) -> Result<Self> {
        if !(1..=COMMITS_PER_DAY).contains(&first_day) {
            return Err(format!("a day has from 1 to {COMMITS_PER_DAY} commits").into());
        }
        let midnight = (clock::now()? / SECONDS_PER_DAY + 2) * SECONDS_PER_DAY;
        let time = midnight - first_day as i64 * COMMIT_SECONDS;
        clock::advance_to(time);

        let interval_ms = (COMMIT_SECONDS * 1000).to_string();
        let config = [
            ("iceberg.tables", "bench.events"),
            ("iceberg.tables.default-partition-by", PARTITION_BY),
            ("iceberg.control.commit.interval-ms", interval_ms.as_str()),
            // The sink's own schedule would go by real time.
            ("iceberg.maintenance.enabled", "false"),
            ("iceberg.maintenance.cpu-percent", "100"),
            // The times of files do not follow our clock, so all would soon look old.
            ("iceberg.maintenance.orphan-min-age-ms", "2592000000"),
        ];
        let entries = config.into_iter().chain(more_config.iter().copied());
        let config: Config = entries.map(|(key, value)| (key.into(), value.into())).collect();
        let events = Events::new();
        Ok(Self {
            table: Table::new(folder),
            write_ms: Vec::new(),
            commit_ms: Vec::new(),
            upkeep_ms: Vec::new(),
            name,
            connector: Connector::start(folder, config, events.ends())?,
            events,
            last_upkeep: Value::Null,
            time,
            began: Instant::now(),
        })
    }

    /// Lets 30 seconds pass, and commits their events in so many partitions.
    pub(crate) fn commit(&mut self, regions: i64) -> Result<()> {
        let batch = self.events.batch(regions, self.time..self.time + COMMIT_SECONDS)?;
        let ends = self.events.ends();
        self.time += COMMIT_SECONDS;
        clock::advance_to(self.time);

        let began = Instant::now();
        self.connector.write(batch)?;
        self.write_ms.push(ms_since(began));
        let began = Instant::now();
        self.connector.commit(&ends)?;
        self.commit_ms.push(ms_since(began));

        if self.commit_ms.len().is_multiple_of(COMMITS_PER_PROGRESS) {
            self.show_progress();
        }
        Ok(())
    }

    pub(crate) fn maintain(&mut self) -> Result<()> {
        let began = Instant::now();
        self.last_upkeep = self.connector.maintain()?;
        self.upkeep_ms.push(ms_since(began));
        Ok(())
    }

    /// The table at the end, and the figures that all runs have.
    pub(crate) fn finish(&mut self, folder: &Path) -> Result<(View, Value)> {
        // First, so that it leaves out what the rest of this takes.
        let peak_rss_mib = footprint::peak_rss_mib()?;
        let view = self.table.look()?;
        let disk = footprint::on_disk(&folder.join("warehouse"))?;
        let figures = json!({
            "commits": self.commit_ms.len(),
            "rows": self.events.sent(),
            "live_files": view.live_files(),
            "manifests": view.manifests(),
            "snapshots": view.snapshots,
            "metadata_file": view.metadata_file,
            "metadata_bytes": view.metadata_bytes,
            "files_on_disk": disk.files,
            "bytes_on_disk": disk.bytes,
            "peak_rss_mib": peak_rss_mib,
            "wall_seconds": self.began.elapsed().as_secs_f64(),
            "health": self.connector.health(),
            "last_upkeep": self.last_upkeep,
        });
        Ok((view, figures))
    }

    fn show_progress(&self) {
        let commits = self.commit_ms.len();
        eprintln!(
            "{}: {commits} commits in {:.0} s, of which upkeep {:.0} s; a commit takes {:.1} ms",
            self.name,
            self.began.elapsed().as_secs_f64(),
            statistics::total(&self.upkeep_ms) / 1000.0,
            statistics::median(&self.commit_ms[commits - COMMITS_PER_PROGRESS..]),
        );
    }
}

fn ms_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}
