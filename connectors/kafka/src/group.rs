//! The host's side of a consumer group membership.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use frazil_api::internal::{Bookmark, Bounds, Log, Membership, Reader, Rebalance, Repartitioner};
use frazil_api::{Error, Offsets, Partition, Result, Survey, Surveyor, TopicIds, async_trait};
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::{mpsc, watch};

use crate::bookmarks::{bookmark_list, partition_list, read_bookmarks};
use crate::client::{self, TIMEOUT};
use crate::config::KafkaConfig;
use crate::member::{self, Member, MemberContext, MemberState};
use crate::native::admin;
use crate::reader::KafkaReader;
use crate::repartition::Detour;
use crate::{provision, topics};

/// After this long the group learns of our leaving by the session's time-out instead.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Group {
    config: Arc<KafkaConfig>,
    /// Weak, because dropping a consumer blocks, which async code must not.
    member: Weak<Member>,
    state: Arc<MemberState>,
    events: tokio::sync::Mutex<mpsc::UnboundedReceiver<Result<Rebalance>>>,
    topic_waits: Arc<Mutex<Vec<String>>>,
    alive: watch::Receiver<()>,
}

impl Group {
    pub(crate) async fn join(config: Arc<KafkaConfig>) -> Result<Self> {
        let group = Self::visit(config).await?;
        // Joining would already take partitions away from a foreign member.
        group.check_members().await?;
        if let Some(hop) = &group.config.hop {
            hop.provide(&group.config).await?;
        }
        let member = group.member.clone();
        let config = group.config.clone();
        let waits = group.topic_waits.clone();
        spawn("kafka-topics", move || topics::watch(member, config, waits))?;
        Ok(group)
    }

    /// Makes the client, which joins only once it is subscribed to topics.
    pub(crate) async fn visit(config: Arc<KafkaConfig>) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let (_alive, alive) = watch::channel(());
        let state = Arc::new(MemberState::default());
        let context = MemberContext {
            state: state.clone(),
            events: sender,
            patience: config.handover_patience(),
            owned: Mutex::default(),
            _alive,
        };
        config.renew_token().await?;
        let member: Arc<Member> =
            Arc::new(client::create(config.member(), &config.security, context)?);
        let security = config.security.clone();
        let runtime = tokio::runtime::Handle::current();
        let group = Self {
            member: Arc::downgrade(&member),
            events: events.into(),
            topic_waits: Arc::default(),
            config,
            state,
            alive,
        };
        spawn("kafka-member", move || member::serve(member, &security, &runtime))?;
        Ok(group)
    }

    /// It asks through a new client. One that has lost all its connections keeps a dead broker as
    /// the group's coordinator for such requests, and would wait for that for ever.
    async fn clients(&self, group: &str) -> Result<Vec<String>> {
        let client = provision::admin(self.config.connection(), &self.config.security)?;
        let group = group.to_owned();
        self.ask(move |_| admin::group_clients(client.inner(), &group)).await
    }

    /// Runs a blocking request. Its failure is an outage.
    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Member) -> Result<T, String> + Send + 'static,
    ) -> Result<T> {
        let member = self.member.clone();
        match tokio::task::spawn_blocking(move || Some(request(&*member.upgrade()?))).await {
            Ok(Some(answer)) => {
                answer.map_err(|error| self.state.observer.outage(self.config.brokers(), error))
            }
            _ => Err(stopped()),
        }
    }

    async fn list_offsets(&self, partitions: &BTreeSet<Partition>, at: Offset) -> Result<Offsets> {
        let list = partition_list(partitions.iter().map(|partition| (partition, at)))?;
        self.ask(move |member| {
            let list = member.offsets_for_times(list, TIMEOUT).map_err(|e| e.to_string())?;
            let offsets = list.elements().into_iter().map(|item| {
                let partition = Partition::new(item.topic(), item.partition());
                match (item.error(), item.offset()) {
                    (Ok(()), Offset::Offset(offset)) => Ok((partition, offset)),
                    (result, _) => Err(format!("{partition} has no offsets: {result:?}")),
                }
            });
            offsets.collect()
        })
        .await
    }
}

#[async_trait]
impl Surveyor for Group {
    async fn survey(&self, others: &BTreeSet<Arc<str>>) -> Result<Survey> {
        let config = self.config.clone();
        let others = others.clone();
        self.ask(move |member| topics::survey(member, &config, &others)).await
    }
}

#[async_trait]
impl Membership for Group {
    async fn next_rebalance(&self) -> Result<Rebalance> {
        self.events.lock().await.recv().await.unwrap_or_else(|| Err(stopped()))
    }

