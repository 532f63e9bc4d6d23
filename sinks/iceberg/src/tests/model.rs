//! Random changes, commit points, lost replies, restarts and lost indexes, against a map.

use std::collections::BTreeMap;
use std::sync::mpsc;

use arrow_array::StringArray;
use frazil_api::{ErrorKind, Parcel, SinkWriter};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::config::DEBEZIUM_PLACEHOLDER;

const SEEDS: u64 = 8;
const STEPS: usize = 30;
const KEYS: i64 = 12;

#[derive(Clone, Debug)]
struct Event {
    op: &'static str,
    id: i64,
    version: i64,
    depot: i64,
    body: String,
}

/// By key, its version, and its depot and body unless it is deleted.
#[derive(Default)]
struct Model {
    keys: BTreeMap<i64, (i64, Option<(i64, String)>)>,
    truncated: i64,
}

impl Model {
    fn apply(&mut self, event: &Event, has_versions: bool) {
        let version = if has_versions { event.version } else { 0 };
        if event.op == "t" {
            self.keys.retain(|_, (own, _)| *own > version);
            self.truncated = self.truncated.max(version);
            return;
        }
        let (known, row) = self.keys.get(&event.id).cloned().unwrap_or_default();
        let body = match &row {
            _ if version < known.max(self.truncated) => return,
            _ if event.op == "d" => None,
            Some((_, body)) if event.body == DEBEZIUM_PLACEHOLDER => Some(body.clone()),
            None if event.body == DEBEZIUM_PLACEHOLDER => return,
            _ => Some(event.body.clone()),
        };
        self.keys.insert(event.id, (version, body.map(|body| (event.depot, body))));
    }

    fn rows(&self) -> Vec<(i64, i64, String)> {
        let rows =
            self.keys.iter().filter_map(|(&id, (_, row))| row.clone().map(|(d, b)| (id, d, b)));
        rows.collect()
    }
}

/// The owner of one partition, with two writers.
struct Worker<'a> {
    lake: &'a Lake,
    sink: IcebergSink,
    partition: Partition,
    log: Vec<Event>,
    stint: Option<Stint>,
    /// The events before this offset are in the model.
    applied: usize,
}

struct Stint {
    session: Box<dyn SinkSession>,
    writers: [Box<dyn SinkWriter>; 2],
    parcels: mpsc::Receiver<(usize, Parcel)>,
    read: Range<usize>,
}

impl Worker<'_> {
    fn stint(&mut self) -> &mut Stint {
        self.stint.get_or_insert_with(|| {
            let mut claim = Claim::default();
            (claim.partitions, claim.topic_ids) = ([self.partition.clone()].into(), ids());
            let session = self.lake.runtime.block_on(self.sink.claim(&claim)).unwrap();
            let (post, parcels) = mpsc::channel();
            let writers = [0, 1].map(|own| {
                let post = post.clone();
                session.writer(Exchange::new(own, 2, move |to, parcel| {
                    post.send((to, parcel)).unwrap()
                }))
            });
            let start = session.progress(&self.partition).lowest.unwrap_or(0) as usize;
            Stint { session, writers, parcels, read: start..start }
        })
    }

    /// Reads its log to the end, as the host would.
    fn read(&mut self, on_commit: &mut dyn FnMut(&Event)) {
        let mut end = self.log.len();
        while self.stint().read.end < self.log.len() {
            let start = self.stint().read.end;
            let batch = self.batch(start..end);
            let written = self.stint().writers[0].write(&[batch], &mut vec![]);
            match written.map_err(|error| error.postponed_index().expect("no other error")) {
                Ok(()) => self.stint().read.end = std::mem::replace(&mut end, self.log.len()),
                Err(0) => {
                    self.commit(on_commit);
                    end = self.log.len();
                }
                Err(index) => end = start + index,
            }
        }
    }

    fn commit(&mut self, on_commit: &mut dyn FnMut(&Event)) {
        let (lake, partition) = (self.lake, self.partition.clone());
        let Stint { session, writers, parcels, read } = self.stint();
        writers.iter_mut().for_each(|writer| writer.hand_over().unwrap());
        parcels.try_iter().for_each(|(to, parcel)| writers[to].receive(parcel).unwrap());
        writers.iter_mut().for_each(|writer| writer.flush().unwrap());
        let [start, end] = [read.start, read.end].map(|at| [(partition.clone(), at as i64)].into());
        let reached = read.end;
        loop {
            match lake.runtime.block_on(session.commit(&start..&end)).map_err(|e| (e.kind(), e)) {
                Ok(()) => break,
                Err((ErrorKind::Retry, error)) if error.to_string().contains("no answer") => {}
                Err((ErrorKind::Reread, error)) if error.to_string().contains("unchanged") => {
                    self.stint = None;
                    return;
                }
                Err((_, error)) => panic!("{error}"),
            }
        }
        self.log[self.applied.min(reached)..reached].iter().for_each(on_commit);
        self.applied = self.applied.max(reached);
    }

    fn batch(&self, offsets: Range<usize>) -> Batch {
        let mut records = RecordsBuilder::new("t".into(), 0);
        for offset in offsets.clone() {
            records.push(Record::new(self.partition.index, offset as i64, None), []);
        }
        let events = || self.log[offsets.clone()].iter();
        let numbers = |of: fn(&Event) -> i64| {
            Arc::new(Int64Array::from_iter_values(events().map(of))) as ArrayRef
        };
        let texts = |of: fn(&Event) -> &str| {
            Arc::new(StringArray::from_iter_values(events().map(of))) as ArrayRef
        };
        let values = RecordBatch::try_from_iter([
            ("id", numbers(|event| event.id)),
            ("depot", numbers(|event| event.depot)),
            ("body", texts(|event| &event.body)),
            ("version", numbers(|event| event.version)),
            ("op", texts(|event| event.op)),
        ]);
        let indexes = (0..offsets.len() as u32).collect();
        Batch::new(records.finish().origins().clone(), indexes, values.unwrap()).unwrap()
    }
}

