//! Encodes Arrow batches as Parquet pages. The `parquet` crate adds their headers, and writes the
//! indexes, Bloom filters and footer.
//!
//! Its own encoder keeps a codec for each column, compares every value for the statistics, and gives
//! up a dictionary only when that is full. Here a row group has one codec, a page's bounds come from
//! its distinct values, and a dictionary must show early that it pays.
//!
//! ```text
//! writer -> shred -> chunk -+-> values or dictionary -> packing -> codec -> pages
//!                           +-> bounds
//! ```

mod bounds;
mod chunk;
mod codec;
mod dictionary;
mod packing;
mod pages;
mod shred;
#[cfg(test)]
mod tests;
mod values;
mod writer;

use std::collections::BTreeMap;

use parquet::basic::Compression;

pub use bounds::{Side, cut_bytes, cut_text};
pub use writer::Writer;

/// How a file is encoded.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// Any but LZO and Hadoop's LZ4.
    pub compression: Compression,
    /// Whether to write Parquet's second kind of page, with integers and lengths as deltas.
    pub has_v2_pages: bool,
    /// A page ends soon after its values take so much, before compression.
    pub page_bytes: usize,
    /// A page ends soon after so many rows.
    pub page_rows: usize,
    /// A dictionary takes no more values beyond this size.
    pub dictionary_bytes: usize,
    /// The columns that get a Bloom filter, by their dotted paths, with the share of false positives.
    pub bloom_filters: BTreeMap<String, f64>,
}
