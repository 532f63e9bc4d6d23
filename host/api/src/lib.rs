//! The plugin API of Frazil.
//!
//! A connector is a chain of plugins. The host runs it on one thread per task:
//!
//! ```text
//! Reader -> Records -> Converter -> Batch -> Transform ... -> SinkWriter
//!                                                             |
//!                          another task's SinkWriter <- Exchange
//! ```
//!
//! The sink owns the offsets. It stores them with the data in [`SinkSession::commit`], and tells
//! the host where to resume through [`SinkSession::progress`].
//!
//! This crate depends on nothing of Kafka, Avro, Iceberg or HTTP, though it uses Kafka Connect's
//! words.
//!
//! A plugin that uses only what these pages show builds against every later release. Take Arrow
//! from [`arrow_array`] and [`arrow_schema`] here, since its version follows Frazil's.

mod audit;
mod batch;
mod checkpoint;
mod commit;
mod config;
mod context;
mod convert;
mod dead_letter;
mod disk;
mod error;
mod exchange;
mod journal;
mod memory;
pub mod metadata;
mod metric;
mod offsets;
mod plugin;
mod records;
mod repartition;
mod route;
mod sink;
mod source;

pub use async_trait::async_trait;
pub use batch::Batch;
pub use checkpoint::Checkpoint;
pub use commit::{
    Accumulator, Accumulators, AnyProcessor, Commit, CommitProcessor, Entries, Grain, Outlook,
    PerTable, Position, Processors, Rows, TableState,
};
pub use config::{Config, ConfigError, Key, Kind, Refused, Settings};
pub use context::{Context, LocalRules, MemoryState, StateStore};
pub use convert::{Converted, Converter, PerTask, Predicate, Rejects, Transform};
pub use dead_letter::{DeadLetter, Stage};
pub use disk::DiskBudget;
pub use error::{Error, ErrorKind, Result};
pub use exchange::{Exchange, Parcel};
pub use memory::{Charge, MemoryAccount, MemoryBudget};
pub use metric::{Metric, MetricKind, Sample};
pub use offsets::{Offsets, Partition, TopicIds};
pub use plugin::{
    CommitProcessorPlugin, ConverterPlugin, Plugin, Plugins, PredicatePlugin, SinkPlugin,
    TransformPlugin,
};
pub use records::{Origins, Part, Record, Records, RecordsBuilder};
pub use route::{Distribution, Route};
pub use sink::{
    Claim, ExistingRows, Maintenance, OffsetChange, Progress, Sink, SinkSession, SinkWriter,
    StoredOffsets,
};
pub use source::{Survey, SurveyedTopic, Surveyor};
pub use {arrow_array, arrow_schema, serde_json};

/// For Frazil's own crates: the source, repartitioning and audits. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::audit::{Audit, Finding, Meter, Reading};
    pub use crate::dead_letter::DeadLetterQueue;
    pub use crate::journal::Journal;
    pub use crate::plugin::SourcePlugin;
    pub use crate::repartition::{
        Arrival, Forward, Forwarder, REPARTITION_DRAIN, REPARTITION_TOPIC, Repartitioner,
        stable_hash,
    };
    pub use crate::source::{Bookmark, Bounds, Fetch, Log, Membership, Reader, Rebalance, Source};
}
