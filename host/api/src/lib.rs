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
pub use audit::{Audit, Finding, Meter, Reading};
pub use batch::Batch;
pub use checkpoint::Checkpoint;
pub use commit::{
    Accumulator, Accumulators, AnyProcessor, Commit, CommitProcessor, Entries, Grain, Outlook,
    PerTable, Position, Processors, Rows, TableState,
};
pub use config::{Config, ConfigError, Key, Kind, Refused, Settings};
pub use context::{Context, LocalRules, MemoryState, StateStore};
pub use convert::{Converted, Converter, PerTask, Predicate, Rejects, Transform};
pub use dead_letter::{DeadLetter, DeadLetterQueue, Stage};
pub use disk::DiskBudget;
pub use error::{Error, ErrorKind, Result};
pub use exchange::{Exchange, Parcel};
pub use journal::Journal;
pub use memory::{Charge, MemoryAccount, MemoryBudget};
pub use metric::{Metric, MetricKind, Sample};
pub use offsets::{Offsets, Partition, TopicIds};
pub use plugin::{
    CommitProcessorPlugin, ConverterPlugin, Plugin, Plugins, PredicatePlugin, SinkPlugin,
    SourcePlugin, TransformPlugin,
};
pub use records::{Origins, Part, Record, Records, RecordsBuilder};
pub use repartition::{
    Arrival, Forward, Forwarder, REPARTITION_DRAIN, REPARTITION_TOPIC, Repartitioner, stable_hash,
};
pub use route::{Distribution, Route};
pub use sink::{
    Claim, ExistingRows, Maintenance, OffsetChange, Progress, Sink, SinkSession, SinkWriter,
    StoredOffsets,
};
pub use source::{
    Bookmark, Bounds, Fetch, Log, Membership, Reader, Rebalance, Source, Survey, SurveyedTopic,
    Surveyor,
};
pub use {arrow_array, arrow_schema};
