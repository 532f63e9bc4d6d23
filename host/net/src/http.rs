//! HTTP clients.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};
use url::Url;

use crate::{Identity, Tls, root_cause};

/// Reads the URL of a service.
pub fn url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "must be a URL such as http://localhost:8080 or https://host".into())
}

/// How messages name a service: without the parts of its URL that may hold secrets.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// A client for the services at these URLs. It follows no redirect, so credentials stay there.
pub fn client<'a>(
    tls: &Tls,
    urls: impl IntoIterator<Item = &'a Url>,
    timeout: Duration,
) -> Result<Client, String> {
    let is_plain = urls.into_iter().all(|url| url.scheme() == "http");
    build(builder(tls, is_plain)?.timeout(timeout).redirect(Policy::none()))
}

/// The start of a client. It reads the stores, so a new one picks up renewed certificates.
pub fn builder(tls: &Tls, is_plain: bool) -> Result<ClientBuilder, String> {
    // This fails only when a provider is installed already, which serves as well.
    let _ = std::sync::Arc::unwrap_or_clone(crate::crypto()).install_default();
    let mut builder = Client::builder().user_agent(concat!("frazil/", env!("CARGO_PKG_VERSION")));
    let unusable =
        |error: reqwest::Error| format!("a certificate is unusable: {}", root_cause(&error));
    if let Some(pem) = tls.trusted()? {
        let trusted = Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?;
        builder = match tls.trusts_system_too && !tls.ignores_host_names {
            true => builder.tls_certs_merge(trusted),
            false => builder
                .tls_certs_only(trusted)
                .tls_danger_accept_invalid_hostnames(tls.ignores_host_names),
        };
    } else if is_plain {
        // Plain HTTP must work on a machine that has no CA certificates.
        builder = builder.tls_certs_only([]);
    }
    if let Some(Identity { key, chain }) = tls.identity()? {
        builder = builder
            .identity(reqwest::Identity::from_pem((key + &chain).as_bytes()).map_err(unusable)?);
    }
    Ok(builder)
}

/// Ends what [`builder`] has started.
pub fn build(builder: ClientBuilder) -> Result<Client, String> {
    builder.build().map_err(|error| format!("cannot make an HTTP client: {}", root_cause(&error)))
}
