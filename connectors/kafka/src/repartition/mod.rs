//! The repartition topic. `docs/cluster.md` argues the protocol.
//!
//! Tasks forward records in transactions ([`forwarder`]) that also move the group's bookmarks, and
//! the group reads the topic like any other. A header carries each record's [`origin`].

mod forwarder;
mod origin;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use frazil_api::internal::{
    Bookmark, Forwarder, REPARTITION_DRAIN, REPARTITION_TOPIC, Repartitioner,
};
use frazil_api::{Error, Key, Kind, Offsets, Partition, Refused, Result, Settings, async_trait};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use tracing::Instrument;

pub(crate) use self::origin::Arrivals;
use crate::bookmarks::{bookmark_list, partition_list, read_bookmarks};
use crate::client::{self, Observer};
use crate::config::{KafkaConfig, Subscription, is_topic_name};
use crate::member::Member;
use crate::provision::{self, Admin, Blueprint, MAX_MESSAGE_BYTES};

pub(crate) const PARTITIONS: Key = Key::new(
    "repartition.partitions",
    Kind::Number,
    "The partitions of that topic, if it is created. No more workers than this write those tables.",
)
.or("32");
pub(crate) const REPLICATION: Key = Key::new(
    "repartition.replication.factor",
    Kind::Number,
    "Its replicas, if it is created. Unset or -1 takes the brokers' default.",
);
pub(crate) const TIMEOUT: Key = Key::new(
    "repartition.transaction.timeout.ms",
    Kind::Number,
    "How long a transaction may last, and so how long a dead worker holds up that topic's readers.",
)
.or("20000");

/// The settings of the repartition topic.
#[derive(Clone)]
pub(crate) struct Hop {
    pub topic: String,
    pub is_draining: bool,
    partitions: i32,
    replication: i32,
    timeout: Duration,
}

impl Hop {
    /// `sources` is missing if it was refused.
    pub(crate) fn read(
        settings: &Settings,
        sources: Option<&Subscription>,
    ) -> Result<Option<Self>, Refused> {
        let topic = settings.parse(&REPARTITION_TOPIC, |name| match sources {
            _ if !is_topic_name(name) => Err(format!("`{name}` is not a topic name")),
            Some(Subscription::Topics(topics)) if topics.contains(name) => {
                Err(format!("{name} is in topics; choose a topic for this purpose alone"))
            }
            _ => Ok(name.to_owned()),
        });
        let partitions = settings.number(&PARTITIONS, 1..=10_000);
        let replication = provision::replication(settings, &REPLICATION);
        let timeout = settings.number(&TIMEOUT, 2000..=900_000);
        let is_draining = settings.boolean(&REPARTITION_DRAIN);
        let known = [REPARTITION_TOPIC, PARTITIONS, REPLICATION, TIMEOUT, REPARTITION_DRAIN];
        settings.refuse_unknown("repartition.", &known)?;
        let Some(topic) = topic? else {
            return match is_draining? {
                true => Err(settings.refuse(REPARTITION_DRAIN.name, "needs repartition.topic")),
                false => Ok(None),
            };
        };
        Ok(Some(Self {
            topic,
            is_draining: is_draining?,
            partitions: partitions? as i32,
            replication: replication?,
            timeout: Duration::from_millis(timeout?),
        }))
    }

    /// Creates the topic if need be. Nothing but our purge may remove a record from it.
    pub(crate) async fn provide(&self, config: &KafkaConfig) -> Result<()> {
        let admin = provision::admin(config.connection(), &config.security)?;
        let blueprint = Blueprint {
            name: &self.topic,
            partitions: self.partitions,
            replication: (self.replication, REPLICATION.name),
            needs: &[
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
                ("message.timestamp.type", "CreateTime"),
            ],
            // A purge frees whole segments only.
            wishes: &[
                ("max.message.bytes", MAX_MESSAGE_BYTES),
                ("segment.bytes", "134217728"),
                ("message.timestamp.after.max.ms", "9223372036854775807"),
                ("message.timestamp.before.max.ms", "9223372036854775807"),
            ],
        };
        blueprint
            .ensure(&admin, |error| admin.inner().context().outage(config.brokers(), error))
            .await
    }
}

