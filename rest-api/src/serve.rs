//! Takes connections, within limits that keep slow clients from tying the worker up.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::Api;

const MAX_CONNECTIONS: usize = 512;
/// For a handshake, and for a request's headers. It also ends connections that are idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// The API's certificate chain and key.
#[derive(Clone)]
pub struct Certificate(TlsAcceptor);

impl Certificate {
    /// Reads two PEM files.
    pub fn read(chain: &Path, key: &Path) -> Result<Self, String> {
        let unusable = |path: &Path, why: &dyn std::fmt::Display| {
            format!("cannot use {} for TLS: {why}", path.display())
        };
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let certificates = certificates.map_err(|error| unusable(chain, &error))?;
        let private = PrivateKeyDer::from_pem_file(key).map_err(|_| {
            unusable(key, &"it must be a PEM file with a key that is not encrypted")
        })?;
        let versions = ServerConfig::builder_with_provider(frazil_net::crypto())
            .with_safe_default_protocol_versions();
        let config = versions
            .and_then(|all| all.with_no_client_auth().with_single_cert(certificates, private));
        Ok(Self(Arc::new(config.map_err(|error| unusable(chain, &error))?).into()))
    }
}

/// Serves the API for as long as the process lives.
pub async fn serve(listener: TcpListener, certificate: Option<Certificate>, api: Api) {
    let router = crate::router(api);
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let router = router.clone();
        let certificate = certificate.clone();
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = tokio::spawn(async move {
                    greet(stream, certificate, router).await;
                    drop(place);
                })
            }
            Err(error) => {
                tracing::debug!("cannot take a connection: {error}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

async fn greet(stream: TcpStream, certificate: Option<Certificate>, router: Router) {
    let _ = stream.set_nodelay(true);
    // This ends a connection whose client does not take its reply.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(3 * HEADER_TIMEOUT));
    match certificate {
        None => answer(stream, router).await,
        Some(Certificate(acceptor)) => {
            if let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, acceptor.accept(stream)).await {
                answer(stream, router).await;
            }
        }
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await;
}
