//! The worker: the life cycle of connectors and tasks, and the commit rounds.
//!
//! ```text
//! Worker       connectors by name, and their stored configs
//! └ Connector  one async task: holds the membership, reacts to rebalances and to the operator
//!   └ Stint    one claim of fixed partitions, from which rounds are committed until it ends
//!     └ Task   one thread: read, convert, transform, write
//! ```
//!
//! Nothing is ever rewound in place. Whenever the partitions change or a round is discarded, the
//! stint ends and a new one starts from the stored offsets, exactly as after a crash.
//!
//! This crate knows no concrete plugin.

mod audit;
mod backoff;
mod catalog;
mod chain;
mod cluster;
mod connector;
mod crew;
mod floor;
mod folders;
mod forwarding;
mod handle;
mod interval;
mod keys;
mod lag;
mod memory;
mod metrics;
mod options;
mod order;
mod pipeline;
mod rejects;
pub mod secrets;
mod shelf;
mod stages;
mod status;
mod stint;
mod store;
mod storm;
mod task;
#[cfg(test)]
mod tests;
mod transforms;
mod visit;
mod watchdog;
mod worker;

pub use audit::Verification;
pub use catalog::{Definition, PluginInfo, Role};
pub use cluster::ClusterOptions;
pub use options::{Veto, WorkerOptions};
pub use order::TargetState;
pub use pipeline::KEYS;
pub use status::{State, Status, Tally};
pub use worker::{ConnectorInfo, OffsetOrder, Verdict, Worker, WorkerError};

/// A caught panic, as the error that stops its connector.
fn panicked(payload: &(dyn std::any::Any + Send)) -> frazil_api::Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    frazil_api::Error::fatal(format!(
        "a panic, which is a bug: {text}; nothing is lost, so report it and restart the connector"
    ))
}
