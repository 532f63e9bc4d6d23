//! The native parts of the benchmark: the load generator and the floor.
//!
//! It uses none of Frazil's crates, so that a change to the product cannot move its yardstick.

mod avro;
mod fetch;
mod floor;
mod load;
mod workload;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Args, Parser};

use crate::workload::Workload;
use crate::workload::upsert::{self, ChangeEncoder, History};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The load generator and floor of Frazil's benchmark.
#[derive(Parser)]
#[command(name = "frazil-bench")]
enum Command {
    /// Prints the versions of a workload's Avro schema as a JSON array, oldest first.
    Schemas {
        #[arg(long, value_enum)]
        workload: Workload,
    },
    /// Prints the Avro schema of the Kafka keys of `upsert`.
    KeySchema,
    /// Fills an existing topic, and prints the records and bytes sent as JSON.
    Load {
        #[command(flatten)]
        topic: Topic,
        /// The ids that the registry gave the workload's schemas, in their order.
        #[arg(long, required = true, value_delimiter = ',')]
        schema_ids: Vec<u32>,
        /// The same seed and record count give the same records.
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Fills or extends a topic of `upsert`, and prints the bytes sent and the rows left as JSON.
    LoadChanges {
        #[command(flatten)]
        topic: Topic,
        /// The topic's first records each add one of these keys, and the rest change them.
        #[arg(long)]
        keys: NonZeroUsize,
        /// The records that the topic already holds, from runs with the same keys and seed.
        #[arg(long, default_value_t = 0)]
        held: usize,
        #[arg(long)]
        key_schema_id: u32,
        #[arg(long)]
        schema_id: u32,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Turns a loaded topic into Parquet that goes nowhere, and prints its rows and bytes as JSON.
    Floor {
        #[command(flatten)]
        topic: Topic,
        /// The columns that get no dictionary.
        #[arg(long, value_delimiter = ',')]
        without_dictionary: Vec<String>,
    },
}

/// Where a topic is, and what it holds once it is loaded.
#[derive(Args)]
struct Topic {
    #[arg(long)]
    bootstrap_servers: String,
    #[arg(long = "topic")]
    name: String,
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    #[arg(long, value_enum)]
    workload: Workload,
    #[arg(long)]
    records: usize,
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Schemas { workload } => println!("[{}]", workload.schemas().join(",\n")),
        Command::KeySchema => println!("{}", upsert::key_schema()),
        Command::Load { topic, schema_ids, seed } => {
            let bytes = load::run(&topic, &schema_ids, seed)?;
            println!(r#"{{"records": {}, "bytes": {bytes}}}"#, topic.records);
        }
        Command::LoadChanges { topic, keys, held, key_schema_id, schema_id, seed } => {
            let records = topic.records.checked_sub(held).ok_or("--held exceeds --records")?;
            let mut history = History::after(held, keys.get(), seed);
            let encoder = ChangeEncoder::new(key_schema_id, schema_id, seed, records);
            let bytes = load::run_changes(&topic, &mut history, encoder, records)?;
            let (rows, sum) = (history.rows(), history.user_id_sum());
            println!(r#"{{"bytes": {bytes}, "rows": {rows}, "user_id_sum": {sum}}}"#);
        }
        Command::Floor { topic, without_dictionary } => {
            let floor::Written { rows, bytes } = floor::run(&topic, &without_dictionary)?;
            println!(r#"{{"rows": {rows}, "bytes": {bytes}}}"#);
        }
    }
    Ok(())
}
