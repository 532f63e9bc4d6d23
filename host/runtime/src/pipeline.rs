//! From a connector's config to its configured plugins.

use std::sync::Arc;

use frazil_api::internal::{REPARTITION_TOPIC, Source};
use frazil_api::{
    Config, ConfigError, Context, Converter, Key, Kind, MemoryBudget, Part, PerTable, PerTask,
    Plugin, Plugins, Refused, Settings, Sink,
};

use crate::rejects::{self, Policy};
use crate::transforms::{Recipe, SharedPredicate};
use crate::{catalog, interval};

/// The most that `tasks.max` can be.
pub(crate) const MAX_TASKS: usize = 1024;

const NAME: Key = Key::new(
    "name",
    Kind::String,
    "The connector's name, within 200 bytes. Offsets are stored under it, so a new name starts anew.",
).required();
pub(crate) const CLASS: Key =
    Key::new("connector.class", Kind::String, "The sink, such as `iceberg`.").required();
const TASKS: Key = Key::new(
    "tasks.max",
    Kind::Number,
    "The threads, up to 1024, among which a worker shares its partitions. In distributed mode it \
     bounds those of all workers together.",
)
.or("1");
const VALUE_CONVERTER: Key = Key::new(
    "value.converter",
    Kind::String,
    "The converter of values, `avro` unless set. Its settings start with `value.converter.`.",
);
const KEY_CONVERTER: Key = Key::new(
    "key.converter",
    Kind::String,
    "The converter of keys, which is that of values unless set. It is used only if the sink or a \
     transform needs keys. Its settings start with `key.converter.`.",
);
const TRANSFORMS: Key =
    Key::new("transforms", Kind::List, "The aliases of the transforms to apply, in order.");
const TRANSFORM_TYPE: Key = Key::new(
    "transforms.<alias>.type",
    Kind::String,
    "The transform of that alias. Its settings start with `transforms.<alias>.`.",
);
const TRANSFORM_PREDICATE: Key = Key::new(
    "transforms.<alias>.predicate",
    Kind::String,
    "The alias of a predicate. The transform then applies only to the records for which it holds.",
);
const TRANSFORM_NEGATE: Key = Key::new(
    "transforms.<alias>.negate",
    Kind::Boolean,
    "Applies it to the other records instead.",
)
.or("false");
const PREDICATES: Key = Key::new("predicates", Kind::List, "The aliases of the predicates.");
const PREDICATE_TYPE: Key = Key::new(
    "predicates.<alias>.type",
    Kind::String,
    "The predicate of that alias. Its settings start with `predicates.<alias>.`.",
);
const COMMIT_PROCESSORS: Key = Key::new(
    "commit.processors",
    Kind::List,
    "The names of plugins that add entries to each commit. The settings of each start with \
     `commit.processors.<name>.`.",
);
/// The settings that every connector has.
pub const KEYS: &[Key] = &[
    NAME,
    CLASS,
    TASKS,
    VALUE_CONVERTER,
    KEY_CONVERTER,
    TRANSFORMS,
    TRANSFORM_TYPE,
    TRANSFORM_PREDICATE,
    TRANSFORM_NEGATE,
    PREDICATES,
    PREDICATE_TYPE,
    COMMIT_PROCESSORS,
    rejects::TOLERANCE,
    rejects::LOG,
    rejects::STORM_WINDOW,
    rejects::STORM_PAUSE,
];

/// Read by the sinks that can keep dead letters.
const DEAD_LETTER_TABLE: Key = Key::new("errors.deadletterqueue.table.name", Kind::String, "");

const TYPE: Key = Key::new("type", Kind::String, "It names the plugin.");

