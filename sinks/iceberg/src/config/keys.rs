//! The definitions of the sink's settings.

use std::sync::LazyLock;

use frazil_api::{Key, Kind};

use super::{catalog, existing, maintenance, watermark};

pub(super) const TABLES: Key = Key::new(
    "iceberg.tables",
    Kind::List,
    "The tables to write, each as `namespace.table`. Without a route field, every record goes to \
     every one. Set this, `dynamic-enabled` or `name-pattern`.",
);
pub(super) const ROUTE_FIELD: Key = Key::new(
    "iceberg.tables.route-field",
    Kind::String,
    "The field that chooses a record's tables. A nested one is `a.b`.",
);
pub(super) const ROUTE_REGEX: Key = Key::new(
    "iceberg.table.<table>.route-regex",
    Kind::String,
    "A table in `iceberg.tables` gets the records whose route field matches this as a whole.",
);
pub(super) const DYNAMIC: Key = Key::new(
    "iceberg.tables.dynamic-enabled",
    Kind::Boolean,
    "The route field, in lower case, is the table's name. Without a route field, a transform must \
     choose the table.",
)
.or("false");
pub(super) const NAME_PATTERN: Key = Key::new(
    "iceberg.tables.name-pattern",
    Kind::List,
    "Names such as `lake.{topic}`, with any of `{topic}`, `{record}`, `{field:a.b}` and \
     `{header:h}`. A record goes to one table for each.",
);
pub(super) const MAX_TABLES: Key = Key::new(
    "iceberg.tables.max-count",
    Kind::Number,
    "The most tables that records may name. Records for a further one are rejected.",
)
.or("10000");
pub(super) const RETIRED: Key = Key::new(
    "iceberg.tables.retired",
    Kind::List,
    "Tables that records have named and that the connector is to forget, so that they can be \
     dropped. A name may hold `*`. Records for them are rejected.",
);
pub(super) const DEAD_LETTER_TABLE: Key = Key::new(
    "errors.deadletterqueue.table.name",
    Kind::String,
    "The table that gets rejected records, exactly once. If missing, it is created.",
);
pub(super) const AUTO_CREATE: Key = Key::new(
    "iceberg.tables.auto-create-enabled",
    Kind::Boolean,
    "Creates a missing table and its namespace from the first record's schema. The default is \
     false under the Apache sink's class name.",
)
.or("true");
pub(super) const EVOLVE_SCHEMA: Key = Key::new(
    "iceberg.tables.evolve-schema-enabled",
    Kind::Boolean,
    "Adds, widens and renames columns, and makes them optional, as records require. When false, fields \
     without a column are left out, with a warning in the log. The default is false under the \
     Apache sink's class name.",
)
.or("true");
pub(super) const DROP_UNUSED: Key = Key::new(
    "iceberg.tables.drop-unused-columns",
    Kind::Boolean,
    "Drops the column of a field that the record type's newest schema has removed.",
)
.or("false");
pub(super) const IGNORE_CASE: Key = Key::new(
    "iceberg.tables.schema-case-insensitive",
    Kind::Boolean,
    "Matches fields to columns whatever their case. Two fields that differ only in case are rejected.",
)
.or("false");
pub(super) const FORCE_OPTIONAL: Key = Key::new(
    "iceberg.tables.schema-force-optional",
    Kind::Boolean,
    "Makes every created column optional, except identifier fields and map keys.",
)
.or("false");
pub(super) const ON_INCOMPATIBLE: Key = Key::new(
    "iceberg.tables.on-incompatible-change",
    Kind::String,
    "For a field whose column cannot hold its type: `reject` the record, or write the field to a \
     `new-column` named for the type, such as `code_string`.",
)
.or("reject");
pub(super) const AUTO_CREATE_PROPS: Key = Key::new(
    "iceberg.tables.auto-create-props.<property>",
    Kind::String,
    "A property of created tables. `format-version` may be 1, 2 (the default) or 3.",
);
pub(super) const WRITE_PROPS: Key = Key::new(
    "iceberg.tables.write-props.<property>",
    Kind::String,
    "Takes the place of a table's own `write.*` property for this connector's files.",
);
pub(super) const COMMIT_INTERVAL: Key = Key::new(
    "iceberg.control.commit.interval-ms",
    Kind::Number,
    "The time between commits. The default is 300000 under the Apache sink's class name.",
)
.or("60000");

pub(super) const COMMIT_BYTES: Key = Key::new(
    "iceberg.control.commit.max-bytes",
    Kind::Number,
    "A worker also commits once it has read so many bytes of keys and values.",
);

