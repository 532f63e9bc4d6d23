//! A connector's Kafka settings, and the librdkafka configs made from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use frazil_api::internal::{REPARTITION_DRAIN, REPARTITION_TOPIC, stable_hash};
use frazil_api::{Config, Error, Key, Kind, Refused, Settings};
use rdkafka::ClientConfig;
use regex::Regex;

use crate::repartition::{self, Hop};
use crate::security::Security;
use crate::{client, dead_letters};

const TOPICS: Key =
    Key::new("topics", Kind::List, "The topics to read. Set either this or `topics.regex`.");
const TOPICS_REGEX: Key = Key::new(
    "topics.regex",
    Kind::String,
    "Reads every topic whose whole name matches. New topics are noticed within 10 seconds.",
);
const START: Key = Key::new(
    "consumer.override.auto.offset.reset",
    Kind::String,
    "Where a partition with no stored offset starts: `earliest` or `latest`. A stored offset that \
     Kafka no longer has stops the connector either way.",
)
.or("earliest");
const OVERRIDE: Key = Key::new(
    "consumer.override.<property>",
    Kind::String,
    "A consumer property, under its librdkafka or Java name. Frazil's defaults differ from \
     librdkafka's in these: `group.id` is `connect-<name>`, `partition.assignment.strategy` is \
     `cooperative-sticky`, `session.timeout.ms` is 10000, `check.crcs` is true, and the fetch \
     queues are sized from `--memory`. `isolation.level` is `read_committed`.",
);
pub(crate) const KEYS: &[Key] = &[
    TOPICS,
    TOPICS_REGEX,
    START,
    OVERRIDE,
    dead_letters::TOPIC,
    dead_letters::REPLICATION,
    dead_letters::CONTEXT_HEADERS,
    REPARTITION_TOPIC,
    repartition::PARTITIONS,
    repartition::REPLICATION,
    repartition::TIMEOUT,
    REPARTITION_DRAIN,
];

/// The starts of properties that no connector may set: they load code, or move offsets behind our back.
const FORBIDDEN: &[&str] = &[
    "auto.commit.enable",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "plugin.library.paths",
    "sasl.kerberos.",
    "ssl.engine.",
    "ssl.providers",
];
/// Properties of the Java consumer that have no job here.
const IGNORED: &[&str] = &["default.api.timeout.ms", "max.poll.records", "request.timeout.ms"];
const CLASSIC_ONLY: &[&str] =
    &["heartbeat.interval.ms", "partition.assignment.strategy", "session.timeout.ms"];
const JAVA_NAMES: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];
const JAVA_ASSIGNORS: &[(&str, &str)] = &[
    ("org.apache.kafka.clients.consumer.CooperativeStickyAssignor", "cooperative-sticky"),
    ("org.apache.kafka.clients.consumer.RangeAssignor", "range"),
    ("org.apache.kafka.clients.consumer.RoundRobinAssignor", "roundrobin"),
];

#[derive(Clone)]
pub(crate) struct KafkaConfig {
    pub subscription: Subscription,
    pub hop: Option<Hop>,
    pub start_at_latest: bool,
    /// The default client id. It tells this connector's members of a group from all others.
    signature: String,
    pub security: Arc<Security>,
    properties: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) enum Subscription {
    Topics(BTreeSet<String>),
    Pattern(Regex),
}

impl Subscription {
    pub(crate) fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Topics(topics) => topics.contains(topic),
            Self::Pattern(pattern) => pattern.is_match(topic),
        }
    }
}

