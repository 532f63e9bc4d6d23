//! The table properties that shape data files.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use crate::{Error, Result};

const CODEC: &str = "write.parquet.compression-codec";
const LEVEL: &str = "write.parquet.compression-level";
const PAGE_VERSION: &str = "write.parquet.page-version";
const DEFAULT_METRICS: &str = "write.metadata.metrics.default";
const MAX_INFERRED: &str = "write.metadata.metrics.max-inferred-column-defaults";
const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
const BLOOM_FILTER: &str = "write.parquet.bloom-filter-enabled.column.";
const BLOOM_FILTER_FPP: &str = "write.parquet.bloom-filter-fpp.column.";

type Properties = HashMap<String, String>;

/// The `write.*` properties that we honour, parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteProperties {
    pub(super) target_file_bytes: usize,
    pub(super) row_group_bytes: usize,
    pub(crate) encoding: frazil_parquet::Options,
    default_metrics: MetricsMode,
    /// How many columns, from the first, get the default metrics.
    described_columns: usize,
    column_metrics: BTreeMap<String, MetricsMode>,
}

/// What a manifest says about a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MetricsMode {
    None,
    Counts,
    /// Counts, and bounds of at most so many characters or bytes.
    Bounds(usize),
}

impl WriteProperties {
    /// Reads the properties, with Iceberg's defaults except for zstd's level, which is 1 to save CPU.
    pub fn parse(properties: &Properties) -> Result<Self> {
        let size = |key, default| {
            Ok::<_, Error>(
                value::<std::num::NonZeroUsize>(properties, key)?.map_or(default, Into::into),
            )
        };
        let columns = |prefix| properties.keys().filter_map(move |key| key.strip_prefix(prefix));
        let mut bloom_filters = BTreeMap::new();
        for column in columns(BLOOM_FILTER) {
            if value(properties, &format!("{BLOOM_FILTER}{column}"))? == Some(true) {
                let key = format!("{BLOOM_FILTER_FPP}{column}");
                let share = value(properties, &key)?.unwrap_or(0.01);
                if !(share > 0.0 && share < 1.0) {
                    return Err(unusable(&key, share));
                }
                bloom_filters.insert(column.to_owned(), share);
            }
        }
        let mut column_metrics = BTreeMap::new();
        for column in columns(COLUMN_METRICS) {
            let mode = value(properties, &format!("{COLUMN_METRICS}{column}"))?;
            column_metrics.extend(mode.map(|mode| (column.to_owned(), mode)));
        }
        Ok(Self {
            target_file_bytes: size("write.target-file-size-bytes", 512 << 20)?,
            row_group_bytes: size("write.parquet.row-group-size-bytes", 128 << 20)?,
            encoding: frazil_parquet::Options {
                compression: compression(properties)?,
                has_v2_pages: has_v2_pages(properties)?,
                page_bytes: size("write.parquet.page-size-bytes", 1 << 20)?,
                page_rows: size("write.parquet.page-row-limit", 20_000)?,
                dictionary_bytes: size("write.parquet.dict-size-bytes", 2 << 20)?,
                bloom_filters,
            },
            default_metrics: value(properties, DEFAULT_METRICS)?.unwrap_or(MetricsMode::Bounds(16)),
            described_columns: match properties.contains_key(DEFAULT_METRICS) {
                true => usize::MAX,
                false => value(properties, MAX_INFERRED)?.unwrap_or(100),
            },
            column_metrics,
        })
    }

    /// Gives none for a column that manifests are not to mention at all.
    pub(super) fn metrics_mode(&self, column: &str, position: usize) -> Option<MetricsMode> {
        let default = (position < self.described_columns).then_some(self.default_metrics);
        self.column_metrics.get(column).copied().or(default)
    }
}

impl FromStr for MetricsMode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Bounds(usize::MAX)),
            _ => {
                let length = text.strip_prefix("truncate(").and_then(|rest| rest.strip_suffix(')'));
                length.and_then(|n| n.parse().ok()).filter(|&n| n > 0).map(Self::Bounds).ok_or(())
            }
        }
    }
}

fn compression(properties: &Properties) -> Result<Compression> {
    let level: Option<u32> = value(properties, LEVEL)?;
    let bad_level = |_| unusable(LEVEL, level.unwrap_or_default());
    Ok(match value::<String>(properties, CODEC)?.as_deref().unwrap_or("zstd") {
        "zstd" => {
            let level = level.map_or(1, |level| level.try_into().unwrap_or(i32::MAX));
            Compression::ZSTD(ZstdLevel::try_new(level).map_err(bad_level)?)
        }
        "gzip" => Compression::GZIP(GzipLevel::try_new(level.unwrap_or(6)).map_err(bad_level)?),
        "brotli" => {
            Compression::BROTLI(BrotliLevel::try_new(level.unwrap_or(1)).map_err(bad_level)?)
        }
        "snappy" => Compression::SNAPPY,
        "lz4" | "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        other => {
            let known = "zstd, gzip, brotli, snappy, lz4 or uncompressed";
            return Err(Error::invalid(format!("{}; use {known}", unusable(CODEC, other))));
        }
    })
}

fn has_v2_pages(properties: &Properties) -> Result<bool> {
    match value::<String>(properties, PAGE_VERSION)?.as_deref() {
        None | Some("v1") => Ok(false),
        Some("v2") => Ok(true),
        Some(other) => {
            Err(Error::invalid(format!("{}; use v1 or v2", unusable(PAGE_VERSION, other))))
        }
    }
}

fn value<T: FromStr>(properties: &Properties, key: &str) -> Result<Option<T>> {
    let parse = |text: &String| text.trim().to_lowercase().parse().map_err(|_| unusable(key, text));
    properties.get(key).map(parse).transpose()
}

fn unusable(key: &str, value: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the table property {key} cannot be `{value}`"))
}