pub(super) const SPILL: Key = Key::new(
    "iceberg.spill.enabled",
    Kind::Boolean,
    "When memory runs out, moves buffered rows to local disk until the commit. When false, they \
     become files at once, which makes more and smaller ones.",
)
.or("true");
pub(super) const SPILL_CODEC: Key = Key::new(
    "iceberg.spill.codec",
    Kind::String,
    "The compression of spilled rows: `lz4`, `zstd` or `none`.",
)
.or("lz4");
pub(super) const SPILL_MAX_RUNS: Key = Key::new(
    "iceberg.spill.max-runs",
    Kind::Number,
    "How often one writer may spill one table before it writes files early.",
)
.or("1000");
pub(super) const SPILL_FAN_IN: Key = Key::new(
    "iceberg.spill.fan-in",
    Kind::Number,
    "The most runs that are merged at once, at about 1 MiB of memory each. More take further passes.",
)
.or("16");

/// An option for all tables, and its form for one table.
pub(super) struct TableOption {
    pub default: Key,
    pub specific: Key,
}

macro_rules! table_option {
    ($name:literal, $kind:expr, $doc:literal) => {
        table_option!("default-", $name, $kind, $doc)
    };
    ($prefix:literal, $name:literal, $kind:expr, $doc:literal) => {
        TableOption {
            default: frazil_api::Key::new(concat!("iceberg.tables.", $prefix, $name), $kind, $doc),
            specific: frazil_api::Key::new(
                concat!("iceberg.table.<table>.", $name),
                $kind,
                "The same for one table. `<table>` may hold `*`; the most specific match wins.",
            ),
        }
    };
}

pub(super) use table_option;

pub(super) const PARTITION_BY: TableOption = table_option!(
    "partition-by",
    Kind::List,
    "The partitioning, applied whenever this option changes: any of `col`, `year(col)`, `month(col)`, `day(col)`, \
     `hour(col)`, `bucket(col, n)` and `truncate(col, n)`. A nested column is `a.b`. Under the \
     Apache sink's class name it applies only at creation."
);
pub(super) const SORT_BY: TableOption = table_option!(
    "sort-by",
    Kind::List,
    "The sort order, applied whenever this option changes. Each item is a column or a transform of \
     one, and then `asc` or `desc` and `nulls first` or `nulls last` if wanted."
);
pub(super) const DISTRIBUTION: TableOption = table_option!(
    "distribution-mode",
    Kind::String,
    "How rows are spread over the tasks' writers: `auto` (the default), `forward` (or `none`), \
     `round-robin`, `hash` or `range`."
);
pub(super) const PARALLELISM: TableOption = table_option!(
    "write-parallelism",
    Kind::Number,
    "The writers that a table is spread over, up to `tasks.max`. The default is all of them."
);
pub(super) const ID_COLUMNS: TableOption = table_option!(
    "id-columns",
    Kind::List,
    "The key of upserts, and the identifier fields of a created table, which become required \
     columns."
);
pub(super) const COMMIT_BRANCH: TableOption = table_option!(
    "commit-branch",
    Kind::String,
    "The branch to commit to, if not `main`. A missing branch starts from `main`."
);

pub(super) const UPSERT_MODE: TableOption = table_option!(
    "",
    "upsert-mode-enabled",
    Kind::Boolean,
    "Each record replaces the row with its key, and a tombstone deletes it. Set to false for one \
     table, it makes that table append-only whatever else is set."
);
pub(super) const CDC_FIELD: TableOption = table_option!(
    "",
    "cdc-field",
    Kind::String,
    "The field that says whether a record inserts, updates or deletes the row with its key."
);
pub(super) const CDC_FORMAT: TableOption = table_option!(
    "",
    "cdc-format",
    Kind::String,
    "With `debezium`, records are Debezium's envelopes, and the table mirrors their source. The \
     default is `none`."
);
pub(super) const ON_TRUNCATE: TableOption = table_option!(
    "",
    "on-truncate",
    Kind::String,
    "When the source table is truncated: `fail` (the default), `skip`, or `apply`, which tags the \
     snapshot before it."
);
pub(super) const VERSION_COLUMN: TableOption = table_option!(
    "version-column",
    Kind::String,
    "A whole number, date or time. A change with a lower version than its key has had is ignored. \
     Under `cdc-format` it may be a field of `source`, such as `source.lsn`."
);
pub(super) const DELETED_KEY_RETENTION: Key = Key::new(
    "iceberg.tables.deleted-key-retention-ms",
    Kind::Number,
    "How long the version of a deleted key is remembered.",
)
.or("86400000");
pub(super) const UNAVAILABLE_VALUE: Key = Key::new(
    "iceberg.tables.cdc-unavailable-value",
    Kind::String,
    "What stands for a large value that an update has left as it was. Under `cdc-field` and \
     `cdc-format` the default is `__debezium_unavailable_value`.",
);

/// Every setting that has an effect.
pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| [OWN, catalog::KEYS].concat());

