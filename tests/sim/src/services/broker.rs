//! The source plugin over the simulated topic and group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use frazil_api::internal::*;
use frazil_api::*;
use rand::{random_bool, random_range};
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::plan::{Message, TOPIC};
use crate::world::{World, world};

const TOPIC_ID: &str = "A";

pub(crate) struct Broker;

/// A member of the group with its id, or else a visitor.
struct Client(Option<(usize, Mutex<UnboundedReceiver<Rebalance>>)>);

struct Consumer {
    next: Offsets,
    fetched: Vec<(i32, i64, Message)>,
}

async fn ask<T>(what: &str, serve: impl FnOnce(&mut World) -> T) -> Result<T> {
    super::request(what, 0.2, || serve(&mut world())).await.map_err(Error::retry)
}

impl Plugin for Broker {
    fn names(&self) -> &'static [&'static str] {
        &["broker"]
    }

    fn keys(&self) -> &'static [Key] {
        &[]
    }
}

impl SourcePlugin for Broker {
    fn configure(&self, _: &Settings, _: &Context) -> Result<Box<dyn Source>, Refused> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Source for Broker {
    async fn join(&self) -> Result<Box<dyn Membership>> {
        let (id, events) = ask("join", |world| world.group.join()).await?;
        Ok(Box::new(Client(Some((id, events.into())))))
    }

    async fn visit(&self) -> Result<Arc<dyn Log>> {
        Ok(Arc::new(Client(None)))
    }
}

#[async_trait]
impl Membership for Client {
    async fn next_rebalance(&self) -> Result<Rebalance> {
        let (_, events) = self.0.as_ref().expect("it has joined");
        events.lock().await.recv().await.ok_or_else(|| Error::fatal("it has left the group"))
    }

    fn waiting_for(&self) -> Vec<String> {
        Vec::new()
    }

    async fn leave(&self) {
        super::travel().await;
        self.0.iter().for_each(|(id, _)| world().group.leave(*id));
    }
}

#[async_trait]
impl Surveyor for Client {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> Result<Survey> {
        let mut survey = Survey::new(SystemTime::now());
        let mut topic = SurveyedTopic::default();
        topic.ends =
            ask("survey", |world| world.topic.iter().map(|log| Some(log.len() as i64)).collect())
                .await?;
        (topic.id, topic.is_subscribed) = (Some(TOPIC_ID.into()), true);
        survey.topics.insert(TOPIC.into(), topic);
        Ok(survey)
    }
}

#[async_trait]
impl Log for Client {
    fn group(&self) -> &str {
        "group"
    }

    async fn members(&self, _: &str) -> Result<usize> {
        ask("members", |world| world.group.len()).await
    }

    async fn topic_ids(&self, _: &BTreeSet<Partition>) -> Result<TopicIds> {
        ask("topic ids", |_| [(TOPIC.into(), TOPIC_ID.into())].into()).await
    }

    async fn bounds(
        &self,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bounds>> {
        ask("bounds", |world| {
            let end = |partition: &Partition| world.topic[partition.index as usize].len() as i64;
            partitions.iter().map(|own| (own.clone(), Bounds::new(0, end(own), 0))).collect()
        })
        .await
    }

    async fn bookmarks(
        &self,
        _: &str,
        partitions: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>> {
        ask("floors", |world| {
            let floor =
                |own: &Partition| Some((own.clone(), world.floors.get(&own.index)?.clone()));
            partitions.iter().filter_map(floor).collect()
        })
        .await
    }

    /// As in Kafka, any member may store any partition's offset, and a visitor only if there is none.
    async fn save_bookmarks(&self, bookmarks: &BTreeMap<Partition, Bookmark>) -> Result<()> {
        let save = |world: &mut World| {
            if !self.0.as_ref().map_or(world.group.len() == 0, |(id, _)| world.group.has(*id)) {
                return Err(Error::retry("the group has gone on without this client"));
            }
            for (partition, floor) in bookmarks {
                world.check_floor(partition.index, floor);
                world.floors.insert(partition.index, floor.clone());
            }
            Ok(())
        };
        ask("saving floors", save).await?
    }

    fn reader(&self, from: &Offsets, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Consumer { next: from.clone(), fetched: Vec::new() }))
    }
}

impl Reader for Consumer {
    fn poll(&mut self, timeout: Duration) -> Result<Fetch<'_>> {
        let is_behind = |(partition, next): (&Partition, &i64)| {
            world().topic[partition.index as usize].len() as i64 > *next
        };
        std::thread::sleep(if self.next.iter().any(is_behind) { timeout / 20 } else { timeout });
        let (world, mut fetch) = (world(), Fetch::default());
        if random_bool(world.bad_luck / 4.0) {
            return Err(Error::retry(super::NO_ANSWER));
        }
        self.fetched.clear();
        for (partition, next) in &mut self.next {
            let log = &world.topic[partition.index as usize];
            let end = (*next + random_range(0..12)).min(log.len() as i64);
            let offsets = std::mem::replace(next, end)..end;
            self.fetched.extend(
                offsets.filter_map(|at| Some((partition.index, at, log[at as usize].clone()?))),
            );
            fetch.ends.extend((end == log.len() as i64).then(|| (partition.clone(), end)));
        }
        let mut records = RecordsBuilder::new(TOPIC.into(), self.fetched.len());
        for (partition, offset, message) in &self.fetched {
            let mut record = Record::new(*partition, *offset, Some(&message.bytes));
            record.timestamp = Some(message.time_ms);
            records.push(record, []);
        }
        fetch.records.extend(Some(records.finish()).filter(|records| !records.is_empty()));
        Ok(fetch)
    }
}