impl KafkaConfig {
    pub(crate) fn read(settings: &Settings, connector: &str) -> Result<Self, Refused> {
        let subscription = subscription(settings);
        let hop = Hop::read(settings, subscription.as_ref().ok());
        let start_at_latest = settings.choice(&START, &[("earliest", false), ("latest", true)]);
        let refuse = |name: &str, why| settings.refuse(&OVERRIDE.fill(name), why);
        let given =
            settings.each(&OVERRIDE).map(|(name, value)| (name.to_owned(), value.to_owned()));
        let (forbidden, mut given): (BTreeMap<_, _>, _) =
            given.partition(|(name, _)| is_forbidden(name));
        let security = Security::take_from(&mut given).map_err(|(name, why)| refuse(name, why));
        given.extend(forbidden);
        let overrides = given
            .iter()
            .map(|(name, value)| translate(name, value).map_err(|why| refuse(name, why)));
        let overrides: Vec<_> = overrides.collect();
        let mut properties: BTreeMap<String, String> =
            overrides.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let signature = format!("frazil-{connector}");
        properties.entry("client.id".into()).or_insert_with(|| signature.clone());
        add_defaults(&mut properties, connector);
        let hop = hop?;
        if hop.is_some()
            && properties.get("isolation.level").is_some_and(|level| level != "read_committed")
        {
            return Err(refuse(
                "isolation.level",
                "must be read_committed with repartition.topic".into(),
            ));
        }
        // A classic group gives a static member its old partitions back, whatever it now subscribes to.
        let is_classic = properties.contains_key("partition.assignment.strategy");
        if let Some(id) = properties.get_mut("group.instance.id").filter(|_| is_classic) {
            let keys = [&TOPICS, &TOPICS_REGEX, &REPARTITION_TOPIC, &REPARTITION_DRAIN];
            let read = keys.map(|key| settings.text(key).unwrap_or_default()).join("\n");
            *id = format!("{id}-{:08x}", stable_hash(&read) as u32);
        }
        Ok(Self {
            hop,
            subscription: subscription?,
            start_at_latest: start_at_latest?,
            security: security?.into(),
            signature,
            properties,
        })
    }

    /// The config of a worker's own clients, which subscribe to nothing. `defaults` are its
    /// connectors'.
    pub(crate) fn of_worker(mut defaults: Config) -> frazil_api::Result<Self> {
        defaults.insert(TOPICS.name.into(), "any".into());
        let settings = Settings::new(defaults);
        Self::read(&settings, "worker").map_err(|_| refused(&settings))
    }

    pub(crate) fn group_id(&self) -> &str {
        &self.properties["group.id"]
    }

    pub(crate) fn with(&self, property: &str, value: &str) -> Self {
        let mut config = self.clone();
        config.properties.insert(property.into(), value.into());
        config
    }

    pub(crate) fn is_static(&self) -> bool {
        self.properties.contains_key("group.instance.id")
    }

    pub(crate) fn is_repartition_topic(&self, name: &str) -> bool {
        self.hop.as_ref().is_some_and(|hop| hop.topic == name)
    }

    /// Fetches an OAuth token, if one is needed and due.
    pub(crate) async fn renew_token(&self) -> frazil_api::Result<()> {
        let renewed = self.security.renew().await;
        renewed.map_err(|why| {
            Error::retry(format!("Kafka at {} cannot be entered: {why}", self.brokers()))
        })
    }

    pub(crate) fn brokers(&self) -> &str {
        &self.properties["bootstrap.servers"]
    }

    pub(crate) fn is_our_client(&self, client_id: &str) -> bool {
        client_id == self.signature || client_id == self.properties["client.id"]
    }

    /// How long a revocation waits for the last commit. The group waits only so long for us.
    pub(crate) fn handover_patience(&self) -> Duration {
        Duration::from_millis((max_poll_interval_ms(&self.properties) / 2).min(30_000))
    }

    /// The properties that any kind of client needs to reach the brokers.
    pub(crate) fn connection(&self) -> ClientConfig {
        const PREFIXES: [&str; 10] = [
            "bootstrap.",
            "broker.",
            "client.",
            "enable.metrics.",
            "enable.ssl.",
            "metadata.broker.",
            "sasl.",
            "security.",
            "socket.",
            "ssl.",
        ];
        let properties = self.properties.clone().into_iter();
        properties.filter(|(name, _)| PREFIXES.iter().any(|p| name.starts_with(p))).collect()
    }

