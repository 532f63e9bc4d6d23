//! Two admin requests: the ids of topics, and the members of one group.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::ptr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;

use super::{Owned, slice, text};
use crate::client::TIMEOUT;

/// The longest that librdkafka lets a request take.
const NEVER: Duration = Duration::from_secs(3600);

pub(crate) struct Topic {
    /// The id as Kafka's tools print it. Brokers before 2.8 have none.
    pub id: Option<String>,
    /// For each partition, whether it has a leader.
    pub are_led: Vec<bool>,
}

type Described = Vec<(String, Result<Topic, RDKafkaErrorCode>)>;

pub(crate) fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &BTreeSet<String>,
) -> Result<Described, String> {
    let Some(first) = names.first() else { return Ok(Vec::new()) };
    // Any broker can answer, but librdkafka would wait for a controller, which not all clusters name.
    let metadata = client.fetch_metadata(Some(first), TIMEOUT).map_err(|e| e.to_string())?;
    let brokers = metadata.brokers().iter().map(|broker| broker.id());
    let broker = brokers.max_by_key(|&id| id == metadata.orig_broker_id());
    let names: Vec<CString> = names.iter().map(|name| c_string(name)).collect::<Result<_, _>>()?;
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the collection copies the names, and the request copies the collection. The
    // descriptions belong to `event`, which outlives the reading of them.
    unsafe {
        let topics =
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
        let topics = Owned::new(topics, rd::rd_kafka_TopicCollection_destroy).ok_or("no topics")?;
        let event = request(client, broker, TIMEOUT, |options, queue| {
            rd::rd_kafka_DescribeTopics(client.native_ptr(), topics.pointer, options, queue);
        })
        .map_err(|code| code.to_string())?;
        let result = rd::rd_kafka_event_DescribeTopics_result(event.pointer);
        let found = list(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count));
        let name = |topic| text(rd::rd_kafka_TopicDescription_name(topic)).into_owned();
        Ok(found.iter().map(|&topic| (name(topic), read_topic(topic))).collect())
    }
}

/// The client ids of a group's members. Empty if the broker does not let us look.
///
/// Drop the client after an error, since the request is left pending: if it timed out and its
/// coordinator then came back, librdkafka would use freed memory.
pub(crate) fn group_clients<C: ClientContext>(
    client: &Client<C>,
    group: &str,
) -> Result<Vec<String>, String> {
    let group = c_string(group)?;
    // SAFETY: the request copies the name. The descriptions belong to `event`, which outlives the
    // reading of them, and members are asked for below their count.
    unsafe {
        let answer = request(client, None, NEVER, |options, queue| {
            let names = &mut group.as_ptr();
            rd::rd_kafka_DescribeConsumerGroups(client.native_ptr(), names, 1, options, queue);
        });
        let event = match answer {
            Ok(event) => event,
            Err(code) => return unless_outage(code),
        };
        let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event.pointer);
        let groups = list(|count| rd::rd_kafka_DescribeConsumerGroups_result_groups(result, count));
        let Some(&group) = groups.first() else { return Ok(Vec::new()) };
        if let Some(code) = code(rd::rd_kafka_ConsumerGroupDescription_error(group)) {
            return unless_outage(code);
        }
        let members = (0..rd::rd_kafka_ConsumerGroupDescription_member_count(group))
            .map(|index| rd::rd_kafka_ConsumerGroupDescription_member(group, index));
        Ok(members
            .map(|m| text(rd::rd_kafka_MemberDescription_client_id(m)).into_owned())
            .collect())
    }
}

fn unless_outage(code: RDKafkaErrorCode) -> Result<Vec<String>, String> {
    use RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut, TimedOutQueue};
    match code {
        BrokerTransportFailure | OperationTimedOut | TimedOutQueue => Err(code.to_string()),
        _ => Ok(Vec::new()),
    }
}

