//! The practical limit of these libraries: one loop that fetches, decodes and encodes Parquet.
//!
//! It has no routing, statistics, files or commits. It leaves Parquet's encodings at their
//! defaults, while Frazil chooses which columns get a dictionary. The tuned floor is told that choice.

use std::io;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::fetch::Queue;
use crate::workload::Workload;
use crate::{Result, Topic};

const BATCH_ROWS: usize = 8192;
const PATIENCE: Duration = Duration::from_secs(60);

/// Frazil's defaults, from `connectors/kafka/src/config.rs`. Keep the two in step.
const FETCH_SETTINGS: &[(&str, &str)] = &[
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.metrics.push", "false"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "2"),
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "8192"),
];

pub(crate) struct Written {
    pub rows: i64,
    pub bytes: usize,
}

pub(crate) fn run(topic: &Topic, without_dictionary: &[String]) -> Result<Written> {
    let consumer = assigned_consumer(topic)?;
    let mut queue = Queue::of(&consumer)?;

    // The row group is the default of 1,048,576 rows, as it is in Frazil.
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_statistics_enabled(EnabledStatistics::None);
    let properties = without_dictionary.iter().fold(properties, |properties, column| {
        properties.set_column_dictionary_enabled(column.as_str().into(), false)
    });
    let schema = topic.workload.decoder(0)?.finish()?.schema();
    let mut writer = ArrowWriter::try_new(io::sink(), schema, Some(properties.build()))?;

    for start in (0..topic.records).step_by(BATCH_ROWS) {
        let rows = BATCH_ROWS.min(topic.records - start);
        writer.write(&read_batch(&mut queue, topic.workload, rows)?)?;
    }
    let rows = writer.finish()?.file_metadata().num_rows();
    Ok(Written { rows, bytes: writer.bytes_written() })
}

fn assigned_consumer(topic: &Topic) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    // librdkafka assigns nothing without a group id, but the group is never joined.
    config.set("bootstrap.servers", &topic.bootstrap_servers).set("group.id", "floor");
    for &(name, value) in FETCH_SETTINGS {
        config.set(name, value);
    }
    let consumer: BaseConsumer = config.create()?;
    let mut assignment = TopicPartitionList::new();
    for partition in 0..topic.partitions {
        assignment.add_partition_offset(&topic.name, partition, Offset::Beginning)?;
    }
    consumer.assign(&assignment)?;
    Ok(consumer)
}

fn read_batch(queue: &mut Queue<'_>, workload: Workload, rows: usize) -> Result<RecordBatch> {
    let started = Instant::now();
    let mut decoder = workload.decoder(rows)?;
    let mut missing = rows;
    while missing > 0 {
        let messages = queue.fetch(missing);
        if messages.is_empty() && started.elapsed() > PATIENCE {
            return Err("no more records arrive; is the broker up, and the topic loaded?".into());
        }
        for message in messages {
            decoder.append(message.payload()?).ok_or("a record is not of this workload")?;
        }
        missing -= messages.len();
    }
    decoder.finish()
}
