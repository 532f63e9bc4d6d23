//! What the fuzz target runs.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use frazil_runtime::{Worker, WorkerOptions};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::files::Files;

/// It runs no connector, and validating a config does no I/O.
static WORKER: LazyLock<(Runtime, Arc<Worker>, TempDir)> = LazyLock::new(|| {
    let (runtime, folder) =
        (Runtime::new().expect("it starts"), TempDir::new().expect("there is room"));
    let options = WorkerOptions::new(folder.path().into(), 1 << 30);
    let worker = runtime.block_on(Worker::start(crate::plugins(), options, Vec::new()));
    (runtime, worker.expect("it starts"), folder)
});

/// Reads a connector's file, and validates its config. Gives what is wrong with it.
pub fn config(input: &[u8]) -> Vec<String> {
    let ((runtime, worker, _), mut files) = (&*WORKER, Files::default());
    let _context = runtime.enter();
    let unread = files.add(Path::new("connector"), &String::from_utf8_lossy(input), false).err();
    let verdicts = files.connectors.iter().flat_map(|connector| worker.validate(&connector.config));
    verdicts.flat_map(|verdict| verdict.errors).chain(unread).collect()
}

#[test]
fn the_seeds_are_valid_configs() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fuzz/seeds/config");
    for seed in std::fs::read_dir(folder).unwrap() {
        assert_eq!(config(&std::fs::read(seed.unwrap().path()).unwrap()), [""; 0]);
    }
    assert!(!config(b"name=c").is_empty());
}
