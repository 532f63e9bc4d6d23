//! TLS and SASL, from the Java client's properties to librdkafka's.

use std::collections::BTreeMap;

use frazil_api::{Error, Result};
use frazil_net::{Identity, OAuth, OAuthOptions, Tls, Token, http};
use parking_lot::Mutex;
use rdkafka::ClientConfig;

use crate::jaas;

const JAAS: &str = "sasl.jaas.config";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const HANDLER: &str = "sasl.login.callback.handler.class";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

pub(crate) type Properties = BTreeMap<String, String>;
/// A property's name, and what is wrong with it.
pub(crate) type Mistake = (&'static str, String);

#[derive(Default)]
pub(crate) struct Security {
    /// Missing if connections are not encrypted.
    tls: Option<Tls>,
    oauth: Option<OAuth>,
    /// Names and values that go with each token.
    pub extensions: Vec<(String, String)>,
    token: Mutex<Option<Token>>,
}

impl Security {
    /// Takes the properties that librdkafka would not understand, and adds those that it needs.
    pub(crate) fn take_from(properties: &mut Properties) -> Result<Self, Mistake> {
        let mut tls = Tls::default();
        let key_password = properties.get("ssl.key.password").cloned();
        properties.retain(|name, value| {
            !name.strip_prefix("ssl.").is_some_and(|name| tls.set(name, value))
        });
        properties.retain(|_, value| !value.is_empty());
        // It may be for a key that librdkafka is to read itself.
        properties.extend(key_password.map(|password| ("ssl.key.password".into(), password)));
        properties.extend(
            tls.ignores_host_names
                .then(|| ("ssl.endpoint.identification.algorithm".into(), "none".into())),
        );

        let protocol =
            properties.get("security.protocol").map(|name| name.to_uppercase()).unwrap_or_default();
        let mut sasl: Properties =
            properties.extract_if(.., |name, _| name.starts_with("sasl.")).collect();
        let mut security =
            Self { tls: protocol.ends_with("SSL").then(|| tls.clone()), ..Self::default() };
        if !protocol.starts_with("SASL") {
            return Ok(security);
        }
        let mechanism = sasl
            .remove("sasl.mechanism")
            .or(sasl.remove("sasl.mechanisms"))
            .map(|name| name.to_uppercase());
        let mechanism = mechanism.filter(|name| MECHANISMS.contains(&name.as_str()));
        let mechanism = mechanism.ok_or_else(|| {
            ("sasl.mechanism", format!("must be one of: {}", MECHANISMS.join(", ")))
        })?;
        let options = login_options(&sasl)?;
        let option = |own: &str, names: &[&str]| {
            names.iter().find_map(|name| sasl.get(*name)).or(options.get(own)).cloned()
        };
        if mechanism == "OAUTHBEARER" {
            let endpoint = http::url(sasl.get(ENDPOINT).map_or("", String::as_str))
                .map_err(|why| (ENDPOINT, why))?;
            let secret = option(
                "clientSecret",
                &[
                    "sasl.oauthbearer.client.credentials.client.secret",
                    "sasl.oauthbearer.client.secret",
                ],
            );
            security.oauth = Some(OAuth::new(OAuthOptions {
                id: option(
                    "clientId",
                    &[
                        "sasl.oauthbearer.client.credentials.client.id",
                        "sasl.oauthbearer.client.id",
                    ],
                ),
                secret: secret
                    .ok_or((JAAS, "must have a clientId and a clientSecret".to_owned()))?,
                uses_basic_auth: true,
                fields: Vec::from_iter(
                    option("scope", &["sasl.oauthbearer.scope"]).map(|scope| ("scope", scope)),
                ),
                tls: endpoint_tls(&options),
                endpoint,
            }));
            let listed = sasl
                .get("sasl.oauthbearer.extensions")
                .into_iter()
                .flat_map(|all| all.split(',').filter_map(|pair| pair.split_once('=')));
            let own = options.iter().filter_map(|(name, value)| {
                Some((name.strip_prefix("extension_")?, value.as_str()))
            });
            security.extensions = own
                .chain(listed)
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
                .collect();
        } else {
            for (own, name) in [("username", "sasl.username"), ("password", "sasl.password")] {
                let value = option(own, &[name])
                    .ok_or((JAAS, "must have a username and a password".to_owned()))?;
                properties.insert(name.into(), value);
            }
        }
        properties.insert("sasl.mechanism".into(), mechanism);
        Ok(security)
    }

    /// Reads the stores into a new client's config.
    pub(crate) fn apply(&self, config: &mut ClientConfig) -> Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        let unusable = |why| {
            Error::fatal(why).context(format_args!(
                "Kafka at {}",
                config.get("bootstrap.servers").unwrap_or_default()
            ))
        };
        let trusted = tls.trusted().map_err(unusable)?;
        let identity = tls.identity().map_err(unusable)?;
        trusted.into_iter().for_each(|pem| _ = config.set("ssl.ca.pem", pem));
        if let Some(Identity { key, chain }) = identity {
            config.set("ssl.key.pem", key).set("ssl.certificate.pem", chain);
        }
        Ok(())
    }

    /// Keeps the token current, if there is one. The member's thread does that for all clients.
    pub(crate) async fn renew(&self) -> Result<(), String> {
        if let Some(oauth) = &self.oauth {
            let token = oauth.token().await?;
            *self.token.lock() = Some(token);
        }
        Ok(())
    }

    pub(crate) fn token(&self) -> Option<Token> {
        self.oauth.as_ref().and_then(|_| self.token.lock().clone())
    }
}

fn login_options(sasl: &Properties) -> Result<Properties, Mistake> {
    if sasl.get(HANDLER).is_some_and(|class| !class.starts_with("org.apache.kafka.")) {
        return Err((HANDLER, "only Kafka's own handler is supported; remove it".into()));
    }
    match sasl
        .get(JAAS)
        .map(|text| jaas::parse(text))
        .transpose()
        .map_err(|why| (JAAS, why.into()))?
    {
        None => Ok(Properties::new()),
        Some(("PlainLoginModule" | "ScramLoginModule" | "OAuthBearerLoginModule", options)) => {
            Ok(options)
        }
        Some(_) => Err((
            JAAS,
            "only Kafka's Plain, Scram and OAuthBearer login modules are supported".into(),
        )),
    }
}

/// As in Java, the stores for the token endpoint are options of the login module.
fn endpoint_tls(options: &Properties) -> Tls {
    let mut tls = Tls::default();
    let own = options.iter().filter_map(|(name, value)| Some((name.strip_prefix("ssl.")?, value)));
    own.for_each(|(name, value)| _ = tls.set(name, value));
    tls
}
