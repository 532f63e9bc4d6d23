//! Bookmarks and other offsets, to and from librdkafka's lists of partitions.

use std::collections::{BTreeMap, BTreeSet};

use frazil_api::internal::Bookmark;
use frazil_api::{Error, Partition, Result};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{Offset, TopicPartitionList};

use crate::client::TIMEOUT;

/// The group's bookmarks for these partitions. Blocks.
pub(crate) fn read_bookmarks<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &BTreeSet<Partition>,
) -> Result<BTreeMap<Partition, Bookmark>, String> {
    let list = partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
    let list = list.map_err(|error| error.to_string())?;
    let list = consumer.committed_offsets(list, TIMEOUT).map_err(|error| error.to_string())?;
    let mut bookmarks = BTreeMap::new();
    for item in list.elements() {
        let partition = Partition::new(item.topic(), item.partition());
        item.error().map_err(|error| format!("{partition}: {error}"))?;
        if let Offset::Offset(offset) = item.offset() {
            bookmarks.insert(partition, Bookmark::new(offset, item.metadata()));
        }
    }
    Ok(bookmarks)
}

pub(crate) fn bookmark_list(
    bookmarks: &BTreeMap<Partition, Bookmark>,
) -> Result<TopicPartitionList> {
    let list = partition_list(bookmarks.iter().map(|(p, b)| (p, Offset::Offset(b.offset))))?;
    for (mut item, bookmark) in list.elements().into_iter().zip(bookmarks.values()) {
        item.set_metadata(&bookmark.note);
    }
    Ok(list)
}

pub(crate) fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.index)
            .set_offset(offset)
            .map_err(|_| Error::fatal(format!("{partition}: {offset:?} is not a valid offset")))?;
    }
    Ok(list)
}
