//! JSON records as Arrow batches: the converter `json` and `JsonToMapTransform`.
//!
//! | Step | Module |
//! |---|---|
//! | Text becomes a flat list of tokens | `tape` |
//! | The record gets a `layout`, from its Connect schema or from its values | `envelope`, `infer` |
//! | It joins the records of that layout | `groups` |
//! | Its values go into their `column`s, or none of them does | `append` |
//!
//! This crate knows nothing of Kafka or Iceberg.

mod append;
mod cache;
mod column;
mod converter;
mod envelope;
mod fault;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod groups;
mod infer;
mod layout;
mod number;
mod parse;
mod tape;
#[cfg(test)]
mod tests;
mod to_map;

pub use converter::JsonPlugin;
pub use to_map::JsonToMapPlugin;
