//! The broker, the catalog and the store, as workers reach them: slowly, and not always.

mod broker;
mod catalog;
mod group;
mod journal;
mod store;

use std::time::Duration;

use rand::{random_bool, random_range};

pub(crate) use self::broker::Broker;
pub(crate) use self::catalog::{LateCommit, SimCatalog};
pub(crate) use self::group::{Group, SESSION_TIMEOUT};
pub(crate) use self::journal::SimJournal;
pub(crate) use self::store::path_of;
use crate::world::{Event, note, world};

const NO_ANSWER: &str = "no answer";

/// The way of a request or a reply. A worker can be frozen or killed on either.
async fn travel() {
    let longest_ms = if random_bool(world().bad_luck / 4.0) { 400 } else { 8 };
    tokio::time::sleep(Duration::from_millis(random_range(1..longest_ms))).await;
}

/// Makes a request, which may get lost, as may its reply. `weight` scales the odds of that.
async fn request<T>(what: &str, weight: f64, serve: impl FnOnce() -> T) -> Result<T, &'static str> {
    let is_lost = |event| {
        let is_unlucky = random_bool(world().bad_luck * weight / 2.0);
        is_unlucky.then(|| note(event, what)).is_some()
    };
    travel().await;
    if is_lost(Event::FailedRequest) {
        return Err(NO_ANSWER);
    }
    let answer = serve();
    travel().await;
    if is_lost(Event::LostReply) { Err(NO_ANSWER) } else { Ok(answer) }
}
