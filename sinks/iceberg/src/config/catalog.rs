//! The settings of the catalog and its storage.

use std::sync::Arc;

use frazil_api::{Context, Key, Kind, Refused, Settings};
use frazil_iceberg_table::{Catalog, Misconfigured, Properties, Surroundings};

use super::spill::WorkerDisk;

const PREFIX: &str = "iceberg.catalog.";
const MAX_UPLOAD_BYTES: usize = 64 << 20;

const NAME: Key =
    Key::new("iceberg.catalog", Kind::String, "The catalog's name in a JDBC database.")
        .or("iceberg");

macro_rules! properties {
    ($($name:literal $kind:ident $doc:literal,)*) => {
        pub(super) const KEYS: &[Key] = &[NAME, $(Key::new(concat!("iceberg.catalog.", $name), Kind::$kind, $doc),)*];
    };
}

properties! {
    "type" String "`rest` or `jdbc`. With no `iceberg.catalog.*` key at all, the connector uses the \
        embedded catalog: `catalog.db` and `warehouse` in the worker's data folder.",
    "catalog-impl" String "In place of the type, the Java class of the REST or JDBC catalog.",
    "io-impl" String "Iceberg's Java class for S3, GCS, ADLS, Hadoop or any storage. A location's scheme decides.",
    "uri" String "The URL of a REST catalog, `jdbc:postgresql://host/database`, or `jdbc:sqlite:` and a path.",
    "warehouse" String "For `jdbc`, where new tables go, such as `s3://lake/tables`. For `rest`, the \
        warehouse to ask the catalog for.",
    "jdbc.<property>" String "For PostgreSQL: `user`, `password`, `currentSchema`, `ssl`, `sslmode`, \
        `sslrootcert`, `sslcert` and `sslkey`. Others are ignored.",
    "prefix" String "The path prefix of a REST catalog that does not announce one.",
    "base-location" String "Where new tables go, for a REST catalog that does not choose, as Glue does not.",
    "token" Password "A bearer token.",
    "credential" Password "`id:secret` for OAuth2's client credentials grant. Tokens are renewed.",
    "oauth2-server-uri" String "The token endpoint, if not the catalog's own `/v1/oauth/tokens`.",
    "scope" String "The scope of those tokens. The default is `catalog`.",
    "audience" String "Their audience.",
    "resource" String "Their resource.",
    "header.<name>" Password "A header of every request to a REST catalog.",
    "rest.auth.type" String "`none`, `basic`, `oauth2` or `sigv4`. Unless set, the other keys decide.",
    "rest.auth.basic.username" String "The user for `basic`.",
    "rest.auth.basic.password" Password "That user's password.",
    "rest.sigv4-enabled" Boolean "Signs requests for AWS.",
    "rest.signing-name" String "The service to sign for, such as `glue` or `s3tables`. The default is `execute-api`.",
    "rest.signing-region" String "The region to sign for, if not `client.region` or `AWS_REGION`.",
    "rest.access-key-id" String "The key to sign with, if not one from AWS's usual places.",
    "rest.secret-access-key" Password "Its secret.",
    "rest.session-token" Password "Its session token.",
    "rest.client.connection-timeout-ms" Number "How long connecting may take. The default is 5000.",
    "rest.client.socket-timeout-ms" Number "How long a whole request may take. The default is 30000.",
    "ssl.<property>" String "The trust store and key store for a REST catalog, its token endpoint and \
        the object store, under Kafka's names, such as `truststore.location`.",
    "client.region" String "The region of S3. The default is `AWS_REGION`, else `rest.signing-region`, else `us-east-1`.",
    "s3.region" String "The same.",
    "s3.endpoint" String "The URL of a store that is not AWS's.",
    "s3.path-style-access" Boolean "Puts the bucket's name into the path rather than the host.",
    "s3.access-key-id" String "The key for S3, if not one from the catalog or from AWS's usual places.",
    "s3.secret-access-key" Password "Its secret.",
    "s3.session-token" Password "Its session token.",
    "s3.sse.type" String "Encryption in the store: `none`, `s3`, `kms`, `dsse-kms` or `custom`.",
    "s3.sse.key" Password "The id of the KMS key, or for `custom` the key itself in base 64.",
    "s3.multipart.part-size-bytes" Number "The size of an upload's parts in any store, at least 5 MiB. The default is 8 MiB.",
    "gcs.oauth2.token" Password "A token for Google Cloud Storage, if not one from Google's usual places.",
    "gcs.service.host" String "The URL of an emulator.",
    "gcs.no-auth" Boolean "Sends it no credentials.",
    "adls.auth.shared-key.account.key" Password "The key of an Azure storage account.",
    "adls.sas-token.<host>" Password "A shared access signature for the account at that host.",
    "adls.connection-string.<host>" Password "The URL to use in the place of that host.",
}

pub(crate) fn catalog(settings: &Settings, context: &Context) -> Result<Arc<dyn Catalog>, Refused> {
    let own = settings.under(PREFIX);
    let mut properties =
        Properties(own.entries().map(|(name, value)| (name.into(), value.into())).collect());
    let database = context.data_dir().join("catalog.db");
    let warehouse = context.data_dir().join("warehouse");
    if properties.0.is_empty() {
        if context.local_rules().is_in_cluster {
            let why = "the embedded catalog lies in one worker's data folder, which the cluster's \
                       other workers cannot see; set a rest or jdbc catalog";
            return Err(own.refuse("type", why));
        }
        if context.local_rules().needs_volume {
            let why = format!(
                "the embedded catalog would be lost with the container, since {} is not a volume; \
                 mount one there, or set a rest or jdbc catalog",
                context.data_dir().display()
            );
            return Err(own.refuse("type", why));
        }
        let embedded = [
            ("type", "jdbc".to_owned()),
            ("uri", format!("jdbc:sqlite:{}", database.display())),
            ("warehouse", format!("file://{}", warehouse.display())),
        ];
        properties.0.extend(embedded.map(|(name, value)| (name.to_owned(), value)));
    }
    let allowed = context.local_rules().writable_folders.clone();
    let memory = context.memory().clone();
    let surroundings = Surroundings {
        scratch: Some(Arc::new(WorkerDisk(context.disk().clone()))),
        upload_bytes: MAX_UPLOAD_BYTES.min(context.memory().limit() / 8),
        charge: Some(Arc::new(move |bytes| Box::new(memory.charge(bytes)))),
        writable_folders: allowed.map(|folders| [folders, vec![database, warehouse]].concat()),
        store: None,
    };
    frazil_iceberg_table::catalog(settings.required(&NAME)?, &properties, surroundings)
        .map_err(|Misconfigured { name, why }| own.refuse(&name, why))
}