/// A stage, with the name of its plugin.
type Named<T> = (&'static str, PerTask<T>);

pub(crate) struct Pipeline {
    pub source: Box<dyn Source>,
    pub converter: Named<dyn Converter>,
    pub key_converter: Option<PerTask<dyn Converter>>,
    pub transforms: Vec<Recipe>,
    pub sink: Arc<dyn Sink>,
    pub sink_name: &'static str,
    pub policy: Policy,
    pub tasks: usize,
    pub memory: MemoryBudget,
}

impl Pipeline {
    /// Does no I/O, and names every wrong key. `own` is what the connector itself sets of `config`.
    pub(crate) fn configure(
        plugins: &Plugins,
        config: Config,
        own: &Config,
        context: &Context,
    ) -> Result<Self, Vec<ConfigError>> {
        let settings = Settings::new(config);
        interval::refuse_foreign(plugins, &settings, own);
        match (Self::build(plugins, &settings, context), settings.errors()) {
            (Ok(pipeline), errors) if errors.is_empty() => Ok(pipeline),
            (_, errors) => Err(errors),
        }
    }

    /// The tasks that run for so many partitions, on a worker that may have `allowed`.
    pub(crate) fn tasks_for(&self, partitions: usize, allowed: usize) -> usize {
        let wanted = if partitions == 0 { 0 } else { partitions.max(self.sink.min_writers()) };
        wanted.min(self.tasks).min(allowed)
    }

    /// Whether rejected records are kept nowhere.
    pub(crate) fn drops_records(&self) -> bool {
        self.policy.is_tolerant
            && !self.sink.keeps_dead_letters()
            && self.source.dead_letter_topic().is_none()
    }

    fn build(plugins: &Plugins, settings: &Settings, context: &Context) -> Result<Self, Refused> {
        let general = check_general(settings, context.connector());
        let tasks = settings.number(&TASKS, 1..=MAX_TASKS as u64);
        let source = plugins.source.configure(settings, context);
        let value_converter = converter(plugins, settings, Part::Value, context);
        let transforms = transforms(plugins, settings, context);
        let processors = commit_processors(plugins, settings, context);
        let of_sink =
            context.clone().with_commit_processors(processors.clone().unwrap_or_default());
        let sink = find(&plugins.sinks, settings, &CLASS)
            .and_then(|(name, sink)| Ok((name, sink.configure(settings, &of_sink)?)));
        let policy = Policy::read(settings);
        let (sink_name, sink) = sink?;
        if settings.text(&DEAD_LETTER_TABLE).is_some() && !sink.keeps_dead_letters() {
            let remedy = "this sink has no tables; use errors.deadletterqueue.topic.name";
            return Err(settings.refuse(DEAD_LETTER_TABLE.name, remedy));
        }
        if !processors?.is_empty() && !sink.runs_commit_processors() {
            return Err(settings.refuse(COMMIT_PROCESSORS.name, "this sink runs none; remove it"));
        }
        if settings.text(&REPARTITION_TOPIC).is_some() {
            check_repartitioning(
                settings,
                &*sink,
                source.as_ref().map_err(|refused| *refused)?.as_ref(),
            )?;
        }
        let needs_keys =
            sink.needs_keys() || transforms.iter().flatten().any(|recipe| recipe.needs_keys);
        let key_converter = needs_keys.then(|| converter(plugins, settings, Part::Key, context));
        if !needs_keys && settings.text(&KEY_CONVERTER).is_some() {
            find(&plugins.converters, settings, &KEY_CONVERTER)?;
        }
        general?;
        Ok(Self {
            source: source?,
            converter: value_converter?,
            key_converter: key_converter.transpose()?.map(|(_, make)| make),
            transforms: transforms?,
            sink: sink.into(),
            sink_name,
            policy: policy?,
            tasks: tasks? as usize,
            memory: context.memory().clone(),
        })
    }
}

/// A table takes its letters only with the round, which may come after the records have been passed.
fn check_repartitioning(
    settings: &Settings,
    sink: &dyn Sink,
    source: &dyn Source,
) -> Result<(), Refused> {
    if !sink.repartitions() {
        return Err(
            settings.refuse(REPARTITION_TOPIC.name, "this sink has no use for it; remove it")
        );
    }
    if sink.keeps_dead_letters() && source.dead_letter_topic().is_none() {
        let remedy = "with repartition.topic, a crash could leave a record out of this table; set \
                      errors.deadletterqueue.topic.name too";
        return Err(settings.refuse(DEAD_LETTER_TABLE.name, remedy));
    }
    Ok(())
}

fn check_general(settings: &Settings, name: &str) -> Result<(), Refused> {
    let mut result = Ok(());
    if name.is_empty() || name.len() > 200 || name.trim() != name || name.contains(char::is_control)
    {
        let rule = "must have 1 to 200 bytes, no control characters, and no space at either end";
        result = Err(settings.refuse(NAME.name, rule));
    }
    for (key, _) in settings.entries().filter(|(_, value)| value.contains('\0')) {
        result = Err(settings.refuse(key, "holds a NUL character; remove it"));
    }
    result
}

fn converter(
    plugins: &Plugins,
    settings: &Settings,
    part: Part,
    context: &Context,
) -> Result<Named<dyn Converter>, Refused> {
    let is_own = part == Part::Key && settings.text(&KEY_CONVERTER).is_some();
    let key = if is_own { KEY_CONVERTER } else { VALUE_CONVERTER };
    let default = plugins.converters.first().and_then(|plugin| plugin.names().first());
    let (name, plugin) = find(&plugins.converters, settings, &default.map_or(key, |n| key.or(n)))?;
    let mut own =
        settings.under(if part == Part::Key { "key.converter." } else { "value.converter." });
    if plugin.shares_settings() || !is_own {
        own = own.or(&settings.under("value.converter."));
    }
    Ok((name, plugin.configure(&own, part, context)?))
}

fn transforms(
    plugins: &Plugins,
    settings: &Settings,
    context: &Context,
) -> Result<Vec<Recipe>, Refused> {
    let transforms = aliases(settings, &TRANSFORMS);
    let predicates = aliases(settings, &PREDICATES);
    let predicates: Vec<_> = predicates?
        .into_iter()
        .map(|alias| {
            let own = settings.under(&format!("predicates.{alias}."));
            let made = find(&plugins.predicates, &own, &TYPE)
                .and_then(|(_, p)| p.configure(&own, context));
            (alias, made.map(Arc::new))
        })
        .collect();
    let recipes = transforms?.into_iter().map(|alias| {
        let own = settings.under(&format!("transforms.{alias}."));
        let condition = condition(&own, &predicates);
        let (name, plugin) = find(&plugins.transforms, &own, &TYPE)?;
        let transform = plugin.configure(&own, context)?;
        let needs_keys = plugin.needs_keys();
        Ok(Recipe { plugin: name, transform, condition: condition?, needs_keys })
    });
    recipes.collect::<Vec<_>>().into_iter().collect()
}

fn aliases<'a>(settings: &'a Settings, key: &Key) -> Result<Vec<&'a str>, Refused> {
    let all = settings.list(key);
    match (1..all.len()).find(|&at| all[..at].contains(&all[at])) {
        Some(at) => Err(settings.refuse(key.name, format!("has `{}` twice", all[at]))),
        None => Ok(all),
    }
}