fn rows(lake: &Lake) -> Vec<(i64, i64, String)> {
    let mut rows = Vec::new();
    for batch in lake.scan("a.b") {
        let [ids, depots] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>());
        let bodies = batch.column(2).as_string::<i32>();
        rows.extend(
            (0..ids.len()).map(|at| (ids.value(at), depots.value(at), bodies.value(at).into())),
        );
    }
    rows.sort();
    rows
}

fn event(random: &mut StdRng, time: i64) -> Event {
    let op = match random.random_range(0..100) {
        0 => "t",
        1..25 => "d",
        _ => "u",
    };
    let is_partial = op == "u" && random.random_bool(0.25);
    Event {
        op,
        id: random.random_range(0..KEYS),
        version: 10 + time + random.random_range(-6..6),
        depot: random.random_range(0..3),
        body: if is_partial {
            DEBEZIUM_PLACEHOLDER.into()
        } else {
            random.random::<u32>().to_string()
        },
    }
}

fn play(seed: u64) {
    let lake = Lake::new();
    let mut random = StdRng::seed_from_u64(seed);
    let mut model = Model::default();
    let has_versions = seed % 2 == 1;
    let config = [
        ("iceberg.tables", "a.b"),
        ("iceberg.tables.cdc-field", "op"),
        ("iceberg.tables.on-truncate", "apply"),
        ("iceberg.tables.default-id-columns", "id"),
        ("iceberg.tables.default-partition-by", "depot"),
        ("iceberg.tables.default-sort-by", if seed.is_multiple_of(3) { "body" } else { "" }),
        ("iceberg.tables.default-version-column", if has_versions { "version" } else { "" }),
        ("iceberg.tables.auto-create-props.format-version", if seed % 4 < 2 { "2" } else { "3" }),
    ];
    let mut workers = [0, 1].map(|index| Worker {
        lake: &lake,
        sink: lake.sink_with(&config),
        partition: Partition::new("t", index),
        log: Vec::new(),
        stint: None,
        applied: 0,
    });
    for step in 0..STEPS {
        let worker = &mut workers[random.random_range(0..2)];
        let apply = &mut |event: &Event| model.apply(event, has_versions);
        // One worker at a time has uncommitted records, so that the model knows their order.
        for _ in 0..random.random_range(1..4) {
            let count = random.random_range(1..8);
            worker.log.extend((0..count).map(|_| event(&mut random, step as i64)));
            worker.read(apply);
        }
        match random.random_range(0..10) {
            0 => worker.stint = None,
            1 => (worker.stint, worker.sink) = (None, lake.sink_with(&config)),
            2 | 3 => _ = std::fs::remove_dir_all(lake.context.disk().cache_folder()),
            4 => lake.catalog.fates.lock().push(Fate::LoseReply),
            5 => lake.catalog.fates.lock().push(Fate::Fail),
            6 => lake.catalog.fates.lock().push(Fate::Delay),
            _ => {}
        }
        while worker.applied < worker.log.len() {
            worker.read(apply);
            worker.commit(apply);
        }
        if lake.table("a.b").head("main").is_some() {
            assert_eq!(rows(&lake), model.rows(), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_table_holds_what_a_map_would() {
    (0..SEEDS).for_each(play);
}
