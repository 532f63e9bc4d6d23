//! Asks a running worker, for the commands that need one.

use std::path::PathBuf;
use std::time::Duration;

use frazil_net::{Tls, http, root_cause};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_REPLY: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub(crate) struct ClientArgs {
    /// The worker's REST API
    #[arg(long, env = "FRAZIL_URL", value_name = "URL", default_value = "http://127.0.0.1:8083", value_parser = http::url)]
    pub url: Url,

    /// The API's user and password
    #[arg(long, env = "FRAZIL_API_USER", value_name = "USER:PASSWORD", hide_env_values = true)]
    pub api_user: Option<String>,

    /// The API's bearer token
    #[arg(long, env = "FRAZIL_API_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub api_token: Option<String>,

    /// The certificates, as PEM, that vouch for the API's [default: the system's]
    #[arg(long, env = "FRAZIL_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

pub(crate) struct Client {
    args: ClientArgs,
    http: reqwest::Client,
}

impl Client {
    pub(crate) fn new(args: ClientArgs) -> Result<Self, String> {
        let mut tls = Tls::default();
        args.tls_ca
            .iter()
            .for_each(|path| _ = tls.set("truststore.location", &path.to_string_lossy()));
        Ok(Self { http: http::client(&tls, [&args.url], TIMEOUT)?, args })
    }

    /// The JSON of a successful reply.
    pub(crate) async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value, String> {
        let reply = self.send(self.request(Method::GET, path, query)).await?;
        Ok(reply.json().await.unwrap_or_default())
    }

    /// Posts nothing, and passes on each JSON line of the reply, for as long as lines keep coming.
    pub(crate) async fn follow(
        &self,
        path: &[&str],
        mut take: impl FnMut(Value),
    ) -> Result<(), String> {
        let request = self.request(Method::POST, path, &[]).timeout(LONGEST_REPLY);
        let silent = |_| format!("{} has been silent for {TIMEOUT:?}", self.worker());
        let mut reply = timeout(TIMEOUT, self.send(request)).await.map_err(silent)??;
        let mut text = Vec::new();
        loop {
            let chunk = timeout(TIMEOUT, reply.chunk()).await.map_err(silent)?;
            let Some(chunk) = chunk.map_err(|error| self.not_answering(&error))? else {
                return Ok(());
            };
            text.extend_from_slice(&chunk);
            while let Some(end) = text.iter().position(|&byte| byte == b'\n') {
                take(serde_json::from_slice(text.drain(..=end).as_slice()).unwrap_or_default());
            }
        }
    }

    fn request(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> RequestBuilder {
        let ClientArgs { url, api_user, api_token, .. } = &self.args;
        let mut full = url.clone();
        full.path_segments_mut()
            .into_iter()
            .for_each(|mut all| _ = all.pop_if_empty().extend(path));
        full.query_pairs_mut().extend_pairs(query);
        let request = self.http.request(method, full);
        match (api_token, api_user.as_ref().and_then(|both| both.split_once(':'))) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some((user, password))) => request.basic_auth(user, Some(password)),
            (None, None) => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, String> {
        let reply = request.send().await.map_err(|error| self.not_answering(&error))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let body = reply.json::<Value>().await.unwrap_or_default();
        let message = body["message"].as_str().unwrap_or_default();
        Err(format!("{} answered {status}: {message}", self.worker()))
    }

    fn not_answering(&self, error: &reqwest::Error) -> String {
        format!("{} is not answering: {}", self.worker(), root_cause(error))
    }

    fn worker(&self) -> String {
        format!("the worker at {}", http::origin(&self.args.url))
    }
}
