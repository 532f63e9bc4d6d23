//! `nested`: orders with a struct, a list of line structs, a map and decimals.

mod generate;

pub(super) use generate::OrderGenerator;

pub(super) const SCHEMA: &str = include_str!("schema.avsc");
