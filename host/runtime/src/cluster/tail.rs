//! Follows a journal, and keeps what its records add up to.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use frazil_api::internal::{Journal, Reader};
use frazil_api::{Error, ErrorKind, Part, Result};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use uuid::Uuid;

use crate::backoff::until_up;

const VERSION: u64 = 1;
/// How long reading may stand still before it counts as an outage.
const PATIENCE: Duration = Duration::from_secs(5);
/// How the keys of Kafka Connect's own records start.
const CONNECTS_KEYS: [&str; 9] = [
    "commit-",
    "connector-",
    "logger-cluster-",
    "restart-connector-",
    "session-key",
    "status-",
    "target-state-",
    "task-",
    "tasks-fencing-",
];

/// A record's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    /// The version of this format.
    frazil: u64,
    pub kind: Kind,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// It keeps compaction from taking one record for a later form of another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    /// It says whose journal this is.
    Cluster,
    Connector,
    State,
    Logger,
    Worker,
}

impl Label {
    /// The key of a record that stays until it is removed.
    pub(super) fn unique(kind: Kind, name: &str, revision: u64) -> Self {
        Self { revision: Some(revision), id: Some(Uuid::new_v4()), ..Self::plain(kind, name) }
    }

    /// The key of a record that replaces the last of its name.
    pub(super) fn plain(kind: Kind, name: &str) -> Self {
        Self { frazil: VERSION, kind, name: name.to_owned(), revision: None, id: None }
    }
}

pub(super) trait Contents: Send + 'static {
    /// Takes in a record, or says why it cannot. One without a value is a tombstone.
    fn apply(&mut self, label: Label, value: Option<Value>) -> Result<(), String>;
}

pub(super) struct Tail<C> {
    journal: Arc<dyn Journal>,
    /// The setting that names the journal.
    setting: &'static str,
    group: String,
    read: Mutex<Read<C>>,
    /// The offset before which all records are applied, or why reading has ended.
    position: watch::Sender<Result<i64>>,
}

pub(super) struct Read<C> {
    pub contents: C,
    pub unreadable: u64,
    /// Whoever wrote first.
    owner: Option<Owner>,
}

enum Owner {
    Cluster(String),
    Connect,
    NewerFrazil,
}

impl<C: Contents> Tail<C> {
    /// Reads the journal to its end, waiting out outages. Fails if it is somebody else's.
    pub(super) async fn open(
        journal: Arc<dyn Journal>,
        setting: &'static str,
        group: &str,
        contents: C,
    ) -> Result<Arc<Self>> {
        let reader = patiently(|| journal.open()).await?;
        let tail = Arc::new(Self {
            journal,
            setting,
            group: group.to_owned(),
            read: Mutex::new(Read { contents, unreadable: 0, owner: None }),
            position: watch::Sender::new(Ok(0)),
        });
        let weak = Arc::downgrade(&tail);
        let thread = std::thread::Builder::new().name("journal".into());
        thread.spawn(move || Self::follow(&weak, reader)).map_err(Error::fatal)?;
        patiently(|| tail.catch_up()).await?;
        tail.check_owner().map(|_| tail)
    }

    /// Makes the journal this cluster's, if it is nobody's yet.
    pub(super) async fn claim(&self) -> Result<()> {
        while !self.check_owner()? {
            let label = Label::unique(Kind::Cluster, &self.group, 1);
            patiently(|| self.write(&label, &Value::Null)).await?;
        }
        Ok(())
    }

