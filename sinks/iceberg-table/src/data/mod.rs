//! From Arrow batches to Parquet data files: partitioning, writing, and column metrics.

mod file;
mod layout;
mod metrics;
mod partition;
mod properties;
mod transform;
mod writer;

pub use file::WrittenFile;
pub use layout::{Layout, arrow_type, check_partitioning, safe_name};
pub use properties::WriteProperties;
pub use writer::DataWriter;
