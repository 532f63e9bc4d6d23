//! Schema look-ups, with references and a cache.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::{Error, ErrorKind, Refused, Result, Settings};
use parking_lot::Mutex;
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_schema_by_guid, get_schema_by_id, get_schema_by_subject_and_version,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RegisteredSchema, SchemaType};

use crate::access::Access;
use crate::framing::SchemaId;
use crate::schema::Schema;

const MAX_REFERENCES: usize = 1000;
const MAX_CACHED: usize = 10_000;
/// How long a run of records with an unusable schema is rejected without asking again.
const REMEMBER_REJECTION: Duration = Duration::from_secs(5);
/// The only answer that proves a record wrong. Any other 404 may be a proxy's or a wrong URL's.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// What the registry said about a schema, and when.
type Answer = (Instant, Result<Arc<Schema>>);

/// Why a look-up failed.
struct Failure {
    error: Error,
    /// Whether the registry turned the credentials down.
    is_refusal: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_refusal: false }
    }
}

/// One connector's view of a registry, shared by its tasks.
pub(crate) struct Registry {
    access: Access,
    cache: Mutex<BTreeMap<SchemaId, Answer>>,
}

impl Registry {
    pub(crate) fn configure(settings: &Settings) -> Result<Self, Refused> {
        Ok(Self { access: Access::configure(settings)?, cache: Mutex::default() })
    }

    /// Fails with a `Record` error if the schema is unknown or unusable, and `Retry` otherwise.
    pub(crate) async fn schema(&self, id: SchemaId) -> Result<Arc<Schema>> {
        if let Some((since, known)) = self.cache.lock().get(&id)
            && (known.is_ok() || since.elapsed() < REMEMBER_REJECTION)
        {
            return known.clone();
        }
        let (fetched, is_refusal) = match self.fetch(id).await {
            Ok(schema) => (Ok(Arc::new(schema)), false),
            Err(Failure { error, is_refusal }) => (Err(error.context(id)), is_refusal),
        };
        if fetched.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Record) {
            let mut cache = self.cache.lock();
            if cache.len() >= MAX_CACHED {
                cache.clear();
            }
            cache.insert(id, (Instant::now(), fetched.clone()));
        } else {
            self.access.start_over(is_refusal).await;
        }
        fetched
    }

    async fn fetch(&self, id: SchemaId) -> Result<Schema, Failure> {
        let client = self.access.client().await;
        let client = &*client.map_err(|why| {
            Error::retry(format!("{} cannot be asked: {why}", self.access.name()))
        })?;
        let answer = match id {
            SchemaId::Number(id) => get_schema_by_id(id, client).await,
            SchemaId::Guid(guid) => get_schema_by_guid(&guid.to_string(), client).await,
        };
        let root = answer.map_err(|error| match error_code(&error) {
            Some(SCHEMA_NOT_FOUND) => Failure::from(Error::record(format!(
                "not found in {}; check that the producer uses the same registry",
                self.access.name()
            ))),
            _ => self.outage(&error),
        })?;
        if root.schema_type != SchemaType::Avro {
            return Err(Error::record(format!("is {:?}, not Avro", root.schema_type)).into());
        }
        let references = self.references(client, &root).await?;
        Ok(Schema::parse(&root.schema, &references).map_err(Error::record)?)
    }

    /// The text of every schema that `root` refers to, directly or not.
    async fn references(
        &self,
        client: &SrSettings,
        root: &RegisteredSchema,
    ) -> Result<Vec<String>, Failure> {
        let mut texts = Vec::new();
        let mut seen = BTreeSet::new();
        let mut wanted = root.references.clone();
        while let Some(reference) = wanted.pop() {
            if !seen.insert((reference.subject.clone(), reference.version)) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                let error = Error::record(format!("has more than {MAX_REFERENCES} references"));
                return Err(error.into());
            }
            let subject = path_segment(&reference.subject);
            let found =
                get_schema_by_subject_and_version(client, &subject, Some(reference.version))
                    .await
                    .map_err(|error| {
                        let Failure { error, is_refusal } = self.outage(&error);
                        Failure { error: error.context(format!("reference {subject}")), is_refusal }
                    })?;
            texts.push(found.schema);
            // Depth first, so that a schema's own references come before its siblings'.
            wanted.extend(found.references);
        }
        Ok(texts)
    }

    fn outage(&self, error: &SRCError) -> Failure {
        let (name, cause) = (self.access.name(), describe(error));
        // Codes start with the HTTP status, which otherwise survives only in the text.
        let is_refusal = error_code(error)
            .is_some_and(|code| matches!(code, 401 | 403) || matches!(code / 100, 401 | 403))
            || ["401 Unauthorized", "403 Forbidden"].iter().any(|status| cause.contains(status));
        let trouble = match is_refusal {
            true => "refuses us; check the credentials and their rights",
            false => "is not answering",
        };
        Failure { error: Error::retry(format!("{name} {trouble}: {cause}")), is_refusal }
    }
}