    pub(crate) fn member(&self) -> ClientConfig {
        let mut config = self.consumer();
        // It reads nothing, and asks for the log's true end, whatever transactions are open.
        config.set("isolation.level", "read_uncommitted");
        config.remove("fetch.max.bytes");
        config
    }

    fn consumer(&self) -> ClientConfig {
        let mut config: ClientConfig = self.properties.clone().into_iter().collect();
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config
    }

    /// Sizes that the operator has not set are chosen so that the queues fit into `memory`.
    pub(crate) fn reader(&self, memory: usize) -> ClientConfig {
        let mut config = self.consumer();
        // A fetch grows about eightfold as it is unpacked into messages, and comes on top of a
        // full queue. librdkafka wants no size of a message above that of a fetch.
        let own = |name: &str| self.properties.get(name).and_then(|size| size.parse().ok());
        let fetch = own("fetch.max.bytes")
            .unwrap_or((memory / 16).max(own("message.max.bytes").unwrap_or(0)));
        for (name, size) in [
            ("fetch.max.bytes", fetch),
            ("message.max.bytes", fetch.clamp(1000, 1_000_000)),
            ("queued.max.messages.kbytes", memory / 4 / 1024),
            ("queued.min.messages", memory / 2048),
        ] {
            config.set(name, own(name).unwrap_or(size).to_string());
        }
        // Any other reset would skip or repeat records silently.
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config
    }
}

/// All the mistakes in a worker's settings, as the error that keeps it from starting.
pub(crate) fn refused(settings: &Settings) -> Error {
    let errors: Vec<String> = settings.errors().iter().map(ToString::to_string).collect();
    Error::fatal(errors.join("; "))
}

fn subscription(settings: &Settings) -> Result<Subscription, Refused> {
    let topics = settings.list(&TOPICS);
    let pattern = settings.parse(&TOPICS_REGEX, |text| {
        Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")))
    })?;
    if let Some(topic) = topics.iter().find(|topic| !is_topic_name(topic)) {
        let message = format!("`{topic}` is not a topic name; for a pattern, use topics.regex");
        return Err(settings.refuse(TOPICS.name, message));
    }
    match (topics.is_empty(), pattern) {
        (false, None) => Ok(Subscription::Topics(topics.into_iter().map(Into::into).collect())),
        (true, Some(pattern)) => Ok(Subscription::Pattern(pattern)),
        _ => Err(settings.refuse(TOPICS.name, "set exactly one of topics and topics.regex")),
    }
}

