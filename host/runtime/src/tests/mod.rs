//! The runtime between toy plugins, which know of nothing but the plugin API.

mod configs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{ArrayRef, RecordBatch, UInt8Array};
use frazil_api::internal::*;
use frazil_api::*;
use parking_lot::Mutex;

use crate::{State, Worker, WorkerOptions};

/// The value of the record at each offset of the one partition.
const LOG: &[u8] = &[1, 2, 3, 4, 5, 6];

/// Every kind of plugin at once. As a sink it keeps the committed values and the next offset.
#[derive(Clone, Default)]
struct Toy {
    committed: Arc<Mutex<(Vec<u8>, Option<i64>)>>,
    flushed: Arc<Mutex<Vec<u8>>>,
    next: usize,
    /// As a transform: the value to drop, the one to reject, and the one to panic at.
    rules: [u8; 3],
    has_assigned: Arc<Mutex<bool>>,
    /// As a sink: what its next claim fails with.
    refusal: Arc<Mutex<Option<Error>>>,
}

impl Plugin for Toy {
    fn names(&self) -> &'static [&'static str] {
        &["toy"]
    }

    fn keys(&self) -> &'static [Key] {
        &[]
    }
}

impl SourcePlugin for Toy {
    fn configure(&self, _: &Settings, _: &Context) -> Result<Box<dyn Source>, Refused> {
        Ok(Box::new(Toy::default()))
    }
}

impl ConverterPlugin for Toy {
    fn configure(
        &self,
        _: &Settings,
        _: Part,
        _: &Context,
    ) -> Result<PerTask<dyn Converter>, Refused> {
        Ok(Box::new(|| Box::new(Toy::default())))
    }
}

impl TransformPlugin for Toy {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
        let rule = |name| settings.number(&Key::new(name, Kind::Number, "").or("0"), 0..=9);
        let rules = [rule("drop")? as u8, rule("reject")? as u8, rule("panic")? as u8];
        Ok(Box::new(move || Box::new(Toy { rules, ..Toy::default() })))
    }
}

impl SinkPlugin for Toy {
    fn configure(&self, _: &Settings, _: &Context) -> Result<Box<dyn Sink>, Refused> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Source for Toy {
    async fn join(&self) -> Result<Box<dyn Membership>> {
        Ok(Box::new(Toy::default()))
    }
}

#[async_trait]
impl frazil_api::Surveyor for Toy {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> Result<frazil_api::Survey> {
        Ok(frazil_api::Survey::new(std::time::SystemTime::now()))
    }
}

#[async_trait]
impl Membership for Toy {
    async fn next_rebalance(&self) -> Result<Rebalance> {
        if std::mem::replace(&mut *self.has_assigned.lock(), true) {
            return std::future::pending().await;
        }
        Ok(Rebalance::new([Partition::new("t", 0)].into(), false, ()))
    }

    fn waiting_for(&self) -> Vec<String> {
        Vec::new()
    }

    async fn leave(&self) {}
}

#[async_trait]
impl Log for Toy {
    fn group(&self) -> &str {
        "toys"
    }

    async fn topic_ids(&self, _: &BTreeSet<Partition>) -> Result<TopicIds> {
        Ok(TopicIds::new())
    }

    async fn bounds(&self, _: &BTreeSet<Partition>) -> Result<BTreeMap<Partition, Bounds>> {
        Ok([(Partition::new("t", 0), Bounds::new(0, LOG.len() as i64, 0))].into())
    }

    async fn bookmarks(
        &self,
        _: &str,
        _: &BTreeSet<Partition>,
    ) -> Result<BTreeMap<Partition, Bookmark>> {
        Ok(BTreeMap::new())
    }

    async fn save_bookmarks(&self, _: &BTreeMap<Partition, Bookmark>) -> Result<()> {
        Ok(())
    }

    fn reader(&self, from: &Offsets, _: usize) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Toy { next: from[&Partition::new("t", 0)] as usize, ..Toy::default() }))
    }
}

