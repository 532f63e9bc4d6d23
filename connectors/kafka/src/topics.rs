//! Keeps the subscription in step with the topics that exist, and says what is amiss with them.
//!
//! We match `topics.regex` ourselves: librdkafka's dialect differs from the one that users know.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use frazil_api::{Result, Survey, SurveyedTopic};
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use crate::bookmarks::read_bookmarks;
use crate::client::TIMEOUT;
use crate::config::{KafkaConfig, Subscription};
use crate::member::Member;
use crate::native::admin;

const CHECK_WHEN_WELL: Duration = Duration::from_secs(5);
const CHECK_WHEN_WAITING: Duration = Duration::from_millis(500);
const INTERNAL: [&str; 3] = ["__consumer_offsets", "__share_group_state", "__transaction_state"];

/// Checks the topics until the member leaves, and keeps what it waits for in `waits`.
pub(crate) fn watch(
    member: Weak<Member>,
    config: Arc<KafkaConfig>,
    waits: Arc<Mutex<Vec<String>>>,
) {
    let mut subscribed = BTreeSet::new();
    while let Some(member) = member.upgrade() {
        if member.context().state.is_leaving.load(Relaxed) {
            return;
        }
        let found = check(&member, &config, &mut subscribed);
        drop(member);
        let found = found.unwrap_or_else(|outage| vec![outage.to_string()]);
        let rest = if found.is_empty() { CHECK_WHEN_WELL } else { CHECK_WHEN_WAITING };
        if *waits.lock() != found {
            found.iter().for_each(|cause| tracing::warn!("waiting: {cause}"));
            *waits.lock() = found;
        }
        std::thread::sleep(rest);
    }
}

fn check(
    member: &Member,
    config: &KafkaConfig,
    subscribed: &mut BTreeSet<String>,
) -> Result<Vec<String>> {
    let outage = |error: String| member.context().state.observer.outage(config.brokers(), error);
    let mut wanted = wanted(member, config).map_err(outage)?;
    let mut waits = Vec::new();
    if wanted.is_empty() {
        waits.push("no topic matches topics.regex yet".to_owned());
    }
    if let Some(hop) = &config.hop {
        if hop.is_draining {
            wanted.clear();
            waits
                .push("repartition.drain is set, so only the repartition topic is read".to_owned());
        }
        wanted.insert(hop.topic.clone());
    }
    let mut existing = BTreeSet::new();
    for (name, topic) in admin::describe_topics(member.client(), &wanted).map_err(outage)? {
        match topic {
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                waits.push(format!("topic {name} does not exist"));
                continue;
            }
            Err(code) => waits.push(format!("topic {name} cannot be read: {code}")),
            Ok(topic) if !topic.are_led.contains(&false) => {}
            Ok(_) => waits.push(format!("topic {name} has a partition without a leader")),
        }
        existing.insert(name);
    }
    if existing != *subscribed {
        if existing.is_empty() {
            member.unsubscribe();
        } else {
            let names: Vec<&str> = existing.iter().map(String::as_str).collect();
            member.subscribe(&names).map_err(|error| outage(error.to_string()))?;
        }
        *subscribed = existing;
    }
    Ok(waits)
}

/// Where the partitions of the connector's topics end, and those of these others.
pub(crate) fn survey(
    member: &Member,
    config: &KafkaConfig,
    others: &BTreeSet<Arc<str>>,
) -> Result<Survey, String> {
    let mut survey = Survey::new(SystemTime::now());
    let own = wanted(member, config)?;
    let others = others.iter().map(ToString::to_string);
    let others = others.chain(config.hop.iter().map(|hop| hop.topic.clone()));
    let all = own.iter().cloned().chain(others).collect();
    let mut list = TopicPartitionList::new();
    for (name, topic) in admin::describe_topics(member.client(), &all)? {
        let topic = match topic {
            Ok(topic) => topic,
            Err(RDKafkaErrorCode::UnknownTopicOrPartition) => continue,
            Err(code) if !own.contains(&name) => {
                survey.unreadable.insert(name.into(), code.to_string());
                continue;
            }
            Err(code) => return Err(format!("topic {name}: {code}")),
        };
        for (index, _) in (0..).zip(&topic.are_led).filter(|(_, is_led)| **is_led) {
            list.add_partition_offset(&name, index, Offset::End).map_err(|e| e.to_string())?;
        }
        let mut surveyed = SurveyedTopic::default();
        (surveyed.id, surveyed.is_subscribed) = (topic.id, own.contains(&name));
        surveyed.ends = vec![None; topic.are_led.len()];
        survey.topics.insert(name.into(), surveyed);
    }
    // Without an answer the ends stay unknown, but the partitions are known to be there.
    let answer = (list.count() > 0).then(|| member.offsets_for_times(list, TIMEOUT).ok()).flatten();
    for item in answer.iter().flat_map(TopicPartitionList::elements) {
        let topic = survey.topics.get_mut(item.topic());
        let end = topic.and_then(|topic| topic.ends.get_mut(item.partition() as usize));
        if let (Some(end), Ok(()), Offset::Offset(offset)) = (end, item.error(), item.offset()) {
            *end = Some(offset);
        }
    }
    let hop = survey.partitions(|name, _| config.is_repartition_topic(name));
    let floors = (!hop.is_empty()).then(|| read_bookmarks(member, &hop).ok()).flatten();
    for (partition, floor) in floors.unwrap_or_default() {
        let topic = survey.topics.get_mut(&partition.topic);
        topic.into_iter().for_each(|topic| _ = topic.floors.insert(partition.index, floor.offset));
    }
    Ok(survey)
}

fn wanted(member: &Member, config: &KafkaConfig) -> Result<BTreeSet<String>, String> {
    match &config.subscription {
        Subscription::Topics(topics) => Ok(topics.clone()),
        Subscription::Pattern(pattern) => {
            let names = matching(member, pattern)?.into_iter();
            Ok(names.filter(|name| !config.is_repartition_topic(name)).collect())
        }
    }
}

fn matching(member: &Member, pattern: &Regex) -> Result<BTreeSet<String>, String> {
    let metadata = member.fetch_metadata(None, TIMEOUT).map_err(|error| error.to_string())?;
    let names = metadata.topics().iter().map(|topic| topic.name());
    Ok(names
        .filter(|name| pattern.is_match(name) && !INTERNAL.contains(name))
        .map(Into::into)
        .collect())
}
