//! Writing to Iceberg tables: catalogs, storage, data files, and commits that are conditional.
//!
//! The `iceberg` crate supplies the table format. Its transactions are not used, because they
//! rebase silently and so cannot be a compare-and-swap.
//!
//! This crate knows nothing of Kafka or of the plugin host.

mod append;
mod catalog;
pub mod data;
mod error;
mod manifests;
pub mod scan;
mod storage;
mod table;

pub use append::{Append, Stamp};
pub use catalog::{Catalog, NewTable, RestCatalog, SqlCatalog};
pub use error::{Error, ErrorKind, Result};
pub use storage::Storage;
pub use table::Table;