impl Reader for Toy {
    fn poll(&mut self, timeout: Duration) -> Result<Fetch<'_>> {
        if self.next == LOG.len() {
            std::thread::sleep(timeout);
        }
        let mut records = RecordsBuilder::new("t".into(), 0);
        for offset in std::mem::replace(&mut self.next, LOG.len())..LOG.len() {
            let mut record = Record::new(0, offset as i64, Some(&LOG[offset..=offset]));
            record.key = Some(&LOG[offset % 3..=offset % 3]);
            records.push(record, []);
        }
        let mut fetch = Fetch::default();
        // An end that was reached before the later records arrived must not pull the offsets back.
        fetch.ends.insert(Partition::new("t", 0), 1);
        fetch.records.push(records.finish());
        Ok(fetch)
    }
}

impl Converter for Toy {
    fn convert(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        _: &mut dyn Rejects,
    ) -> Result<Converted> {
        // Four at a time, so that the host has to come back for the rest.
        let range = range.start..range.end.min(range.start + 4);
        let bytes =
            records.payloads(Part::Value)[range.clone()].iter().map(|value| value.unwrap()[0]);
        let values = RecordBatch::try_from_iter([(
            "n",
            Arc::new(UInt8Array::from_iter_values(bytes)) as ArrayRef,
        )])?;
        let batch = Batch::new(
            records.origins().clone(),
            range.clone().map(|i| i as u32).collect(),
            values,
        )?;
        Ok(Converted::new(vec![batch], range.end))
    }
}

impl Transform for Toy {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let [dropped, rejected, fatal] = self.rules;
        for (&index, &value) in batch.indexes().iter().zip(values(&batch)) {
            assert_ne!(value, fatal, "unlucky");
            if value == rejected {
                rejects.reject(index as usize, Error::record("unwanted"))?;
            }
        }
        let keep: Vec<bool> = values(&batch).iter().map(|&value| value != dropped).collect();
        Ok(vec![batch.filter(&keep.into())?.with_topic("renamed")])
    }
}

#[async_trait]
impl Sink for Toy {
    fn commit_interval(&self) -> Duration {
        Duration::from_millis(10)
    }

    fn min_writers(&self) -> usize {
        usize::MAX
    }

    fn runs_commit_processors(&self) -> bool {
        true
    }

    async fn claim(&self, _: &Claim) -> Result<Box<dyn SinkSession>> {
        self.refusal.lock().take().map_or(Ok(()), Err)?;
        Ok(Box::new(Toy { committed: self.committed.clone(), ..Toy::default() }))
    }
}

#[async_trait]
impl SinkSession for Toy {
    fn progress(&self, _: &Partition) -> Progress {
        let mut progress = Progress::default();
        progress.add_target(self.committed.lock().1);
        progress
    }

    fn writer(&self, exchange: Exchange) -> Box<dyn SinkWriter> {
        Box::new(ToyWriter { exchange, written: Vec::new(), flushed: self.flushed.clone() })
    }

    async fn commit(&self, read: Range<&Offsets>) -> Result<()> {
        let mut committed = self.committed.lock();
        committed.0.append(&mut self.flushed.lock());
        committed.1 = Some(read.end[&Partition::new("t", 0)]);
        Ok(())
    }
}

/// Repartitions by key, and adds 10 times the receiving writer's number to each value.
struct ToyWriter {
    exchange: Exchange,
    written: Vec<u8>,
    flushed: Arc<Mutex<Vec<u8>>>,
}

impl SinkWriter for ToyWriter {
    fn write(&mut self, batches: &[Batch], _: &mut dyn Rejects) -> Result<()> {
        batches.iter().try_for_each(|batch| self.exchange.send_by_key(batch, ()))
    }

    fn receive(&mut self, parcel: Parcel) -> Result<()> {
        let values = parcel.rows.column(0).as_primitive::<UInt8Type>().values().iter();
        self.written.extend(values.map(|value| value + 10 * self.exchange.own() as u8));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.flushed.lock().append(&mut self.written);
        Ok(())
    }
}

fn values(batch: &Batch) -> &[u8] {
    batch.values().column(0).as_primitive::<UInt8Type>().values()
}

