//! Frazil's own workers, unchanged, in a world in which a seed decides everything.
//!
//! | Part | Module |
//! |---|---|
//! | Many seeds, each in a process of its own | [`campaign`] |
//! | Threads, time and randomness | [`machine`] |
//! | One seed's connector, and its run | [`plan`], [`story`] |
//! | Who acts in it | [`node`], [`operator`], [`outsider`] |
//! | The services, and what they hold | [`services`], [`world`] |
//! | The checks | [`judge`] |

mod campaign;
mod judge;
mod machine;
mod node;
mod operator;
mod outsider;
mod plan;
mod services;
mod story;
mod world;

use std::process::ExitCode;

use clap::Parser;

/// Runs Frazil's workers through seeded faults, and checks their tables after every change.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 1)]
    first: u64,

    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,

    /// Stops once so many have failed
    #[arg(long, default_value_t = 10)]
    failures: usize,

    /// Prints all that happens under one seed
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,

    /// Is the process of this seed
    #[arg(long, hide = true)]
    play: Option<u64>,
}

fn main() -> ExitCode {
    let outcome = match Args::parse() {
        Args { play: Some(seed), .. } => story::play(seed),
        Args { replay: Some(seed), .. } => campaign::replay(seed),
        Args { first, seeds, failures, .. } => {
            campaign::run(first..first.saturating_add(seeds), failures)
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}