/// One claim's use of the topic.
pub(crate) struct Detour {
    config: Arc<KafkaConfig>,
    hop: Hop,
    partitions: u64,
    member: Weak<Member>,
    /// The member's [tenure](crate::member::MemberState::tenure) at the claim.
    tenure: u64,
    admin: Admin,
}

impl Detour {
    /// Ends the tenure of any earlier claim. Blocks.
    pub(crate) fn open(
        config: &Arc<KafkaConfig>,
        hop: Hop,
        member: &Arc<Member>,
        claimed: &BTreeSet<Partition>,
    ) -> Result<Self> {
        let context = member.context();
        let tenure = context.state.end_tenure();
        if !context.owned.lock().is_superset(claimed) {
            return Err(Error::retry("the group is moving partitions"));
        }
        let outage = |error| context.state.observer.outage(config.brokers(), error);
        let metadata = member.fetch_metadata(Some(&hop.topic), client::TIMEOUT).map_err(outage)?;
        let partitions: usize =
            metadata.topics().iter().map(|topic| topic.partitions().len()).sum();
        if partitions == 0 {
            return Err(Error::retry(format!("topic {} does not exist", hop.topic)));
        }
        Ok(Self {
            admin: provision::admin(config.connection(), &config.security)?,
            config: config.clone(),
            hop,
            partitions: partitions as u64,
            member: Arc::downgrade(member),
            tenure,
        })
    }

    /// Sends the group a request for the claim's partitions. Kafka checks only that the member is
    /// in the group, and it may have lost them and joined again. Blocks.
    fn in_tenure(&self, request: impl FnOnce(&Member) -> KafkaResult<()>) -> Result<()> {
        let moved = || Error::reread("its partitions have moved");
        let member = self.member.upgrade().ok_or_else(moved)?;
        let tenure = member.context().state.tenure.read();
        if *tenure != self.tenure {
            return Err(moved());
        }
        request(&member).map_err(|error| self.failed(error))
    }
}

#[async_trait]
impl Repartitioner for Detour {
    fn topic(&self) -> &str {
        &self.hop.topic
    }

    /// Only a client that reads committed records waits for the offsets of open transactions.
    async fn bookmarks(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>> {
        let config = self.config.clone();
        let partitions = partitions.clone();
        let ask = move || {
            let client: BaseConsumer<_> =
                client::create(config.reader(1 << 20), &config.security, Observer::default())?;
            client.context().authorize(client.client(), &config.security);
            read_bookmarks(&client, &partitions).map_err(|why| {
                Error::retry(format!("the group's offsets are not settled, as when a worker has died in a transaction: {why}"))
            })
        };
        tokio::task::spawn_blocking(ask).await.map_err(Error::fatal)?
    }

    async fn save_bookmarks(
        self: Arc<Self>,
        bookmarks: &BTreeMap<Partition, Bookmark>,
    ) -> Result<()> {
        let list = bookmark_list(bookmarks)?;
        let group = self.config.group_id().to_owned();
        let save = move || {
            let mut saved = Ok(());
            self.in_tenure(|member| {
                saved = member.commit(&list, CommitMode::Sync);
                Ok(())
            })?;
            saved.map_err(Error::retry)
        };
        let saved = tokio::task::spawn_blocking(save).await.map_err(Error::fatal)?;
        saved.map_err(|error| {
            Error::retry(format!("Kafka did not take the offsets of group {group}: {error}"))
        })
    }

    fn forwarder(self: Arc<Self>) -> Box<dyn Forwarder> {
        Box::new(forwarder::Transactions::new(self))
    }

    fn purge(self: Arc<Self>, below: &Offsets) {
        let own =
            below.iter().filter(|(partition, at)| *partition.topic == self.hop.topic && **at > 0);
        let list = partition_list(own.map(|(partition, &at)| (partition, Offset::Offset(at))));
        let Some(list) = list.ok().filter(|list| list.count() > 0) else { return };
        let purge = async move {
            self.admin.inner().context().authorize(self.admin.inner(), &self.config.security);
            let deletion = self.admin.delete_records(&list, &provision::options());
            let done = deletion
                .await
                .and_then(|done| done.elements().iter().try_for_each(|item| item.error()));
            if let Err(error) = done {
                tracing::warn!(
                    "cannot purge topic {}, which grows meanwhile: {error}",
                    self.hop.topic
                );
            }
        };
        tokio::spawn(purge.in_current_span());
    }
}
