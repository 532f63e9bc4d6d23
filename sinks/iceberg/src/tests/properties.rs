//! The names under which upkeep finds what earlier releases have stored.

use super::*;

#[test]
fn a_new_table_names_its_creator_and_how_long_it_keeps_history() {
    let lake = Lake::new();
    let sink = lake
        .sink_with(&[("iceberg.tables", "a.one"), ("iceberg.maintenance.snapshot-min-keep", "7")]);
    let partition = Partition::new("t", 0);
    let mut claim = Claim::default();
    (claim.partitions, claim.topic_ids) = ([partition.clone()].into(), ids());
    let session = lake.runtime.block_on(sink.claim(&claim)).unwrap();
    let mut owner = Owner { lake: &lake, partition, session, read: 0..0 };
    owner.write(0..1).commit().unwrap();

    let table = lake.table("a.one");
    assert_eq!(table.property("frazil.created-by"), Some("c"));
    let terms = r#"{"v":1,"snapshot-max-age-ms":null,"snapshot-min-keep":7,"deleted-key-retention-ms":null}"#;
    assert_eq!(table.property("frazil.retention.c"), Some(terms));
}
