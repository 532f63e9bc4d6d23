//! `frazil demo`: the real pipeline, between an in-process broker and the embedded catalog.

mod orders;
mod registry;
mod report;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_api::{Config, Plugins};
use frazil_rest_api::NewConnector;
use frazil_runtime::{Worker, WorkerError, WorkerOptions};
use rdkafka::mocking::MockCluster;

use self::orders::{Shop, Version};
use crate::Failure;
use crate::args::DemoArgs;
use crate::logging::Levels;
use crate::server::{BOOTSTRAP_SERVERS, Door, Server};

const CONNECTOR: &str = "orders";
const TOPIC: &str = "orders";
const TABLE: &str = "shop.orders";
const PARTITIONS: i32 = 3;
const ORDERS: i64 = 10_000;
const STEPS: i64 = 4;
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn run(
    args: DemoArgs,
    plugins: Plugins,
    levels: Arc<Levels>,
) -> Result<(), Failure> {
    let data_dir = fresh_folder(args.data_dir)?;
    let kafka = MockCluster::new(1)?;
    kafka.create_topic(TOPIC, PARTITIONS, 1)?;
    let registry_url = registry::start().await?;
    println!(
        "Started Kafka at {} and a schema registry at {registry_url}.",
        kafka.bootstrap_servers()
    );

    let options = WorkerOptions {
        defaults: [(BOOTSTRAP_SERVERS.to_owned(), kafka.bootstrap_servers())].into(),
        ..WorkerOptions::new(data_dir.clone(), 256 << 20)
    };
    let config = connector_config(&registry_url);
    println!("Creating the connector `{CONNECTOR}`:\n{}\n", serde_json::to_string_pretty(&config)?);
    let connector = NewConnector { name: CONNECTOR.into(), config, state: Default::default() };
    let mut server =
        Server::start(plugins, options, Door::open(args.listen), levels, vec![connector]).await?;

    let worker = server.worker.clone();
    tokio::select! {
        sold = sell_and_commit(kafka.bootstrap_servers(), &worker) => sold?,
        () = server.interrupted() => return server.stop(PATIENCE).await,
    }
    report::print(&data_dir).await?;

    if args.keep_running {
        let url = format!("http://{}/connectors", server.address);
        println!(
            "\nThe worker is still running, until Ctrl-C. Try:\n\n  \
             curl {url}\n  \
             curl {url}/{CONNECTOR}/status\n  \
             curl -X POST {url}/{CONNECTOR}/commit\n  \
             curl -X PUT {url}/{CONNECTOR}/pause"
        );
        server.interrupted().await;
    }
    server.stop(PATIENCE).await
}

async fn sell_and_commit(brokers: String, worker: &Worker) -> Result<(), Failure> {
    let shop = Shop::open(&brokers)?;
    for step in 0..STEPS {
        let version = if step < STEPS / 2 { Version::First } else { Version::WithCoupon };
        if step == STEPS / 2 {
            println!("The producer adds the field `coupon`. Nothing is restarted.");
        }
        let ids = step * ORDERS / STEPS..(step + 1) * ORDERS / STEPS;
        shop.sell(ids.clone(), version)?;
        commit_through(worker, ids.end).await?;
        let bar = format!("{:<20}", "#".repeat((20 * ids.end / ORDERS) as usize));
        println!("[{bar}] {:>5} of {ORDERS} orders committed", ids.end);
    }
    Ok(())
}

/// The demo's broker starts empty each time, which no table of an earlier run would match.
fn fresh_folder(chosen: Option<PathBuf>) -> Result<PathBuf, Failure> {
    let folder = match chosen {
        Some(folder) => folder,
        None => tempfile::Builder::new().prefix("frazil-demo-").tempdir()?.keep(),
    };
    let unusable = |why: String| format!("cannot use the data folder {}: {why}", folder.display());
    if ["connectors.json", "catalog.db"].iter().any(|name| folder.join(name).exists()) {
        return Err(
            unusable("a worker has used it; give the demo a new or empty one".into()).into()
        );
    }
    let created = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
    Ok(created.map_err(|error| unusable(error.to_string()))?)
}

fn connector_config(registry_url: &str) -> Config {
    let entries = [
        ("connector.class", "iceberg"),
        ("topics", TOPIC),
        ("iceberg.tables", TABLE),
        ("iceberg.tables.default-partition-by", "day(placed_at)"),
        ("value.converter.schema.registry.url", registry_url),
    ];
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Asks for commits until the table has `count` records, rather than wait for the interval.
async fn commit_through(worker: &Worker, count: i64) -> Result<(), Failure> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let trouble = match worker.commit(CONNECTOR).await {
            Ok(offsets) if offsets.values().sum::<i64>() >= count => return Ok(()),
            Ok(_) => "the orders have not arrived".to_owned(),
            Err(WorkerError::Unavailable(trouble)) => trouble,
            Err(error) => return Err(error.to_string().into()),
        };
        if Instant::now() > deadline {
            return Err(trouble.into());
        }
    }
}