/// Calls `send` with live options and a live queue, and waits for the answer until [`TIMEOUT`].
/// librdkafka gives the request up after `lifetime`.
fn request<C: ClientContext>(
    client: &Client<C>,
    broker: Option<i32>,
    lifetime: Duration,
    send: impl FnOnce(*const rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
) -> Result<Owned<rd::rd_kafka_event_t>, RDKafkaErrorCode> {
    let failed = RDKafkaErrorCode::OperationTimedOut;
    // SAFETY: the client is live, each object made here is ours alone, and librdkafka writes no
    // error text into a buffer of size zero.
    unsafe {
        let any = rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        let options = rd::rd_kafka_AdminOptions_new(client.native_ptr(), any);
        let options = Owned::new(options, rd::rd_kafka_AdminOptions_destroy).ok_or(failed)?;
        rd::rd_kafka_AdminOptions_set_request_timeout(
            options.pointer,
            lifetime.as_millis() as i32,
            ptr::null_mut(),
            0,
        );
        if let Some(broker) = broker {
            rd::rd_kafka_AdminOptions_set_broker(options.pointer, broker, ptr::null_mut(), 0);
        }
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        let queue = Owned::new(queue, rd::rd_kafka_queue_destroy).ok_or(failed)?;
        send(options.pointer, queue.pointer);
        let event = rd::rd_kafka_queue_poll(queue.pointer, TIMEOUT.as_millis() as i32);
        let event = Owned::new(event, rd::rd_kafka_event_destroy).ok_or(failed)?;
        match rd::rd_kafka_event_error(event.pointer).into() {
            RDKafkaErrorCode::NoError => Ok(event),
            code => Err(code),
        }
    }
}

/// # Safety
///
/// `topic` must be live.
unsafe fn read_topic(
    topic: *const rd::rd_kafka_TopicDescription_t,
) -> Result<Topic, RDKafkaErrorCode> {
    // SAFETY: all of these belong to the description, and the id is never null.
    unsafe {
        if let Some(code) = code(rd::rd_kafka_TopicDescription_error(topic)) {
            return Err(code);
        }
        let id = rd::rd_kafka_TopicDescription_topic_id(topic);
        let halves = [
            rd::rd_kafka_Uuid_most_significant_bits(id),
            rd::rd_kafka_Uuid_least_significant_bits(id),
        ];
        let partitions = list(|count| rd::rd_kafka_TopicDescription_partitions(topic, count));
        let mut are_led = vec![false; partitions.len()];
        for &partition in partitions {
            let index = rd::rd_kafka_TopicPartitionInfo_partition(partition) as usize;
            if let Some(is_led) = are_led.get_mut(index) {
                *is_led = !rd::rd_kafka_TopicPartitionInfo_leader(partition).is_null();
            }
        }
        let id = URL_SAFE_NO_PAD.encode(halves.map(i64::to_be_bytes).concat());
        Ok(Topic { id: (halves != [0, 0]).then_some(id), are_led })
    }
}

/// # Safety
///
/// `get` must return null, or as many items as it writes to its argument, living for `'a`.
unsafe fn list<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let items = get(&mut count);
    // SAFETY: guaranteed by the caller.
    unsafe { slice(items, count) }.unwrap_or_default()
}

/// # Safety
///
/// `error` must be null or live.
unsafe fn code(error: *const rd::rd_kafka_error_t) -> Option<RDKafkaErrorCode> {
    // SAFETY: guaranteed by the caller; librdkafka takes null for no error.
    Some(unsafe { rd::rd_kafka_error_code(error) }.into())
        .filter(|&c| c != RDKafkaErrorCode::NoError)
}

fn c_string(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::admin::AdminClient;
    use rdkafka::client::DefaultClientContext;
    use rdkafka::mocking::MockCluster;

    use super::*;

    fn client(brokers: &str) -> AdminClient<DefaultClientContext> {
        ClientConfig::new().set("bootstrap.servers", brokers).create().unwrap()
    }

    #[test]
    fn a_coordinator_that_comes_back_after_we_have_given_up_does_no_harm() {
        let kafka = MockCluster::new(1).unwrap();
        kafka.broker_down(1).unwrap();
        let client = client(&kafka.bootstrap_servers());
        let why = group_clients(client.inner(), "g").unwrap_err();
        assert!(why.contains("OperationTimedOut"), "{why}");

        kafka.broker_up(1).unwrap();
        client.inner().fetch_metadata(None, 12 * TIMEOUT).unwrap();
        // The mock cannot describe groups, but its answer comes after the first request's.
        assert_eq!(group_clients(client.inner(), "g"), Ok(Vec::new()));
    }

    #[test]
    fn a_client_can_be_dropped_with_its_request_unanswered() {
        let kafka = MockCluster::new(1).unwrap();
        kafka.broker_down(1).unwrap();
        let client = client(&kafka.bootstrap_servers());
        group_clients(client.inner(), "g").unwrap_err();

        let (done, dropped) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            drop(client);
            done.send(())
        });
        dropped.recv_timeout(12 * TIMEOUT).unwrap();
    }
}
