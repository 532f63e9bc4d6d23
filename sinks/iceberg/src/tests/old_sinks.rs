use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use arrow_schema::{DataType, Field, Schema};
use frazil_api::internal::{Bookmark, Bounds, Log, Reader};
use frazil_api::{Offsets, Survey, SurveyedTopic, Surveyor};
use frazil_iceberg_table::{Draft, Stamp};

use super::*;
use crate::target::Target;

/// Topic `t` with two partitions. Group `one` has an offset for the second, and `two` for the first.
struct Groups;

#[async_trait]
impl Surveyor for Groups {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> Result<Survey> {
        let mut topic = SurveyedTopic::default();
        (topic.is_subscribed, topic.ends) = (true, vec![Some(9); 2]);
        let mut survey = Survey::new(SystemTime::now());
        survey.topics.insert("t".into(), topic);
        Ok(survey)
    }
}

#[async_trait]
impl Log for Groups {
    fn group(&self) -> &str {
        "own"
    }

    async fn topic_ids(&self, _: &BTreeSet<Partition>) -> Result<TopicIds> {
        Ok(ids())
    }

    async fn bounds(&self, _: &BTreeSet<Partition>) -> Result<BTreeMap<Partition, Bounds>> {
        Ok(BTreeMap::new())
    }

    async fn bookmarks(
        &self,
        group: &str,
        _: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>> {
        let index = match group {
            "one" => 1,
            "two" => 0,
            _ => return Ok(BTreeMap::new()),
        };
        Ok(BTreeMap::from([(Partition::new("t", index), Bookmark::new(5, ""))]))
    }

    async fn save_bookmarks(&self, _: &BTreeMap<Partition, Bookmark>) -> Result<()> {
        Ok(())
    }

    fn reader(&self, _: &Offsets, _: usize) -> Result<Box<dyn Reader>> {
        unreachable!("without the check, no control topic is read")
    }
}

/// Creates the table `a.<group>`, with a snapshot of that group's Kafka Connect sink.
async fn create_as_old_sink(shared: &Arc<Shared>, group: &str) {
    let name = TableIdent::from_strs(["a", group]).unwrap();
    let target = Target::new(shared, shared.config.options.of(name, None), None);
    let schema = Schema::new(vec![Field::new("n", DataType::Int64, false)]);
    let table = target.load_or_create(&schema).await.unwrap();
    let key = format!("kafka.connect.offsets.control-iceberg.{group}");
    let summary = HashMap::from([(key, "{}".to_owned())]);
    let mut draft = Draft::new("main", Vec::new());
    let stamp = Stamp::next(&table);
    let hour = Duration::from_secs(3600);
    draft.attempt(&*shared.catalog, &table, stamp, summary, HashMap::new(), hour).await.unwrap();
}

#[test]
fn the_tables_of_two_old_groups_are_both_adopted() {
    let lake = Lake::new();
    let sink = lake.sink_with(&[
        ("iceberg.tables", "a.one, a.two"),
        ("iceberg.tables.existing-rows", "adopt"),
        ("iceberg.takeover.check", "false"),
    ]);
    for group in ["one", "two"] {
        lake.runtime.block_on(create_as_old_sink(&sink.0, group));
    }
    let partition = Partition::new("t", 0);
    let mut claim = Claim::default();
    (claim.partitions, claim.topic_ids) = ([partition.clone()].into(), ids());
    claim.inherited.insert(partition, None);
    claim.log = Some(Arc::new(Groups));

    let restart = lake.runtime.block_on(sink.claim(&claim)).err().unwrap().to_string();

    assert!(restart.contains("taking over the offsets of group two"), "{restart}");
    let table = lake.table("a.two");
    let stored = table.property("frazil.offsets.c").unwrap();
    assert!(stored.contains(r#""next":{"0":5}"#), "{stored}");
}
