//! librdkafka's batch fetch, which the `rdkafka` crate does not wrap.

#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;

use crate::Result;

/// Few enough messages that they are still in the CPU's cache when they are decoded and freed.
const STEP: usize = 512;
const TIMEOUT_MS: i32 = 100;

/// The queue of a consumer whose assignment never changes.
pub(crate) struct Queue<'a> {
    pointer: NonNull<rd::rd_kafka_queue_t>,
    messages: Vec<Message>,
    _consumer: &'a BaseConsumer,
}

impl<'a> Queue<'a> {
    pub(crate) fn of(consumer: &'a BaseConsumer) -> Result<Self> {
        // SAFETY: the client is live, and the borrow keeps it so for as long as we hold the queue.
        let pointer = unsafe { rd::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        let pointer = NonNull::new(pointer).ok_or("the consumer has no queue")?;
        Ok(Self { pointer, messages: Vec::with_capacity(STEP), _consumer: consumer })
    }

    /// Frees the last messages, and waits a moment for at most `limit` more.
    pub(crate) fn fetch(&mut self, limit: usize) -> &[Message] {
        self.messages.clear();
        let mut pointers = [ptr::null_mut(); STEP];
        // SAFETY: the queue is live, and `pointers` has room for `STEP` messages.
        let taken = unsafe {
            rd::rd_kafka_consume_batch_queue(
                self.pointer.as_ptr(),
                TIMEOUT_MS,
                pointers.as_mut_ptr(),
                limit.min(STEP),
            )
        };
        let taken = &pointers[..usize::try_from(taken).unwrap_or(0)];
        self.messages.extend(taken.iter().copied().filter_map(NonNull::new).map(Message));
        &self.messages
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // SAFETY: this handle to the queue is ours, and is not used again.
        unsafe { rd::rd_kafka_queue_destroy(self.pointer.as_ptr()) }
    }
}

/// A record, or an error of the consumer. It owns the librdkafka message.
pub(crate) struct Message(NonNull<rd::rd_kafka_message_t>);

impl Message {
    pub(crate) fn payload(&self) -> Result<&[u8]> {
        // SAFETY: we own the message, and librdkafka no longer changes these fields.
        let raw = unsafe { self.0.as_ref() };
        if raw.err != rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(format!("cannot fetch: {}", RDKafkaErrorCode::from(raw.err)).into());
        }
        if raw.payload.is_null() {
            return Err("a record has no value".into());
        }
        // SAFETY: the payload is `len` bytes that belong to the message.
        Ok(unsafe { std::slice::from_raw_parts(raw.payload.cast::<u8>(), raw.len) })
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: we own the message, and nothing borrows from it any more.
        unsafe { rd::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
