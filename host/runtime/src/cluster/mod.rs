//! Distributed mode: workers that share two journals, and never talk to each other.
//!
//! | To learn | Read |
//! |---|---|
//! | How a journal is followed, and told from another program's | [`tail`] |
//! | How racing writes find one winner | [`replica`] |
//! | Who is alive, and what each runs | [`roster`] |
//! | How tasks and commit times are dealt out | [`shares`] |

mod replica;
mod roster;
mod shares;
mod tail;

use std::sync::Arc;
use std::time::Duration;

use frazil_api::internal::Journal;
use frazil_api::{Error, Result};

pub(crate) use self::replica::{Item, Replica};
pub(crate) use self::roster::{Answer, Report, Roster, Standing};
pub(crate) use self::shares::{Slot, share};
use self::tail::Tail;

/// What makes a worker one of a cluster.
#[derive(Clone)]
pub struct ClusterOptions {
    /// The cluster's name.
    pub group: String,
    /// The journal of configs and durable state, and that of statuses.
    pub journals: [Arc<dyn Journal>; 2],
    /// The worker's address, as the status shows it.
    pub worker_id: String,
    /// A name that no other worker has.
    pub member: String,
    /// Whether it keeps its share of the work through a restart under that name.
    pub is_static: bool,
    /// For how long it counts as alive after it was last heard from.
    pub session_timeout: Duration,
}

pub(crate) struct Cluster {
    pub options: ClusterOptions,
    pub replica: Replica,
    pub roster: Roster,
}

impl Cluster {
    /// Waits until both journals are read. Neither is written unless both can be this cluster's.
    pub(crate) async fn enter(options: ClusterOptions) -> Result<Self> {
        let [configs, statuses] = options.journals.clone();
        let group = &options.group;
        let configs =
            Tail::open(configs, "config.storage.topic", group, Default::default()).await?;
        let reports = roster::Reports::new(&options);
        let statuses = Tail::open(statuses, "status.storage.topic", group, reports).await?;
        configs.claim().await?;
        statuses.claim().await?;
        Ok(Self { replica: Replica::new(configs), roster: Roster::new(statuses), options })
    }

    /// Waits until a journal can be followed no more, as when its topic was recreated.
    pub(crate) async fn failure(&self) -> Error {
        tokio::select! {
            error = self.replica.0.failure() => error,
            error = self.roster.0.failure() => error,
        }
    }
}
