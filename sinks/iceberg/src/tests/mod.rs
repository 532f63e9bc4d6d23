//! The commit protocol on a real SQLite catalog, with the interleavings that are hard to provoke
//! from outside.

mod model;
mod old_sinks;
mod processors;
mod properties;
mod protocol;
mod routes;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use frazil_api::{
    Batch, DiskBudget, Exchange, MemoryBudget, MemoryState, Partition, Record, RecordsBuilder,
    Route, TopicIds,
};
use frazil_iceberg_table::{self as table, NewTable, Table};
use futures::TryStreamExt;
use iceberg::io::FileIO;
use iceberg::spec::{SnapshotReference, SnapshotRetention};
use iceberg::table::StaticTable;
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::*;

/// What becomes of the next commit.
enum Fate {
    /// It lands, but the answer is lost.
    LoseReply,
    /// It fails for now, and lands just before the commit after it.
    Delay,
    /// It fails and never lands.
    Fail,
}

type Request = (TableIdent, Vec<TableRequirement>, Vec<TableUpdate>);

struct FlakyCatalog {
    inner: Arc<dyn Catalog>,
    fates: Mutex<Vec<Fate>>,
    delayed: Mutex<Option<Request>>,
}

#[async_trait]
impl Catalog for FlakyCatalog {
    async fn load(&self, name: &TableIdent) -> table::Result<Option<Table>> {
        self.inner.load(name).await
    }

    async fn create(&self, name: &TableIdent, table: &NewTable) -> table::Result<Table> {
        self.inner.create(name, table).await
    }

    async fn commit(
        &self,
        name: &TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> table::Result<Table> {
        let (delayed, fate) = (self.delayed.lock().take(), self.fates.lock().pop());
        if let Some((name, requirements, updates)) = delayed {
            self.inner.commit(&name, requirements, updates).await?;
        }
        match fate {
            None => return self.inner.commit(name, requirements, updates).await,
            Some(Fate::LoseReply) => _ = self.inner.commit(name, requirements, updates).await?,
            Some(Fate::Delay) => *self.delayed.lock() = Some((name.clone(), requirements, updates)),
            Some(Fate::Fail) => {}
        }
        Err(table::Error::unavailable("no answer"))
    }
}

struct Lake {
    runtime: Runtime,
    catalog: Arc<FlakyCatalog>,
    context: Context,
    _folder: tempfile::TempDir,
}

/// A session of one partition. A record's only field is its offset, plus 1000 times its partition.
struct Owner<'a> {
    lake: &'a Lake,
    partition: Partition,
    session: Box<dyn SinkSession>,
    read: Range<i64>,
}

