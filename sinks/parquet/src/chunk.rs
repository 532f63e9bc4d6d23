//! One column of one row group: when its pages end, and how each is encoded.

use std::mem::take;

use arrow_array::Array;
use parquet::basic::{Encoding, Type};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::Page;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use crate::bounds::Bounds;
use crate::codec::Codec;
use crate::dictionary::Dictionary;
use crate::pages::Pages;
use crate::shred::{Level, Slots};
use crate::values::{Numbers, Strings, Values};
use crate::writer::MAX_ROW_GROUP_ROWS;
use crate::{Options, packing};

const BLOOM_BLOCK_BYTES: usize = 32;

pub(crate) trait Chunk: Send {
    /// Takes whole rows.
    fn add(
        &mut self,
        array: &dyn Array,
        slots: &Slots,
        options: &Options,
        codec: &mut Codec,
    ) -> Result<()>;

    /// Its size in the file, if what is still open did not compress.
    fn size(&self) -> usize;

    fn memory_size(&self) -> usize;

    fn finish(
        self: Box<Self>,
        options: &Options,
        codec: &mut Codec,
    ) -> Result<(Pages, ColumnCloseResult)>;
}

pub(crate) fn new(column: ColumnDescPtr, options: &Options) -> Result<Box<dyn Chunk>> {
    match column.physical_type() {
        Type::BOOLEAN => Typed::<Numbers<u8>>::boxed(column, options),
        Type::INT32 => Typed::<Numbers<i32>>::boxed(column, options),
        Type::INT64 => Typed::<Numbers<i64>>::boxed(column, options),
        Type::FLOAT => Typed::<Numbers<f32>>::boxed(column, options),
        Type::DOUBLE => Typed::<Numbers<f64>>::boxed(column, options),
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => Typed::<Strings>::boxed(column, options),
        Type::INT96 => Err(ParquetError::General("INT96 is not supported".into())),
    }
}

struct Typed<V> {
    column: ColumnDescPtr,
    /// Of the open page. Levels that can only be zero are not kept.
    rows: usize,
    slots: usize,
    definitions: Vec<Level>,
    repetitions: Vec<Level>,
    /// The open page's values are here, unless there is a dictionary.
    values: V,
    dictionary: Option<Dictionary<V>>,
    pages: Pages,
    bounds: Bounds<V>,
    /// With its share of false positives.
    bloom_filter: Option<(Sbbf, f64)>,
}

impl<V: Values> Chunk for Typed<V> {
    fn add(
        &mut self,
        array: &dyn Array,
        slots: &Slots,
        options: &Options,
        codec: &mut Codec,
    ) -> Result<()> {
        self.add_levels(slots);
        let Self { column, values, dictionary, bloom_filter, pages, .. } = self;
        let picks = &slots.picks;
        if let Some((filter, _)) = bloom_filter {
            V::visit(column, array, picks, |value| filter.insert(V::bytes_of(value)));
        }
        if let Some(dictionary) = dictionary {
            V::visit(column, array, picks, |value| dictionary.push(value));
            if pages.is_empty() && dictionary.is_too_varied(picks.len(), options.dictionary_bytes) {
                self.undo_dictionary();
            } else if dictionary.entries.size() >= options.dictionary_bytes {
                self.end_page(options, codec)?;
                self.end_dictionary(codec)?;
            }
        } else {
            V::visit(column, array, picks, |value| values.push(value));
        }
        if self.rows >= options.page_rows || self.page_size() >= options.page_bytes {
            self.end_page(options, codec)?;
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let dictionary = self.dictionary.as_ref().map_or(0, |own| own.entries.size());
        self.pages.size() + dictionary + self.page_size()
    }

    fn memory_size(&self) -> usize {
        let levels = self.definitions.capacity() + self.repetitions.capacity();
        levels * size_of::<Level>()
            + self.values.memory_size()
            + self.dictionary.as_ref().map_or(0, Dictionary::memory_size)
            + self.pages.size()
            + self.bounds.memory_size()
            + self.bloom_filter.as_ref().map_or(0, |own| own.0.num_blocks() * BLOOM_BLOCK_BYTES)
    }

    fn finish(
        mut self: Box<Self>,
        options: &Options,
        codec: &mut Codec,
    ) -> Result<(Pages, ColumnCloseResult)> {
        if self.pages.is_empty() && self.dictionary.as_ref().is_some_and(|own| !own.has_paid()) {
            self.undo_dictionary();
        }
        if self.rows > 0 {
            self.end_page(options, codec)?;
        }
        self.end_dictionary(codec)?;

        let Self { column, pages, bounds, bloom_filter, .. } = *self;
        let (statistics, column_index) = bounds.finish(&column)?;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(options.compression)
            .set_statistics(statistics);
        let description = ColumnCloseResult {
            bytes_written: pages.size() as u64,
            rows_written: pages.rows() as u64,
            metadata: pages.describe(metadata).build()?,
            bloom_filter: bloom_filter.map(|(mut filter, share)| {
                filter.fold_to_target_fpp(share);
                filter
            }),
            column_index,
            offset_index: Some(pages.offset_index()),
        };
        Ok((pages, description))
    }
}

impl<V: Values> Typed<V> {
    fn boxed(column: ColumnDescPtr, options: &Options) -> Result<Box<dyn Chunk>> {
        let new_filter = |&share| {
            Sbbf::new_with_ndv_fpp(MAX_ROW_GROUP_ROWS as u64, share).map(|new| (new, share))
        };
        let bloom_filter = options.bloom_filters.get(&column.path().string()).map(new_filter);
        let is_boolean = column.physical_type() == Type::BOOLEAN;
        Ok(Box::new(Self {
            rows: 0,
            slots: 0,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            values: V::new(&column),
            dictionary: (!is_boolean).then(|| Dictionary::new(V::new(&column))),
            pages: Pages::default(),
            bounds: Bounds::new(&column),
            bloom_filter: bloom_filter.transpose()?,
            column,
        }))
    }

