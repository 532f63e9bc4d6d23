//! Proves to a REST catalog who is asking.

use std::time::Duration;

use bytes::Bytes;
use frazil_net::{OAuth, OAuthOptions, Tls, Token, http, root_cause};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequest;
use reqwest::header::AUTHORIZATION;
use reqwest::{Request, RequestBuilder, Url};
use tokio::sync::OnceCell;

use crate::{Misconfigured, Properties};
use frazil_storage::Checked;
use frazil_storage::{aws_credentials, aws_region};

const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Auth {
    proof: Proof,
    signer: Option<Signer>,
}

enum Proof {
    None,
    Basic(String, String),
    Bearer(String),
    OAuth(OAuth),
}

/// Signs requests by AWS's Signature Version 4.
struct Signer {
    service: String,
    region: String,
    credentials: OnceCell<AwsCredentialProvider>,
}

impl Auth {
    pub(super) fn new(properties: &Properties, token_route: &Url, tls: &Tls) -> Checked<Self> {
        let kind = properties.get("rest.auth.type").map(str::to_lowercase);
        let is_signed =
            kind.as_deref() == Some("sigv4") || properties.is_true("rest.sigv4-enabled")?;
        let proof =
            match (kind.as_deref(), properties.get("credential"), properties.printable("token")?) {
                (Some("none"), ..) | (None | Some("sigv4"), None, None) => Proof::None,
                (Some("basic"), ..) => {
                    let [user, password] = ["rest.auth.basic.username", "rest.auth.basic.password"]
                        .map(|name| properties.required(name));
                    Proof::Basic(user?.into(), password?.into())
                }
                (None | Some("oauth2" | "sigv4"), Some(credential), _) => {
                    let (id, secret) = credential
                        .split_once(':')
                        .map_or((None, credential), |(id, secret)| (Some(id), secret));
                    let fields =
                        [("scope", Some("catalog")), ("audience", None), ("resource", None)];
                    let fields = fields.into_iter().filter_map(|(name, default)| {
                        Some((name, properties.get(name).or(default)?.into()))
                    });
                    Proof::OAuth(OAuth::new(OAuthOptions {
                        endpoint: properties
                            .parse("oauth2-server-uri", http::url)?
                            .unwrap_or(token_route.clone()),
                        id: id.map(Into::into),
                        secret: secret.into(),
                        uses_basic_auth: false,
                        fields: fields.collect(),
                        tls: tls.clone(),
                    }))
                }
                (None | Some("oauth2" | "sigv4"), None, Some(token)) => Proof::Bearer(token),
                (Some("oauth2"), None, None) => {
                    return Err(Misconfigured::new("credential", "set this or token"));
                }
                _ => {
                    return Err(Misconfigured::new(
                        "rest.auth.type",
                        "must be none, basic, oauth2 or sigv4",
                    ));
                }
            };
        Ok(Self { proof, signer: is_signed.then(|| Signer::new(properties)).transpose()? })
    }

    /// The request as it is to be sent, and its token if that can be renewed.
    pub(super) async fn authorize(
        &self,
        request: RequestBuilder,
        properties: &Properties,
    ) -> Result<(Request, Option<Token>), String> {
        let (request, token) = match &self.proof {
            Proof::None => (request, None),
            Proof::Basic(user, password) => (request.basic_auth(user, Some(password)), None),
            Proof::Bearer(token) => (request.bearer_auth(token), None),
            Proof::OAuth(oauth) => {
                let token = oauth.token().await?;
                (request.bearer_auth(&token.text), Some(token))
            }
        };
        let mut request = request.build().map_err(|error| root_cause(&error))?;
        if let Some(signer) = &self.signer {
            signer.sign(&mut request, properties).await?;
        }
        Ok((request, token))
    }

    pub(super) async fn forget(&self, refused: &Token) {
        if let Proof::OAuth(oauth) = &self.proof {
            oauth.forget(refused).await;
        }
    }
}

impl Signer {
    fn new(properties: &Properties) -> Checked<Self> {
        let inherited =
            ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| std::env::var(name).ok());
        let region = aws_region(properties, "rest.signing-region")?
            .or(aws_region(properties, "client.region")?);
        Ok(Self {
            service: properties.printable("rest.signing-name")?.unwrap_or("execute-api".into()),
            region: region.or(inherited).ok_or_else(|| {
                Misconfigured::new("rest.signing-region", "must be set for SigV4")
            })?,
            credentials: OnceCell::new(),
        })
    }

    async fn sign(&self, request: &mut Request, properties: &Properties) -> Result<(), String> {
        let provider = self.credentials.get_or_try_init(async || {
            let client = |is_plain| {
                http::build(http::builder(&Tls::default(), is_plain)?.timeout(CREDENTIALS_TIMEOUT))
            };
            aws_credentials(properties, client(false).or_else(|_| client(true))?)
        });
        let keys = provider.await?.get_credential().await;
        let keys =
            keys.map_err(|error| format!("no AWS credentials were found: {}", root_cause(&error)))?;

        let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
        let mut copy = HttpRequest::new(Bytes::copy_from_slice(body).into());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.url().as_str().parse().map_err(|_| "its URL cannot be signed")?;
        *copy.headers_mut() = request.headers().clone();
        // Iceberg's clients move a token aside, for a catalog behind a gateway.
        if let Some(token) = copy.headers_mut().remove(AUTHORIZATION) {
            copy.headers_mut().insert("original-authorization", token);
        }
        let signed =
            AwsAuthorizer::new(&keys, &self.service, &self.region).try_authorize(&mut copy, None);
        *request.headers_mut() = copy.into_parts().0.headers;
        signed.map_err(|error| error.to_string())
    }
}
