//! All that the services hold, and the trace of what happens to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use frazil_api::internal::Bookmark;
use iceberg::spec::TableMetadata;
use object_store::memory::InMemory;

use crate::judge::Judge;
use crate::machine;
use crate::plan::{Message, Plan};
use crate::services::{Group, LateCommit};

/// What follows these in a line of the trace is an event, or the check that has failed.
pub(crate) const EVENT: &str = " event ";
pub(crate) const VIOLATION: &str = " VIOLATION ";

static WORLD: OnceLock<Mutex<World>> = OnceLock::new();

/// By partition and offset. An offset without a record stands for a transaction's marker.
pub(crate) type Topic = Vec<Vec<Option<Message>>>;

pub(crate) struct World {
    pub plan: Arc<Plan>,
    /// The share of requests that fail now.
    pub bad_luck: f64,
    pub topic: Topic,
    pub group: Group,
    pub floors: BTreeMap<i32, Bookmark>,
    pub tables: BTreeMap<String, Arc<TableMetadata>>,
    pub late_commits: Vec<LateCommit>,
    pub files: InMemory,
    pub judge: Judge,
}

macro_rules! events {
    ($($name:ident),*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Event { $($name),* }

        impl Event {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

events!(
    Snapshot,
    Compaction,
    Expiry,
    FileDeleted,
    OrphanDeleted,
    Conflict,
    Rebalance,
    Eviction,
    Crash,
    LostDisk,
    Stop,
    Freeze,
    FailedRequest,
    LostReply,
    LateCommitLanded,
    LateCommitRefused,
    OutsideCompaction,
    OutsideExpiry,
    OutsideColumn,
    OutsideSpec,
    Rollback,
    OffsetsAltered,
    OffsetsReset
);

pub(crate) fn create(plan: Arc<Plan>) {
    WORLD.get_or_init(|| {
        Mutex::new(World {
            bad_luck: plan.bad_luck,
            topic: vec![Vec::new(); plan.partitions],
            group: Group::default(),
            floors: BTreeMap::new(),
            tables: BTreeMap::new(),
            late_commits: Vec::new(),
            files: InMemory::new(),
            judge: Judge::default(),
            plan,
        })
    });
}

/// No thread may wait while it holds this, since it could be frozen then.
pub(crate) fn world() -> MutexGuard<'static, World> {
    WORLD.get().expect("it has been created").lock().expect("a panic ends the process")
}

pub(crate) fn note(event: Event, detail: impl Display) {
    println!("{}{EVENT}{event:?} {detail}", stamp());
}

/// Ends the run.
pub(crate) fn violate(check: &str, detail: impl Display) -> ! {
    println!("{}{VIOLATION}{check}: {detail}", stamp());
    std::process::exit(1)
}

/// The time, and the process that is acting.
pub(crate) fn stamp() -> String {
    format!("{:10.6} p{}", machine::now().as_secs_f64(), machine::own_process())
}
