//! A connector's commits, each a file whose name is its number.
//!
//! Creating the next file is the compare-and-swap. Nobody does that before the files of the last
//! commit are in place, so only the newest commit can be unfinished.

use std::time::Duration;

use fail::fail_point;
use frazil_api::{Checkpoint, Error, Result};
use frazil_storage::{Listed, Storage, blocking};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{folder_name, remedy};

const VERSION: u32 = 1;
/// Older commits are removed.
const KEPT_COMMITS: u64 = 100;
const MOVES_AT_ONCE: usize = 16;
/// A staged file of this age belongs to no commit, because none names one of over [`MAX_AGE`].
const ABANDONED_AGE: Duration = Duration::from_secs(3 * 24 * 3600);
pub(crate) const MAX_AGE: Duration = Duration::from_secs(2 * 24 * 3600);

pub(crate) struct Log {
    storage: Storage,
    root: String,
    commits: String,
    staging: String,
}

/// A file in the staging folder, and the folder that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Staged {
    pub folder: String,
    pub name: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Stored {
    v: u32,
    offsets: serde_json::Value,
    files: Vec<Staged>,
}

/// The newest commit. Before the first, its number is 0.
pub(crate) struct Head {
    number: u64,
    pub checkpoint: Checkpoint,
    files: Vec<Staged>,
}

impl Log {
    pub(crate) fn new(storage: &Storage, root: &str, connector: &str) -> Self {
        let own = format!("{root}/_frazil/{}", folder_name(connector));
        let commits = format!("{own}/commits");
        let staging = format!("{own}/staging");
        Self { storage: storage.clone(), root: root.to_owned(), commits, staging }
    }

    pub(crate) fn staged_at(&self, name: &str) -> String {
        format!("{}/{name}", self.staging)
    }

    pub(crate) async fn head(&self) -> Result<Head> {
        let Some(number) = self.numbers().await?.into_iter().max() else {
            return Ok(Head { number: 0, checkpoint: Checkpoint::parse(None)?, files: Vec::new() });
        };
        let location = self.location(number);
        let bytes = self.storage.read(&location).await.map_err(remedy)?;
        Head::parse(number, &bytes).map_err(|error| error.context(location))
    }

    /// The head, once all its files are in place.
    pub(crate) async fn settled_head(&self) -> Result<Head> {
        let head = self.head().await?;
        let staged = self.list(&self.staging).await?;
        let is_waiting =
            |file: &&Staged| staged.iter().any(|found| found.location.ends_with(&file.name));
        self.place(head.number, head.files.iter().filter(is_waiting).cloned().collect()).await?;
        Ok(head)
    }

    /// Makes the commit after a settled `head`. Returns false if it may be that someone else has.
    pub(crate) async fn append(
        &self,
        head: &Head,
        checkpoint: &Checkpoint,
        files: &[Staged],
    ) -> Result<bool> {
        let number = head.number + 1;
        let text = encode(checkpoint, files).map_err(Error::fatal)?;
        if !self
            .storage
            .write_if_absent(&self.location(number), text.into())
            .await
            .map_err(remedy)?
        {
            return Ok(false);
        }
        // A worker that was frozen for long finds its number free, because that commit was removed.
        let numbers = self.numbers().await?;
        if numbers.iter().any(|&other| other >= number + KEPT_COMMITS) {
            return Err(Error::reread("other workers have committed meanwhile"));
        }
        fail_point!("file.before-move");
        self.place(number, files.to_vec()).await?;
        fail_point!("file.after-move");
        let old = numbers.into_iter().filter(|old| old + KEPT_COMMITS <= number);
        old.for_each(|old| self.storage.discard(&self.location(old)));
        Ok(true)
    }

    /// Removes what discarded rounds have left. The head must be settled.
    pub(crate) async fn sweep(&self) -> Result<()> {
        for file in
            self.list(&self.staging).await?.iter().filter(|f| f.is_older_than(ABANDONED_AGE))
        {
            tracing::info!(path = file.location, "deleting a file that was never committed");
            self.storage.discard(&file.location);
        }
        Ok(())
    }

