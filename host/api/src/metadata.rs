//! Keys of the Arrow metadata through which converters tell sinks what Arrow's types cannot.

/// On a field: its documentation.
pub const DOC: &str = "frazil.doc";

/// On a field: the name of its Arrow extension type.
pub const EXTENSION: &str = "ARROW:extension:name";

/// The [`EXTENSION`] of a 16-byte binary field that holds UUIDs.
pub const UUID: &str = "arrow.uuid";
