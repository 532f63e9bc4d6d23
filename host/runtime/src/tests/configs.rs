//! What a worker makes of configs for plugins that have keys.

use std::sync::Arc;

use frazil_api::{
    Accumulator, AnyProcessor, Commit, CommitProcessor, CommitProcessorPlugin, Config, Context,
    Entries, Key, Kind, PerTable, Plugin, Plugins, Refused, Result, Rows, Settings, Sink,
    SinkPlugin,
};
use parking_lot::Mutex;

use super::Toy;
use crate::secrets::{MASK, scrub};
use crate::{Verdict, Worker, WorkerOptions};

const PIN: Key = Key::new("pin", Kind::Password, "");
const DOTTED: Key = Key::new("commit.interval.ms", Kind::Number, "");
const DASHED: Key = Key::new("lake.commit.interval-ms", Kind::Number, "");

/// A sink, or a commit processor that needs a pin.
#[derive(Clone)]
struct Keyed {
    names: &'static [&'static str],
    keys: &'static [Key],
    /// As a sink: how many commit processors it was last given.
    processors: Arc<Mutex<usize>>,
}

impl Keyed {
    fn new(names: &'static [&'static str], keys: &'static [Key]) -> Self {
        Self { names, keys, processors: Arc::default() }
    }
}

impl Plugin for Keyed {
    fn names(&self) -> &'static [&'static str] {
        self.names
    }

    fn keys(&self) -> &'static [Key] {
        self.keys
    }
}

impl SinkPlugin for Keyed {
    fn configure(&self, _: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused> {
        *self.processors.lock() = context.commit_processors().len();
        Ok(Box::new(Toy::default()))
    }
}

impl CommitProcessorPlugin for Keyed {
    fn configure(&self, settings: &Settings, _: &Context) -> Result<PerTable, Refused> {
        settings.required(&PIN)?;
        Ok(Arc::new(|| AnyProcessor::from(Silent)))
    }
}

/// It gathers nothing, and adds nothing to a commit.
struct Silent;

impl Accumulator for Silent {
    fn add(&mut self, _: &Rows<'_>) {}

    fn merge(&mut self, _: &Self) {}
}

impl CommitProcessor for Silent {
    type Accumulator = Self;

    fn accumulator(&self) -> Self {
        Self
    }

    fn process(&self, _: &Commit<'_>, _: &Self, _: &[&Self]) -> Result<Entries> {
        Ok(Entries::default())
    }
}

fn toys() -> Plugins {
    Plugins::new(Toy::default())
        .with_converter(Toy::default())
        .with_sink(Toy::default())
        .with_commit_processor(Keyed::new(&["seal"], &[PIN]))
        .with_commit_processor(Keyed::new(&["stamp"], &[PIN]))
}

fn config(entries: &[(&str, &str)]) -> Config {
    entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// Validates a config of the toy sink, unless it names another, on a worker with these defaults.
async fn validate(
    plugins: Plugins,
    defaults: &[(&str, &str)],
    own: &[(&str, &str)],
) -> Vec<Verdict> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = WorkerOptions::new(folder.path().into(), 1 << 30);
    options.defaults = config(defaults);
    let worker = Worker::start(plugins, options, vec![]).await.unwrap();
    let mut whole = config(&[("name", "c"), ("connector.class", "toy")]);
    whole.extend(config(own));
    worker.validate(&whole)
}

fn errors(verdicts: &[Verdict]) -> Vec<String> {
    let each = verdicts.iter().flat_map(|verdict| {
        verdict.errors.iter().map(move |error| format!("{}: {error}", verdict.definition.name))
    });
    each.collect()
}

#[tokio::test]
async fn a_commit_processor_reaches_the_sink_and_its_password_is_hidden() {
    let sink = Keyed::new(&["lake"], &[]);
    let key = "commit.processors.stamp.pin";
    let own = [("connector.class", "lake"), ("commit.processors", "stamp"), (key, "one-two-three")];

    let verdicts = validate(toys().with_sink(sink.clone()), &[], &own).await;

    assert_eq!(errors(&verdicts), [""; 0]);
    assert_eq!(*sink.processors.lock(), 1);
    let pin = verdicts.iter().find(|verdict| verdict.definition.name == key).unwrap();
    assert_eq!(pin.definition.group, "Commit processors: stamp");
    assert_eq!(pin.value.as_deref(), Some(MASK));
    assert_eq!(scrub("one-two-three"), MASK);
}

#[tokio::test]
async fn every_wrong_commit_processor_is_named() {
    let own = [("commit.processors", "teapot, seal, stamp")];

    let verdicts = validate(toys(), &[], &own).await;

    let wrong = verdicts.iter().filter(|verdict| !verdict.errors.is_empty());
    let wrong: Vec<&str> = wrong.map(|verdict| verdict.definition.name.as_str()).collect();
    assert_eq!(
        wrong,
        ["commit.processors", "commit.processors.seal.pin", "commit.processors.stamp.pin"]
    );
}

#[tokio::test]
async fn the_interval_of_another_sink_is_refused_unless_it_is_a_default() {
    let pond = Keyed::new(&["pond"], &[DOTTED]);
    let lake = Keyed::new(&["lake"], &[DASHED]);
    let plugins = toys().with_sink(pond).with_sink(lake);
    let both = [(DOTTED.name, "1"), (DASHED.name, "1")];
    let cases = [
        ("pond", DOTTED.name, None),
        ("pond", DASHED.name, Some("use commit.interval.ms")),
        ("lake", DOTTED.name, Some("use lake.commit.interval-ms")),
        ("lake", "consumer.override.auto.commit.interval.ms", None),
        ("toy", DOTTED.name, Some("remove it")),
    ];
    for (class, key, remedy) in cases {
        let own = [("connector.class", class), (key, "5")];
        let verdicts = validate(plugins.clone(), &both, &own).await;
        let expected = remedy.map(|remedy| format!("{key}: is the key of another sink; {remedy}"));
        assert_eq!(errors(&verdicts), Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn an_unknown_key_of_storms_gets_the_nearest_one() {
    let verdicts = validate(toys(), &[], &[("errors.storm.window-ms", "5000")]).await;
    let expected = "errors.storm.window-ms: unknown key; did you mean errors.storm.window.ms?";
    assert_eq!(errors(&verdicts), [expected]);
}