pub(crate) fn is_topic_name(name: &str) -> bool {
    name.len() <= 249 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_forbidden(name: &str) -> bool {
    FORBIDDEN.iter().any(|start| name.trim_start_matches("topic.").starts_with(start))
}

/// The librdkafka property for an override, or none if there is nothing to set.
fn translate(name: &str, value: &str) -> Result<Option<(String, String)>, String> {
    let plain_name = name.strip_prefix("topic.").unwrap_or(name);
    if is_forbidden(name) {
        let changes_nothing = name == "enable.auto.commit" && value.eq_ignore_ascii_case("false");
        return if changes_nothing {
            Ok(None)
        } else {
            Err("cannot be overridden; remove it".into())
        };
    }
    if value.is_empty() || plain_name == "auto.offset.reset" || IGNORED.contains(&name) {
        return Ok(None);
    }
    let name = JAVA_NAMES.iter().find(|(java, _)| *java == name).map_or(name, |(_, ours)| ours);
    let mut value = value.to_owned();
    if name == "partition.assignment.strategy" {
        value = JAVA_ASSIGNORS.iter().fold(value, |value, (java, ours)| value.replace(java, ours));
    }
    match ClientConfig::new().set(name, &value).create_native_config() {
        Ok(_) => Ok(Some((name.to_owned(), value))),
        Err(error) => Err(client::refusal(error)),
    }
}

fn add_defaults(properties: &mut BTreeMap<String, String>, connector: &str) {
    let is_classic = properties.get("group.protocol").is_none_or(|name| name == "classic");
    if !is_classic {
        // The brokers decide on these, and a worker may have set them for its other connectors.
        properties.retain(|name, _| !CLASSIC_ONLY.contains(&name.as_str()));
    }
    let session_timeout_ms = max_poll_interval_ms(properties).min(10_000);
    let mut default = |name: &str, value: &str| {
        properties.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    };
    default("bootstrap.servers", "localhost:9092");
    default("group.id", &format!("connect-{connector}"));
    default("check.crcs", "true");
    default("enable.metrics.push", "false");
    default("reconnect.backoff.max.ms", "2000");
    default("topic.metadata.refresh.interval.ms", "15000");
    // Our queues are small, which also keeps messages in the CPU's cache. They empty quickly, so
    // the fetcher must not rest for librdkafka's usual second when it finds one full.
    default("fetch.queue.backoff.ms", "2");
    if is_classic {
        default("partition.assignment.strategy", "cooperative-sticky");
        // After a crash, the group waits this long before the restarted worker gets partitions.
        default("session.timeout.ms", &session_timeout_ms.to_string());
        default("heartbeat.interval.ms", "1000");
    }
}

fn max_poll_interval_ms(properties: &BTreeMap<String, String>) -> u64 {
    properties.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok()).unwrap_or(300_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entries: &[(&str, &str)]) -> Result<KafkaConfig, Vec<String>> {
        let settings =
            Settings::new(entries.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect());
        KafkaConfig::read(&settings, "orders")
            .map_err(|_| settings.errors().into_iter().map(|error| error.key).collect())
    }

    #[test]
    fn java_names_are_translated() {
        let config = read(&[
            ("topics", "a"),
            ("consumer.override.fetch.max.wait.ms", "20"),
            ("consumer.override.max.poll.records", "500"),
            ("consumer.override.auto.offset.reset", "latest"),
        ])
        .unwrap();
        assert!(config.start_at_latest);
        assert_eq!(config.reader(32 << 20).get("fetch.wait.max.ms"), Some("20"));
        assert_eq!(config.reader(32 << 20).get("auto.offset.reset"), Some("error"));
    }

    #[test]
    fn the_client_id_by_which_workers_know_each_other_never_changes() {
        let usual = read(&[("topics", "a")]).unwrap();
        assert_eq!(usual.member().get("client.id"), Some("frazil-orders"));
        let renamed = read(&[("topics", "a"), ("consumer.override.client.id", "own")]).unwrap();
        assert!(renamed.is_our_client("frazil-orders") && !renamed.is_our_client("frazil-other"));
    }

    #[test]
    fn every_wrong_key_is_named() {
        let errors = read(&[
            ("topics", "a.*"),
            ("consumer.override.enable.auto.commit", "true"),
            ("consumer.override.no.such.thing", "1"),
            ("consumer.override.plugin.library.paths", "x"),
        ]);
        let expected = [
            "topics",
            "consumer.override.enable.auto.commit",
            "consumer.override.no.such.thing",
            "consumer.override.plugin.library.paths",
        ];
        assert_eq!(errors.err().unwrap(), expected);
    }

    #[test]
    fn an_unknown_key_of_repartitioning_is_refused_even_without_the_topic() {
        let errors = read(&[("topics", "a"), ("repartition.transaction.timeout-ms", "5000")]);
        assert_eq!(errors.err().unwrap(), ["repartition.transaction.timeout-ms"]);
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        let Subscription::Pattern(pattern) = read(&[("topics.regex", "a|b")]).unwrap().subscription
        else {
            panic!("expected a pattern");
        };
        assert!(pattern.is_match("b") && !pattern.is_match("ab"));
    }
}