    fn waiting_for(&self) -> Vec<String> {
        let mut waits = self.topic_waits.lock().clone();
        if !self.state.has_joined.load(Relaxed) {
            let refusal = self.state.refusal.lock().as_ref().map(|error| format!(": {error}"));
            let group = self.config.group_id();
            waits.push(format!("joining consumer group {group}{}", refusal.unwrap_or_default()));
        }
        waits
    }

    async fn check_members(&self) -> Result<()> {
        let clients = self.clients(self.group()).await?;
        match clients.iter().find(|client| !self.config.is_our_client(client)) {
            None => Ok(()),
            Some(client) => Err(Error::fatal(format!(
                "consumer group {} has a member that is not this Frazil connector (client id \
                 {client}); stop that consumer, or give this connector another name",
                self.group()
            ))),
        }
    }

    async fn repartitioner(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<Option<Arc<dyn Repartitioner>>> {
        let Some(hop) = self.config.hop.clone() else { return Ok(None) };
        let config = self.config.clone();
        let member = self.member.clone();
        let claimed = partitions.clone();
        let open =
            move || Detour::open(&config, hop, &member.upgrade().ok_or_else(stopped)?, &claimed);
        Ok(Some(Arc::new(tokio::task::spawn_blocking(open).await.map_err(Error::fatal)??)))
    }

    async fn resign(&self) {
        self.state.is_resigning.store(self.config.is_static(), Relaxed);
        self.leave().await;
    }

    async fn leave(&self) {
        self.state.is_leaving.store(true, Relaxed);
        let mut events = self.events.lock().await;
        events.close();
        while events.try_recv().is_ok() {}
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.alive.clone().changed()).await;
    }
}

#[async_trait]
impl Log for Group {
    fn group(&self) -> &str {
        self.config.group_id()
    }

    async fn members(&self, group: &str) -> Result<usize> {
        Ok(self.clients(group).await?.len())
    }

    async fn topic_ids(&self, partitions: &BTreeSet<Partition>) -> Result<TopicIds> {
        let names = partitions.iter().map(|partition| partition.topic.to_string()).collect();
        self.ask(move |member| {
            let mut ids = TopicIds::new();
            for (name, topic) in admin::describe_topics(member.client(), &names)? {
                match topic {
                    Ok(topic) => ids.extend(topic.id.map(|id| (name.into(), id))),
                    Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                    Err(code) => return Err(format!("topic {name}: {code}")),
                }
            }
            Ok(ids)
        })
        .await
    }

    async fn bounds(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bounds>> {
        let earliest = self.list_offsets(partitions, Offset::Beginning).await?;
        let ends = self.list_offsets(partitions, Offset::End).await?;
        let bounds = earliest.into_iter().zip(ends).map(|((partition, earliest), (_, end))| {
            let is_source = !self.config.is_repartition_topic(&partition.topic);
            let start = if self.config.start_at_latest && is_source { end } else { earliest };
            (partition, Bounds::new(earliest, end, start))
        });
        Ok(bounds.collect())
    }

    async fn may_compact(&self, topic: &str) -> Result<bool> {
        let admin = provision::admin(self.config.connection(), &self.config.security)?;
        let described = provision::describe(&admin, topic).await;
        let found = described
            .map_err(|e| self.state.observer.outage(self.config.brokers(), e.to_string()))?;
        let policy = found.and_then(|found| found.get("cleanup.policy")?.value.clone());
        Ok(policy.is_none_or(|policy| policy.contains("compact")))
    }

    async fn bookmarks(
        &self,
        group: &str,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>> {
        if group != self.group() {
            let other = Self::visit(self.config.with("group.id", group).into()).await?;
            return other.bookmarks(group, partitions).await;
        }
        let partitions = partitions.clone();
        self.ask(move |member| read_bookmarks(member, &partitions)).await
    }

    async fn save_bookmarks(&self, bookmarks: &BTreeMap<Partition, Bookmark>) -> Result<()> {
        let list = bookmark_list(bookmarks)?;
        let saved = self.ask(move |member| Ok(member.commit(&list, CommitMode::Sync))).await?;
        saved.map_err(|error| {
            let group = self.config.group_id();
            Error::retry(format!("Kafka did not take the offsets of group {group}: {error}"))
        })
    }

    fn reader(&self, from: &Offsets, memory: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::open(&self.config, from, memory)?))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.state.is_leaving.store(true, Relaxed);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let span = tracing::Span::current();
    match std::thread::Builder::new().name(name.into()).spawn(move || span.in_scope(work)) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::fatal(format!("cannot start a thread: {error}"))),
    }
}

fn stopped() -> Error {
    Error::fatal("the Kafka client has stopped; restart the connector")
}
