//! What all our librdkafka clients share: how they are made and dropped, logging, and the wording
//! of their errors.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::{Error, Result};
use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::security::Security;

/// How long a request to the brokers may take before it counts as an outage.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);

/// How long an error stays the likeliest cause of a time-out.
const ERROR_LASTS: Duration = Duration::from_secs(40);

/// Keeps a client's last error, which says more than the time-out that follows from it.
#[derive(Default)]
pub(crate) struct Observer {
    /// With when it came, and whether it is about credentials or certificates.
    last_error: Mutex<Option<(String, Instant, bool)>>,
    /// The OAuth token that the client has.
    token: Mutex<Option<Arc<str>>>,
}

impl Observer {
    pub(crate) fn outage(&self, brokers: &str, error: impl Display) -> Error {
        let last = self.last_error.lock().clone().filter(|(_, at, _)| at.elapsed() < ERROR_LASTS);
        Error::retry(match last {
            Some((cause, _, true)) => {
                format!(
                    "Kafka at {brokers} cannot be entered; check the credentials and certificates: {cause}"
                )
            }
            Some((cause, ..)) => format!("Kafka at {brokers} is not answering: {cause}"),
            None => format!("Kafka at {brokers} is not answering: {error}"),
        })
    }

    /// A refusal is followed by errors that say less, and those must not hide it.
    pub(crate) fn note(&self, cause: &str, is_refusal: bool) {
        let mut last = self.last_error.lock();
        if is_refusal
            || !last.as_ref().is_some_and(|(_, at, was)| *was && at.elapsed() < ERROR_LASTS)
        {
            // The time spent differs with each attempt, and would make each look like news.
            let cause = cause.split(" (after ").next().unwrap_or(cause);
            *last = Some((cause.to_owned(), Instant::now(), is_refusal));
        }
    }

    /// Gives its client the current token, if it needs one and has another.
    pub(crate) fn authorize<C: ClientContext>(&self, client: &Client<C>, security: &Security) {
        let Some(token) = security.token() else { return };
        if self
            .token
            .lock()
            .replace(token.text.clone())
            .is_none_or(|had| !Arc::ptr_eq(&had, &token.text))
            && let Err(why) = crate::native::token::set(client, &token, &security.extensions)
        {
            self.note(why, true);
        }
    }
}

impl ClientContext for Observer {
    /// librdkafka recovers from most of what it logs. What lasts shows in the status.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", ?level, facility, "{message}");
        // Only the log tells of a listener that speaks another protocol.
        if facility == "FAIL" && message.contains("Disconnected") {
            self.note(
                "the broker closes the connection; if that lasts, check security.protocol",
                false,
            );
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{error}: {reason}");
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => {}
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => {
                self.note(reason, true)
            }
            _ => self.note(reason, reason.contains("SSL alert")),
        }
    }
}

impl ConsumerContext for Observer {}

/// Notes the first record that a producer could not deliver.
#[derive(Default)]
pub(crate) struct Deliveries {
    pub observer: Observer,
    first_failure: Mutex<Option<KafkaError>>,
}

impl Deliveries {
    pub(crate) fn check(&self) -> Result<(), KafkaError> {
        self.first_failure.lock().clone().map_or(Ok(()), Err)
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.first_failure.lock().get_or_insert_with(|| error.clone());
        }
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.observer.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.observer.error(error, reason);
    }
}

/// A client that async code may drop. That blocks, and so is left to a thread.
pub(crate) struct Aside<T: Send + 'static>(Option<T>);

impl<T: Send> Aside<T> {
    pub(crate) fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> std::ops::Deref for Aside<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<T: Send> Drop for Aside<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        let _ = std::thread::Builder::new().spawn(move || drop(client));
    }
}

/// Makes a client of any kind. It has yet to be [authorized](Observer::authorize).
pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    mut config: ClientConfig,
    security: &Security,
    context: C,
) -> Result<T> {
    security.apply(&mut config)?;
    config.log_level =
        std::cmp::max_by_key(config.log_level, RDKafkaLogLevel::Info, |&level| level as i32);
    config.create_with_context(context).map_err(|error| {
        let brokers = config.get("bootstrap.servers").unwrap_or_default();
        let why = refusal(error);
        Error::fatal(format!(
            "cannot make a client for Kafka at {brokers}; check consumer.override.*: {why}"
        ))
    })
}

/// The text of a refused property would repeat its value, which may be a secret.
pub(crate) fn refusal(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, ..) => description,
        other => other.to_string(),
    }
}
