//! Fills a topic with a workload's records.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use crate::workload::upsert::{ChangeEncoder, History};
use crate::{Result, Topic};

const PATIENCE: Duration = Duration::from_secs(120);

type Record<'a> = BaseRecord<'a, [u8], [u8]>;

/// Deals the records to the partitions in turn, and returns their size before compression.
pub(crate) fn run(topic: &Topic, schema_ids: &[u32], seed: u64) -> Result<usize> {
    let producer = connect(topic)?;
    let mut generator = topic.workload.generator(schema_ids, seed, topic.records)?;
    let mut payload = Vec::new();
    let mut bytes = 0;
    for partition in (0..topic.partitions).cycle().take(topic.records) {
        generator.write_next(&mut payload);
        bytes += payload.len();
        send(&producer, Record::to(&topic.name).partition(partition).payload(&payload[..]))?;
    }
    finish(&producer, topic.records)?;
    Ok(bytes)
}

/// Sends the next `records` changes, each to the partition of its key, and returns the size of
/// their values before compression.
pub(crate) fn run_changes(
    topic: &Topic,
    history: &mut History,
    mut encoder: ChangeEncoder,
    records: usize,
) -> Result<usize> {
    let producer = connect(topic)?;
    let mut bytes = 0_usize;
    for _ in 0..records {
        let change = encoder.encode_next(history);
        bytes += change.value.map_or(0, <[u8]>::len);
        let partition = (change.key_number % topic.partitions as usize) as i32;
        let mut record = Record::to(&topic.name).partition(partition).key(change.key);
        record.payload = change.value;
        send(&producer, record)?;
    }
    finish(&producer, records)?;
    Ok(bytes)
}

fn connect(topic: &Topic) -> Result<BaseProducer<Deliveries>> {
    let producer: BaseProducer<Deliveries> = ClientConfig::new()
        .set("bootstrap.servers", &topic.bootstrap_servers)
        .set("compression.type", "lz4")
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", PATIENCE.as_millis().to_string())
        // Batches close when they are full, so their size does not depend on the machine's speed.
        .set("batch.size", "1000000")
        .set("linger.ms", "2000")
        .create_with_context(Deliveries::default())?;
    Ok(producer)
}

fn finish(producer: &BaseProducer<Deliveries>, records: usize) -> Result<()> {
    producer.flush(PATIENCE)?;
    producer.context().check()?;
    let delivered = producer.context().count.load(Ordering::Relaxed);
    if delivered != records {
        return Err(format!("{delivered} of {records} records were delivered").into());
    }
    Ok(())
}

fn send(producer: &BaseProducer<Deliveries>, mut record: Record<'_>) -> Result<()> {
    loop {
        match producer.send(record) {
            Ok(()) => return Ok(()),
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                record = unsent;
                producer.poll(Duration::from_millis(10));
                producer.context().check()?;
            }
            Err((error, _)) => return Err(error.into()),
        }
    }
}

#[derive(Default)]
struct Deliveries {
    count: AtomicUsize,
    first_failure: OnceLock<String>,
}

impl Deliveries {
    fn check(&self) -> Result<()> {
        match self.first_failure.get() {
            Some(failure) => Err(format!("a record was not delivered: {failure}").into()),
            None => Ok(()),
        }
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, _: Self::DeliveryOpaque) {
        match result {
            Ok(_) => {
                self.count.fetch_add(1, Ordering::Relaxed);
            }
            Err((error, _)) => {
                self.first_failure.get_or_init(|| error.to_string());
            }
        }
    }
}
