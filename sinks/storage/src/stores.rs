//! Makes the clients of S3, Google Cloud Storage and Azure from Iceberg's properties.

use std::sync::Arc;
use std::time::Duration;

use frazil_net::http;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, AwsCredentialProvider};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use crate::properties::Checked;
use crate::{Misconfigured, Properties};

const FILE_IOS: [&str; 5] = [
    "org.apache.iceberg.aws.s3.S3FileIO",
    "org.apache.iceberg.gcp.gcs.GCSFileIO",
    "org.apache.iceberg.azure.adlsv2.ADLSFileIO",
    "org.apache.iceberg.io.ResolvingFileIO",
    "org.apache.iceberg.hadoop.HadoopFileIO",
];
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(180),
};

/// An object store's client.
pub trait Store: ObjectStore + MultipartStore {}

impl<S: ObjectStore + MultipartStore> Store for S {}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    /// The start of its locations, such as `s3://lake`.
    pub url: String,
    cloud: Cloud,
    name: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Cloud {
    S3,
    Google,
    /// With the account's host.
    Azure(String),
}

impl Bucket {
    /// A location's bucket, and its key there.
    pub(crate) fn of(location: &str) -> Option<(Self, &str)> {
        let (scheme, rest) = location.split_once("://")?;
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (name, cloud) = match (scheme, authority.split_once('@')) {
            ("s3" | "s3a" | "s3n", None) => (authority, Cloud::S3),
            ("gs", None) => (authority, Cloud::Google),
            ("abfs" | "abfss" | "wasb" | "wasbs", Some((name, host))) if is_name(host) => {
                (name, Cloud::Azure(host.into()))
            }
            _ => return None,
        };
        is_name(name).then(|| {
            (Self { url: format!("{scheme}://{authority}"), cloud, name: name.into() }, key)
        })
    }
}

/// Such names become parts of URLs.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// Checks what can be checked without a location.
pub(crate) fn check(properties: &Properties) -> Checked<()> {
    if properties.get("io-impl").is_some_and(|class| !FILE_IOS.contains(&class)) {
        return Err(Misconfigured::new(
            "io-impl",
            format!("is not supported; remove it, or use one of: {}", FILE_IOS.join(", ")),
        ));
    }
    s3_settings(AmazonS3Builder::new(), "bucket", properties).map(drop)
}

pub(crate) fn build(
    bucket: &Bucket,
    properties: &Properties,
    http: reqwest::Client,
) -> Result<Arc<dyn Store>, String> {
    let (name, http) = (&bucket.name, Connector(http));
    let wrong = |Misconfigured { name, why }| format!("{name} {why}");
    let built: object_store::Result<Arc<dyn Store>> = match &bucket.cloud {
        Cloud::S3 => {
            let builder =
                s3_settings(AmazonS3Builder::from_env(), name, properties).map_err(wrong)?;
            with_aws_chain(builder)?
                .with_http_connector(http)
                .build()
                .map(|store| Arc::new(store) as _)
        }
        Cloud::Google => google(name, properties)
            .map_err(wrong)?
            .with_http_connector(http)
            .build()
            .map(|store| Arc::new(store) as _),
        Cloud::Azure(host) => azure(name, host, properties)
            .map_err(wrong)?
            .with_http_connector(http)
            .build()
            .map(|store| Arc::new(store) as _),
    };
    built.map_err(|error| error.to_string())
}

fn s3_settings(
    builder: AmazonS3Builder,
    bucket: &str,
    properties: &Properties,
) -> Checked<AmazonS3Builder> {
    let mut builder =
        with_aws_keys(builder, properties, "s3.")?.with_bucket_name(bucket).with_retry(RETRY);
    let region = aws_region(properties, "client.region")?.or(aws_region(properties, "s3.region")?);
    let region = region
        .or(builder.get_config_value(&S3Key::Region))
        .or(aws_region(properties, "rest.signing-region")?);
    builder = region
        .into_iter()
        .fold(builder, AmazonS3Builder::with_region)
        .with_disable_bulk_delete(true);

    let inherited =
        builder.get_config_value(&S3Key::S3Endpoint).or(builder.get_config_value(&S3Key::Endpoint));
    let mut endpoint = properties
        .parse("s3.endpoint", http::url)?
        .or(inherited.and_then(|url| http::url(&url).ok()));
    // An address has no names below it, and no certificate covers a bucket's name with a dot.
    let mut is_in_host = !properties.is_true("s3.path-style-access")? && !bucket.contains('.');
    if let Some(url) = &mut endpoint {
        let host = url
            .domain()
            .filter(|host| is_in_host && *host != "localhost")
            .map(|host| format!("{bucket}.{host}"));
        is_in_host = host.is_some_and(|host| url.set_host(Some(&host)).is_ok());
        builder = builder.with_config(S3Key::S3Endpoint, url.as_str().trim_end_matches('/'));
    }
    // TLS guards the payload already, so it need not be hashed.
    let is_secure = endpoint.is_none_or(|url| url.scheme() == "https");
    builder =
        builder.with_virtual_hosted_style_request(is_in_host).with_unsigned_payload(is_secure);

    let key = properties.printable("s3.sse.key")?;
    let encryption = "aws_server_side_encryption".parse().expect("it is one of the crate's keys");
    Ok(match (properties.get("s3.sse.type").map(str::to_lowercase).as_deref(), key) {
        (None | Some("none"), _) => builder,
        (Some("s3"), _) => builder.with_config(encryption, "AES256"),
        (Some("kms"), None) => builder.with_config(encryption, "aws:kms"),
        (Some("kms"), Some(key)) => builder.with_sse_kms_encryption(key),
        (Some("dsse-kms"), None) => builder.with_config(encryption, "aws:kms:dsse"),
        (Some("dsse-kms"), Some(key)) => builder.with_dsse_kms_encryption(key),
        (Some("custom"), Some(key)) => builder.with_ssec_encryption(key),
        (Some("custom"), None) => {
            return Err(Misconfigured::new("s3.sse.key", "must be set, in base 64"));
        }
        _ => {
            return Err(Misconfigured::new(
                "s3.sse.type",
                "must be none, s3, kms, dsse-kms or custom",
            ));
        }
    })
}