    fn add_levels(&mut self, slots: &Slots) {
        self.rows += slots.rows;
        self.slots += slots.definitions.len();
        if self.column.max_def_level() > 0 {
            self.definitions.extend_from_slice(&slots.definitions);
        }
        if self.column.max_rep_level() > 0 {
            self.repetitions.extend_from_slice(&slots.repetitions);
        }
    }

    /// A level is taken to need two bits.
    fn page_size(&self) -> usize {
        let values = self.dictionary.as_ref().map_or(self.values.size(), Dictionary::page_size);
        values + (self.definitions.len() + self.repetitions.len()) / 4
    }

    /// Goes on as if there had never been one, which no finished page may have used.
    fn undo_dictionary(&mut self) {
        if let Some(dictionary) = self.dictionary.take() {
            dictionary.page().for_each(|value| self.values.push(value));
        }
    }

    /// The pages from here on go without.
    fn end_dictionary(&mut self, codec: &mut Codec) -> Result<()> {
        let Some(Dictionary { entries, .. }) = self.dictionary.take() else { return Ok(()) };
        entries.put_plain(&mut codec.page);
        let uncompressed_size = codec.page.len();
        let page = Page::DictionaryPage {
            buf: codec.compress(0)?.into(),
            num_values: entries.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        self.pages.add(page, uncompressed_size, 0)
    }

    fn end_page(&mut self, options: &Options, codec: &mut Codec) -> Result<()> {
        let (rows, slots) = (take(&mut self.rows), take(&mut self.slots));
        let nulls =
            slots - self.dictionary.as_ref().map_or(self.values.len(), |own| own.page().len());
        let [repetition_bytes, definition_bytes] = [
            (&mut self.repetitions, self.column.max_rep_level()),
            (&mut self.definitions, self.column.max_def_level()),
        ]
        .map(|(levels, highest)| put_levels(levels, highest, options, &mut codec.page));
        let encoding = self.put_values(nulls, options, &mut codec.page);
        let uncompressed_size = codec.page.len();
        let page = match options.has_v2_pages {
            false => Page::DataPage {
                buf: codec.compress(0)?.into(),
                num_values: slots as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            },
            true => Page::DataPageV2 {
                buf: codec.compress(repetition_bytes + definition_bytes)?.into(),
                num_values: slots as u32,
                encoding,
                num_nulls: nulls as u32,
                num_rows: rows as u32,
                def_levels_byte_len: definition_bytes as u32,
                rep_levels_byte_len: repetition_bytes as u32,
                is_compressed: true,
                statistics: None,
            },
        };
        self.pages.add(page, uncompressed_size, rows)
    }

    /// Takes the open page's values, and notes their bounds.
    fn put_values(&mut self, nulls: usize, options: &Options, out: &mut Vec<u8>) -> Encoding {
        if let Some(dictionary) = &mut self.dictionary {
            self.bounds.add_page(dictionary.distinct_in_page(), nulls);
            dictionary.put_indexes(out);
            return Encoding::RLE_DICTIONARY;
        }
        self.bounds.add_page(self.values.iter(), nulls);
        // Iceberg's vectorised reader fails on a page that has deltas of no values.
        let wants_deltas = options.has_v2_pages && self.values.len() > 0;
        let as_deltas = wants_deltas.then(|| self.values.put_deltas(out)).flatten();
        if as_deltas.is_none() {
            self.values.put_plain(out);
        }
        self.values.clear();
        as_deltas.unwrap_or(Encoding::PLAIN)
    }
}

/// Takes the levels, and returns the bytes that they have added.
fn put_levels(
    levels: &mut Vec<Level>,
    highest: i16,
    options: &Options,
    out: &mut Vec<u8>,
) -> usize {
    if highest == 0 {
        return 0;
    }
    let start = out.len();
    packing::put_runs(levels, packing::width(highest as u64), out);
    levels.clear();
    if !options.has_v2_pages {
        let length = (out.len() - start) as u32;
        out.splice(start..start, length.to_le_bytes());
    }
    out.len() - start
}
