//! A client of the Iceberg REST catalog protocol.

mod auth;
mod connection;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use iceberg::spec::TableMetadata;
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use self::connection::{Connection, Reply};
use super::{Catalog, NewTable};
use crate::{Error, Properties, Result, Storage, Table};
use frazil_storage::Checked;
use frazil_storage::{Grant, Vended};

pub(super) struct RestCatalog {
    connection: Arc<Connection>,
    storage: Storage,
    base_location: Option<String>,
    /// They outlast the versions of their tables, so that open files get new credentials too.
    grants: Mutex<HashMap<TableIdent, Arc<Grant>>>,
}

#[derive(Deserialize)]
struct TableReply {
    metadata: TableMetadata,
}

impl RestCatalog {
    pub(super) fn new(properties: &Properties, storage: Storage) -> Checked<Self> {
        let connection = Connection::new(properties, storage.tls())?.into();
        let base_location =
            properties.get("base-location").map(|base| base.trim_end_matches('/').to_owned());
        Ok(Self { connection, storage, base_location, grants: Mutex::default() })
    }

    /// Creates each level of the namespace, as some catalogs require. We may lack the right to
    /// create one that exists, so only the last level's answer counts.
    async fn create_namespace(&self, levels: &[String]) -> Result<()> {
        for depth in 1..=levels.len() {
            let body = json!({"namespace": &levels[..depth], "properties": {}});
            let reply = self.connection.send(None, &[], Some(&body)).await?;
            if depth == levels.len() && reply.status != StatusCode::CONFLICT {
                reply.parse::<Value>()?;
            }
        }
        Ok(())
    }

    /// The answer to a commit has no credentials.
    async fn table(&self, name: &TableIdent, reply: Reply, has_credentials: bool) -> Result<Table> {
        let TableReply { metadata } = reply.parse()?;
        let general = self.connection.server_config().await?;
        let new = || {
            let connection = self.connection.clone();
            let name = name.clone();
            let ask = move || {
                let (connection, name) = (connection.clone(), name.clone());
                async move {
                    connection
                        .send(Some(&name.namespace), &["tables", &name.name], None)
                        .await?
                        .parse()
                }
                .boxed()
            };
            Arc::new(Grant::new(general.clone(), Box::new(ask)))
        };
        let grant = self.grants.lock().entry(name.clone()).or_insert_with(new).clone();
        if has_credentials {
            grant.update(reply.parse::<Vended>()?);
        }
        Ok(Table {
            name: name.clone(),
            metadata: metadata.into(),
            storage: self.storage.with_grant(grant),
        })
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        let reply =
            self.connection.send(Some(&name.namespace), &["tables", &name.name], None).await?;
        if reply.is_missing() { Ok(None) } else { self.table(name, reply, true).await.map(Some) }
    }

    async fn create(&self, name: &TableIdent, table: &NewTable) -> Result<Table> {
        let spec = table.spec.clone().bind(table.schema.clone())?;
        let mut body = json!({
            "name": name.name,
            "schema": table.schema,
            "partition-spec": spec,
            "write-order": table.sort_order,
            "properties": table.properties,
            "stage-create": false,
        });
        if let Some(base) = &self.base_location {
            body["location"] = format!("{base}/{}/{}", name.namespace.join("/"), name.name).into();
        }
        let send = async |body: &Value| {
            self.connection.send(Some(&name.namespace), &["tables"], Some(body)).await
        };
        let mut reply = send(&body).await?;
        if reply.is_missing() {
            self.create_namespace(&name.namespace).await?;
            reply = send(&body).await?;
        }
        // Glue chooses no location.
        if reply.complains_of("location") && self.base_location.is_none() {
            let namespace: Value =
                self.connection.send(Some(&name.namespace), &[], None).await?.parse()?;
            let folder = ["location", "locationUri"]
                .iter()
                .find_map(|key| namespace["properties"][key].as_str());
            let remedy = "the catalog wants a location; give the namespace one, or set iceberg.catalog.base-location";
            let folder = folder.ok_or_else(|| Error::invalid(remedy))?.trim_end_matches('/');
            body["location"] = format!("{folder}/{}", name.name).into();
            reply = send(&body).await?;
        }
        self.table(name, reply, true).await
    }

    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        let body = json!({"identifier": name, "requirements": requirements, "updates": updates});
        let reply = self
            .connection
            .send(Some(&name.namespace), &["tables", &name.name], Some(&body))
            .await?;
        if reply.is_missing() {
            return Err(Error::conflict("the table is gone"));
        }
        self.table(name, reply, false).await
    }
}
