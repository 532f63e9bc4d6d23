//! Asks a running worker, for the commands that need one.

use std::path::PathBuf;
use std::time::Duration;

use frazil_net::{Tls, http, root_cause};
use reqwest::Url;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);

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
        let (ClientArgs { url, api_user, api_token, .. }, mut full) =
            (&self.args, self.args.url.clone());
        full.path_segments_mut()
            .into_iter()
            .for_each(|mut all| _ = all.pop_if_empty().extend(path));
        full.query_pairs_mut().extend_pairs(query);
        let request = match (api_token, api_user.as_ref().and_then(|both| both.split_once(':'))) {
            (Some(token), _) => self.http.get(full).bearer_auth(token),
            (None, Some((user, password))) => self.http.get(full).basic_auth(user, Some(password)),
            (None, None) => self.http.get(full),
        };
        let worker = format!("the worker at {}", http::origin(url));
        let reply = request
            .send()
            .await
            .map_err(|e| format!("{worker} is not answering: {}", root_cause(&e)))?;
        let (status, body) = (reply.status(), reply.json::<Value>().await.unwrap_or_default());
        match status.is_success() {
            true => Ok(body),
            false => Err(format!(
                "{worker} answered {status}: {}",
                body["message"].as_str().unwrap_or_default()
            )),
        }
    }
}
