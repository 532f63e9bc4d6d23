//! Plays the host: one task that drives the Iceberg sink through the plugin API.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};

use frazil_api::{
    Batch, Claim, Config, Context, DiskBudget, Error, Exchange, Maintenance, MemoryBudget,
    MemoryState, Offsets, Parcel, Settings, Sink, SinkPlugin, SinkSession, SinkWriter, Survey,
    SurveyedTopic, Surveyor, async_trait,
};
use frazil_iceberg::IcebergPlugin;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::Result;
use crate::events::{SOURCE_PARTITIONS, TOPIC};

/// What a worker's default cap of 1 GiB leaves for buffers.
const MEMORY_BUDGET: usize = ((1 << 30) - (32 << 20)) / 3 * 2;

pub(crate) struct Connector {
    writer: Box<dyn SinkWriter>,
    parcels: mpsc::Receiver<Parcel>,
    session: Box<dyn SinkSession>,
    sink: Box<dyn Sink>,
    starts: Offsets,
    /// Last, so that it outlives the sink.
    runtime: Runtime,
}

impl Connector {
    /// Claims the partitions in `starts`, with the embedded catalog in `folder`.
    pub(crate) fn start(folder: &Path, config: Config, starts: Offsets) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_stack_size(8 << 20)
            .enable_all()
            .build()?;
        let spill = folder.join("spill");
        fs::create_dir(&spill)?;
        let state = Arc::new(MemoryState::default());
        let memory = MemoryBudget::new(MEMORY_BUDGET);
        let context = Context::new("bench", folder, state, memory, runtime.handle().clone())
            .with_disk(DiskBudget::new(&spill, None));

        let settings = Settings::new(config);
        let sink = runtime
            .block_on(async { IcebergPlugin::default().configure(&settings, &context) })
            .map_err(|_| format!("the sink refused its config: {:?}", settings.errors()))?;

        let mut claim = Claim::default();
        for partition in starts.keys() {
            claim.partitions.insert(partition.clone());
            claim.topic_ids.insert(partition.topic.clone(), "q1Sh2kTzRCy8Vd0mXb7LwA".to_owned());
        }
        claim.surveyor = Some(Arc::new(BusyTopic));
        let session = runtime.block_on(sink.claim(&claim))?;
        let (post, parcels) = mpsc::channel();
        let writer = session.writer(Exchange::new(0, 1, move |_, parcel| _ = post.send(parcel)));
        Ok(Self { writer, parcels, session, sink, starts, runtime })
    }

    /// Makes a round's data files.
    pub(crate) fn write(&mut self, batch: Batch) -> Result<()> {
        let mut rejects: Vec<(usize, Error)> = Vec::new();
        self.writer.write(&[batch], &mut rejects)?;
        if let Some((_, reason)) = rejects.first() {
            return Err(format!("the sink rejected a record: {reason}").into());
        }
        self.writer.hand_over()?;
        for parcel in self.parcels.try_iter() {
            self.writer.receive(parcel)?;
        }
        Ok(self.writer.flush()?)
    }

    pub(crate) fn commit(&self, ends: &Offsets) -> Result<()> {
        Ok(self.runtime.block_on(self.session.commit(&self.starts..ends))?)
    }

    /// Runs upkeep to its end, and gives its report. The sink only notes failures; here they count.
    pub(crate) fn maintain(&self) -> Result<Value> {
        let runs = self.runtime.block_on(self.sink.maintain(&Maintenance::default()))?;
        let run = runs.into_iter().flatten().next().ok_or("upkeep found no table")?;
        let has_errors = run["errors"].as_array().is_some_and(|errors| !errors.is_empty());
        if has_errors || !run["skipped"].is_null() {
            return Err(format!("upkeep failed: {run}").into());
        }
        Ok(run)
    }

    /// The table's health, as the operator would be told it.
    pub(crate) fn health(&self) -> Value {
        let tables = self.runtime.block_on(self.sink.describe());
        tables.first().map(|table| table["health"].clone()).unwrap_or_default()
    }
}

/// A topic whose partitions always have more records.
struct BusyTopic;

#[async_trait]
impl Surveyor for BusyTopic {
    async fn survey(&self, _: &BTreeSet<Arc<str>>) -> frazil_api::Result<Survey> {
        let mut survey = Survey::new(std::time::SystemTime::now());
        let mut topic = SurveyedTopic::default();
        (topic.is_subscribed, topic.ends) =
            (true, vec![Some(i64::MAX); SOURCE_PARTITIONS as usize]);
        survey.topics.insert(TOPIC.into(), topic);
        Ok(survey)
    }
}