pub fn aws_region(properties: &Properties, name: &str) -> Checked<Option<String>> {
    properties.parse(name, |region| {
        is_name(region)
            .then(|| region.to_owned())
            .ok_or("must be a region such as eu-west-1".into())
    })
}

/// Takes the keys whose names start so, if there are any.
fn with_aws_keys(
    builder: AmazonS3Builder,
    properties: &Properties,
    start: &str,
) -> Checked<AmazonS3Builder> {
    let [id, secret, token] = ["access-key-id", "secret-access-key", "session-token"]
        .map(|name| format!("{start}{name}"));
    match (properties.printable(&id)?, properties.printable(&secret)?) {
        (Some(key_id), Some(secret_key)) => {
            Ok(with_static_keys(builder, key_id, secret_key, properties.printable(&token)?))
        }
        (None, None) => Ok(builder),
        _ => Err(Misconfigured::new(&id, format!("must be set together with {secret}"))),
    }
}

fn with_static_keys(
    builder: AmazonS3Builder,
    key_id: String,
    secret_key: String,
    token: Option<String>,
) -> AmazonS3Builder {
    let keys = object_store::aws::AwsCredential { key_id: key_id.clone(), secret_key, token };
    builder
        .with_access_key_id(key_id)
        .with_credentials(Arc::new(object_store::StaticCredentialProvider::new(keys)))
}

/// Adds the two things to AWS's chain that the crate lacks: the shared file, and an end to it.
fn with_aws_chain(builder: AmazonS3Builder) -> Result<AmazonS3Builder, String> {
    let has = |key: S3Key| builder.get_config_value(&key).is_some();
    if has(S3Key::AccessKeyId) || has(S3Key::WebIdentityTokenFile) {
        return Ok(builder);
    }
    let profile = shared_profile().unwrap_or_default();
    let key = |name| profile.printable(name).ok().flatten();
    if let Some((id, secret)) = key("aws_access_key_id").zip(key("aws_secret_access_key")) {
        return Ok(with_static_keys(builder, id, secret, key("aws_session_token")));
    }
    let is_in_container = has(S3Key::ContainerCredentialsRelativeUri)
        || (has(S3Key::ContainerCredentialsFullUri) && has(S3Key::ContainerAuthorizationTokenFile));
    let is_last_off = std::env::var("AWS_EC2_METADATA_DISABLED")
        .is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    match is_last_off && !is_in_container {
        true => Err("no AWS credentials were found; set the access keys in the config or in AWS_* variables".into()),
        false => Ok(builder),
    }
}

fn shared_profile() -> Option<Properties> {
    let in_home = || Some(std::env::home_dir()?.join(".aws/credentials").into_os_string());
    let text =
        std::fs::read_to_string(std::env::var_os("AWS_SHARED_CREDENTIALS_FILE").or_else(in_home)?)
            .ok()?;
    let heading = format!("[{}]", std::env::var("AWS_PROFILE").unwrap_or("default".into()));
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .skip_while(|line| *line != heading)
        .skip(1);
    let pairs =
        lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Some(Properties(
        pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim().into())).collect(),
    ))
}

/// The credentials for signing requests to a catalog.
pub fn aws_credentials(
    properties: &Properties,
    http: reqwest::Client,
) -> Result<AwsCredentialProvider, String> {
    let builder = AmazonS3Builder::from_env().with_bucket_name("unused").with_retry(RETRY);
    let builder = with_aws_keys(builder, properties, "rest.")
        .map_err(|Misconfigured { name, why }| format!("{name} {why}"))?;
    let store = with_aws_chain(builder)?.with_http_connector(Connector(http)).build();
    Ok(store.map_err(|error| error.to_string())?.credentials().clone())
}

fn google(bucket: &str, properties: &Properties) -> Checked<GoogleCloudStorageBuilder> {
    let mut builder =
        GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(RETRY);
    if let Some(url) = properties.parse("gcs.service.host", http::url)? {
        builder = builder.with_base_url(url.as_str().trim_end_matches('/'));
    }
    let token = properties.printable("gcs.oauth2.token")?;
    let token = token.or(properties.is_true("gcs.no-auth")?.then(String::new));
    Ok(token.into_iter().fold(builder, GoogleCloudStorageBuilder::with_bearer_token))
}

fn azure(container: &str, host: &str, properties: &Properties) -> Checked<MicrosoftAzureBuilder> {
    let account = host.split('.').next().unwrap_or(host);
    let endpoint = properties.parse(&format!("adls.connection-string.{host}"), http::url)?;
    let endpoint = endpoint
        .map_or_else(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1)), String::from);
    let builder =
        MicrosoftAzureBuilder::from_env().with_container_name(container).with_account(account);
    let builder = builder.with_endpoint(endpoint).with_retry(RETRY);
    let sas = [host, account]
        .into_iter()
        .find_map(|name| properties.get(&format!("adls.sas-token.{name}")));
    Ok(match (sas, properties.get("adls.auth.shared-key.account.key")) {
        (Some(sas), _) => builder.with_config(AzureConfigKey::SasKey, sas),
        (None, Some(key)) => builder.with_access_key(key),
        (None, None) => builder,
    })
}

/// Has all stores share one pool of connections.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
