//! Iceberg tables: catalogs, data and delete files, and commits that are conditional.
//!
//! The `iceberg` crate supplies the table format. Its transactions are not used, because they
//! rebase silently and so cannot be a compare-and-swap.
//!
//! This crate knows nothing of Kafka or of the plugin host.

mod catalog;
pub mod data;
pub mod deletes;
mod draft;
mod inventory;
mod manifests;
pub mod read;
mod revision;
mod row_key;
mod summary;
mod table;
pub mod upkeep;

pub use catalog::{Catalog, NewTable, catalog};
#[cfg(any(test, fuzzing))]
pub use data::buffer::fuzzing::spill_run;
pub use draft::{Draft, Stamp};
pub use frazil_storage::{
    Error, ErrorKind, Misconfigured, Properties, Result, Storage, Surroundings, blocking,
};
pub use inventory::{Inventory, LiveFile, Role, Scan};
pub use revision::Revision;
pub use row_key::RowKey;
pub use table::Table;