    async fn place(&self, number: u64, files: Vec<Staged>) -> Result<()> {
        let moves = stream::iter(files).map(|Staged { folder, name }| async move {
            let to = format!("{}/{folder}/{number:010}-{name}", self.root);
            self.storage.rename(&self.staged_at(&name), &to).await.map_err(remedy)
        });
        moves.buffer_unordered(MOVES_AT_ONCE).try_collect().await
    }

    async fn numbers(&self) -> Result<Vec<u64>> {
        let number =
            |file: &Listed| file.location.rsplit('/').next()?.strip_suffix(".json")?.parse().ok();
        Ok(self.list(&self.commits).await?.iter().filter_map(number).collect())
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let storage = self.storage.clone();
        let folder = folder.to_owned();
        let listed = blocking(move || {
            let mut files = Vec::new();
            storage.list(&folder, &|_| true, &mut |file| files.push(file)).map(|()| files)
        });
        listed.await.map_err(remedy)
    }

    fn location(&self, number: u64) -> String {
        format!("{}/{number:010}.json", self.commits)
    }
}

fn encode(checkpoint: &Checkpoint, files: &[Staged]) -> serde_json::Result<String> {
    let offsets = serde_json::from_str(&checkpoint.to_string())?;
    serde_json::to_string(&Stored { v: VERSION, offsets, files: files.to_vec() })
}

impl Head {
    fn parse(number: u64, bytes: &[u8]) -> Result<Self> {
        let damaged = |error: &dyn std::fmt::Display| {
            Error::fatal(format!("damaged, and must be restored: {error}"))
        };
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|e| damaged(&e))?;
        if json["v"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(Error::fatal("written by a newer Frazil; upgrade this one"));
        }
        let Stored { offsets, files, .. } = Stored::deserialize(json).map_err(|e| damaged(&e))?;
        if files
            .iter()
            .flat_map(|f| [&f.folder, &f.name])
            .any(|n| n.contains('/') || n.starts_with('.'))
        {
            return Err(damaged(&"it names a file outside its folder"));
        }
        Ok(Self { number, checkpoint: Checkpoint::parse(Some(&offsets.to_string()))?, files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE_V1: &str = r#"{"v":1,"offsets":{"epoch":0,"topics":{"t":{"id":"A","next":{"0":15}}},"v":1},"files":[{"folder":"t","name":"w0-1.jsonl"}]}"#;

    fn json(text: &str) -> serde_json::Value {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let head = Head::parse(1, SAMPLE_V1.as_bytes()).unwrap();
        assert_eq!(json(&encode(&head.checkpoint, &head.files).unwrap()), json(SAMPLE_V1));
        assert!(
            Head::parse(1, br#"{"v":2}"#).is_err_and(|error| error.to_string().contains("upgrade"))
        );
    }

    #[tokio::test]
    async fn version_1_is_found_at_its_paths() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        let storage = Storage::default();
        for (path, text) in [("commits/0000000007.json", SAMPLE_V1), ("staging/w0-1.jsonl", "{}")] {
            storage.write_now(&format!("{root}/_frazil/c/{path}"), text.as_bytes()).unwrap();
        }

        assert_eq!(Log::new(&storage, root, "c").settled_head().await.unwrap().number, 7);
        assert!(folder.path().join("t/0000000007-w0-1.jsonl").exists());
    }

    #[tokio::test]
    async fn a_worker_that_slept_past_the_kept_commits_publishes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::new(&Storage::default(), folder.path().to_str().unwrap(), "c");
        let stale = log.settled_head().await.unwrap();
        let files = [Staged { folder: "t".into(), name: "w0-1.jsonl".into() }];
        log.storage.write_now(&log.staged_at(&files[0].name), b"{}").unwrap();

        for number in 1..=KEPT_COMMITS + 1 {
            assert!(log.append(&log.head().await.unwrap(), &stale.checkpoint, &[]).await.unwrap());
            if number == KEPT_COMMITS {
                assert!(!log.append(&stale, &stale.checkpoint, &files).await.unwrap());
            }
        }
        assert!(log.append(&stale, &stale.checkpoint, &files).await.is_err());
        assert_eq!(log.settled_head().await.unwrap().number, KEPT_COMMITS + 1);
        assert!(!folder.path().join("t").exists());
    }
}
