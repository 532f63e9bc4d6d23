//! A look at all of a connector's partitions, from outside its group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use frazil_api::internal::{Bookmark, Log};
use frazil_api::{Claim, Partition, Result, StoredOffsets};

use crate::floor::{self, Facts};

pub(crate) struct Visit {
    pub log: Arc<dyn Log>,
    pub claim: Claim,
    pub bookmarks: BTreeMap<Partition, Bookmark>,
}

impl Visit {
    pub(crate) async fn new(log: Arc<dyn Log>) -> Result<Self> {
        let partitions =
            log.survey(&BTreeSet::new()).await?.partitions(|_, topic| topic.is_subscribed);
        let (topic_ids, bookmarks) = match partitions.is_empty() {
            true => Default::default(),
            false => {
                (log.topic_ids(&partitions).await?, log.bookmarks(log.group(), &partitions).await?)
            }
        };
        let mut claim = floor::claim(&partitions, &topic_ids, &bookmarks)?;
        claim.log = Some(log.clone());
        Ok(Self { claim, log, bookmarks })
    }

    pub(crate) fn facts<'a>(
        &'a self,
        partition: &'a Partition,
        stored: &StoredOffsets,
    ) -> Facts<'a> {
        Facts {
            partition,
            topic_id: self.claim.topic_ids.get(&partition.topic),
            epoch: stored.epoch,
            progress: stored.progress.get(partition).copied().unwrap_or_default(),
        }
    }
}
