//! The batch fetch, which costs about half as much per record as `BaseConsumer::poll`.
//!
//! librdkafka's batch call goes wrong when a rebalance, pause or seek happens during it. None can:
//! the assignment is fixed for the consumer's life, and the queue carries nothing but its messages.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::time::Duration;

use frazil_api::Record;
use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::{Owned, slice, text};

/// Messages are taken this many at a time, so that large ones overshoot the byte limit little.
const STEP: usize = 512;
const WARM_MESSAGES: usize = 64;
const CACHE_LINE: usize = 64;
/// Beyond so many, the CPU sees for itself that a value is read from start to end.
const WARM_LINES: usize = 8;

/// A consumer of fixed partitions.
pub(crate) struct BatchConsumer<C: ConsumerContext> {
    // Fields drop in this order, and each must go before the next.
    messages: Vec<Message>,
    queue: Owned<rd::rd_kafka_queue_t>,
    consumer: BaseConsumer<C>,
}

// SAFETY: librdkafka's queues and messages may be used from any thread.
unsafe impl<C: ConsumerContext> Send for BatchConsumer<C> {}

impl<C: ConsumerContext> BatchConsumer<C> {
    pub(crate) fn assign(
        consumer: BaseConsumer<C>,
        list: &TopicPartitionList,
    ) -> KafkaResult<Self> {
        let no_queue = || KafkaError::Subscription("librdkafka made no queue".into());
        let client = consumer.client().native_ptr();
        // SAFETY: `client` is live, and the new queue is ours alone.
        let queue =
            unsafe { Owned::new(rd::rd_kafka_queue_new(client), rd::rd_kafka_queue_destroy) }
                .ok_or_else(no_queue)?;
        for item in list.elements() {
            let topic = CString::new(item.topic())?;
            // SAFETY: all pointers are live. The handle to the partition's queue is ours, and the
            // forwarding outlasts it.
            unsafe {
                let handle =
                    rd::rd_kafka_queue_get_partition(client, topic.as_ptr(), item.partition());
                let handle = Owned::new(handle, rd::rd_kafka_queue_destroy).ok_or_else(no_queue)?;
                rd::rd_kafka_queue_forward(handle.pointer, queue.pointer);
            }
        }
        consumer.assign(list)?;
        Ok(Self { messages: Vec::new(), queue, consumer })
    }

    /// The consumer, whose own queue has logs and errors but no messages.
    pub(crate) fn inner(&self) -> &BaseConsumer<C> {
        &self.consumer
    }

    /// Frees the last batch, waits for one message, and adds those that are ready.
    pub(crate) fn fetch(&mut self, timeout: Duration, records: usize, bytes: usize) -> &[Message] {
        self.messages.clear();
        let mut size = self.take(timeout, 1);
        while let Some(taken) = size.filter(|&size| size < bytes && self.messages.len() < records) {
            // Aim at the byte limit, going by the sizes so far.
            let average = taken / self.messages.len() + 1;
            let count = (records - self.messages.len()).min((bytes - taken) / average + 1);
            size = self.take(Duration::ZERO, count.min(STEP)).map(|more| taken + more);
        }
        &self.messages
    }

    /// Appends up to `count` messages. Returns their size, or none if fewer were there.
    fn take(&mut self, timeout: Duration, count: usize) -> Option<usize> {
        let mut pointers = [ptr::null_mut(); STEP];
        let pointers = &mut pointers[..count];
        let timeout = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: the queue is live, and `pointers` has room for `count` messages.
        let taken = unsafe {
            rd::rd_kafka_consume_batch_queue(
                self.queue.pointer,
                timeout,
                pointers.as_mut_ptr(),
                count,
            )
        };
        let taken = &pointers[..taken.try_into().unwrap_or(0)];
        let before = self.messages.len();
        self.messages.extend(taken.iter().copied().filter_map(NonNull::new).map(Message));
        let sizes = self.messages[before..].iter().map(|m| m.raw().len + m.raw().key_len);
        (taken.len() == count).then(|| sizes.sum())
    }
}

