//! What an operator orders. Each change is stored first, and the connector then follows it, as it
//! does on the cluster's other workers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{Config, Error};
use futures::future::join_all;

use super::{Outcome, Worker, WorkerError, not_found};
use crate::connector::Goal;
use crate::handle::ConnectorHandle;
use crate::order::{Order, TargetState};
use crate::status::State;

/// How long a connector that is replaced, restarted or deleted gets for its last commit.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

impl Worker {
    /// Creates a connector.
    pub async fn create(&self, name: &str, config: Config, state: TargetState) -> Outcome<()> {
        let create = |old| match old {
            Some(_) => Err(WorkerError::Conflict(format!("Connector {name} already exists"))),
            None => Ok(Some(self.first_order(self.checked(name, config.clone())?, state))),
        };
        self.change(name, create).await.map(drop)
    }

    /// Creates a connector or replaces its config. Returns whether it was created.
    pub async fn put(&self, name: &str, config: Config) -> Outcome<bool> {
        let put = |old| self.reconfigured(name, old, config.clone(), TargetState::Running);
        Ok(self.change(name, put).await?.is_none())
    }

    /// Sets some keys of a connector's config, and removes those that have no value.
    pub async fn patch(
        &self,
        name: &str,
        changes: BTreeMap<String, Option<String>>,
    ) -> Outcome<()> {
        let patch = |old: Option<Order>| {
            let mut config = old.as_ref().ok_or_else(|| not_found(name))?.config.clone();
            for (key, value) in changes.clone() {
                match value {
                    Some(value) => config.insert(key, value),
                    None => config.remove(&key),
                };
            }
            self.reconfigured(name, old, config, TargetState::Running)
        };
        self.change(name, patch).await.map(drop)
    }

    /// Commits, stops and forgets a connector. Its offsets and durable state remain.
    pub async fn delete(&self, name: &str) -> Outcome<()> {
        self.change(name, |old| old.map(|_| None).ok_or_else(|| not_found(name))).await.map(drop)
    }

    /// Pauses, stops or resumes a connector. A pause takes effect after one more commit, and a stop
    /// returns after this worker's.
    pub async fn set_state(&self, name: &str, state: TargetState) -> Outcome<()> {
        self.amend(name, |order| order.in_state(state)).await.map(drop)
    }

    /// Commits and stops a connector, and starts it again from its stored offsets.
    pub async fn restart(&self, name: &str) -> Outcome<()> {
        self.amend(name, Order::restarted).await.map(drop)
    }

    /// Forgets the topics that a connector has had records from.
    pub async fn reset_active_topics(&self, name: &str) -> Outcome<()> {
        let Ok((_, handle)) = self.find(name) else { return Ok(()) };
        if !self.shelf.is_shared() {
            handle.topics().reset();
            return Ok(());
        }
        let reset = |mut order: Order| {
            order.topic_resets = order.topic_resets.wrapping_add(1);
            order
        };
        self.amend(name, reset).await.map(drop)
    }

    /// Stores a connector that the command line names, and starts nothing.
    pub(super) async fn declare(
        &self,
        name: &str,
        config: Config,
        state: TargetState,
    ) -> Outcome<()> {
        let declare = |old| self.reconfigured(name, old, config.clone(), state);
        self.shelf.change(name, declare).await.map(drop)
    }

    /// Changes the order of a connector that exists, and gives the one before.
    pub(super) async fn amend(&self, name: &str, amend: impl Fn(Order) -> Order) -> Outcome<Order> {
        let change = |old: Option<Order>| Ok(Some(amend(old.ok_or_else(|| not_found(name))?)));
        self.change(name, change).await?.ok_or_else(|| not_found(name))
    }

    /// Brings every connector into line with its order. It needs the turn.
    pub(super) async fn align_all(&self) {
        let mut names: BTreeSet<String> = self.connectors.lock().keys().cloned().collect();
        names.extend(self.names());
        join_all(names.iter().map(|name| self.align(name))).await;
    }

    /// The same for one connector.
    pub(super) async fn align(&self, name: &str) {
        let (wanted, running) = (self.shelf.order(name), self.connectors.lock().get(name).cloned());
        if let Some((old, handle)) = running {
            if wanted.as_ref().is_some_and(|wanted| wanted.topic_resets != old.topic_resets) {
                handle.topics().reset();
            }
            if let Some(wanted) = wanted.clone().filter(|wanted| old.goes_on_as(wanted)) {
                handle.set_paused(wanted.state() == TargetState::Paused);
                self.connectors.lock().insert(name.to_owned(), (wanted, handle));
                return;
            }
            handle.stop(Goal::Resign, STOP_TIMEOUT).await;
        }
        match wanted.filter(|_| !self.is_stopping()) {
            Some(order) => self.launch(name, order),
            None => _ = self.connectors.lock().remove(name),
        }
    }

    pub(super) fn launch(&self, name: &str, order: Order) {
        let pipeline = self.configure(name, &order.config).map_err(Error::fatal);
        let topics = self.find(name).map(|(_, old)| old.topics().clone()).unwrap_or_default();
        let handle =
            Arc::new(ConnectorHandle::start(name, pipeline, order.state(), topics, &self.shelf));
        self.connectors.lock().insert(name.to_owned(), (order, handle));
    }

    async fn change(
        &self,
        name: &str,
        make: impl Fn(Option<Order>) -> Outcome<Option<Order>>,
    ) -> Outcome<Option<Order>> {
        // The turn may be long in coming, and in a cluster the shelf alone keeps writers apart.
        let early = if self.shelf.is_shared() { None } else { Some(self.turn().await?) };
        self.check_running()?;
        let old = self.shelf.change(name, make).await?;
        let _turn = match early {
            Some(turn) => turn,
            None => self.changing.lock().await,
        };
        self.align(name).await;
        Ok(old)
    }

    /// A worker that hears of a deletion only with the next creation must see a difference.
    fn first_order(&self, config: Config, state: TargetState) -> Order {
        let mut order = Order::new(config, state);
        if self.shelf.is_shared() {
            order.generation = uuid::Uuid::new_v4().as_fields().0.into();
        }
        order
    }

    /// A config that has not changed restarts only a connector that has failed.
    fn reconfigured(
        &self,
        name: &str,
        old: Option<Order>,
        config: Config,
        first_state: TargetState,
    ) -> Outcome<Option<Order>> {
        let config = self.checked(name, config)?;
        let Some(mut order) = old else { return Ok(Some(self.first_order(config, first_state))) };
        let has_failed = self.find(name).is_ok()
            && self.info(name).is_ok_and(|info| matches!(info.status.state, State::Failed(_)));
        let is_new = std::mem::replace(&mut order.config, config.clone()) != config;
        Ok(Some(if is_new || has_failed { order.restarted() } else { order }))
    }
}
