//! The workers, each a process that can be frozen, killed and started again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use frazil_api::internal::Journal;
use frazil_api::{Config, Plugins};
use frazil_iceberg::IcebergPlugin;
use frazil_runtime::{ClusterOptions, TargetState, Worker, WorkerOptions};
use tokio::runtime::{Handle, Runtime};

use crate::machine::{self, Process};
use crate::plan::CONNECTOR;
use crate::services::{Broker, SESSION_TIMEOUT, SimCatalog};
use crate::world::violate;

/// So much that the real process's size never matters.
const MEMORY: usize = 16 << 30;

/// The workers that have started, and have not been killed since.
static NODES: Mutex<Vec<Node>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct Node {
    pub process: Process,
    pub worker: Arc<Worker>,
    runtime: Handle,
}

/// What all workers are started with.
#[derive(Clone)]
pub(crate) struct Setup {
    pub config: Config,
    /// Set for a cluster.
    pub journals: Option<[Arc<dyn Journal>; 2]>,
}

pub(crate) fn nodes() -> MutexGuard<'static, Vec<Node>> {
    NODES.lock().expect("a panic ends the process")
}

pub(crate) fn runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(2)
        .thread_stack_size(8 << 20)
        .enable_time()
        .build()
        .expect("a runtime starts")
}

/// Starts a worker with what a killed one had on its disk, or else with nothing.
pub(crate) fn start(process: Process, Setup { config, journals }: Setup, heir_of: Option<Process>) {
    // A copy, since the killed one still holds its locks.
    heir_of.into_iter().for_each(|killed| copy(&folder(killed), &folder(process)));
    machine::spawn(process, move || {
        runtime().block_on(async {
            let sink = IcebergPlugin::with_catalog(Arc::new(SimCatalog::new()));
            let plugins =
                Plugins::new(Broker).with_converter(frazil_json::JsonPlugin).with_sink(sink);
            let mut options = WorkerOptions::new(folder(process), MEMORY);
            options.disk = Some(1 << 30);
            options.cluster = journals.map(|journals| ClusterOptions {
                group: "cluster".into(),
                journals,
                worker_id: process.to_string(),
                member: process.to_string(),
                is_static: false,
                session_timeout: 2 * SESSION_TIMEOUT,
            });
            let declared = vec![(CONNECTOR.into(), config, TargetState::Running)];
            let worker = Worker::start(plugins, options, declared).await;
            let worker = worker.unwrap_or_else(|error| {
                violate("progress", format_args!("a worker cannot start: {error}"))
            });
            nodes().push(Node { process, worker, runtime: Handle::current() });
            std::future::pending().await
        })
    });
}

pub(crate) fn kill(process: Process) {
    machine::kill(process);
    // Dropping it here would run its code.
    nodes().extract_if(.., |node| node.process == process).for_each(std::mem::forget);
}

impl Node {
    /// Starts work on the worker, as a request to its API would.
    pub(crate) fn begin<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Worker>) -> F,
    ) -> mpsc::Receiver<T> {
        let (reply, answer) = mpsc::channel();
        let work = work(self.worker.clone());
        self.runtime.spawn(async move { _ = reply.send(work.await) });
        answer
    }

    /// Waits for the answer, unless the worker is killed first.
    pub(crate) fn await_answer<T>(&self, answer: mpsc::Receiver<T>) -> Option<T> {
        while nodes().iter().any(|node| node.process == self.process) {
            if let Ok(answer) = answer.recv_timeout(Duration::from_millis(100)) {
                return Some(answer);
            }
        }
        None
    }
}

fn folder(process: Process) -> PathBuf {
    format!("{process:04}").into()
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir(to).expect("there is room");
    for entry in std::fs::read_dir(from).into_iter().flatten().flatten() {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => {
                _ = std::fs::copy(entry.path(), to.join(entry.file_name())).expect("there is room")
            }
        }
    }
}
