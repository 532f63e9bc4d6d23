//! The consumer group. A partition moves only once its owner has let go, or has been evicted.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use frazil_api::Partition;
use frazil_api::internal::Rebalance;
use rand::random_range;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::machine::{self, Process};
use crate::plan::TOPIC;
use crate::world::{Event, note};

/// A member that is silent for so long is evicted. So is one that takes thrice that to let go.
pub(crate) const SESSION_TIMEOUT: Duration = Duration::from_millis(800);

#[derive(Default)]
pub(crate) struct Group {
    members: Vec<Member>,
    joins: usize,
    /// It rises whenever partitions are to be dealt anew.
    shift: usize,
}

struct Member {
    id: usize,
    process: Process,
    events: UnboundedSender<Rebalance>,
    owned: BTreeSet<usize>,
    /// What it is to be left with, a sign of whether it is still letting go, and since when.
    revoking: Option<(BTreeSet<usize>, Weak<()>, Duration)>,
    heard_at: Duration,
    /// Set while it is evicted: for how much longer it is to run before it finds out.
    unaware_for: Option<Duration>,
}

impl Group {
    pub(crate) fn join(&mut self) -> (usize, UnboundedReceiver<Rebalance>) {
        let (events, receiver) = unbounded_channel();
        let id = self.joins;
        let process = machine::own_process();
        let heard_at = machine::now();
        self.members.push(Member {
            id,
            process,
            events,
            owned: BTreeSet::new(),
            revoking: None,
            heard_at,
            unaware_for: None,
        });
        self.joins += 1;
        (id, receiver)
    }

    pub(crate) fn leave(&mut self, id: usize) {
        self.members.retain(|member| member.id != id);
    }

    pub(crate) fn has(&self, id: usize) -> bool {
        self.members.iter().any(|member| member.id == id && member.unaware_for.is_none())
    }

    pub(crate) fn len(&self) -> usize {
        self.members.iter().filter(|member| member.unaware_for.is_none()).count()
    }

    pub(crate) fn shuffle(&mut self) {
        self.shift += 1;
    }

    /// Takes the heartbeats of the processes that have run for this `step`, and moves partitions.
    pub(crate) fn coordinate(&mut self, partitions: usize, running: &[Process], step: Duration) {
        self.members.retain(|member| !member.events.is_closed());
        self.members
            .iter_mut()
            .for_each(|member| member.beat(running.contains(&member.process), step));
        let (count, shift) = (self.len(), self.shift);
        let mut taken: BTreeSet<usize> =
            self.members.iter().flat_map(|member| member.owned.clone()).collect();
        let active = self.members.iter_mut().filter(|member| member.unaware_for.is_none());
        for (place, member) in active.enumerate().filter(|(_, member)| member.revoking.is_none()) {
            let due: BTreeSet<usize> =
                (0..partitions).filter(|index| (index + shift) % count == place).collect();
            if !member.owned.is_subset(&due) {
                let (kept, handover) = (&member.owned & &due, Arc::new(()));
                member.revoking = Some((kept.clone(), Arc::downgrade(&handover), machine::now()));
                member.announce(&kept, false, handover);
            } else if due.iter().any(|index| !taken.contains(index)) {
                member.owned.extend(due.into_iter().filter(|&index| taken.insert(index)));
                member.announce(&member.owned, false, Arc::new(()));
            }
        }
    }
}

impl Member {
    fn beat(&mut self, is_running: bool, step: Duration) {
        let now = machine::now();
        if is_running {
            self.heard_at = now;
            self.unaware_for = self.unaware_for.map(|left| left.saturating_sub(step));
        }
        if self.unaware_for.take_if(|left| left.is_zero()).is_some() {
            self.announce(&BTreeSet::new(), true, Arc::new(()));
        }
        if let Some((kept, ..)) =
            self.revoking.take_if(|(_, handover, _)| handover.strong_count() == 0)
        {
            self.owned = kept;
        }
        let is_slow =
            self.revoking.as_ref().is_some_and(|(.., since)| now - *since > 3 * SESSION_TIMEOUT);
        if self.unaware_for.is_none() && (is_slow || now - self.heard_at > SESSION_TIMEOUT) {
            note(Event::Eviction, format_args!("p{}", self.process));
            (self.owned, self.revoking) = Default::default();
            self.unaware_for = Some(Duration::from_millis(random_range(1..2000)));
        }
    }

    fn announce(&self, partitions: &BTreeSet<usize>, is_lost: bool, handover: Arc<()>) {
        note(Event::Rebalance, format_args!("p{} gets {partitions:?}", self.process));
        let partitions = partitions.iter().map(|&index| Partition::new(TOPIC, index as i32));
        let _ = self.events.send(Rebalance::new(partitions.collect(), is_lost, handover));
    }
}