fn condition(
    settings: &Settings,
    predicates: &[(&str, Result<SharedPredicate, Refused>)],
) -> Result<Option<(SharedPredicate, bool)>, Refused> {
    let negate = Key::new("negate", Kind::Boolean, "").or("false");
    let is_negated = settings.boolean(&negate)?;
    let Some(wanted) = settings.text(&Key::new("predicate", Kind::String, "")) else {
        return if is_negated {
            Err(settings.refuse(negate.name, "needs a predicate"))
        } else {
            Ok(None)
        };
    };
    match predicates.iter().find(|(alias, _)| *alias == wanted) {
        Some((_, predicate)) => Ok(Some((predicate.clone()?, !is_negated))),
        None => {
            Err(settings
                .refuse("predicate", format!("`{wanted}` is not in predicates; add it there")))
        }
    }
}

fn commit_processors(
    plugins: &Plugins,
    settings: &Settings,
    context: &Context,
) -> Result<Vec<PerTable>, Refused> {
    let each = settings.list(&COMMIT_PROCESSORS).into_iter().map(|name| {
        let (_, plugin) = named(&plugins.commit_processors, settings, &COMMIT_PROCESSORS, name)?;
        plugin.configure(&settings.under(&format!("commit.processors.{name}.")), context)
    });
    each.collect::<Vec<_>>().into_iter().collect()
}

fn find<'a, P: Plugin + ?Sized>(
    plugins: &'a [Arc<P>],
    settings: &Settings,
    key: &Key,
) -> Result<(&'static str, &'a P), Refused> {
    named(plugins, settings, key, settings.required(key)?)
}

fn named<'a, P: Plugin + ?Sized>(
    plugins: &'a [Arc<P>],
    settings: &Settings,
    key: &Key,
    wanted: &str,
) -> Result<(&'static str, &'a P), Refused> {
    catalog::find(plugins, wanted).ok_or_else(|| {
        let known: Vec<&str> = plugins.iter().filter_map(|p| p.names().first()).copied().collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        settings
            .refuse(key.name, format!("no plugin is called `{wanted}`; this worker has: {known}"))
    })
}
