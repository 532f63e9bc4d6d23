//! How the registry is reached: its URLs, credentials and certificates.

use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Key, Kind, Refused, Settings};
use frazil_net::{OAuth, OAuthOptions, Tls, Token, http};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use url::Url;

pub(crate) const URL: Key = Key::new(
    "schema.registry.url",
    Kind::List,
    "The schema registry's URLs, tried in order, such as `http://localhost:8081`.",
);
const BASIC_SOURCE: Key = Key::new(
    "basic.auth.credentials.source",
    Kind::String,
    "`USER_INFO` or `URL`. Either way, a user is taken from `basic.auth.user.info`, or else from the first URL.",
)
.or("URL");
const USER_INFO: Key = Key::new("basic.auth.user.info", Kind::Password, "`user:password`.");
const BEARER_SOURCE: Key =
    Key::new("bearer.auth.credentials.source", Kind::String, "`STATIC_TOKEN` or `OAUTHBEARER`.")
        .or("STATIC_TOKEN");
const TOKEN: Key = Key::new("bearer.auth.token", Kind::Password, "The static token.");
const ISSUER: Key = Key::new(
    "bearer.auth.issuer.endpoint.url",
    Kind::String,
    "The token endpoint for `OAUTHBEARER`.",
);
const CLIENT_ID: Key = Key::new("bearer.auth.client.id", Kind::String, "The client's id there.");
const CLIENT_SECRET: Key = Key::new("bearer.auth.client.secret", Kind::Password, "Its secret.");
const SCOPE: Key = Key::new("bearer.auth.scope", Kind::String, "The scope of its tokens.");
const CLUSTER: Key =
    Key::new("bearer.auth.logical.cluster", Kind::String, "The registry's id in Confluent Cloud.");
const POOL: Key =
    Key::new("bearer.auth.identity.pool.id", Kind::String, "The identity pool there.");
const SSL: Key = Key::new(
    "schema.registry.ssl.<property>",
    Kind::String,
    "The trust store and key store for the registry and its token endpoint, under Kafka's names, such as `truststore.location`.",
);
pub(crate) const KEYS: &[Key] = &[
    URL,
    BASIC_SOURCE,
    USER_INFO,
    BEARER_SOURCE,
    TOKEN,
    ISSUER,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    CLUSTER,
    POOL,
    SSL,
];

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Access {
    /// Without their users.
    urls: Vec<Url>,
    proof: Proof,
    headers: Vec<(&'static str, String)>,
    tls: Tls,
    /// With the token that it sends.
    client: Mutex<Option<(Arc<SrSettings>, Option<Token>)>>,
}

enum Proof {
    None,
    Basic(String, String),
    Bearer(String),
    OAuth(OAuth),
}

impl Access {
    pub(crate) fn configure(settings: &Settings) -> Result<Self, Refused> {
        let urls = settings.list(&URL).into_iter().map(http::url).collect::<Result<Vec<_>, _>>();
        let urls = urls.ok().filter(|urls| !urls.is_empty());
        let mut urls = urls.ok_or_else(|| {
            settings.refuse(URL.name, "must be a URL such as http://localhost:8081")
        })?;
        let mut tls = Tls::default();
        if let Some((name, _)) = settings.each(&SSL).find(|(name, value)| !tls.set(name, value)) {
            return Err(
                settings.refuse(&SSL.fill(name), "is no property of a trust store or key store")
            );
        }
        let proof = proof(settings, &urls[0], &tls)?;
        urls.iter_mut().for_each(|url| _ = (url.set_username(""), url.set_password(None)));
        let headers = [("target-sr-cluster", CLUSTER), ("Confluent-Identity-Pool-Id", POOL)];
        let headers =
            headers.iter().filter_map(|(name, key)| Some((*name, settings.text(key)?.to_owned())));
        Ok(Self { urls, proof, headers: headers.collect(), tls, client: Mutex::default() })
    }

    /// How messages name the registry.
    pub(crate) fn name(&self) -> String {
        format!("the schema registry at {}", http::origin(&self.urls[0]))
    }

    /// A client with current credentials.
    pub(crate) async fn client(&self) -> Result<Arc<SrSettings>, String> {
        let token =
            if let Proof::OAuth(oauth) = &self.proof { Some(oauth.token().await?) } else { None };
        let text = |token: &Option<Token>| token.as_ref().map(|token| token.text.clone());
        if let Some((client, _)) =
            self.client.lock().as_ref().filter(|(_, own)| text(own) == text(&token))
        {
            return Ok(client.clone());
        }
        let base = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
        let mut builder = SrSettings::new_builder(base(&self.urls[0]));
        self.urls[1..].iter().for_each(|url| _ = builder.add_url(base(url)));
        self.headers.iter().for_each(|(name, value)| _ = builder.add_header(name, value));
        match (&self.proof, &token) {
            (Proof::Basic(user, password), _) => {
                _ = builder.set_basic_authorization(user, Some(password))
            }
            (Proof::Bearer(token), _) => _ = builder.set_token_authorization(token),
            (_, Some(token)) => _ = builder.set_token_authorization(&token.text),
            _ => {}
        }
        let http = http::builder(&self.tls, self.urls.iter().all(|url| url.scheme() == "http"))?;
        let client =
            Arc::new(builder.set_timeout(TIMEOUT).build_with(http).map_err(|error| error.error)?);
        *self.client.lock() = Some((client.clone(), token));
        Ok(client)
    }

    /// After a failure, the token and the stores are fetched anew.
    pub(crate) async fn start_over(&self, was_refused: bool) {
        let token = self.client.lock().take().and_then(|(_, token)| token);
        if let (Proof::OAuth(oauth), Some(token), true) = (&self.proof, token, was_refused) {
            oauth.forget(&token).await;
        }
    }
}

fn proof(settings: &Settings, url: &Url, tls: &Tls) -> Result<Proof, Refused> {
    let needs_user_info = settings.choice(&BASIC_SOURCE, &[("URL", false), ("USER_INFO", true)]);
    if settings.choice(&BEARER_SOURCE, &[("STATIC_TOKEN", false), ("OAUTHBEARER", true)])? {
        let [endpoint, id, secret] =
            [ISSUER, CLIENT_ID, CLIENT_SECRET].map(|key| settings.required(&key));
        return Ok(Proof::OAuth(OAuth::new(OAuthOptions {
            endpoint: http::url(endpoint?).map_err(|why| settings.refuse(ISSUER.name, why))?,
            id: Some(id?.into()),
            secret: secret?.into(),
            uses_basic_auth: true,
            fields: Vec::from_iter(settings.text(&SCOPE).map(|scope| ("scope", scope.into()))),
            tls: tls.clone(),
        })));
    }
    let user_info = settings.parse(&USER_INFO, |text| {
        text.split_once(':')
            .map(|(user, password)| Proof::Basic(user.into(), password.into()))
            .ok_or("must be user:password")
    });
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Ok(match (settings.text(&TOKEN), user_info?) {
        (Some(token), _) => Proof::Bearer(token.into()),
        (None, Some(basic)) => basic,
        _ if needs_user_info? => {
            return Err(settings.refuse(USER_INFO.name, "must be set, as user:password"));
        }
        _ if url.username().is_empty() => Proof::None,
        _ => Proof::Basic(decoded(url.username()), decoded(url.password().unwrap_or_default())),
    })
}
