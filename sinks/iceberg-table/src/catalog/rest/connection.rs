//! Requests to a REST catalog, and what its answers mean.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use frazil_net::{Tls, http, root_cause};
use frazil_storage::{Checked, ServerConfig};
use iceberg::NamespaceIdent;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::auth::Auth;
use crate::{Error, Misconfigured, Properties, Result};

const DELEGATION: HeaderName = HeaderName::from_static("x-iceberg-access-delegation");
/// Iceberg's own status for a token that has expired.
const TOKEN_EXPIRED: u16 = 419;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A request fails rather than wait for longer, so that the status says why.
const LONGEST_SILENT_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    uri: Url,
    own: Properties,
    headers: Mutex<HeaderMap>,
    connect_timeout: Duration,
    /// For a whole request.
    timeout: Duration,
    tls: Tls,
    auth: Auth,
    endpoint: OnceCell<Endpoint>,
    /// The catalog has asked for no requests before this.
    quiet_until: Mutex<Instant>,
}

/// What the server's `config` route told us.
struct Endpoint {
    client: Client,
    /// The URL up to and including the prefix.
    base: Url,
    namespace_separator: String,
    config: ServerConfig,
}

pub(super) struct Reply {
    pub status: StatusCode,
    body: Bytes,
    is_to_write: bool,
    /// How messages name the catalog.
    from: String,
}

