//! What the fuzz target runs.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch};

use super::{Codec, Disk, Run, Slice, Spilling};

/// Always the same file.
struct OneFile(PathBuf);

impl Disk for OneFile {
    fn new_path(&self) -> PathBuf {
        self.0.clone()
    }

    fn reserve(&self, _: u64) -> bool {
        true
    }

    fn release(&self, _: u64) {}
}

/// Spills the lines of the input as rows, and damages the file as its first line says. The rows must
/// come back as they were, or not at all. Tells which.
pub fn spill_run(input: &[u8]) -> bool {
    let lines: Vec<&[u8]> = input.split(|&byte| byte == b'\n').collect();
    let slices = lines.chunks(3).map(|some| {
        let values: ArrayRef =
            Arc::new(some.iter().map(|line| line.get(1..)).collect::<BinaryArray>());
        let rows = RecordBatch::try_from_iter([("line", values)]).expect("it is a batch");
        Slice { rows, partitions: some.iter().map(|line| line.len() as u32).collect() }
    });
    let slices: Vec<Slice> = slices.collect();
    let path = std::env::temp_dir().join(format!("{}.run", uuid::Uuid::now_v7()));
    let codec = [Codec::None, Codec::Lz4, Codec::Zstd][input.len() % 3];
    let spilling =
        Spilling { disk: Arc::new(OneFile(path.clone())), codec, max_runs: 1, fan_in: 2 };
    let run = Run::write(Box::new(slices.iter().cloned().map(Ok)), &spilling);
    let run = run.expect("the rows are sound").expect("the disk has room");

    let mut bytes = std::fs::read(&path).expect("it was written");
    for &[high, low, flips] in lines[0].as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1);
        match bytes.get_mut(at).filter(|_| flips != 0) {
            Some(byte) => *byte ^= flips,
            None => bytes.truncate(at),
        }
    }
    std::fs::write(&path, bytes).expect("the disk has room");
    let Ok(read) = run.read().collect::<crate::Result<Vec<Slice>>>() else { return false };
    let parts = |slice: &Slice| (slice.rows.clone(), slice.partitions.clone());
    assert!(read.iter().map(parts).eq(slices.iter().map(parts)), "other rows have come back");
    true
}

#[test]
fn the_target_reaches_its_reader() {
    assert_eq!(
        [&b"\nab\n\nc"[..], b"\0\x09\x01\nab", b"\0\x09\0\nab"].map(spill_run),
        [true, false, false]
    );
}
