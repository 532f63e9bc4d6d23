//! What the fuzz target runs.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use frazil_runtime::{Worker, WorkerOptions};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::files::Files;
use crate::worker_file::WorkerFile;

/// It runs no connector, and validating a config does no I/O.
static WORKER: LazyLock<(Runtime, Arc<Worker>, TempDir)> = LazyLock::new(|| {
    let runtime = Runtime::new().expect("it starts");
    let folder = TempDir::new().expect("there is room");
    let options = WorkerOptions::new(folder.path().into(), 1 << 30);
    let worker = runtime.block_on(Worker::start(crate::plugins(), options, Vec::new()));
    (runtime, worker.expect("it starts"), folder)
});

/// Reads the file of a worker or a connector, and validates it. Gives what is wrong with it.
pub fn config(input: &[u8]) -> Vec<String> {
    let (runtime, worker, _) = &*WORKER;
    let mut files = Files::default();
    let (_context, text) = (runtime.enter(), String::from_utf8_lossy(input));
    let added = match text.starts_with('[') {
        true => files.add_json(&text),
        false => files.add(Path::new("config"), &text, true),
    };
    let verdicts = files.connectors.iter().flat_map(|connector| worker.validate(&connector.config));
    let unread = added.and_then(|()| use_up(WorkerFile(files.worker))).err();
    verdicts.flat_map(|verdict| verdict.errors).chain(unread).collect()
}

fn use_up(mut file: WorkerFile) -> Result<(), String> {
    file.listener(false)?;
    file.check_guards(false)?;
    file.plugin_path();
    file.veto()?("consumer.override.client.id");
    file.connector_defaults().map(drop)
}

#[test]
fn the_seeds_are_valid_configs() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fuzz/seeds/config");
    for seed in std::fs::read_dir(folder).unwrap() {
        assert_eq!(config(&std::fs::read(seed.unwrap().path()).unwrap()), [""; 0]);
    }
    assert!(!config(b"name=c").is_empty() && !config(b"listeners=nowhere").is_empty());
}