    pub(super) fn read(&self) -> MutexGuard<'_, Read<C>> {
        self.read.lock()
    }

    pub(super) fn position(&self) -> watch::Receiver<Result<i64>> {
        self.position.subscribe()
    }

    /// Waits until reading has ended for good.
    pub(super) async fn failure(&self) -> Error {
        match self.position().wait_for(Result::is_err).await.as_deref() {
            Ok(Err(error)) => error.clone(),
            _ => Error::fatal("a journal's reader is gone"),
        }
    }

    pub(super) async fn catch_up(&self) -> Result<()> {
        self.reach(self.journal.end().await?).await
    }

    /// Returns once the record has been read back, after all that came before it.
    pub(super) async fn write(&self, label: &Label, value: &(impl Serialize + Sync)) -> Result<()> {
        let key = json!(label).to_string();
        let value = json!({"v": VERSION, "value": value}).to_string();
        self.reach(self.journal.append(key.as_bytes(), Some(value.as_bytes())).await? + 1).await
    }

    /// Lets compaction remove a record.
    pub(super) async fn remove(&self, label: &Label) -> Result<()> {
        self.journal.append(json!(label).to_string().as_bytes(), None).await.map(drop)
    }

    async fn reach(&self, end: i64) -> Result<()> {
        let mut position = self.position();
        while position.borrow_and_update().clone()? < end {
            let moved = tokio::time::timeout(PATIENCE, position.changed()).await;
            let name = self.journal.name();
            moved.map(drop).map_err(|_| Error::retry(format!("topic {name} does not deliver")))?;
        }
        Ok(())
    }

    /// Whether the journal is this cluster's. Fails if it is somebody else's.
    fn check_owner(&self) -> Result<bool> {
        let whose = match &self.read().owner {
            None => return Ok(false),
            Some(Owner::Cluster(group)) if *group == self.group => return Ok(true),
            Some(Owner::Cluster(group)) => format!("the Frazil cluster {group:?}"),
            Some(Owner::Connect) => "a Kafka Connect cluster, whose format is not ours".into(),
            Some(Owner::NewerFrazil) => "a newer Frazil".into(),
        };
        let (name, setting) = (self.journal.name(), self.setting);
        Err(Error::fatal(format!(
            "topic {name} belongs to {whose}; name another topic in {setting}"
        )))
    }

    fn follow(tail: &Weak<Self>, mut reader: Box<dyn Reader>) {
        loop {
            let fetch = reader.poll(Duration::from_secs(1));
            let Some(tail) = tail.upgrade() else { return };
            let fetch = match fetch {
                Ok(fetch) => fetch,
                Err(error) if error.kind() == ErrorKind::Retry => continue,
                Err(error) => {
                    let name = tail.journal.name();
                    let cause = error.without_remedy();
                    let error = Error::fatal(format!(
                        "cannot follow topic {name}: {cause}; restart the worker"
                    ));
                    return drop(tail.position.send_replace(Err(error)));
                }
            };
            let mut next = fetch.ends.values().max().copied();
            for records in &fetch.records {
                let keys = records.payloads(Part::Key);
                let values = records.payloads(Part::Value);
                for ((key, value), &offset) in
                    keys.iter().zip(values).zip(records.origins().offsets())
                {
                    tail.apply(key.unwrap_or_default(), *value, offset);
                    next = next.max(Some(offset + 1));
                }
            }
            next.into_iter().for_each(|next| _ = tail.position.send_replace(Ok(next)));
        }
    }

    fn apply(&self, key: &[u8], value: Option<&[u8]>, offset: i64) {
        let mut read = self.read();
        if let Err(why) = read.apply(key, value) {
            read.unreadable += 1;
            // A journal that is not ours is refused as a whole.
            if !matches!(read.owner, Some(Owner::Connect | Owner::NewerFrazil)) {
                tracing::warn!(
                    "skipping the record at offset {offset} of {}: {why}",
                    self.journal.name()
                );
            }
        }
    }
}

impl<C: Contents> Read<C> {
    /// The reasons quote nothing, since a record may hold secrets.
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        if CONNECTS_KEYS.iter().any(|start| key.starts_with(start.as_bytes())) {
            self.owner.get_or_insert(Owner::Connect);
            return Err("it is Kafka Connect's, which must not share this topic".into());
        }
        let key: Value = serde_json::from_slice(key).unwrap_or_default();
        if key["frazil"].as_u64() > Some(VERSION) {
            if key["kind"] == "cluster" {
                self.owner.get_or_insert(Owner::NewerFrazil);
            }
            return Err("a newer Frazil wrote it; upgrade this one".into());
        }
        let label = Label::deserialize(key).map_err(|_| "its key is not one of ours")?;
        let value = match value.map(serde_json::from_slice::<Value>) {
            None => None,
            Some(Ok(mut stored)) if stored["v"] == VERSION && stored.get("value").is_some() => {
                Some(stored["value"].take())
            }
            Some(Ok(stored)) if stored["v"].as_u64() > Some(VERSION) => {
                return Err("a newer Frazil wrote it; upgrade this one".into());
            }
            Some(_) => return Err("its value is not one of ours".into()),
        };
        if label.kind == Kind::Cluster {
            self.owner.get_or_insert(Owner::Cluster(label.name));
            return Ok(());
        }
        self.contents.apply(label, value)
    }
}

/// Waits out outages. There is no status yet to show them, so the log does, now and then.
async fn patiently<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let mut logged_at = None::<Instant>;
    let log = |error: &Error| {
        if logged_at.is_none_or(|at| at.elapsed() > 6 * PATIENCE) {
            tracing::warn!("waiting to join the cluster: {error}");
            logged_at = Some(Instant::now());
        }
    };
    until_up(call, log).await
}
