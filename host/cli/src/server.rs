//! A running worker with its REST API, as both commands need it.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use frazil_api::{Config, Plugins};
use frazil_rest_api::{Api, Certificate, Credentials, Loggers, NewConnector};
use frazil_runtime::{Worker, WorkerOptions};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Failure;
use crate::cluster::host_name;

/// The connector setting through which a worker names its brokers.
pub(crate) const BOOTSTRAP_SERVERS: &str = "consumer.override.bootstrap.servers";

/// Where the API listens, and whom it lets in.
pub(crate) struct Door {
    pub listen: String,
    pub certificate: Option<Certificate>,
    pub credentials: Credentials,
    /// The host and port that the status names the worker by, where they are not the listener's.
    pub advertised: (Option<String>, Option<u16>),
    pub shows_topics: bool,
    pub resets_topics: bool,
}

impl Door {
    pub(crate) fn open(listen: String) -> Self {
        let (certificate, credentials, advertised) = Default::default();
        Self {
            listen,
            certificate,
            credentials,
            advertised,
            shows_topics: true,
            resets_topics: true,
        }
    }
}

pub(crate) struct Server {
    pub worker: Arc<Worker>,
    pub address: SocketAddr,
    signals: [Signal; 2],
}

impl Server {
    pub(crate) async fn start(
        plugins: Plugins,
        mut options: WorkerOptions,
        door: Door,
        loggers: Arc<dyn Loggers>,
        connectors: Vec<NewConnector>,
    ) -> Result<Self, Failure> {
        let Door { listen, certificate, credentials, advertised, shows_topics, resets_topics } =
            door;
        let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let listener = TcpListener::bind(&listen).await.map_err(|error| {
            format!("cannot listen on {listen}: {error}; choose another --listen")
        })?;
        let address = listener.local_addr()?;
        let cluster_id = learn_cluster_id(options.effective(&plugins, &Config::new()).ok());
        let declared = connectors.into_iter().map(|new| (new.name, new.config, new.state));
        let port = advertised.1.unwrap_or(address.port());
        let needs_name = options.cluster.is_some() && address.ip().is_unspecified();
        let worker_id = match advertised.0.or_else(|| needs_name.then(host_name)) {
            Some(host) => format!("{host}:{port}"),
            None => SocketAddr::new(address.ip(), port).to_string(),
        };
        if let Some(cluster) = &mut options.cluster {
            cluster.worker_id.clone_from(&worker_id);
            if !cluster.is_static {
                // Workers on several hosts may all say that they are on the loopback address.
                cluster.member = format!("{}/{address}/{worker_id}", host_name());
            }
        }
        let worker = tokio::select! {
            biased;
            worker = Worker::start(plugins, options, declared.collect()) => worker?,
            () = any_of(&mut signals) => return Err("interrupted while starting".into()),
        };

        let is_open = credentials.is_open();
        let is_plain = certificate.is_none();
        let api = Api {
            worker: worker.clone(),
            worker_id,
            cluster_id,
            credentials,
            loggers,
            shows_topics,
            resets_topics,
        };
        tokio::spawn(frazil_rest_api::serve(listener, certificate, api));
        tracing::info!("listening on {}://{address}", if is_plain { "http" } else { "https" });
        if !address.ip().is_loopback() && is_open {
            tracing::warn!(
                "DANGER: the API has no authentication, so whoever reaches {address} controls this worker and \
                 can use its credentials; set --api-user or --api-token"
            );
        } else if !address.ip().is_loopback() && is_plain {
            tracing::warn!(
                "the API's credentials travel unencrypted; set --tls-cert and --tls-key"
            );
        }
        Ok(Self { worker, address, signals })
    }

    /// Waits for SIGTERM or Ctrl-C.
    pub(crate) async fn interrupted(&mut self) {
        any_of(&mut self.signals).await;
    }

    /// Commits and stops every connector. A second signal cuts that short.
    pub(crate) async fn stop(mut self, deadline: Duration) -> Result<(), Failure> {
        tracing::info!("committing and stopping");
        let worker = self.worker.clone();
        let unfinished = tokio::select! {
            unfinished = worker.shut_down(deadline) => unfinished,
            () = self.interrupted() => worker.names(),
        };
        if unfinished.is_empty() {
            return Ok(());
        }
        let names = unfinished.join(", ");
        Err(format!("{names} could not commit in time; the next start reads those records again")
            .into())
    }
}

async fn any_of([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

/// Asks in the background, so that the API is up even while Kafka is not.
fn learn_cluster_id(defaults: Option<Config>) -> Arc<OnceLock<String>> {
    let id = Arc::new(OnceLock::new());
    let learned = id.clone();
    tokio::spawn(async move {
        while let Some(defaults) = defaults.clone().filter(|_| learned.get().is_none()) {
            match frazil_kafka::cluster_id(defaults).await {
                Some(id) => _ = learned.set(id),
                None => tokio::time::sleep(Duration::from_secs(5)).await,
            }
        }
    });
    id
}
