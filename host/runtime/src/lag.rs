//! Measures how far a connector is behind its source, whether or not it is reading.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use frazil_api::internal::Membership;
use frazil_api::{Partition, Result};
use parking_lot::Mutex;

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Of one topic, over this worker's partitions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lag {
    pub records: i64,
    pub time: Duration,
}

#[derive(Default)]
pub(crate) struct LagMeter(Mutex<State>);

#[derive(Default)]
struct State {
    partitions: BTreeMap<Partition, Place>,
    topics: BTreeMap<Arc<str>, Lag>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    next: Option<i64>,
    /// All its records before this time have been read.
    through: Option<SystemTime>,
    /// What stands in for that until a record has been read.
    first_seen: Option<SystemTime>,
}

impl LagMeter {
    pub(crate) fn follow(&self, partitions: &BTreeSet<Partition>) {
        let known = &mut self.0.lock().partitions;
        *known = partitions
            .iter()
            .map(|own| (own.clone(), known.get(own).copied().unwrap_or_default()))
            .collect();
    }

    /// Notes a partition's next offset, and the timestamp of the record before it.
    pub(crate) fn note(&self, partition: &Partition, next: i64, timestamp_ms: Option<i64>) {
        if let Some(place) = self.0.lock().partitions.get_mut(partition) {
            let time = timestamp_ms
                .and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms.try_into().ok()?)));
            place.next = Some(next);
            place.through = place.through.max(time.map(|time| time.min(SystemTime::now())));
        }
    }

    pub(crate) fn topics(&self) -> BTreeMap<Arc<str>, Lag> {
        self.0.lock().topics.clone()
    }

    /// While the source is away, the last figures stand. The status tells of the outage.
    pub(crate) async fn run(&self, membership: &dyn Membership) -> Infallible {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let _ = self.measure(membership).await;
        }
    }

    async fn measure(&self, membership: &dyn Membership) -> Result<()> {
        let (places, now) = (self.0.lock().partitions.clone(), SystemTime::now());
        let unread = places.iter().filter(|(_, place)| place.next.is_none());
        let unread: BTreeSet<_> = unread.map(|(partition, _)| partition.clone()).collect();
        let bookmarks = if unread.is_empty() {
            BTreeMap::new()
        } else {
            membership.bookmarks(membership.group(), &unread).await?
        };
        let bounds = if places.is_empty() {
            BTreeMap::new()
        } else {
            membership.bounds(&places.into_keys().collect()).await?
        };

        let State { partitions, topics } = &mut *self.0.lock();
        topics.clear();
        for (partition, bounds) in bounds {
            let Some(place) = partitions.get_mut(&partition) else { continue };
            let next = place.next.or(bookmarks.get(&partition).map(|bookmark| bookmark.offset));
            let records = (bounds.end - next.unwrap_or(bounds.start)).max(0);
            place.through = if records == 0 { Some(now) } else { place.through };
            let through = place.through.unwrap_or(*place.first_seen.get_or_insert(now));
            let lag = topics.entry(partition.topic).or_default();
            lag.records += records;
            lag.time = lag.time.max(now.duration_since(through).unwrap_or_default());
        }
        Ok(())
    }
}
