//! A column chunk's finished pages, which wait for the end of the row group.

use std::collections::VecDeque;
use std::io::{self, Read};

use bytes::Bytes;
use parquet::basic::{Encoding, EncodingMask, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaDataBuilder, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

const HEADER_BYTES: usize = 48;

#[derive(Default)]
pub(crate) struct Pages {
    /// In the order of the file, where the dictionary comes first.
    all: VecDeque<Stored>,
    size: usize,
}

struct Stored {
    /// With the header.
    bytes: Bytes,
    uncompressed_size: usize,
    kind: PageType,
    encoding: Encoding,
    rows: usize,
    slots: usize,
}

impl Pages {
    pub(crate) fn add(&mut self, page: Page, uncompressed_size: usize, rows: usize) -> Result<()> {
        let (kind, encoding) = (page.page_type(), page.encoding());
        let mut out = TrackedWrite::new(Vec::with_capacity(page.buffer().len() + HEADER_BYTES));
        let page = CompressedPage::new(page, uncompressed_size);
        let written = SerializedPageWriter::new(&mut out).write_page(page)?;
        let stored = Stored {
            bytes: out.into_inner()?.into(),
            uncompressed_size: written.uncompressed_size,
            kind,
            encoding,
            rows,
            slots: written.num_values as usize,
        };
        self.size += stored.bytes.len();
        match stored.is_data() {
            true => self.all.push_back(stored),
            false => self.all.push_front(stored),
        }
        Ok(())
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn rows(&self) -> usize {
        self.data().map(|page| page.rows).sum()
    }

    /// Sets all that the footer says of pages. Offsets count from the start of the chunk.
    pub(crate) fn describe(&self, chunk: ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder {
        let kinds: Vec<_> = self.all.iter().map(|page| (page.kind, page.encoding)).collect();
        let counts = kinds.chunk_by(|a, b| a == b).map(|run| PageEncodingStats {
            page_type: run[0].0,
            encoding: run[0].1,
            count: run.len() as i32,
        });
        let encodings = kinds.iter().map(|(_, encoding)| encoding).chain(&[Encoding::RLE]);
        let uncompressed_size: usize = self.all.iter().map(|page| page.uncompressed_size).sum();
        chunk
            .set_encodings_mask(EncodingMask::new_from_encodings(encodings))
            .set_page_encoding_stats(counts.collect())
            .set_total_compressed_size(self.size as i64)
            .set_total_uncompressed_size(uncompressed_size as i64)
            .set_num_values(self.data().map(|page| page.slots as i64).sum())
            .set_dictionary_page_offset((self.data_start() > 0).then_some(0))
            .set_data_page_offset(self.data_start())
    }

    pub(crate) fn offset_index(&self) -> OffsetIndexMetaData {
        let mut index = OffsetIndexBuilder::new();
        let mut offset = self.data_start();
        for page in self.data() {
            index.append_row_count(page.rows as i64);
            index.append_offset_and_size(offset, page.bytes.len() as i32);
            offset += page.bytes.len() as i64;
        }
        index.build()
    }

    fn data(&self) -> impl Iterator<Item = &Stored> {
        self.all.iter().filter(|page| page.is_data())
    }

    fn data_start(&self) -> i64 {
        self.all.front().filter(|page| !page.is_data()).map_or(0, |page| page.bytes.len() as i64)
    }
}

impl Stored {
    fn is_data(&self) -> bool {
        self.kind != PageType::DICTIONARY_PAGE
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.size as u64
    }
}

/// The `parquet` crate copies a chunk into the file through this, in one go.
impl ChunkReader for Pages {
    type T = Joined;

    fn get_read(&self, start: u64) -> Result<Joined> {
        let mut joined = Joined(self.all.iter().map(|page| page.bytes.clone()).collect());
        io::copy(&mut joined.by_ref().take(start), &mut io::sink())?;
        Ok(joined)
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(ParquetError::General("pages are only read as a whole".into()))
    }
}

/// Reads pages one after another. None is empty, since each has a header.
pub(crate) struct Joined(VecDeque<Bytes>);

impl Read for Joined {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(page) = self.0.front_mut() else { return Ok(0) };
        let count = page.len().min(out.len());
        out[..count].copy_from_slice(&page.split_to(count));
        if page.is_empty() {
            self.0.pop_front();
        }
        Ok(count)
    }
}
