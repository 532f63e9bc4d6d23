//! Commit processors in the real sink: one from outside, and the watermark through an offset reset.

use std::collections::BTreeSet;
use std::time::SystemTime;

use frazil_api::{
    Accumulator, Commit, CommitProcessor, Entries, Rows, Survey, SurveyedTopic, Surveyor,
};

use super::*;

struct Count(usize);

impl Accumulator for Count {
    fn add(&mut self, rows: &Rows<'_>) {
        self.0 += rows.len();
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

struct Total;

impl CommitProcessor for Total {
    type Accumulator = Count;

    fn accumulator(&self) -> Count {
        Count(0)
    }

    fn process(&self, commit: &Commit<'_>, rows: &Count, _: &[&Count]) -> Result<Entries> {
        let before: usize = commit.table.kept("total").map_or(0, |text| text.parse().unwrap());
        let mut entries = Entries::default();
        entries.kept.insert("total".into(), (before + rows.0).to_string());
        entries.summary.insert("frazil.offsets.c".into(), "not its to set".into());
        Ok(entries)
    }
}

struct OnePartition;

#[async_trait]
impl Surveyor for OnePartition {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> Result<Survey> {
        let mut survey = Survey::new(SystemTime::now());
        let mut topic = SurveyedTopic::default();
        (topic.is_subscribed, topic.ends) = (true, vec![Some(100)]);
        survey.topics.insert("t".into(), topic);
        Ok(survey)
    }
}

#[test]
fn a_processor_counts_each_committed_row_once_and_follows_a_rollback() {
    let mut lake = Lake::new();
    lake.context = lake.context.clone().with_commit_processors(vec![Arc::new(|| Total.into())]);
    let total = || lake.table("a.one").property("total").map(str::to_owned).unwrap();
    let mut owner = lake.claim("a.one", 0);
    owner.write(0..3).commit().unwrap();
    *lake.catalog.fates.lock() = vec![Fate::LoseReply];
    assert!(owner.write(3..5).commit().is_err());
    owner.write(5..6).commit().unwrap();
    lake.claim("a.one", 0).write(6..9);
    lake.claim("a.one", 0).write(4..8).commit().unwrap();
    assert_eq!((total().as_str(), lake.rows("a.one").len()), ("8", 8));

    lake.roll_back("a.one", 3);
    lake.claim("a.one", 0);
    assert_eq!(total(), "3");
}

#[test]
fn a_reset_of_the_offsets_takes_the_watermark_back() {
    let lake = Lake::new();
    let config = [("iceberg.tables", "a.one"), ("iceberg.tables.default-event-time-field", "n")];
    let partition = Partition::new("t", 0);
    let ingest = |offsets: Range<i64>| {
        let mut claim = Claim::default();
        (claim.partitions, claim.topic_ids) = ([partition.clone()].into(), ids());
        claim.surveyor = Some(Arc::new(OnePartition));
        let session = lake.runtime.block_on(lake.sink_with(&config).claim(&claim)).unwrap();
        Owner { lake: &lake, partition: partition.clone(), session, read: 0..0 }
            .write(offsets)
            .commit()
            .unwrap();
    };
    let watermark = || lake.table("a.one").property("frazil.watermark").map(str::to_owned).unwrap();
    ingest(50..60);
    assert_eq!(watermark(), "1970-01-01T00:00:00.050Z");
    lake.alter("a.one", 10).unwrap();
    assert_eq!(watermark(), "0001-01-01T00:00:00.000Z");
    ingest(10..20);
    assert_eq!(watermark(), "1970-01-01T00:00:00.010Z");
}
