//! The one budget that all of a worker's buffers share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The bytes that a worker's queues, batches and writers may hold between them.
///
/// Clones share one total. Queues [reserve](Self::reserve) their size or are
/// [charged](Self::charge) for what they hold, and writers give way to both.
#[derive(Clone, Debug)]
pub struct MemoryBudget(Arc<Totals>);

#[derive(Debug, Default)]
struct Totals {
    limit: usize,
    used: AtomicUsize,
    /// The part of `used` that is reserved.
    reserved: AtomicUsize,
    accounts: AtomicUsize,
    turn: Mutex<()>,
}

impl MemoryBudget {
    /// Makes a budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Totals { limit, ..Totals::default() }))
    }

    /// The size of the budget in bytes.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The bytes that are held or reserved.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Whether more is held than the budget allows.
    pub fn is_exceeded(&self) -> bool {
        self.0.used.load(Relaxed) > self.0.limit
    }

    /// Opens the account of a holder that can free memory when asked to.
    pub fn account(&self) -> MemoryAccount {
        self.0.accounts.fetch_add(1, Relaxed);
        MemoryAccount { totals: self.0.clone(), held: 0 }
    }

    /// Counts bytes that are held for a while and cannot be freed on request.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { totals: self.0.clone(), bytes, is_reserved: false }
    }

    /// Sets aside `most` bytes, or less if room is short, but none if there is no room for `least`.
    pub fn reserve(&self, least: usize, most: usize) -> Option<Charge> {
        let Totals { limit, used, reserved, .. } = &*self.0;
        // More than the least comes out of the first third, and a quarter stays for the writers.
        let grant = |taken: usize| {
            let spare = (limit / 3).saturating_sub(taken) / 4 * 3;
            (taken + least <= limit - limit / 4).then(|| spare.min(most).max(least))
        };
        let before = reserved.fetch_update(Relaxed, Relaxed, |taken| Some(taken + grant(taken)?));
        let bytes = grant(before.ok()?)?;
        used.fetch_add(bytes, Relaxed);
        Some(Charge { totals: self.0.clone(), bytes, is_reserved: true })
    }
}

/// Bytes that count against a [`MemoryBudget`] until this is dropped.
#[derive(Debug)]
pub struct Charge {
    totals: Arc<Totals>,
    bytes: usize,
    is_reserved: bool,
}

impl Charge {
    /// How many they are.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.totals.used.fetch_sub(self.bytes, Relaxed);
        if self.is_reserved {
            self.totals.reserved.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// One holder's part of a [`MemoryBudget`]. Dropping it returns the bytes.
#[derive(Debug)]
pub struct MemoryAccount {
    totals: Arc<Totals>,
    held: usize,
}

impl MemoryAccount {
    /// Reports the bytes held now, and returns how many of them the holder should free.
    ///
    /// Those who hold more than an equal share are asked first. If they are slow to act, and the
    /// budget is exceeded by a sixteenth, all are.
    pub fn report(&mut self, held: usize) -> usize {
        let Totals { limit, used, .. } = &*self.totals;
        used.fetch_add(held, Relaxed);
        let excess = (used.fetch_sub(self.held, Relaxed) - self.held).saturating_sub(*limit);
        self.held = held;
        let overdue = excess.saturating_sub(limit / 16).min(held);
        excess.min(held.saturating_sub(self.share())).max(overdue)
    }

    /// Blocks until no other holder has the turn. Take it for work that needs more than a share.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.totals.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An equal share of what is not reserved.
    pub fn share(&self) -> usize {
        let Totals { limit, reserved, accounts, .. } = &*self.totals;
        limit.saturating_sub(reserved.load(Relaxed)) / accounts.load(Relaxed)
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.totals.used.fetch_sub(self.held, Relaxed);
        self.totals.accounts.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_above_its_share_must_free_memory_first() {
        let budget = MemoryBudget::new(160);
        let mut large = budget.account();
        let mut small = budget.account();
        assert_eq!([large.report(150), small.report(20), large.report(150)], [0, 0, 10]);
        assert_eq!(small.report(25), 5);
        drop(small);
        assert_eq!(large.report(150), 0);
        let queued = budget.charge(14);
        assert_eq!(large.report(150), 0);
        assert_eq!(large.report(170), 14);
        drop(queued);
    }

    #[test]
    fn reservations_shrink_and_then_fail_before_the_writers_starve() {
        let budget = MemoryBudget::new(120);
        let held: Vec<Charge> = std::iter::from_fn(|| budget.reserve(15, 25)).collect();
        assert_eq!(held.iter().map(Charge::bytes).collect::<Vec<_>>(), [25, 15, 15, 15, 15]);
        drop(held);
        assert_eq!(budget.account().share(), 120);
    }
}
