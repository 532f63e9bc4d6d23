//! What the clients of all services share: certificate stores, HTTP clients and OAuth2 tokens.
//!
//! Errors are texts for the operator, and never hold a secret. This crate knows nothing of the host
//! or of any plugin.

pub mod http;
mod oauth;
mod tls;

pub use oauth::{OAuth, OAuthOptions, Token};
pub use tls::{Identity, Tls, crypto};

/// The innermost cause of an error. The layers around it mostly repeat the URL.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| "no reply".to_owned(), ToString::to_string)
}

/// Sets OpenSSL up so that it is not torn down at exit, under threads that may still be using it.
/// This must come before any other use.
pub fn start_openssl() {
    openssl::init();
}
