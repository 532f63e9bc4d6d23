//! The thread that keeps our place in the consumer group.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use frazil_api::internal::Rebalance;
use frazil_api::{Error, Partition, Result};
use parking_lot::{Mutex, RwLock};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tokio::sync::{mpsc::UnboundedSender, watch};

use crate::client::Observer;
use crate::security::Security;

/// How long a static member waits for the group to hear that it leaves.
const RESIGN_TIME: Duration = Duration::from_millis(500);

pub(crate) type Member = BaseConsumer<MemberContext>;

/// What the member's thread and the host's side both see.
#[derive(Default)]
pub(crate) struct MemberState {
    pub observer: Observer,
    pub has_joined: AtomicBool,
    pub is_leaving: AtomicBool,
    /// The group's last refusal, if it has not let us in since.
    pub refusal: Mutex<Option<KafkaError>>,
    /// Whether to give up a static place on leaving.
    pub is_resigning: AtomicBool,
    /// It rises when partitions go, and at each claim. Requests for one claim hold it meanwhile.
    pub tenure: RwLock<u64>,
}

impl MemberState {
    /// Waits for the requests of this tenure, and gives the next.
    pub(crate) fn end_tenure(&self) -> u64 {
        let mut tenure = self.tenure.write();
        *tenure += 1;
        *tenure
    }
}

pub(crate) struct MemberContext {
    pub state: Arc<MemberState>,
    pub events: UnboundedSender<Result<Rebalance>>,
    pub patience: Duration,
    pub owned: Mutex<BTreeSet<Partition>>,
    /// Dropped with the client, which is after it has left the group.
    pub _alive: watch::Sender<()>,
}

/// Serves the group's events until the host leaves.
pub(crate) fn serve(member: Arc<Member>, security: &Security, runtime: &Handle) {
    let context = member.context();
    while !context.state.is_leaving.load(Relaxed) {
        match runtime.block_on(security.renew()) {
            Ok(()) => context.state.observer.authorize(member.client(), security),
            Err(why) => context.state.observer.note(&why, true),
        }
        if let Some(Err(error)) = member.poll(Duration::from_millis(100)) {
            *context.state.refusal.lock() = Some(error);
        }
        if let Some((_, reason)) = member.client().fatal_error() {
            let _ =
                context.events.send(Err(Error::fatal(format!("Kafka gave up on us: {reason}"))));
            return;
        }
    }
    // A static member that is merely closed keeps its place until its session times out.
    if context.state.is_resigning.load(Relaxed) {
        member.unsubscribe();
        let began = Instant::now();
        while began.elapsed() < RESIGN_TIME {
            member.poll(Duration::from_millis(50));
        }
    }
}

impl MemberContext {
    fn take(&self, member: &Member, list: &mut TopicPartitionList) -> KafkaResult<()> {
        // The group requires an assignment, but the tasks' consumers do the reading.
        list.set_all_offsets(Offset::End)?;
        match member.rebalance_protocol() {
            RebalanceProtocol::Cooperative => member.incremental_assign(list)?,
            _ => member.assign(list)?,
        }
        member.pause(list)?;
        self.state.has_joined.store(true, Relaxed);
        *self.state.refusal.lock() = None;
        if list.count() > 0 {
            let mut owned = self.owned.lock();
            owned.extend(partitions(list));
            let _ = self.events.send(Ok(Rebalance::new(owned.clone(), false, ())));
        }
        Ok(())
    }

    fn give_up(&self, member: &Member, list: &TopicPartitionList) -> KafkaResult<()> {
        let lost = member.assignment_lost();
        // Only a cooperative member keeps its place while the group is rebalancing.
        if lost || !matches!(member.rebalance_protocol(), RebalanceProtocol::Cooperative) {
            self.state.has_joined.store(false, Relaxed);
        }
        let kept = &*self.owned.lock() - &partitions(list);
        self.owned.lock().clone_from(&kept);
        let (handover, released) = mpsc::channel::<()>();
        let _ = self.events.send(Ok(Rebalance::new(kept, lost, handover)));
        if !lost && released.recv_timeout(self.patience) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("handing partitions over before their last commit has finished");
        }
        self.state.end_tenure();
        match member.rebalance_protocol() {
            RebalanceProtocol::Cooperative => member.incremental_unassign(list),
            _ => member.unassign(),
        }
    }
}

impl ConsumerContext for MemberContext {
    fn rebalance(&self, member: &Member, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let result = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => self.take(member, list),
            _ => self.give_up(member, list),
        };
        if let Err(error) = result {
            let error = Error::fatal(format!("a rebalance failed; restart the connector: {error}"));
            let _ = self.events.send(Err(error));
        }
    }
}

impl ClientContext for MemberContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.state.observer.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.state.observer.error(error, reason);
    }
}

fn partitions(list: &TopicPartitionList) -> BTreeSet<Partition> {
    list.elements().iter().map(|item| Partition::new(item.topic(), item.partition())).collect()
}
