//! Creates the topics that Frazil writes, and checks those that exist.

use frazil_api::{Error, Key, Refused, Result, Settings};
use rdkafka::ClientConfig;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::client::{self, Aside, Observer, TIMEOUT};
use crate::security::Security;

/// What we write is larger than the record that it came from, which may have been compressed too.
pub(crate) const MAX_MESSAGE_BYTES: &str = "104857600";

pub(crate) type Admin = Aside<AdminClient<Observer>>;

/// A topic as it is to be.
pub(crate) struct Blueprint<'a> {
    pub name: &'a str,
    pub partitions: i32,
    /// With the key that sets it.
    pub replication: (i32, &'a str),
    /// Settings without which records would be lost or altered.
    pub needs: &'a [(&'a str, &'a str)],
    /// Settings that hosted or older clusters may refuse.
    pub wishes: &'a [(&'a str, &'a str)],
}

/// A number of replicas, where -1 stands for the brokers' default.
pub(crate) fn replication(settings: &Settings, key: &Key) -> Result<i32, Refused> {
    let factor = settings.parse(key, |text| {
        let factor = text.parse().ok().filter(|factor| matches!(factor, -1 | 1..=1000));
        factor.ok_or("must be -1, or a whole number from 1 to 1000")
    });
    Ok(factor?.unwrap_or(-1))
}

pub(crate) fn admin(connection: ClientConfig, security: &Security) -> Result<Admin> {
    let admin: AdminClient<_> = client::create(connection, security, Observer::default())?;
    admin.inner().context().authorize(admin.inner(), security);
    Ok(Aside::new(admin))
}

pub(crate) fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}

/// A topic's settings, unless the brokers refuse to tell.
pub(crate) async fn describe(
    admin: &Admin,
    topic: &str,
) -> Result<Option<ConfigResource>, KafkaError> {
    let described = admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options()).await;
    Ok(described?.pop().and_then(Result::ok))
}

impl Blueprint<'_> {
    /// `outage` words the failure of a request.
    pub(crate) async fn ensure(
        &self,
        admin: &Admin,
        outage: impl Fn(KafkaError) -> Error,
    ) -> Result<()> {
        let all = [self.needs, self.wishes].concat();
        let mut refusal = self.create(admin, &all).await.map_err(&outage)?;
        if matches!(refusal, Some(Code::PolicyViolation | Code::InvalidConfig)) {
            refusal = self.create(admin, self.needs).await.map_err(&outage)?;
        }
        let name = self.name;
        match refusal {
            None => return Ok(()),
            Some(Code::TopicAlreadyExists) => {}
            Some(Code::InvalidReplicationFactor) => {
                let key = self.replication.1;
                return Err(Error::retry(format!(
                    "too few brokers for the topic {name}; lower {key}"
                )));
            }
            // The topic may exist all the same. If not, its use will say so.
            Some(code) => {
                tracing::warn!("cannot create the topic {name}, should it be missing: {code}")
            }
        }
        if self.needs.is_empty() {
            return Ok(());
        }
        let found = describe(admin, name).await.map_err(outage)?;
        for (key, needed) in self.needs {
            match found.as_ref().and_then(|found| found.get(key)?.value.as_deref()) {
                Some(value) if value == *needed => {}
                Some(value) => {
                    return Err(Error::fatal(format!(
                        "topic {name} has {key}={value}, which could lose or alter records; set it \
                         to {needed}, or name another topic"
                    )));
                }
                None => tracing::warn!("cannot check that topic {name} has {key}={needed}"),
            }
        }
        Ok(())
    }

    async fn create(
        &self,
        admin: &Admin,
        settings: &[(&str, &str)],
    ) -> Result<Option<Code>, KafkaError> {
        let plain =
            NewTopic::new(self.name, self.partitions, TopicReplication::Fixed(self.replication.0));
        let topic = settings.iter().fold(plain, |topic, (key, value)| topic.set(key, value));
        let mut results = admin.create_topics([&topic], &options()).await?;
        Ok(results.pop().and_then(Result::err).map(|(_, code)| code))
    }
}