struct Bench {
    worker: Arc<Worker>,
    toy: Toy,
    tasks: usize,
    _folder: tempfile::TempDir,
}

impl Bench {
    async fn new() -> Self {
        let toy = Toy::default();
        let folder = tempfile::tempdir().unwrap();
        let plugins = Plugins::new(toy.clone()).with_converter(toy.clone());
        let plugins = plugins.with_transform(toy.clone()).with_sink(toy.clone());
        let options = WorkerOptions::new(folder.path().into(), 1 << 30);
        Self {
            worker: Worker::start(plugins, options, vec![]).await.unwrap(),
            toy,
            tasks: 1,
            _folder: folder,
        }
    }

    /// Runs two transforms with these rules until the log is committed or the connector fails.
    async fn run(&self, first: (&str, &str), second: (&str, &str)) -> State {
        let mut config = Config::from([("connector.class".into(), "toy".into())]);
        config.insert("tasks.max".into(), self.tasks.to_string());
        config.insert("transforms".into(), "a, b".into());
        for (alias, (rule, value)) in [("a", first), ("b", second)] {
            config.insert(format!("transforms.{alias}.type"), "toy".into());
            config.insert(format!("transforms.{alias}.{rule}"), value.into());
        }
        self.worker.put("c", config).await.unwrap();
        for _ in 0..1000 {
            let _ = self.worker.commit("c").await;
            let state = self.worker.info("c").unwrap().status.state;
            if state != State::Running || self.committed().1 == Some(LOG.len() as i64) {
                return state;
            }
        }
        panic!("the connector neither finished nor failed");
    }

    fn committed(&self) -> (Vec<u8>, Option<i64>) {
        self.toy.committed.lock().clone()
    }
}

#[tokio::test]
async fn offsets_pass_dropped_records_and_follow_the_original_topic() {
    let bench = Bench::new().await;
    assert_eq!(bench.run(("drop", "2"), ("drop", "6")).await, State::Running);
    assert_eq!(bench.committed(), (vec![1, 3, 4, 5], Some(6)));
}

#[tokio::test]
async fn the_earliest_bad_record_stops_the_connector_whichever_stage_finds_it() {
    let bench = Bench::new().await;
    let State::Failed(trace) = bench.run(("reject", "4"), ("reject", "3")).await else { panic!() };
    assert!(trace.starts_with("topic t partition 0 offset 2: unwanted"), "{trace}");
    assert_eq!(bench.committed(), (vec![1, 2], Some(2)));
}

#[tokio::test]
async fn a_panic_fails_the_connector_and_loses_nothing() {
    let bench = Bench::new().await;
    let State::Failed(trace) = bench.run(("panic", "5"), ("drop", "0")).await else { panic!() };
    assert!(trace.contains("panic") && trace.contains("unlucky"), "{trace}");

    assert_eq!(bench.run(("drop", "0"), ("drop", "0")).await, State::Running);
    assert_eq!(bench.committed(), (LOG.to_vec(), Some(6)));
}

#[tokio::test]
async fn any_sink_can_repartition_by_key_and_a_bad_record_strands_no_parcel() {
    let bench = Bench { tasks: 16, ..Bench::new().await };
    assert!(matches!(bench.run(("reject", "6"), ("drop", "0")).await, State::Failed(_)));

    let (values, next) = bench.committed();
    let place = |value| values.iter().position(|marked| marked % 10 == value).unwrap();
    let writer = |value| values[place(value)] / 10;
    assert_eq!((values.len(), next), (5, Some(5)));
    assert_eq!([writer(1), writer(2)], [writer(4), writer(5)]);
    assert!(place(1) < place(4) && place(2) < place(5));
    assert!(BTreeSet::from([1, 2, 3].map(writer)).len() > 1);
}

#[tokio::test]
async fn a_claim_that_must_be_read_again_is_no_failure() {
    let bench = Bench::new().await;
    *bench.toy.refusal.lock() = Some(Error::reread("a commit is in doubt"));
    assert_eq!(bench.run(("drop", "0"), ("drop", "0")).await, State::Running);
    assert_eq!(bench.committed(), (LOG.to_vec(), Some(6)));
}