/// Goes through messages whose values are in this core's cache by the time that they come. Reads in a
/// tight loop wait for memory side by side, while those between other work would each wait alone.
pub(crate) fn warmed(messages: &[Message]) -> impl Iterator<Item = &Message> {
    messages.chunks(WARM_MESSAGES).inspect(|some| some.iter().for_each(Message::warm)).flatten()
}

/// A record, or an error of its partition. It owns the librdkafka message.
pub(crate) struct Message(NonNull<rd::rd_kafka_message_t>);

impl Message {
    fn raw(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: we own the message, and librdkafka no longer changes these fields.
        unsafe { self.0.as_ref() }
    }

    /// The headers follow the end of the value.
    fn warm(&self) {
        let raw = self.raw();
        // SAFETY: the payload belongs to the message, with this length.
        let value = unsafe { slice(raw.payload.cast::<u8>(), raw.len) }.unwrap_or_default();
        let Some(last) = value.len().checked_sub(1) else { return };
        let lines = (0..WARM_LINES).map(|line| value[last.min(line * CACHE_LINE)]);
        black_box(lines.fold(value[last], |all, byte| all ^ byte));
    }

    pub(crate) fn is_same_partition(&self, other: &Self) -> bool {
        (self.raw().rkt, self.partition()) == (other.raw().rkt, other.partition())
    }

    pub(crate) fn topic(&self) -> Cow<'_, str> {
        let topic = self.raw().rkt;
        // SAFETY: the message holds a reference to its topic, which holds the name.
        if topic.is_null() { "".into() } else { unsafe { text(rd::rd_kafka_topic_name(topic)) } }
    }

    pub(crate) fn partition(&self) -> i32 {
        self.raw().partition
    }

    pub(crate) fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub(crate) fn error(&self) -> Option<RDKafkaErrorCode> {
        let error = self.raw().err;
        (error != rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| error.into())
    }

    pub(crate) fn error_text(&self) -> Cow<'_, str> {
        // SAFETY: the text is static or belongs to the message.
        unsafe { text(rd::rd_kafka_message_errstr(self.0.as_ptr())) }
    }

    pub(crate) fn record(&self) -> Record<'_> {
        let raw = self.raw();
        // SAFETY: key and payload belong to the message, with these lengths. The timestamp's type
        // may be asked for with a null pointer.
        unsafe {
            let mut record =
                Record::new(raw.partition, raw.offset, slice(raw.payload.cast(), raw.len));
            record.key = slice(raw.key.cast(), raw.key_len);
            let timestamp = rd::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut());
            record.timestamp = (timestamp != -1).then_some(timestamp);
            record
        }
    }

    /// The headers as bytes: the `rdkafka` crate panics on a name that is not UTF-8.
    pub(crate) fn headers(
        &self,
    ) -> Result<impl Iterator<Item = (&[u8], Option<&[u8]>)>, RDKafkaErrorCode> {
        use rd::rd_kafka_resp_err_t::{RD_KAFKA_RESP_ERR__NOENT, RD_KAFKA_RESP_ERR_NO_ERROR};
        let mut headers = ptr::null_mut();
        // SAFETY: the message is live, and keeps the headers that this parses.
        let count = match unsafe { rd::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) } {
            // SAFETY: on success `headers` is set.
            RD_KAFKA_RESP_ERR_NO_ERROR => unsafe { rd::rd_kafka_header_cnt(headers) },
            RD_KAFKA_RESP_ERR__NOENT => 0,
            error => return Err(error.into()),
        };
        Ok((0..count).map(move |index| {
            let mut name = ptr::null();
            let mut value = ptr::null();
            let mut size = 0;
            // SAFETY: `index` is in range, so the call sets a name, and a value of `size` bytes or
            // null. Both belong to the message.
            unsafe {
                rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
                (CStr::from_ptr(name).to_bytes(), slice(value.cast(), size))
            }
        }))
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message, and nothing borrows from it any more.
        unsafe { rd::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