const OWN: &[Key] = &[
    TABLES,
    ROUTE_FIELD,
    ROUTE_REGEX,
    DYNAMIC,
    NAME_PATTERN,
    MAX_TABLES,
    RETIRED,
    DEAD_LETTER_TABLE,
    AUTO_CREATE,
    EVOLVE_SCHEMA,
    DROP_UNUSED,
    IGNORE_CASE,
    FORCE_OPTIONAL,
    ON_INCOMPATIBLE,
    AUTO_CREATE_PROPS,
    WRITE_PROPS,
    PARTITION_BY.default,
    PARTITION_BY.specific,
    SORT_BY.default,
    SORT_BY.specific,
    DISTRIBUTION.default,
    DISTRIBUTION.specific,
    PARALLELISM.default,
    PARALLELISM.specific,
    ID_COLUMNS.default,
    ID_COLUMNS.specific,
    COMMIT_BRANCH.default,
    COMMIT_BRANCH.specific,
    UPSERT_MODE.default,
    UPSERT_MODE.specific,
    CDC_FIELD.default,
    CDC_FIELD.specific,
    CDC_FORMAT.default,
    CDC_FORMAT.specific,
    ON_TRUNCATE.default,
    ON_TRUNCATE.specific,
    VERSION_COLUMN.default,
    VERSION_COLUMN.specific,
    DELETED_KEY_RETENTION,
    UNAVAILABLE_VALUE,
    watermark::FIELD.default,
    watermark::FIELD.specific,
    watermark::POLICY.default,
    watermark::POLICY.specific,
    watermark::WINDOW.default,
    watermark::WINDOW.specific,
    watermark::LATENESS.default,
    watermark::LATENESS.specific,
    watermark::IDLE.default,
    watermark::IDLE.specific,
    watermark::MAX_FUTURE.default,
    watermark::MAX_FUTURE.specific,
    watermark::WALL_CLOCK.default,
    watermark::WALL_CLOCK.specific,
    watermark::IGNORED_CONNECTORS.default,
    watermark::IGNORED_CONNECTORS.specific,
    watermark::WEBHOOK.default,
    watermark::WEBHOOK.specific,
    COMMIT_INTERVAL,
    COMMIT_BYTES,
    maintenance::ENABLED,
    maintenance::INTERVAL,
    maintenance::QUIET,
    maintenance::CPU_PERCENT,
    maintenance::SNAPSHOT_MAX_AGE,
    maintenance::SNAPSHOT_MIN_KEEP,
    maintenance::ORPHAN_MIN_AGE,
    maintenance::DELETE_ORPHANS,
    existing::EXISTING_ROWS,
    existing::CHECK,
    existing::CONTROL_TOPIC,
    existing::CONTROL_GROUP,
    SPILL,
    SPILL_CODEC,
    SPILL_MAX_RUNS,
    SPILL_FAN_IN,
];

/// A key that this sink does not define.
pub(super) const fn foreign(name: &'static str) -> Key {
    Key::new(name, Kind::String, "")
}

/// Settings of the Apache sink that have no job here.
pub(super) const IGNORED: &[Key] = &[
    foreign("iceberg.catalog.adls.auth.shared-key.account.name"),
    foreign("iceberg.catalog.cache-enabled"),
    foreign("iceberg.catalog.cache.<property>"),
    foreign("iceberg.catalog.clients"),
    foreign("iceberg.catalog.gcs.project-id"),
    foreign("iceberg.catalog.http-client.<property>"),
    foreign("iceberg.catalog.rest-metrics-reporting-enabled"),
    foreign("iceberg.catalog.rest.client.<property>"),
    foreign("iceberg.catalog.s3.checksum-enabled"),
    foreign("iceberg.catalog.s3.multipart.<property>"),
    foreign("iceberg.catalog.s3.retry.<property>"),
    foreign("iceberg.catalog.s3.sse.md5"),
    foreign("iceberg.catalog.s3.staging-dir"),
    foreign("iceberg.catalog.token-exchange-enabled"),
    foreign("iceberg.catalog.token-expires-in-ms"),
    foreign("iceberg.catalog.token-refresh-enabled"),
    foreign("iceberg.connect.group-id"),
    foreign("iceberg.control.commit.max-consecutive-failures"),
    foreign("iceberg.control.commit.threads"),
    foreign("iceberg.control.commit.timeout-ms"),
    foreign("iceberg.control.group-id-prefix"),
    foreign("iceberg.coordinator-executor-keep-alive-timeout-ms"),
    foreign("iceberg.coordinator.transactional.prefix"),
    foreign("iceberg.coordinator.transactional.suffix"),
    foreign("iceberg.hadoop-conf-dir"),
    foreign("iceberg.hadoop.<property>"),
    foreign("iceberg.kafka.<property>"),
];

/// Settings of other sinks that would change the result, and that we do not implement.
pub(super) const UNSUPPORTED: &[Key] = &[
    foreign("iceberg.catalog.client.assume-role.<property>"),
    foreign("iceberg.catalog.client.credentials-provider"),
    foreign("iceberg.catalog.client.factory"),
    foreign("iceberg.catalog.s3.remote-signing-enabled"),
];
