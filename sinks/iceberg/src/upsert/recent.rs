//! Tells, before a partial row is taken, whether its key will have a row to complete it from.
//!
//! Only a commit finds that out for free, but by then the record cannot be rejected any more. So a
//! connector starts to keep this account once a commit has met such a row, and reads the round again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use frazil_api::{Charge, Result};
use frazil_iceberg_table::RowKey;
use parking_lot::{Mutex, MutexGuard};

use super::graves::Graves;
use super::index::Index;
use super::{Change, Kind, NO_VERSION, TableKey, View};
use crate::target::Target;

/// What one table's uncommitted changes come to.
#[derive(Default)]
pub(crate) struct Recent {
    account: Mutex<Account>,
    /// The order up to which changes are in the table.
    committed: AtomicU64,
}

#[derive(Default)]
struct Account {
    keys: HashMap<RowKey, State, foldhash::fast::RandomState>,
    truncates: Vec<Change>,
    forgotten_until: u64,
    _charge: Option<Charge>,
}

#[derive(Clone, Copy)]
struct State {
    has_row: bool,
    version: i64,
    order: u64,
    /// Whether a delete without a version, which beats any stored row, is among its changes.
    was_cleared: bool,
}

impl State {
    const BLANK: Self = Self { has_row: false, version: NO_VERSION, order: 0, was_cleared: false };

    fn after(self, change: &Change) -> Self {
        if change.is_stale(self.version) {
            return self;
        }
        let has_row = change.kind != Kind::Delete;
        let was_cleared = self.was_cleared || (!has_row && change.version == NO_VERSION);
        Self {
            has_row,
            version: self.version.max(change.version),
            order: change.order,
            was_cleared,
        }
    }

    /// What these changes make of a key that the table has as `stored`.
    fn on(self, stored: Self) -> Self {
        match self.order > 0 && self.version >= stored.version {
            true => self,
            false => Self { has_row: stored.has_row && !self.was_cleared, ..stored },
        }
    }
}

impl Recent {
    /// The orders of those partial rows that nothing can complete. `changes` must be in order. Blocks.
    pub(crate) fn orphans(
        &self,
        target: &Target,
        key: &TableKey,
        changes: &[Change],
    ) -> Result<Vec<u64>> {
        let partial = changes.iter().filter(|change| matches!(change.kind, Kind::Partial(_)));
        let mut keys: Vec<RowKey> = partial.map(|change| change.key).collect();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        keys.sort_unstable();
        // Nothing is forgotten while this is held, so what the table lacks is still in the account.
        let account = self.uncommitted();
        let (mut states, floor) = stored(target, key, &keys)?;
        for (key, state) in &mut states {
            *state = account.keys.get(key).unwrap_or(&State::BLANK).on(*state);
        }
        let mut truncates = account.truncates.clone();
        let mut orphans = Vec::new();
        for change in changes {
            truncates.extend((change.kind == Kind::Truncate).then_some(change));
            let Some(state) = states.get_mut(&change.key) else { continue };
            let is_removed = |version, order| truncates.iter().any(|t| t.removes(version, order));
            if is_removed(state.version, state.order) {
                let is_emptied = truncates.iter().any(|truncate| truncate.version == NO_VERSION);
                *state =
                    State { version: if is_emptied { NO_VERSION } else { floor }, ..State::BLANK };
            }
            let wins = !change.is_stale(state.version) && !is_removed(change.version, change.order);
            match change.kind {
                Kind::Partial(_) if wins && !state.has_row => orphans.push(change.order),
                _ => *state = state.after(change),
            }
        }
        Ok(orphans)
    }

    /// Notes changes that have been taken, which must be in order.
    pub(crate) fn add(&self, target: &Target, changes: &[Change]) {
        let account = &mut *self.uncommitted();
        for change in changes {
            if change.kind == Kind::Truncate {
                account.keys.retain(|_, state| !change.removes(state.version, state.order));
                account.truncates.push(*change);
            } else {
                let state = account.keys.entry(change.key).or_insert(State::BLANK);
                *state = state.after(change);
            }
        }
        let bytes = account.keys.capacity() * size_of::<(RowKey, State)>();
        account._charge = Some(target.shared.context.memory().charge(bytes));
    }

    /// What is committed must be left to the table, since other workers may have changed it since.
    fn uncommitted(&self) -> MutexGuard<'_, Account> {
        let (mut account, committed) = (self.account.lock(), self.committed.load(Relaxed));
        if std::mem::replace(&mut account.forgotten_until, committed) < committed {
            account.keys.retain(|_, state| state.order > committed);
            account.keys.shrink_to_fit();
            account.truncates.retain(|truncate| truncate.order > committed);
        }
        account
    }

    pub(crate) fn note_committed(&self, last_order: u64) {
        self.committed.fetch_max(last_order, Relaxed);
    }
}

/// What the table has of these keys, and the version of its last truncate.
fn stored(
    target: &Target,
    key: &TableKey,
    keys: &[RowKey],
) -> Result<(HashMap<RowKey, State>, i64)> {
    // A commit meanwhile would leave the view behind the index.
    let (_turn, context) = (target.committing.blocking_lock(), &target.shared.context);
    let view =
        context.block_on(async { View::new(target, &target.load_existing().await?, key).await })?;
    let look_up = || {
        let mut index = Index::open(&view)?;
        let mut places = Vec::new();
        let floor = Graves::of(&view)?.truncated.unwrap_or(NO_VERSION);
        let states = keys.iter().map(|&key| {
            let version = index.look_up(key, &mut places)?.max(floor);
            Ok((key, State { has_row: !places.is_empty(), version, ..State::BLANK }))
        });
        states.collect::<frazil_iceberg_table::Result<_>>().map(|states| (states, floor))
    };
    look_up().map_err(|error| target.remedy(error))
}
