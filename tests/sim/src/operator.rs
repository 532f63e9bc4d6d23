//! An operator who stops the connector, moves its offsets and resumes it, whatever happens meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_api::{ExistingRows, Partition};
use frazil_runtime::{OffsetOrder, TargetState, Worker, WorkerError};
use rand::seq::IndexedRandom;
use rand::{random_bool, random_range};

use crate::node::nodes;
use crate::plan::{CONNECTOR, TOPIC};
use crate::world::{Event, Topic, note, stamp, violate};

#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub starts: BTreeMap<i32, i64>,
    /// Whether the tables are to be emptied, and all is to be read again.
    pub is_reset: bool,
}

impl Order {
    pub(crate) fn draw(topic: &Topic) -> Self {
        let is_reset = random_bool(0.4);
        let chosen =
            topic.iter().zip(0..).filter(|(_, index)| is_reset || *index == 0 || random_bool(0.5));
        let starts = chosen.map(|(log, index)| {
            (index, if is_reset { 0 } else { random_range(0..=log.len() as i64) })
        });
        Self { starts: starts.collect(), is_reset }
    }

    pub(crate) fn carry_out(&self) {
        let set_state =
            |state| insist(move |worker| async move { worker.set_state(CONNECTOR, state).await });
        set_state(TargetState::Stopped);
        insist(|worker| {
            let offsets =
                self.starts.iter().map(|(&index, &at)| (Partition::new(TOPIC, index), Some(at)));
            let order = match self.is_reset {
                true => OffsetOrder { offsets: None, existing_rows: Some(ExistingRows::Replace) },
                false => OffsetOrder {
                    offsets: Some(offsets.collect()),
                    existing_rows: Some(ExistingRows::Keep),
                },
            };
            async move { worker.alter_offsets(CONNECTOR, &order).await }
        });
        note(
            if self.is_reset { Event::OffsetsReset } else { Event::OffsetsAltered },
            format_args!("{:?}", self.starts),
        );
        set_state(TargetState::Running);
    }
}

/// Sends a request to one worker after another, until it succeeds.
fn insist<F: Future<Output = Result<(), WorkerError>> + Send + 'static>(
    request: impl Fn(Arc<Worker>) -> F,
) {
    loop {
        let node = nodes().choose(&mut rand::rng()).cloned();
        match node.and_then(|node| node.await_answer(node.begin(&request))) {
            Some(Ok(())) => return,
            Some(Err(WorkerError::Refused(why))) => {
                violate("progress", format_args!("the operator is refused: {why}"))
            }
            Some(Err(error)) => println!("{} the operator must try again: {error}", stamp()),
            None => {}
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
