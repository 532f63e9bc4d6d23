//! Where orders and the connectors' durable state are kept: in files, or in a cluster's journal.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fail::fail_point;
use frazil_api::{Result, StateStore, async_trait};

use crate::cluster::{Item, Replica};
use crate::order::Order;
use crate::store::Store;
use crate::worker::WorkerError;

#[derive(Clone)]
pub(crate) enum Shelf {
    Files { orders: Store<Order>, states: Store<BTreeMap<String, String>> },
    Shared(Replica),
}

impl Shelf {
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        let orders = Store::open(folder.join("connectors.json"))?;
        Ok(Self::Files { orders, states: Store::open(folder.join("state.json"))? })
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    pub(crate) fn orders(&self) -> BTreeMap<String, Order> {
        match self {
            Self::Files { orders, .. } => orders.entries(),
            Self::Shared(replica) => replica.orders(),
        }
    }

    pub(crate) fn order(&self, name: &str) -> Option<Order> {
        match self {
            Self::Files { orders, .. } => orders.get(name),
            Self::Shared(replica) => replica.order(name),
        }
    }

    /// Learns of all that other workers have stored so far.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        match self {
            Self::Files { .. } => Ok(()),
            Self::Shared(replica) => replica.catch_up().await,
        }
    }

    /// Replaces a connector's order with what `make` makes of it, and gives the one before. After
    /// a lost race, `make` sees the winner's.
    pub(crate) async fn change(
        &self,
        name: &str,
        make: impl Fn(Option<Order>) -> Result<Option<Order>, WorkerError>,
    ) -> Result<Option<Order>, WorkerError> {
        self.catch_up().await.map_err(WorkerError::unavailable)?;
        loop {
            let old = self.order(name);
            let new = make(old.clone())?;
            if new == old {
                return Ok(old);
            }
            fail_point!("connector.before-save");
            if self.swap_order(name, old.clone(), new).await.map_err(WorkerError::unavailable)? {
                fail_point!("connector.after-save");
                return Ok(old);
            }
        }
    }

    pub(crate) fn state_of(&self, connector: &str) -> Arc<dyn StateStore> {
        Arc::new(ConnectorState { shelf: self.clone(), connector: connector.to_owned() })
    }

    async fn swap_order(&self, name: &str, old: Option<Order>, new: Option<Order>) -> Result<bool> {
        let name = name.to_owned();
        match self {
            Self::Shared(replica) => {
                replica.swap(&name, old.map(Item::Connector), new.map(Item::Connector)).await
            }
            Self::Files { orders, .. } => {
                let swap = move |all: &mut BTreeMap<_, _>| {
                    let before = all.remove(&name);
                    all.extend(new.map(|order| (name, order)));
                    before == old
                };
                orders.update(swap).await
            }
        }
    }
}

struct ConnectorState {
    shelf: Shelf,
    connector: String,
}

impl ConnectorState {
    fn all(&self) -> Option<BTreeMap<String, String>> {
        match &self.shelf {
            Shelf::Files { states, .. } => states.get(&self.connector),
            Shelf::Shared(replica) => replica.state(&self.connector),
        }
    }
}

#[async_trait]
impl StateStore for ConnectorState {
    async fn load(&self, key: &str) -> Result<Option<String>> {
        self.shelf.catch_up().await?;
        Ok(self.all().and_then(|mut all| all.remove(key)))
    }

    async fn swap(&self, key: &str, expected: Option<&str>, value: String) -> Result<bool> {
        let (old, name) = (self.all(), self.connector.clone());
        let mut new = old.clone().unwrap_or_default();
        if new.insert(key.to_owned(), value).as_deref() != expected {
            return Ok(false);
        }
        match &self.shelf {
            Shelf::Shared(replica) => {
                replica.swap(&name, old.map(Item::State), Some(Item::State(new))).await
            }
            Shelf::Files { states, .. } => {
                states.update(move |all| all.insert(name, new) == old).await
            }
        }
    }
}
