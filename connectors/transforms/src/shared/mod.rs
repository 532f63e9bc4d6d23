//! What the transforms are built from.

pub(crate) mod arrays;
pub(crate) mod config;
mod edit;
mod faults;
pub(crate) mod origin;
mod payload;
pub(crate) mod plugin;

pub(crate) use config::{Configure, NULL_DEFAULT};
pub(crate) use edit::{Draft, Edit, Side};
pub(crate) use faults::{Faults, reject_all};
pub(crate) use payload::{Column, Payload, is_schemaless};
