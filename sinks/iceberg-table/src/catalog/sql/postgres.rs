//! The catalog's database on a PostgreSQL server, named as its JDBC driver would be told.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tokio::sync::Mutex;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use url::Url;

use super::{Database, LAYOUT};
use crate::{Error, Misconfigured, Properties, Result};
use frazil_storage::Checked;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Postgres {
    /// Its hosts and ports.
    address: String,
    config: Config,
    /// The driver's properties.
    driver: Properties,
    verifies: Verifies,
    client: Mutex<Option<Arc<Client>>>,
}

/// What is checked of the server.
#[derive(Clone, Copy, PartialEq)]
enum Verifies {
    Nothing,
    Certificate,
    CertificateAndName,
}

impl Postgres {
    /// `uri` is what follows `jdbc:postgresql:`.
    pub(super) fn new(uri: &str, properties: &Properties) -> Checked<Self> {
        let wrong =
            || Misconfigured::new("uri", "must be like jdbc:postgresql://host:5432/database");
        let (place, query) = uri.split_once('?').unwrap_or((uri, ""));
        let (address, database) =
            place.strip_prefix("//").and_then(|rest| rest.split_once('/')).ok_or_else(wrong)?;
        let mut config = Config::new();
        for host in address.split(',') {
            let url = Url::parse(&format!("postgresql://{host}"))
                .ok()
                .filter(|_| !host.contains('@'))
                .ok_or_else(wrong)?;
            config
                .host(url.host_str().ok_or_else(wrong)?.trim_matches(['[', ']']))
                .port(url.port().unwrap_or(5432));
        }
        let mut driver = Properties(
            properties.under("jdbc.").map(|(name, value)| (name.into(), value.into())).collect(),
        );
        driver.0.extend(url::form_urlencoded::parse(query.as_bytes()).into_owned());
        let usual = if driver.get("ssl") == Some("true") { "verify-full" } else { "prefer" };
        let (mode, verifies) = match driver.get("sslmode").unwrap_or(usual) {
            "disable" => (SslMode::Disable, Verifies::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Verifies::Nothing),
            "require" => (SslMode::Require, Verifies::Nothing),
            // Anyone can get a certificate from one of the system's CAs.
            "verify-ca" if driver.get("sslrootcert").is_none() => {
                return Err(Misconfigured::new("jdbc.sslrootcert", "must be set for verify-ca"));
            }
            "verify-ca" => (SslMode::Require, Verifies::Certificate),
            "verify-full" => (SslMode::Require, Verifies::CertificateAndName),
            _ => {
                return Err(Misconfigured::new(
                    "jdbc.sslmode",
                    "must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        config
            .dbname(
                url::form_urlencoded::parse(database.as_bytes())
                    .map(|(name, _)| name)
                    .collect::<String>(),
            )
            .user(driver.get("user").ok_or_else(|| Misconfigured::new("jdbc.user", "must be set"))?)
            .password(driver.get("password").unwrap_or_default())
            .ssl_mode(mode)
            .application_name("frazil")
            .connect_timeout(CONNECT_TIMEOUT)
            // A standby could show offsets that are out of date.
            .target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { address: address.to_owned(), config, driver, verifies, client: None.into() })
    }

    async fn client(&self) -> Result<Arc<Client>, Cause> {
        let mut slot = self.client.lock().await;
        if let Some(client) = slot.as_ref().filter(|client| !client.is_closed()) {
            return Ok(client.clone());
        }
        let (client, connection) = self.config.connect(self.tls()?).await?;
        tokio::spawn(connection);
        if let Some(schema) = self.driver.get("currentSchema") {
            client
                .query_typed(
                    "SELECT set_config('search_path', $1, false)",
                    &[(&schema, Type::TEXT)],
                )
                .await?;
        }
        // We may lack the right to create tables, even if they exist.
        let missing = "SELECT 1 WHERE to_regclass('iceberg_tables') IS NULL OR to_regclass('iceberg_namespace_properties') IS NULL";
        if !client.query_typed(missing, &[]).await?.is_empty() {
            client.batch_execute(LAYOUT).await?;
        }
        Ok(slot.insert(client.into()).clone())
    }

    fn tls(&self) -> Result<MakeTlsConnector, Cause> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_verify(match self.verifies {
            Verifies::Nothing => SslVerifyMode::NONE,
            Verifies::Certificate | Verifies::CertificateAndName => SslVerifyMode::PEER,
        });
        let unusable =
            |name| move |_| format!("the file that {name} names is missing, or is not PEM");
        if let Some(path) = self.driver.get("sslrootcert") {
            let mut tls = frazil_net::Tls::default();
            let mut store = X509StoreBuilder::new()?;
            tls.set("truststore.location", path);
            let trusted = X509::stack_from_pem(tls.trusted()?.unwrap_or_default().as_bytes())?;
            trusted.into_iter().try_for_each(|certificate| store.add_cert(certificate))?;
            builder.set_cert_store(store.build());
        }
        if let Some((chain, key)) = self
            .driver
            .get("sslcert")
            .zip(self.driver.get("sslkey"))
            .filter(|(a, b)| !a.contains('\0') && !b.contains('\0'))
        {
            builder.set_certificate_chain_file(chain).map_err(unusable("sslcert"))?;
            let kind = if key.ends_with(".pk8") { SslFiletype::ASN1 } else { SslFiletype::PEM };
            builder.set_private_key_file(key, kind).map_err(unusable("sslkey"))?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let checks_name = self.verifies == Verifies::CertificateAndName;
        connector.set_callback(move |config, _| {
            config.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }
}

#[async_trait]
impl Database for Postgres {
    async fn run(&self, statement: &'static str, parameters: &[&str]) -> Result<Vec<String>> {
        let typed: Vec<_> =
            parameters.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
        let query = async {
            let rows =
                self.client().await?.query_typed(&statement.replace('?', "$"), &typed).await?;
            Ok::<_, Cause>(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
        };
        let why = match tokio::time::timeout(TIMEOUT, query).await {
            Ok(Ok(rows)) => return Ok(rows),
            Ok(Err(error)) => error.source().map_or(error.to_string(), ToString::to_string),
            Err(_) => "it has not answered in time".to_owned(),
        };
        self.client.try_lock().into_iter().for_each(|mut slot| *slot = None);
        Err(Error::unavailable(format!("the catalog at {} (PostgreSQL): {why}", self.address)))
    }

    fn find_type_column(&self) -> &'static str {
        "SELECT attname::text FROM pg_attribute
         WHERE attrelid = 'iceberg_tables'::regclass AND attname = 'iceberg_type'"
    }
}
