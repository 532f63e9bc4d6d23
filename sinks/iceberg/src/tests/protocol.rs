use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use frazil_api::ErrorKind::{Reread, Retry};
use frazil_api::{Survey, Surveyor};

use super::*;

const ONE: &str = "a.one";
const BOTH: &str = "a.one, a.two";

fn numbers<const N: usize>(ranges: [Range<i64>; N]) -> Vec<i64> {
    ranges.into_iter().flatten().collect()
}

fn upto(end: i64) -> Vec<i64> {
    (0..end).collect()
}

#[test]
fn a_former_owner_is_refused_and_its_files_are_removed() {
    let lake = Lake::new();
    let mut former = lake.claim(ONE, 0);
    let mut current = lake.claim(ONE, 0);
    former.write(0..10);
    current.write(0..15).commit().unwrap();

    assert_eq!(former.commit(), Err(Reread));
    drop(former);
    assert_eq!(lake.rows(ONE), upto(15));
    let folder = lake.context.data_dir().join("warehouse/a/one/data");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn the_offsets_are_compared_again_after_a_conflict() {
    let lake = Lake::new();
    let mut first = lake.claim(ONE, 0);
    let mut second = lake.claim(ONE, 0);
    *lake.catalog.fates.lock() = vec![Fate::Delay];
    assert_eq!(first.write(0..10).commit(), Err(Retry));
    drop(first);

    // The first commit lands between the second one's check and its request.
    assert_eq!(second.write(0..15).commit(), Err(Reread));
    assert_eq!(lake.rows(ONE), upto(10));
}

#[test]
fn owners_of_different_partitions_keep_each_others_offsets() {
    let lake = Lake::new();
    let mut zero = lake.claim(ONE, 0);
    let mut one = lake.claim(ONE, 1);
    zero.write(0..3).commit().unwrap();
    one.write(0..2).commit().unwrap();
    zero.write(3..5).commit().unwrap();

    assert_eq!(lake.rows(ONE), numbers([0..5, 1000..1002]));
    assert_eq!([0, 1].map(|index| lake.claim(ONE, index).progress().lowest), [Some(5), Some(2)]);
}

#[test]
fn a_commit_of_unknown_outcome_lands_once() {
    for fate in [Fate::LoseReply, Fate::Delay, Fate::Fail] {
        let lake = Lake::new();
        let mut owner = lake.claim(ONE, 0);
        *lake.catalog.fates.lock() = vec![fate];
        assert_eq!(owner.write(0..10).commit(), Err(Retry));

        owner.write(10..12).commit().unwrap();
        assert_eq!(lake.rows(ONE), upto(12));
        assert_eq!(lake.table(ONE).metadata.snapshots().len(), 2);
    }
}

#[test]
fn after_a_crash_between_two_tables_each_drops_what_it_has() {
    let lake = Lake::new();
    *lake.catalog.fates.lock() = vec![Fate::Fail];
    assert_eq!(lake.claim(BOTH, 0).write(0..10).commit(), Err(Retry));

    let mut owner = lake.claim(BOTH, 0);
    assert_eq!((owner.progress().highest, owner.progress().incomplete), (Some(10), true));
    owner.write(0..12).commit().unwrap();
    assert_eq!([lake.rows(ONE), lake.rows("a.two")], [upto(12), upto(12)]);
}

#[test]
fn a_replay_after_a_rollback_outlives_a_commit_that_does_not_finish_it() {
    let lake = Lake::new();
    let mut owner = lake.claim(ONE, 0);
    owner.write(0..5).commit().unwrap();
    owner.write(5..20).commit().unwrap();
    lake.roll_back(ONE, 1);
    assert_eq!(owner.commit(), Err(Reread));

    lake.claim(ONE, 1).write(0..1).commit().unwrap();
    lake.claim(ONE, 0).write(5..10).commit().unwrap();
    let mut owner = lake.claim(ONE, 0);
    assert_eq!((owner.progress().replay_from, owner.progress().highest), (Some(10), Some(20)));
    owner.write(10..20).commit().unwrap();
    assert_eq!(lake.claim(ONE, 0).progress().replay_from, None);
    assert_eq!(lake.rows(ONE), numbers([0..20, 1000..1001]));
}

#[test]
fn a_rollback_that_was_seen_survives_the_expiry_of_every_snapshot_of_ours() {
    let lake = Lake::new();
    let mut owner = lake.claim(ONE, 0);
    owner.write(0..5).commit().unwrap();
    owner.write(5..20).commit().unwrap();
    lake.roll_back(ONE, 1);
    lake.claim(ONE, 0);

    // After expiry, only the property is left to say where the table stands.
    let table = lake.table(ONE);
    let property = table.property("frazil.offsets.c").unwrap();
    assert!(property.contains(r#""next":{"0":5},"replay-until":{"0":20}"#), "{property}");
}

#[test]
fn a_table_that_returns_to_the_config_catches_up() {
    let lake = Lake::new();
    lake.claim(BOTH, 0).write(0..5).commit().unwrap();
    lake.claim(ONE, 0).write(5..9).commit().unwrap();
    // Its return is first seen by the owner of another partition.
    lake.claim(BOTH, 1).write(0..1).commit().unwrap();
    assert_eq!(lake.claim(BOTH, 0).progress().replay_from, Some(5));
}

#[test]
fn an_offset_change_fences_earlier_readers_and_is_recorded() {
    let lake = Lake::new();
    let mut earlier = lake.claim(ONE, 0);
    earlier.write(0..5).commit().unwrap();
    // The offset stays the same, so only the epoch can fence.
    lake.alter(ONE, 5).unwrap();
    assert_eq!(earlier.write(5..7).commit(), Err(Reread));

    lake.alter(ONE, 8).unwrap();
    let mut later = lake.claim(ONE, 0);
    assert_eq!((later.session.epoch(), later.progress().lowest), (2, Some(8)));
    later.write(8..10).commit().unwrap();
    assert_eq!(lake.rows(ONE), numbers([0..5, 8..10]));
    let table = lake.table(ONE);
    assert!(table.property("frazil.offsets.c").unwrap().contains(r#""from":5,"to":8"#));
}

#[test]
fn an_interrupted_offset_change_is_finished_by_the_next_claim() {
    let lake = Lake::new();
    lake.claim(BOTH, 0).write(0..5).commit().unwrap();
    *lake.catalog.fates.lock() = vec![Fate::LoseReply];
    assert!(lake.alter(BOTH, 2).is_err());

    let progress = lake.claim(BOTH, 0).progress();
    assert_eq!((progress.lowest, progress.highest), (Some(2), Some(2)));
    assert_eq!([ONE, "a.two"].map(|name| lake.table(name).metadata.snapshots().len()), [2, 2]);
}

#[test]
fn a_rollback_across_an_offset_change_waits_for_the_operator() {
    let lake = Lake::new();
    lake.claim(ONE, 0).write(0..5).commit().unwrap();
    lake.alter(ONE, 8).unwrap();
    lake.roll_back(ONE, 1);
    assert!(lake.try_claim(ONE, 0).err().unwrap().to_string().contains("rolled back"));

    lake.alter(ONE, 5).unwrap();
    assert_eq!(lake.claim(ONE, 0).progress().lowest, Some(5));
}

#[test]
fn a_commit_whose_snapshot_may_have_been_rolled_back_and_expired_is_not_sent_again() {
    let lake = Lake::new();
    let mut owner = lake.claim(ONE, 0);
    owner.write(0..5).commit().unwrap();
    *lake.catalog.fates.lock() = vec![Fate::LoseReply];
    assert_eq!(owner.write(5..10).commit(), Err(Retry));

    let table = lake.table(ONE);
    let snapshot_ids = Vec::from_iter(table.metadata.current_snapshot_id());
    lake.roll_back(ONE, 1);
    let expiry = vec![TableUpdate::RemoveSnapshots { snapshot_ids }];
    let snapshot_id = lake.table(ONE).metadata.current_snapshot_id();
    let head = vec![TableRequirement::RefSnapshotIdMatch { r#ref: "main".into(), snapshot_id }];
    lake.runtime.block_on(lake.catalog.commit(&table.name, head, expiry)).unwrap();

    assert_eq!(owner.commit(), Err(Reread));
    assert_eq!(lake.rows(ONE), upto(5));
}

/// Gives surveys of these times, the last one first.
struct Surveys(Mutex<Vec<SystemTime>>);

#[async_trait]
impl Surveyor for Surveys {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> Result<Survey> {
        Ok(Survey::new(self.0.lock().pop().expect("no more are taken")))
    }
}

#[test]
fn the_broker_is_asked_again_only_if_the_table_has_changed_since_it_was() {
    let lake = Lake::new();
    let later = SystemTime::now() + Duration::from_secs(3600);
    let surveys = Arc::new(Surveys(vec![later, later, UNIX_EPOCH].into()));
    let mut claim = Claim::default();
    let partition = Partition::new("t", 0);
    claim.partitions = [partition.clone()].into();
    claim.surveyor = Some(surveys.clone());
    let session = lake.runtime.block_on(lake.sink(ONE).claim(&claim)).unwrap();
    let mut owner = Owner { lake: &lake, partition, session, read: 0..0 };

    for (records, left) in [(0..5, 1), (5..10, 0)] {
        owner.write(records).commit().unwrap();
        assert_eq!(surveys.0.lock().len(), left);
    }
}
