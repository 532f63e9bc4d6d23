//! The benchmarks of upkeep and of finalization: the real sink, in this process, on an accelerated clock.

mod clock;
mod connector;
mod events;
mod finalization;
mod footprint;
mod runs;
mod simulation;
mod statistics;
mod table;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde_json::Value;

use crate::simulation::COMMITS_PER_DAY;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Commits to one table every 30 simulated seconds, and prints the figures as JSON.
#[derive(Parser)]
#[command(name = "frazil-bench-upkeep")]
struct Options {
    /// A new or empty folder for the catalog and the table.
    #[arg(long)]
    folder: PathBuf,
    #[command(subcommand)]
    run: Run,
}

#[derive(Subcommand)]
enum Run {
    /// With upkeep, and snapshots kept for an hour.
    Week {
        #[arg(long, default_value_t = 20_000)]
        commits: usize,
        /// The commits before the first midnight.
        #[arg(long, default_value_t = COMMITS_PER_DAY)]
        first_day: usize,
    },
    /// The week's first day, without upkeep.
    Day {
        #[arg(long, default_value_t = COMMITS_PER_DAY)]
        commits: usize,
    },
    /// With upkeep, and the default retention.
    Retention {
        /// The commits to one partition that grow the history first.
        #[arg(long, default_value_t = 5 * COMMITS_PER_DAY)]
        history: usize,
        /// The commits to all partitions that are then measured.
        #[arg(long, default_value_t = 100)]
        commits: usize,
    },
    /// Each watermark policy on a stream with long-tailed delays, with a commit a minute.
    Finalization {
        #[arg(long, default_value_t = 12)]
        hours: i64,
    },
}

fn main() -> ExitCode {
    match clock::start().and_then(|()| run(Options::parse())) {
        Ok(figures) => {
            println!("{figures}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<Value> {
    let folder = std::path::absolute(options.folder)?;
    fs::create_dir_all(&folder)?;
    if fs::read_dir(&folder)?.next().is_some() {
        return Err(format!("{} is not empty", folder.display()).into());
    }
    match options.run {
        Run::Week { commits, first_day } => runs::week(&folder, commits, first_day),
        Run::Day { commits } => runs::day(&folder, commits),
        Run::Retention { history, commits } => runs::retention(&folder, history, commits),
        Run::Finalization { hours } => finalization::run(&folder, hours),
    }
}
