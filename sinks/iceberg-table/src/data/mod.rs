//! From Arrow batches to Parquet data files: partitioning, sorting, buffering, and column metrics.

pub(crate) mod buffer;
mod file;
mod layout;
mod metrics;
mod partition;
mod properties;
mod rolling;
mod sort;
mod source;
#[cfg(test)]
mod tests;
mod transform;
mod writer;

pub use buffer::{BufferCounts, Codec, Disk, Spilling};
pub use file::WrittenFile;
pub(crate) use layout::arrow_fields;
pub use layout::{Layout, arrow_type, check_partitioning, safe_name};
pub use partition::PartitionKeys;
pub use properties::WriteProperties;
pub use source::values;
pub use writer::DataWriter;