impl Connection {
    pub(super) fn new(properties: &Properties, tls: &Tls) -> Checked<Self> {
        let uri =
            http::url(properties.required("uri")?).map_err(|why| Misconfigured::new("uri", why))?;
        let mut headers = HeaderMap::new();
        if properties.get("s3.access-key-id").is_none() {
            headers.insert(DELEGATION, HeaderValue::from_static("vended-credentials"));
        }
        for (name, value) in properties.under("header.") {
            let header = HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok().filter(|_| value.is_ascii()));
            let wrong = || {
                Misconfigured::new(
                    &format!("header.{name}"),
                    "its name or its value cannot be in a header",
                )
            };
            match header.ok_or_else(wrong)? {
                (name, value) if value.is_empty() => headers.remove(name),
                (name, value) => headers.insert(name, value),
            };
        }
        Ok(Self {
            auth: Auth::new(properties, &join(&uri, ["v1", "oauth", "tokens"]), tls)?,
            connect_timeout: properties.time_out("rest.client.connection-timeout-ms", 5_000)?,
            timeout: properties.time_out("rest.client.socket-timeout-ms", 30_000)?,
            own: properties.clone(),
            tls: tls.clone(),
            endpoint: OnceCell::new(),
            quiet_until: Instant::now().into(),
            uri,
            headers: headers.into(),
        })
    }

    pub(super) async fn server_config(&self) -> Result<&ServerConfig> {
        Ok(&self.endpoint().await?.config)
    }

    /// Asks the route of all namespaces, or one below a namespace. A request with a body is a POST.
    pub(super) async fn send(
        &self,
        of: Option<&NamespaceIdent>,
        below: &[&str],
        body: Option<&Value>,
    ) -> Result<Reply> {
        let endpoint = self.endpoint().await?;
        let namespace = of.map(|levels| levels.join(&endpoint.namespace_separator));
        let path =
            ["namespaces"].into_iter().chain(namespace.as_deref()).chain(below.iter().copied());
        let url = join(&endpoint.base, path);
        let reply = self.exchange(&endpoint.client, url.clone(), body).await?;
        // Polaris refuses a request for credentials that it cannot give.
        if reply.complains_of("vending") && self.headers.lock().remove(DELEGATION).is_some() {
            return self.exchange(&endpoint.client, url, body).await;
        }
        Ok(reply)
    }

    async fn endpoint(&self) -> Result<&Endpoint> {
        self.endpoint.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<Endpoint> {
        let client = http::builder(&self.tls, self.uri.scheme() == "http").and_then(|builder| {
            http::build(
                builder
                    .connect_timeout(self.connect_timeout)
                    .timeout(self.timeout)
                    .redirect(Policy::none()),
            )
        });
        let client = client.map_err(|why| self.trouble(&format!("cannot be asked: {why}")))?;
        let mut url = join(&self.uri, ["v1", "config"]);
        if let Some(warehouse) = self.own.get("warehouse") {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let ServerConfig { defaults, overrides } =
            self.exchange(&client, url, None).await?.parse()?;
        let setting = |name| overrides.get(name).or(self.own.get(name)).or(defaults.get(name));
        // The prefix and the separator come percent-encoded.
        let mut base =
            join(&overrides.parse("uri", http::url)?.unwrap_or(self.uri.clone()), ["v1"]);
        base.set_path(&format!(
            "{}/{}",
            base.path(),
            setting("prefix").unwrap_or_default().trim_matches('/')
        ));
        let separator =
            url::form_urlencoded::parse(setting("namespace-separator").unwrap_or("%1F").as_bytes());
        let namespace_separator = separator.map(|(text, _)| text).collect();
        Ok(Endpoint {
            client,
            base,
            namespace_separator,
            config: ServerConfig { defaults, overrides },
        })
    }

    /// A request whose token is refused has done nothing, so it goes once more with a new one.
    async fn exchange(&self, client: &Client, url: Url, body: Option<&Value>) -> Result<Reply> {
        let silent = |error: reqwest::Error| {
            self.trouble(&format!("is not answering: {}", root_cause(&error)))
        };
        let mut may_repeat = true;
        loop {
            self.keep_quiet().await?;
            let request = body.map_or_else(
                || client.get(url.clone()),
                |body| client.post(url.clone()).json(body),
            );
            let request = request.headers(self.headers.lock().clone());
            let authorized = self.auth.authorize(request, &self.own).await;
            let (request, token) =
                authorized.map_err(|why| self.trouble(&format!("cannot be asked: {why}")))?;
            let response = client.execute(request).await.map_err(silent)?;
            let status = response.status();
            if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
                && let Some(pause) = response.headers().get(RETRY_AFTER).and_then(retry_after)
            {
                *self.quiet_until.lock() = Instant::now() + pause.min(LONGEST_RETRY_AFTER);
            }
            if matches!(status.as_u16(), 401 | TOKEN_EXPIRED)
                && let Some(token) = token
                && std::mem::take(&mut may_repeat)
            {
                self.auth.forget(&token).await;
                continue;
            }
            return Ok(Reply {
                status,
                body: response.bytes().await.map_err(silent)?,
                is_to_write: body.is_some(),
                from: self.name(),
            });
        }
    }

    async fn keep_quiet(&self) -> Result<()> {
        let until = *self.quiet_until.lock();
        match until.saturating_duration_since(Instant::now()) {
            Duration::ZERO => {}
            pause if pause <= LONGEST_SILENT_WAIT => tokio::time::sleep(pause).await,
            _ => return Err(self.trouble("has asked for a pause with Retry-After")),
        }
        Ok(())
    }

    fn trouble(&self, what: &str) -> Error {
        Error::unavailable(format!("{} {what}", self.name()))
    }

    fn name(&self) -> String {
        format!("the catalog at {}", http::origin(&self.uri))
    }
}

impl Reply {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let Self { status, body, from, is_to_write } = self;
        if status.is_success() {
            // If this was a commit, it has landed although we cannot read the answer.
            return serde_json::from_slice(body).map_err(|error| {
                Error::unavailable(format!("{from} sent an unreadable answer: {error}"))
            });
        }
        let message = format!(
            "{from} answered {status}: {}",
            self.error_field("message").unwrap_or_default()
        );
        Err(match status.as_u16() {
            409 => Error::conflict(message),
            // A catalog may answer so when it cannot get credentials for the table just now.
            400 | 422 if *is_to_write && !self.complains_of("credentials") => {
                Error::invalid(message)
            }
            401 | 403 | TOKEN_EXPIRED => {
                Error::unavailable(format!("{message}; check the credentials and their rights"))
            }
            _ => Error::unavailable(message),
        })
    }

    /// Whether it calls the request wrong, with this word.
    pub(super) fn complains_of(&self, word: &str) -> bool {
        let message =
            self.error_field("message").filter(|_| matches!(self.status.as_u16(), 400 | 422));
        message.is_some_and(|message| message.to_lowercase().contains(word))
    }

    /// A 404 from the catalog itself. One from a proxy on the way proves nothing.
    pub(super) fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.error_field("type").is_some()
    }

    fn error_field(&self, field: &str) -> Option<String> {
        let body: Value =
            serde_json::from_slice(Some(&self.body).filter(|_| !self.status.is_success())?).ok()?;
        // AWS's own errors have only a message, at the top.
        Some(
            body["error"]
                .get(field)
                .or(body.get(field).or(body.get("Message")).filter(|_| field == "message"))?
                .as_str()?
                .chars()
                .take(1000)
                .collect(),
        )
    }
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let until = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// Appends path segments, escaping each.
fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
