//! Confluent's ways of saying which schema a payload was written with.

use std::fmt;

use frazil_api::{Error, Part, Result};
use uuid::Uuid;

/// A schema's name in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    /// The number or the GUID alone.
    pub(crate) fn bare(self) -> String {
        match self {
            Self::Number(id) => id.to_string(),
            Self::Guid(guid) => guid.to_string(),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "schema id {id}"),
            Self::Guid(guid) => write!(f, "schema GUID {guid}"),
        }
    }
}

/// The header that, when present, holds the id in place of the payload's prefix.
pub(crate) fn header_name(part: Part) -> &'static str {
    if part == Part::Key { "__key_schema_id" } else { "__value_schema_id" }
}

/// Splits a payload into its schema id and its Avro datum.
#[inline]
pub(crate) fn unframe<'a>(
    payload: &'a [u8],
    header: Option<&[u8]>,
) -> Result<(SchemaId, &'a [u8])> {
    match header {
        None => split_id(payload).ok_or_else(|| not_framed(payload)),
        Some(header) => match split_id(header) {
            Some((id, [])) => Ok((id, payload)),
            _ => Err(Error::record("the schema id header holds neither an id nor a GUID")),
        },
    }
}

#[inline]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => {
            let (id, datum) = rest.split_first_chunk()?;
            Some((SchemaId::Number(u32::from_be_bytes(*id)), datum))
        }
        (1, rest) => {
            let (guid, datum) = rest.split_first_chunk()?;
            Some((SchemaId::Guid(Uuid::from_bytes(*guid)), datum))
        }
        _ => None,
    }
}

#[cold]
fn not_framed(payload: &[u8]) -> Error {
    Error::record(format!(
        "not in the schema registry's format: expected magic byte 0 or 1 and a schema id, found \
         {:02x?}; check the producer's serializer",
        &payload[..payload.len().min(5)]
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUID: [u8; 17] = [1; 17];

    #[test]
    fn reads_both_prefixes() {
        assert_eq!(unframe(&[0, 0, 0, 1, 2, 9], None), Ok((SchemaId::Number(258), &[9][..])));
        assert_eq!(unframe(&GUID, None), Ok((SchemaId::Guid(Uuid::from_bytes([1; 16])), &[][..])));
    }

    #[test]
    fn a_header_wins_over_bytes_that_look_like_a_prefix() {
        let payload = [0, 0, 0, 0, 7];
        let expected = (SchemaId::Guid(Uuid::from_bytes([1; 16])), &payload[..]);
        assert_eq!(unframe(&payload, Some(&GUID)), Ok(expected));
    }

    #[test]
    fn refuses_short_and_foreign_framing() {
        for payload in [&b""[..], &[0, 0, 0, 0], &GUID[..16], b"{\"json\":1}"] {
            assert!(unframe(payload, None).unwrap_err().to_string().contains("magic byte"));
        }
        assert!(unframe(&[], Some(&[0, 0, 0, 0, 1, 1])).is_err());
    }
}