impl Lake {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let state = Arc::new(MemoryState::default());
        let memory = MemoryBudget::new(1 << 30);
        let context = Context::new("c", folder.path(), state, memory, runtime.handle().clone())
            .with_disk(DiskBudget::new(folder.path(), Some(1 << 30)));
        let inner = config::catalog(&Settings::new([].into()), &context).unwrap();
        Self {
            catalog: FlakyCatalog { inner, fates: Mutex::default(), delayed: Mutex::default() }
                .into(),
            context,
            runtime,
            _folder: folder,
        }
    }

    /// With no tables, they are left to routes.
    fn sink(&self, tables: &str) -> IcebergSink {
        let config = match tables {
            "" => vec![
                ("iceberg.tables.dynamic-enabled", "true"),
                ("transforms", "router"),
                ("iceberg.tables.default-id-columns", "n"),
            ],
            _ => vec![("iceberg.tables", tables)],
        };
        self.sink_with(&config)
    }

    fn sink_with(&self, config: &[(&str, &str)]) -> IcebergSink {
        let settings = Settings::new(config.iter().map(|&(k, v)| (k.into(), v.into())).collect());
        let config = SinkConfig::read(&settings).unwrap();
        let catalog = self.catalog.clone();
        IcebergSink(Shared::new(config.into(), catalog, &self.context).into())
    }

    fn try_claim(&self, tables: &str, index: i32) -> Result<Owner<'_>> {
        let partition = Partition::new("t", index);
        let mut claim = Claim::default();
        (claim.partitions, claim.topic_ids) = ([partition.clone()].into(), ids());
        let session = self.runtime.block_on(self.sink(tables).claim(&claim))?;
        Ok(Owner { lake: self, partition, session, read: 0..0 })
    }

    fn claim(&self, tables: &str, index: i32) -> Owner<'_> {
        self.try_claim(tables, index).unwrap()
    }

    fn alter(&self, tables: &str, offset: i64) -> Result<()> {
        let mut claim = Claim::default();
        let mut change = frazil_api::OffsetChange::default();
        (claim.topic_ids, change.starts) = (ids(), [(Partition::new("t", 0), offset)].into());
        change.existing_rows = Some(frazil_api::ExistingRows::Keep);
        self.runtime.block_on(self.sink(tables).alter_offsets(&claim, &change))
    }

    fn table(&self, name: &str) -> Table {
        let name = TableIdent::from_strs(name.split('.')).unwrap();
        self.runtime.block_on(self.catalog.load(&name)).unwrap().unwrap()
    }

    /// The table's rows, as the `iceberg` crate's reader finds them.
    fn scan(&self, name: &str) -> Vec<RecordBatch> {
        let (name, branch) = name.split_once('@').unwrap_or((name, "main"));
        let Table { name, metadata, .. } = self.table(name);
        let head = metadata.snapshot_for_ref(branch).unwrap().snapshot_id();
        self.runtime.block_on(async {
            let table =
                StaticTable::from_metadata((*metadata).clone(), name, FileIO::new_with_fs());
            let scan = table.await.unwrap().scan().snapshot_id(head).build().unwrap();
            scan.to_arrow().await.unwrap().try_collect().await.unwrap()
        })
    }

    /// The values of the table's first column, in order.
    fn rows(&self, name: &str) -> Vec<i64> {
        let batches = self.scan(name);
        let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>());
        let mut rows: Vec<i64> = columns.flat_map(|column| column.values().to_vec()).collect();
        rows.sort_unstable();
        rows
    }

    /// Moves `main` back by so many snapshots, as another engine would.
    fn roll_back(&self, name: &str, snapshots: usize) {
        let table = self.table(name);
        let id = table.ancestry("main").nth(snapshots).unwrap().snapshot_id();
        let reference = SnapshotReference::new(id, SnapshotRetention::branch(None, None, None));
        let update = TableUpdate::SetSnapshotRef { ref_name: "main".into(), reference };
        self.runtime.block_on(self.catalog.commit(&table.name, vec![], vec![update])).unwrap();
    }
}

impl Owner<'_> {
    fn write(&mut self, offsets: Range<i64>) -> &mut Self {
        self.route(offsets, None)
    }

    fn route(&mut self, offsets: Range<i64>, route: Option<Route>) -> &mut Self {
        let mut records = RecordsBuilder::new("t".into(), 0);
        offsets
            .clone()
            .for_each(|offset| records.push(Record::new(self.partition.index, offset, None), []));
        let base = 1000 * i64::from(self.partition.index);
        let values: ArrayRef =
            Arc::new(Int64Array::from_iter_values(offsets.clone().map(|n| base + n)));
        let indexes = (0..values.len() as u32).collect();
        let values = [("n", values)];
        let values = RecordBatch::try_from_iter(values).unwrap();
        let batch = Batch::new(records.finish().origins().clone(), indexes, values).unwrap();

        let batch = route.into_iter().fold(batch, Batch::with_route);
        // Three writers, of which the first reads.
        let (post, parcels) = std::sync::mpsc::channel();
        let mut writers = [0, 1, 2].map(|own| {
            let post = post.clone();
            self.session
                .writer(Exchange::new(own, 3, move |to, parcel| post.send((to, parcel)).unwrap()))
        });
        writers[0].write(&[batch], &mut vec![]).unwrap();
        writers.iter_mut().for_each(|writer| writer.hand_over().unwrap());
        parcels.try_iter().for_each(|(to, parcel)| writers[to].receive(parcel).unwrap());
        writers.iter_mut().for_each(|writer| writer.flush().unwrap());
        self.read = if self.read.is_empty() { offsets.start } else { self.read.start }..offsets.end;
        self
    }

    fn commit(&self) -> Result<(), frazil_api::ErrorKind> {
        let [start, end] =
            [self.read.start, self.read.end].map(|at| [(self.partition.clone(), at)].into());
        self.lake.runtime.block_on(self.session.commit(&start..&end)).map_err(|error| error.kind())
    }

    fn progress(&self) -> frazil_api::Progress {
        self.session.progress(&self.partition)
    }
}

fn ids() -> TopicIds {
    [("t".into(), "A".into())].into()
}
