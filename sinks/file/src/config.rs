//! The sink's settings, checked without any I/O.

use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Context, Key, Kind, Refused, Settings};
use frazil_storage::{Misconfigured, Properties, Storage, Surroundings};

const MAX_UPLOAD_BYTES: usize = 64 << 20;

const PATH: Key = Key::new(
    "file.path",
    Kind::String,
    "The folder, as an absolute path or such as `s3://bucket/prefix`. Each topic gets one below it.",
)
.required();
const FORMAT: Key = Key::new("file.format", Kind::String, "`parquet` or `jsonl`.").or("parquet");
const DISTRIBUTION: Key = Key::new(
    "file.distribution-mode",
    Kind::String,
    "With `forward`, each task writes what it has read. With `key`, a worker's records with the \
     same Kafka key go to one writer.",
)
.or("forward");
const MAX_BYTES: Key = Key::new(
    "file.max-bytes",
    Kind::Number,
    "A file is finished once it has this size, up to 4 GiB.",
)
.or("268435456");
const COMMIT_INTERVAL: Key =
    Key::new("commit.interval.ms", Kind::Number, "The time between commits, up to a day.")
        .or("60000");

pub(crate) const KEYS: &[Key] = &[
    PATH,
    FORMAT,
    DISTRIBUTION,
    MAX_BYTES,
    COMMIT_INTERVAL,
    Key::new("file.s3.<property>", Kind::String, "As `iceberg.catalog.s3.<property>`."),
    Key::new("file.client.region", Kind::String, "As `iceberg.catalog.client.region`."),
    Key::new("file.gcs.<property>", Kind::Password, "As `iceberg.catalog.gcs.<property>`."),
    Key::new("file.adls.<property>", Kind::Password, "As `iceberg.catalog.adls.<property>`."),
    Key::new("file.ssl.<property>", Kind::String, "As `iceberg.catalog.ssl.<property>`."),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Parquet,
    JsonLines,
}

pub(crate) struct FileConfig {
    pub storage: Storage,
    /// Without a slash at its end.
    pub path: String,
    pub format: Format,
    pub is_by_key: bool,
    pub max_bytes: u64,
    pub commit_interval: Duration,
}

impl FileConfig {
    pub(crate) fn read(settings: &Settings, context: &Context) -> Result<Self, Refused> {
        let known = settings.refuse_unknown("file.", KEYS);
        let format =
            settings.choice(&FORMAT, &[("parquet", Format::Parquet), ("jsonl", Format::JsonLines)]);
        let is_by_key = settings.choice(&DISTRIBUTION, &[("forward", false), ("key", true)]);
        let max_bytes = settings.number(&MAX_BYTES, 1..=4 << 30);
        let interval_ms = settings.number(&COMMIT_INTERVAL, 1..=24 * 3600 * 1000);
        let storage = storage(&settings.under("file."), context);
        let path = settings.required(&PATH);
        let storage = storage?;
        let path = path?.trim_end_matches('/').to_owned();
        storage.check(&path).map_err(|error| settings.refuse(PATH.name, error))?;
        known?;
        Ok(Self {
            storage,
            path,
            format: format?,
            is_by_key: is_by_key?,
            max_bytes: max_bytes?,
            commit_interval: Duration::from_millis(interval_ms?),
        })
    }
}

fn storage(settings: &Settings, context: &Context) -> Result<Storage, Refused> {
    let properties = Properties(settings.entries().map(|(k, v)| (k.into(), v.into())).collect());
    let memory = context.memory().clone();
    let surroundings = Surroundings {
        scratch: None,
        upload_bytes: MAX_UPLOAD_BYTES.min(memory.limit() / 8),
        charge: Some(Arc::new(move |bytes| Box::new(memory.charge(bytes)))),
        writable_folders: context.local_rules().writable_folders.clone(),
        store: None,
    };
    Storage::new(&properties, surroundings)
        .map_err(|Misconfigured { name, why }| settings.refuse(&name, why))
}
