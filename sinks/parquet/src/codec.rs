//! Compresses the pages of a row group.

use std::io::{self, Write};

use parquet::basic::Compression;

pub(crate) struct Codec {
    /// Room for a page before its compression.
    pub page: Vec<u8>,
    method: Method,
    /// What zstd keeps between pages. The others keep nothing.
    context_size: usize,
}

enum Method {
    None,
    Zstd(zstd::bulk::Compressor<'static>),
    Gzip(flate2::Compression),
    Brotli(brotli::enc::BrotliEncoderParams),
    Snappy,
    Lz4,
}

impl Codec {
    pub(crate) fn new(compression: Compression) -> io::Result<Self> {
        let method = match compression {
            Compression::UNCOMPRESSED => Method::None,
            Compression::ZSTD(level) => {
                Method::Zstd(zstd::bulk::Compressor::new(level.compression_level())?)
            }
            Compression::GZIP(level) => {
                Method::Gzip(flate2::Compression::new(level.compression_level()))
            }
            Compression::BROTLI(level) => Method::Brotli(brotli::enc::BrotliEncoderParams {
                quality: level.compression_level() as i32,
                ..Default::default()
            }),
            Compression::SNAPPY => Method::Snappy,
            Compression::LZ4_RAW => Method::Lz4,
            other => return Err(io::Error::other(format!("{other} is not supported"))),
        };
        Ok(Self { page: Vec::new(), method, context_size: 0 })
    }

    /// Empties the page. Its first `plain` bytes stay as they are.
    pub(crate) fn compress(&mut self, plain: usize) -> io::Result<Vec<u8>> {
        let (head, body) = self.page.split_at(plain);
        let body = self.method.compress(body)?;
        let whole = if head.is_empty() { body } else { [head, &body].concat() };
        self.page.clear();
        if let Method::Zstd(compressor) = &mut self.method {
            self.context_size = compressor.context_mut().sizeof();
        }
        Ok(whole)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.page.capacity() + self.context_size
    }
}

impl Method {
    fn compress(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(bytes.to_vec()),
            Self::Zstd(context) => context.compress(bytes),
            Self::Gzip(level) => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), *level);
                encoder.write_all(bytes)?;
                encoder.finish()
            }
            Self::Brotli(parameters) => {
                let mut out = Vec::new();
                brotli::BrotliCompress(&mut bytes, &mut out, parameters).map(|_| out)
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(bytes)?),
            Self::Lz4 => Ok(lz4_flex::block::compress(bytes)),
        }
    }
}
