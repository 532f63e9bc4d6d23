//! Keys of the Arrow metadata through which converters tell sinks what Arrow's types cannot.

/// On a schema, or on a struct field: the full name of its record type, such as `shop.Order`.
///
/// It is empty for a record without a name. A schema that lacks it is not of records: its values,
/// such as strings, stand in the one column `value`.
pub const RECORD: &str = "frazil.record";

/// On a schema: its name in the registry. Of two whole numbers, the higher is the newer schema.
pub const SCHEMA_ID: &str = "frazil.schema-id";

/// On a field: its documentation.
pub const DOC: &str = "frazil.doc";

/// On a field: the names that it had before, separated by commas.
pub const ALIASES: &str = "frazil.aliases";

/// On a struct field, with any value: it is a union, so each row has at most one member.
pub const UNION: &str = "frazil.union";

/// On a field: the name that its type would have as a member of a [`UNION`].
pub const BRANCH: &str = "frazil.branch";

/// On a field: the name of its Arrow extension type.
pub const EXTENSION: &str = "ARROW:extension:name";

/// The [`EXTENSION`] of a 16-byte binary field that holds UUIDs.
pub const UUID: &str = "arrow.uuid";

/// On a schema, with any value: it is inferred, so a field that it lacks may have been null.
pub const SCHEMALESS: &str = "frazil.schemaless";
