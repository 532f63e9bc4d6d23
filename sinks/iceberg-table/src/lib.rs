//! Iceberg tables: catalogs, storage, data and delete files, and commits that are conditional.
//!
//! The `iceberg` crate supplies the table format. Its transactions are not used, because they
//! rebase silently and so cannot be a compare-and-swap.
//!
//! This crate knows nothing of Kafka or of the plugin host.

mod catalog;
pub mod data;
pub mod deletes;
mod draft;
mod error;
mod inventory;
mod manifests;
mod properties;
pub mod read;
mod revision;
mod row_key;
mod storage;
mod summary;
mod table;
pub mod upkeep;

pub use catalog::{Catalog, NewTable, catalog};
pub use draft::{Draft, Stamp};
pub use error::{Error, ErrorKind, Result, blocking};
pub use inventory::{Inventory, LiveFile, Role, Scan};
pub use properties::{Misconfigured, Properties};
pub use revision::Revision;
pub use row_key::RowKey;
pub use storage::{Charger, Listed, Storage, Surroundings};
pub use table::Table;
