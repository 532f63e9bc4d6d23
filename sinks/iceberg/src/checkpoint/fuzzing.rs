//! What the fuzz target runs.

use frazil_api::{Offsets, Partition, TopicIds};

use super::{Checkpoint, Place, reconcile};

/// The first line is a summary's checkpoint, and the second a property's. Tells if the first is one.
pub fn stored_offsets(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (summary, property) = text.split_once('\n').unwrap_or((&text, ""));
    _ = frazil_api::Checkpoint::parse(Some(summary));
    let Ok(summary) = Checkpoint::parse(summary) else { return false };
    let mut own = reconcile(summary, Checkpoint::parse(property).ok());

    let partition = Partition::new("t", 0);
    let ids = TopicIds::from([("t".into(), "A".into())]);
    let [start, end] = [5, 20].map(|offset| Offsets::from([(partition.clone(), offset)]));
    _ = (own.check_topics(&ids), own.holdings(&ids).count(), own.jumps(&partition));
    let before = own.next(&partition);
    own.revisit(&start..&end);
    own.advance(&start..&end, &ids);
    assert!(own.next(&partition) >= before.max(Some(20)), "an offset has fallen");
    own.follow_order(own.epoch, &start, &ids);

    let [stored, _] = Place::new("c", "main").entries(own.clone(), own.stamp());
    let read = stored.values().map(|text| Checkpoint::parse(text).expect("it is read back")).next();
    assert!(read.is_some_and(|read| read.topics == own.topics), "it is read back as another");
    true
}

#[test]
fn the_target_reaches_its_parser() {
    let seed = include_bytes!("../../../../tests/fuzz/seeds/stored-offsets/rolled-back");
    assert_eq!([stored_offsets(seed), stored_offsets(&seed[1..])], [true, false]);
}

#[test]
fn the_highest_count_of_revisits_does_not_overflow() {
    let topics = r#"{"t":{"id":"A","next":{"0":30},"revisits":{"0":9223372036854775807}}}"#;
    assert!(stored_offsets(format!(r#"{{"v":1,"epoch":0,"topics":{topics}}}"#).as_bytes()));
}
