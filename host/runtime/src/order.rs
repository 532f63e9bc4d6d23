//! What the operator has ordered of a connector, as a data folder or a cluster stores it.

use frazil_api::Config;
use serde::{Deserialize, Serialize};

/// A connector as the operator last ordered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Order {
    pub config: Config,
    paused: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stopped: bool,
    /// It rises whenever every worker is to start the connector anew.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u64,
    /// The requests so far to commit, and to forget the active topics. Only a cluster counts them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub commits: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub topic_resets: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The state that an operator wants a connector in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetState {
    /// It reads.
    #[default]
    Running,
    /// It keeps its partitions, and reads nothing.
    Paused,
    /// It has no partitions, so that its offsets can be altered.
    Stopped,
}

impl Order {
    pub(crate) fn new(config: Config, state: TargetState) -> Self {
        Self {
            config,
            paused: state == TargetState::Paused,
            stopped: state == TargetState::Stopped,
            generation: 0,
            commits: 0,
            topic_resets: 0,
        }
    }

    pub(crate) fn restarted(self) -> Self {
        Self { generation: self.generation.wrapping_add(1), ..self }
    }

    pub(crate) fn in_state(self, state: TargetState) -> Self {
        let paused = state == TargetState::Paused;
        let stopped = state == TargetState::Stopped;
        let order = if stopped == self.stopped { self } else { self.restarted() };
        Self { paused, stopped, ..order }
    }

    /// Whether a connector that was started for this order can go on under another.
    pub(crate) fn goes_on_as(&self, other: &Self) -> bool {
        (self.generation, self.stopped, &self.config)
            == (other.generation, other.stopped, &other.config)
    }

    pub(crate) fn state(&self) -> TargetState {
        match (self.stopped, self.paused) {
            (true, _) => TargetState::Stopped,
            (false, true) => TargetState::Paused,
            (false, false) => TargetState::Running,
        }
    }

    /// Pauses it, unless it is stopped.
    pub(crate) fn pause(&mut self) {
        self.paused = !self.stopped;
    }
}
