//! What stored formats share: their version, and the table properties that several modules name.

use frazil_api::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// With the connector's name, these are the table properties.
pub(crate) const PARTITION_BY: &str = "frazil.partition-by.";
pub(crate) const SORT_BY: &str = "frazil.sort-by.";
/// As a table property, it says that the key is the Kafka key. On a batch's schema, it offers that
/// key to a table that has none, as names separated by commas.
pub(crate) const KAFKA_KEY: &str = "frazil.kafka-key";
/// With a writer schema's record and id, this is the table property of its trace.
pub(crate) const WRITER_PREFIX: &str = "frazil.writer.";
pub(crate) const NAME_MAPPING: &str = "schema.name-mapping.default";

/// Reads JSON whose `v` says which version of its format it is in.
pub(crate) fn parse_versioned<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        v: u32,
    }
    let damaged = |error| Error::fatal(format!("damaged, and must be restored: {error}"));
    let Version { v } = serde_json::from_str(text).map_err(damaged)?;
    if v > newest {
        return Err(Error::fatal(format!(
            "written in format {v} by a newer Frazil; upgrade this one"
        )));
    }
    serde_json::from_str(text).map_err(damaged)
}