/// The look-up crate escapes only slashes, but a subject may hold any character.
fn path_segment(subject: &str) -> String {
    url::form_urlencoded::byte_serialize(subject.as_bytes()).collect::<String>().replace('+', "%20")
}

fn error_code(error: &SRCError) -> Option<u32> {
    Some(error.source()?.downcast_ref::<RawError>()?.error_code)
}

/// The summary and the root cause. The layers between them only repeat the URL.
fn describe(error: &SRCError) -> String {
    match std::iter::successors(error.source(), |&cause| cause.source()).last() {
        Some(cause) => format!("{} ({cause})", error.error),
        None => error.error.clone(),
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{StatusCode, Uri};
    use serde_json::json;

    use super::*;
    use crate::access::URL;

    async fn answer(uri: Uri) -> (StatusCode, String) {
        let refer = |subject| json!([{"name": "x", "subject": subject, "version": 1}]);
        let (status, body) = match uri.path() {
            "/schemas/ids/1" => {
                (200, json!({"schema": r#"["null","a.B"]"#, "references": refer("b ?/")}))
            }
            "/subjects/b%20%3F%2F/versions/1" => {
                let schema = r#"{"type":"record","name":"a.B","fields":[{"name":"c","type":"C"}]}"#;
                (200, json!({"id": 8, "schema": schema, "references": refer("c")}))
            }
            "/subjects/c/versions/1" => {
                (200, json!({"id": 9, "schema": r#"{"type":"fixed","name":"a.C","size":1}"#}))
            }
            "/schemas/ids/2" => (404, json!({"error_code": 40403, "message": "no"})),
            "/schemas/ids/3" => (200, json!({"schema": "{}", "schemaType": "JSON"})),
            "/schemas/ids/4" => (200, json!({"schema": "\"a.B\"", "references": refer("down")})),
            "/schemas/ids/5" => (404, json!({"error_code": 404, "message": "wrong path"})),
            "/schemas/ids/6" => (401, json!({"error_code": 40101, "message": "who?"})),
            "/schemas/ids/7" => (200, json!("a login page")),
            _ => (500, json!({})),
        };
        (StatusCode::from_u16(status).unwrap(), body.to_string())
    }

    #[tokio::test]
    async fn only_a_definite_answer_blames_the_record() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let registry =
            Registry::configure(&Settings::new([(URL.name.into(), url)].into())).unwrap();

        let mut kinds = Vec::new();
        for id in 1..=8 {
            kinds.push(registry.schema(SchemaId::Number(id)).await.err().map(|error| error.kind()));
        }
        let record = Some(ErrorKind::Record);
        let retry = Some(ErrorKind::Retry);
        assert_eq!(kinds, [None, record, record, retry, retry, retry, retry, retry]);
    }
}
