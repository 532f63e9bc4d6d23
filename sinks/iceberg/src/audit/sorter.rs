//! Sorts more strings of bytes than memory holds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::ops::Range;

use frazil_api::{DiskBudget, Error, Result};

/// So many runs of one size are merged into a larger one.
const FAN_IN: usize = 64;
const BUFFER_BYTES: usize = 32 << 10;
/// Each string follows its length.
const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) struct Sorter {
    disk: DiskBudget,
    room: usize,
    held: Vec<u8>,
    spans: Vec<Range<u32>>,
    /// Each with the number of merges that it has been through, which never rises from one to the next.
    runs: Vec<(usize, Run)>,
    len: u64,
}

/// Sorted strings. The file has no name, so it cannot outlast the process.
struct Run {
    strings: Box<dyn BufRead + Send>,
    space: Space,
}

/// Bytes that count against the disk's cap until this is dropped.
struct Space(DiskBudget, u64);

impl Drop for Space {
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}

impl Sorter {
    /// It holds about `room` bytes in memory.
    pub(super) fn new(disk: DiskBudget, room: usize) -> Self {
        Self { disk, room, held: Vec::new(), spans: Vec::new(), runs: Vec::new(), len: 0 }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Adds the string that `write` appends.
    pub(super) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.held.len() as u32;
        write(&mut self.held);
        self.spans.push(start..self.held.len() as u32);
        self.len += 1;
        // Vectors may take twice what they hold.
        let is_full = 2 * (self.held.len() + size_of_val(&*self.spans)) > self.room;
        if is_full { self.spill() } else { Ok(()) }
    }

    /// Passes on all strings in order.
    pub(super) fn drain(mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut last = Vec::new();
        self.write_held(&mut last)?;
        let last = Run { strings: Box::new(Cursor::new(last)), space: Space(self.disk, 0) };
        merge(self.runs.into_iter().map(|(_, run)| run).chain([last]).collect(), visit)
    }

    fn spill(&mut self) -> Result<()> {
        let bytes = self.held.len() + self.spans.len() * LENGTH_BYTES;
        let run = Run::write(self.reserve(bytes as u64)?, |file| self.write_held(file))?;
        self.runs.push((0, run));
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && let merges = self.runs[first].0
            && self.runs[first..].iter().all(|(own, _)| *own == merges)
        {
            let space =
                self.reserve(self.runs[first..].iter().map(|(_, run)| run.space.1).sum())?;
            let runs: Vec<Run> = self.runs.drain(first..).map(|(_, run)| run).collect();
            let run = Run::write(space, |file| merge(runs, &mut |string| put(file, string)))?;
            self.runs.push((merges + 1, run));
        }
        Ok(())
    }

    /// It leaves as much room as it has taken, since connectors need the disk too.
    fn reserve(&self, bytes: u64) -> Result<Space> {
        let spare = bytes + self.runs.iter().map(|(_, run)| run.space.1).sum::<u64>();
        if !self.disk.reserve(bytes + spare) {
            return Err(Error::fatal(
                "the spill folder has no room for the hashes of all rows; raise --disk, or give \
                 --spill-dir a larger volume",
            ));
        }
        self.disk.release(spare);
        Ok(Space(self.disk.clone(), bytes))
    }

    fn write_held(&mut self, to: &mut dyn Write) -> Result<()> {
        let string = |span: &Range<u32>| &self.held[span.start as usize..span.end as usize];
        self.spans.sort_unstable_by(|a, b| string(a).cmp(string(b)));
        self.spans.drain(..).try_for_each(|span| put(to, string(&span)))?;
        self.held.clear();
        Ok(())
    }
}

impl Run {
    fn write(space: Space, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let path = space.0.new_path();
        let file = File::create_new(&path).and_then(|file| fs::remove_file(&path).map(|()| file));
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file.map_err(broken)?);
        fill(&mut writer)?;
        let mut file = writer.into_inner().map_err(|error| broken(error.into_error()))?;
        file.rewind().map_err(broken)?;
        Ok(Self { strings: Box::new(BufReader::with_capacity(BUFFER_BYTES, file)), space })
    }

    /// Reads its next string into the buffer, unless it is at its end.
    fn next(&mut self, mut buffer: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
        if self.strings.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; LENGTH_BYTES];
        self.strings.read_exact(&mut length)?;
        buffer.resize(u32::from_le_bytes(length) as usize, 0);
        self.strings.read_exact(&mut buffer).map(|()| Some(buffer))
    }
}

fn merge(mut runs: Vec<Run>, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut heads = BinaryHeap::new();
    for (number, run) in runs.iter_mut().enumerate() {
        heads.extend(run.next(Vec::new()).map_err(broken)?.map(|head| Reverse((head, number))));
    }
    while let Some(Reverse((head, number))) = heads.pop() {
        visit(&head)?;
        heads.extend(runs[number].next(head).map_err(broken)?.map(|head| Reverse((head, number))));
    }
    Ok(())
}

fn put(to: &mut dyn Write, string: &[u8]) -> Result<()> {
    to.write_all(&(string.len() as u32).to_le_bytes())
        .and_then(|()| to.write_all(string))
        .map_err(broken)
}

fn broken(error: io::Error) -> Error {
    Error::fatal(format!("cannot use the spill folder: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_come_back_in_order_through_merges_and_the_disk_is_given_back() {
        let folder = tempfile::tempdir().unwrap();
        let disk = DiskBudget::new(folder.path(), Some(1 << 20));
        let mut strings: Vec<Vec<u8>> =
            (0..9000u32).map(|n| (n * 7919 % 5003).to_string().into()).collect();
        let mut sorter = Sorter::new(disk.clone(), 500);
        strings.iter().for_each(|string| sorter.push(|to| to.extend(string)).unwrap());
        assert!(sorter.runs[0].0 > 0 && disk.used() > 0);

        let mut found = Vec::new();
        sorter
            .drain(&mut |string| {
                found.push(string.to_vec());
                Ok(())
            })
            .unwrap();
        strings.sort();
        assert_eq!((found, disk.used()), (strings, 0));
    }
}
