//! How plugins are named, configured and listed.

use std::sync::Arc;

use crate::internal::Source;
use crate::{
    Context, Converter, Key, Part, PerTable, PerTask, Predicate, Refused, Settings, Sink, Transform,
};

/// What every plugin says about itself.
///
/// Each kind of plugin also has a `configure` method. It checks settings and builds the stage
/// without any I/O, because the host also calls it just to validate a config.
pub trait Plugin: Send + Sync {
    /// The names that select it in a config, the preferred one first.
    fn names(&self) -> &'static [&'static str];

    /// The settings that it takes.
    fn keys(&self) -> &'static [Key];

    /// The same under one of its names, which may have other defaults.
    fn keys_under(&self, name: &str) -> &'static [Key] {
        let _ = name;
        self.keys()
    }

    /// Its version, if it is not that of the worker.
    fn version(&self) -> Option<&'static str> {
        None
    }
}

/// A kind of [`Source`].
pub trait SourcePlugin: Plugin {
    /// Builds the source from the connector's settings.
    fn configure(&self, settings: &Settings, context: &Context)
    -> Result<Box<dyn Source>, Refused>;
}

/// A kind of [`Converter`].
pub trait ConverterPlugin: Plugin {
    /// Builds a converter of `part` from the settings under its prefix.
    fn configure(
        &self,
        settings: &Settings,
        part: Part,
        context: &Context,
    ) -> Result<PerTask<dyn Converter>, Refused>;

    /// Whether its settings describe a service, and so hold wherever it is named: those of values
    /// for keys too, and the worker's for a connector that names the converter itself.
    fn shares_settings(&self) -> bool {
        false
    }
}

/// A kind of [`Transform`].
pub trait TransformPlugin: Plugin {
    /// Builds the transform from the settings under its prefix.
    fn configure(
        &self,
        settings: &Settings,
        context: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused>;

    /// Whether its transforms look at [keys](crate::Batch::keys).
    fn needs_keys(&self) -> bool {
        false
    }
}

/// A kind of [`Predicate`].
pub trait PredicatePlugin: Plugin {
    /// Builds the predicate from the settings under its prefix.
    fn configure(
        &self,
        settings: &Settings,
        context: &Context,
    ) -> Result<PerTask<dyn Predicate>, Refused>;
}

/// A kind of [`Sink`].
pub trait SinkPlugin: Plugin {
    /// Builds the sink from the connector's settings.
    fn configure(&self, settings: &Settings, context: &Context) -> Result<Box<dyn Sink>, Refused>;
}

/// A kind of [`CommitProcessor`](crate::CommitProcessor).
pub trait CommitProcessorPlugin: Plugin {
    /// Builds the processor from the settings under its prefix.
    fn configure(&self, settings: &Settings, context: &Context) -> Result<PerTable, Refused>;
}

/// The plugins of a worker.
#[derive(Clone)]
#[non_exhaustive]
pub struct Plugins {
    /// The source of every connector.
    #[doc(hidden)]
    pub source: Arc<dyn SourcePlugin>,
    /// The converters. The first is the default.
    #[doc(hidden)]
    pub converters: Vec<Arc<dyn ConverterPlugin>>,
    /// The transforms.
    #[doc(hidden)]
    pub transforms: Vec<Arc<dyn TransformPlugin>>,
    /// The predicates.
    #[doc(hidden)]
    pub predicates: Vec<Arc<dyn PredicatePlugin>>,
    /// The sinks.
    #[doc(hidden)]
    pub sinks: Vec<Arc<dyn SinkPlugin>>,
    /// The commit processors that a config can add to those of its sink.
    #[doc(hidden)]
    pub commit_processors: Vec<Arc<dyn CommitProcessorPlugin>>,
}

impl Plugins {
    /// Starts a list with its source.
    #[doc(hidden)]
    pub fn new(source: impl SourcePlugin + 'static) -> Self {
        Self {
            source: Arc::new(source),
            converters: vec![],
            transforms: vec![],
            predicates: vec![],
            sinks: vec![],
            commit_processors: vec![],
        }
    }

    /// Adds a converter.
    #[must_use]
    pub fn with_converter(mut self, plugin: impl ConverterPlugin + 'static) -> Self {
        self.converters.push(Arc::new(plugin));
        self
    }

    /// Adds a transform.
    #[must_use]
    pub fn with_transform(mut self, plugin: impl TransformPlugin + 'static) -> Self {
        self.transforms.push(Arc::new(plugin));
        self
    }

    /// Adds a predicate.
    #[must_use]
    pub fn with_predicate(mut self, plugin: impl PredicatePlugin + 'static) -> Self {
        self.predicates.push(Arc::new(plugin));
        self
    }

    /// Adds a commit processor.
    #[must_use]
    pub fn with_commit_processor(mut self, plugin: impl CommitProcessorPlugin + 'static) -> Self {
        self.commit_processors.push(Arc::new(plugin));
        self
    }

    /// Adds a sink.
    #[must_use]
    pub fn with_sink(mut self, plugin: impl SinkPlugin + 'static) -> Self {
        self.sinks.push(Arc::new(plugin));
        self
    }
}
