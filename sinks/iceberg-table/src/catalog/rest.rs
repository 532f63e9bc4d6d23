//! A client of the Iceberg REST catalog protocol.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Catalog, NewTable};
use crate::{Error, Result, Storage, Table};

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A catalog behind the REST protocol.
pub struct RestCatalog {
    uri: Url,
    warehouse: Option<String>,
    prefix: Option<String>,
    endpoint: OnceCell<Endpoint>,
    storage: Storage,
}

/// What the server's `config` route told us.
struct Endpoint {
    client: Client,
    /// The URL up to and including the prefix.
    base: Url,
    namespace_separator: String,
}

#[derive(Deserialize)]
struct ServerConfig {
    #[serde(default)]
    defaults: HashMap<String, String>,
    #[serde(default)]
    overrides: HashMap<String, String>,
}

#[derive(Deserialize)]
struct TableReply {
    metadata: TableMetadata,
}

struct Reply {
    status: StatusCode,
    body: bytes::Bytes,
}

impl RestCatalog {
    /// Describes the catalog at `uri`, which is first asked on first use.
    pub fn new(uri: &str, warehouse: Option<&str>, prefix: Option<&str>) -> Result<Self> {
        Ok(Self {
            uri: http_url(uri)?,
            warehouse: warehouse.map(Into::into),
            prefix: prefix.map(Into::into),
            endpoint: OnceCell::new(),
            storage: Storage::default(),
        })
    }

    async fn endpoint(&self) -> Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Endpoint> {
        // This fails only when a provider is installed already, which serves as well.
        #[expect(deprecated, reason = "`ring` builds with nothing but a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder().timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT);
        if self.uri.scheme() == "http" {
            // Plain HTTP must work on a machine that has no CA certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(Error::invalid)?;

        let mut url = join(&self.uri, ["v1", "config"]);
        if let Some(warehouse) = &self.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config: ServerConfig = self.parse(self.send(client.get(url)).await?)?;
        let setting = |key, ours: Option<&String>| {
            config.overrides.get(key).or(ours).or(config.defaults.get(key)).cloned()
        };
        let uri = config.overrides.get("uri").map_or(Ok(self.uri.clone()), |uri| http_url(uri))?;
        // The prefix and the separator come percent-encoded.
        let mut base = join(&uri, ["v1"]);
        let prefix = setting("prefix", self.prefix.as_ref()).unwrap_or_default();
        base.set_path(&format!("{}/{}", base.path(), prefix.trim_matches('/')));
        let separator = setting("namespace-separator", None).unwrap_or("%1F".into());
        let separator = url::form_urlencoded::parse(separator.as_bytes()).map(|(text, _)| text);
        Ok(Endpoint { client, base, namespace_separator: separator.collect() })
    }

    /// Creates each level of the namespace, as some catalogs require. We may lack the right to
    /// create one that exists, so only the last level's answer counts.
    async fn create_namespace(&self, levels: &[String]) -> Result<()> {
        let endpoint = self.endpoint().await?;
        for depth in 1..=levels.len() {
            let request = endpoint.client.post(join(&endpoint.base, ["namespaces"]));
            let body = json!({"namespace": &levels[..depth], "properties": {}});
            let reply = self.send(request.json(&body)).await?;
            if depth == levels.len() && reply.status != StatusCode::CONFLICT {
                self.parse::<Value>(reply)?;
            }
        }
        Ok(())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let exchange = async {
            let response = request.send().await?;
            Ok(Reply { status: response.status(), body: response.bytes().await? })
        };
        exchange.await.map_err(|error: reqwest::Error| {
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            let cause = root.map_or_else(|| "no reply".to_owned(), ToString::to_string);
            Error::unavailable(format!("{} is not answering: {cause}", self.name()))
        })
    }

    fn parse<T: DeserializeOwned>(&self, reply: Reply) -> Result<T> {
        if reply.status.is_success() {
            // If this was a commit, it has landed although we cannot read the answer.
            return serde_json::from_slice(&reply.body).map_err(|error| {
                Error::unavailable(format!("{} sent an unreadable answer: {error}", self.name()))
            });
        }
        let detail = reply.error_field("message").unwrap_or_default();
        let message = format!("{} answered {}: {detail}", self.name(), reply.status);
        Err(match reply.status {
            StatusCode::CONFLICT => Error::conflict(message),
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Error::invalid(message),
            _ => Error::unavailable(message),
        })
    }

    fn table(&self, name: &TableIdent, reply: Reply) -> Result<Table> {
        let TableReply { metadata } = self.parse(reply)?;
        Ok(Table { name: name.clone(), metadata: metadata.into(), storage: self.storage.clone() })
    }

    fn name(&self) -> String {
        format!("the catalog at {}", self.uri.origin().ascii_serialization())
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        let endpoint = self.endpoint().await?;
        let reply = self.send(endpoint.client.get(endpoint.table_url(name))).await?;
        if reply.is_missing() { Ok(None) } else { self.table(name, reply).map(Some) }
    }

    async fn create(&self, name: &TableIdent, table: &NewTable) -> Result<Table> {
        let endpoint = self.endpoint().await?;
        let spec = table.spec.clone().bind(table.schema.clone())?;
        let body = json!({
            "name": name.name,
            "schema": table.schema,
            "partition-spec": spec,
            "write-order": table.sort_order,
            "properties": table.properties,
        });
        let create = || self.send(endpoint.client.post(endpoint.tables_url(name)).json(&body));
        let mut reply = create().await?;
        if reply.is_missing() {
            self.create_namespace(&name.namespace).await?;
            reply = create().await?;
        }
        self.table(name, reply)
    }

    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        let endpoint = self.endpoint().await?;
        let body = json!({"identifier": name, "requirements": requirements, "updates": updates});
        let reply = self.send(endpoint.client.post(endpoint.table_url(name)).json(&body)).await?;
        if reply.is_missing() {
            return Err(Error::conflict("the table is gone"));
        }
        self.table(name, reply)
    }
}

impl Endpoint {
    fn tables_url(&self, name: &TableIdent) -> Url {
        join(&self.base, ["namespaces", &name.namespace.join(&self.namespace_separator), "tables"])
    }

    fn table_url(&self, name: &TableIdent) -> Url {
        join(&self.tables_url(name), [name.name.as_str()])
    }
}

impl Reply {
    /// A 404 from the catalog itself. One from a proxy on the way proves nothing.
    fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.error_field("type").is_some()
    }

    fn error_field(&self, field: &str) -> Option<String> {
        let body: Value = serde_json::from_slice(&self.body).ok()?;
        Some(body.get("error")?.get(field)?.as_str()?.chars().take(1000).collect())
    }
}

fn http_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::invalid("must be a URL such as http://localhost:8181"))
}

/// Appends path segments, escaping each.
fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
