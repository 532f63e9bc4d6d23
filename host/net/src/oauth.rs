//! Access tokens by OAuth2's client credentials grant.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use crate::{Tls, http, root_cause};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The life of a token whose issuer does not say, and the longest that is believed.
const USUAL_LIFE: Duration = Duration::from_secs(3600);
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The least time from a failed request to the next.
const PAUSE: Duration = Duration::from_secs(1);

/// How tokens are asked for.
pub struct OAuthOptions {
    /// The token endpoint.
    pub endpoint: Url,
    /// The client's id.
    pub id: Option<String>,
    /// Its secret.
    pub secret: String,
    /// Whether those go into a header, rather than into the form.
    pub uses_basic_auth: bool,
    /// Further fields of the form, such as `scope`.
    pub fields: Vec<(&'static str, String)>,
    /// For the connection to the endpoint.
    pub tls: Tls,
}

/// An access token.
#[derive(Clone)]
pub struct Token {
    /// The secret itself.
    pub text: Arc<str>,
    /// When it ends.
    pub expires_at: SystemTime,
    renew_at: SystemTime,
}

/// Keeps one token current.
pub struct OAuth {
    options: Arc<OAuthOptions>,
    state: Arc<Mutex<State>>,
    /// Held while a token is being fetched.
    turn: Arc<Mutex<()>>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<(Instant, String)>,
}

impl OAuth {
    /// Asks for nothing yet.
    pub fn new(options: OAuthOptions) -> Self {
        Self { options: options.into(), state: Arc::default(), turn: Arc::default() }
    }

    /// A token that has not expired. After four fifths of its life it is renewed in the background.
    pub async fn token(&self) -> Result<Token, String> {
        let options = self.options.clone();
        let state = self.state.clone();
        let valid = self
            .state
            .lock()
            .await
            .token
            .clone()
            .filter(|token| token.expires_at > SystemTime::now());
        let Some(token) = valid else {
            let _turn = self.turn.lock().await;
            return options.renew(&state).await;
        };
        if token.renew_at <= SystemTime::now()
            && let Ok(turn) = self.turn.clone().try_lock_owned()
        {
            tokio::spawn(async move { (options.renew(&state).await, drop(turn)) });
        }
        Ok(token)
    }

    /// Forgets a token that a service has refused.
    pub async fn forget(&self, refused: &Token) {
        self.state.lock().await.token.take_if(|token| Arc::ptr_eq(&token.text, &refused.text));
    }
}

impl OAuthOptions {
    /// Fetches a token, unless another caller has just done so or failed to.
    async fn renew(&self, state: &Mutex<State>) -> Result<Token, String> {
        match &*state.lock().await {
            State { token: Some(token), .. } if token.renew_at > SystemTime::now() => {
                return Ok(token.clone());
            }
            State { failure: Some((at, why)), .. } if at.elapsed() < PAUSE => {
                return Err(why.clone());
            }
            _ => {}
        }
        let origin = http::origin(&self.endpoint);
        let fetched =
            self.fetch().await.map_err(|why| format!("the token endpoint at {origin} {why}"));
        let mut state = state.lock().await;
        match &fetched {
            Ok(token) => *state = State { token: Some(token.clone()), failure: None },
            Err(why) => state.failure = Some((Instant::now(), why.clone())),
        }
        fetched
    }

    async fn fetch(&self) -> Result<Token, String> {
        let Self { endpoint, id, secret, uses_basic_auth, fields, tls } = self;
        let client = http::client(&tls.or_public(), [endpoint], TIMEOUT)
            .map_err(|why| format!("cannot be asked: {why}"))?;
        let mut request = client.post(endpoint.clone());
        let mut form = fields.clone();
        form.push(("grant_type", "client_credentials".into()));
        if *uses_basic_auth {
            request = request.basic_auth(id.as_deref().unwrap_or_default(), Some(secret));
        } else {
            form.extend(id.clone().map(|id| ("client_id", id)));
            form.push(("client_secret", secret.clone()));
        }
        let asked_at = SystemTime::now();
        let silent = |e: reqwest::Error| format!("is not answering: {}", root_cause(&e));
        let reply = request.form(&form).send().await.map_err(silent)?;
        let status = reply.status();
        let body = reply.bytes().await.map_err(silent)?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let Some(text) = body["access_token"].as_str().filter(|_| status.is_success()) else {
            let code: String =
                body["error"].as_str().unwrap_or("no token").chars().take(40).collect();
            let remedy = if status.is_server_error() {
                ""
            } else {
                "; check the client's id, secret and scope"
            };
            return Err(format!("answered {status} ({code}){remedy}"));
        };
        let seconds =
            body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let life = seconds.map_or(USUAL_LIFE, Duration::from_secs).clamp(PAUSE, LONGEST_LIFE);
        Ok(Token {
            text: text.into(),
            expires_at: asked_at + life,
            renew_at: asked_at + life / 5 * 4,
        })
    }
}
