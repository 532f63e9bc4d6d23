//! Reads an object in windows of many pages each, since every request takes tens of milliseconds.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Error;
use crate::remote::Object;

/// About what all the windows of one object take.
const ALL_BYTES: usize = 16 << 20;
const LEAST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 4 << 20;

pub struct Windows {
    object: Object,
    pub size: u64,
    window_bytes: u64,
    most_windows: usize,
    /// Each with its start. The last one has been used last.
    open: Mutex<Vec<(u64, Bytes)>>,
    outage: Mutex<Option<Error>>,
}

impl Windows {
    pub(crate) fn new(object: Object, size: u64, stretches: usize) -> Self {
        let window_bytes = (ALL_BYTES / stretches.max(1)).clamp(LEAST_BYTES, MOST_BYTES) as u64;
        let (open, outage) = Default::default();
        Self { object, size, window_bytes, most_windows: stretches + 2, open, outage }
    }

    /// At least so many bytes from `start` on.
    pub(crate) fn read(&self, start: u64, least: usize) -> io::Result<Bytes> {
        let end = start.checked_add(least as u64).filter(|&end| end <= self.size);
        let (end, mut open) = (end.ok_or(io::ErrorKind::UnexpectedEof)?, self.open.lock());
        let reaches =
            |(from, bytes): &(u64, Bytes), at| (*from..=from + bytes.len() as u64).contains(&at);
        let window =
            match open.iter().position(|window| reaches(window, start) && reaches(window, end)) {
                Some(position) => open.remove(position),
                None => self.fetch(start, end)?,
            };
        let bytes = window.1.slice((start - window.0) as usize..);
        let spare = open.len() >= self.most_windows;
        open.drain(..usize::from(spare));
        open.push(window);
        Ok(bytes)
    }

    pub(crate) fn outage(&self) -> Option<Error> {
        self.outage.lock().clone()
    }

    fn fetch(&self, start: u64, end: u64) -> io::Result<(u64, Bytes)> {
        // Reading begins at the end of a file, so a small one comes whole.
        let start = start.min(self.size.saturating_sub(self.window_bytes));
        let object = self.object.clone();
        let range = start..end.max(start + self.window_bytes).min(self.size);
        match self.object.site().wait(async move { object.read_range(range).await }) {
            Ok(bytes) if start + (bytes.len() as u64) < end => {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            Ok(bytes) => Ok((start, bytes)),
            Err(error) => Err(io::Error::other(self.outage.lock().insert(error).clone())),
        }
    }
}

pub(crate) struct Cursor {
    pub windows: Arc<Windows>,
    pub position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.windows.size {
            return Ok(0);
        }
        let count = self.windows.read(self.position, 1)?.as_ref().read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
