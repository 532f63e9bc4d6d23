//! Makes plugins of the types that implement [`Configure`].

use std::sync::Arc;

use frazil_api::{
    Context, Key, PerTask, Plugin, Predicate, PredicatePlugin, Refused, Settings, Transform,
    TransformPlugin,
};

use super::edit::Editor;
use super::{Configure, Edit, NULL_DEFAULT, Side};

type Names = &'static [&'static str];
type Build<S> = Box<dyn Fn(&Settings) -> Result<PerTask<S>, Refused> + Send + Sync>;

/// A transform that works on whole batches.
pub(crate) fn transform<T: Configure + Transform>(names: Names) -> Arc<dyn TransformPlugin> {
    let stage = |transform: T| -> Box<dyn Transform> { Box::new(transform) };
    Arc::new(Builtin::new(names, stage))
}

/// The `$Key` form of an edit.
pub(crate) fn on_key<E: Edit>(names: Names) -> Arc<dyn TransformPlugin> {
    edit::<E>(names, Side::Key, Side::Key)
}

/// The `$Value` form of an edit.
pub(crate) fn on_value<E: Edit>(names: Names) -> Arc<dyn TransformPlugin> {
    edit::<E>(names, Side::Value, Side::Value)
}

/// An edit that reads one side of each record and writes one.
pub(crate) fn edit<E: Edit>(names: Names, reads: Side, writes: Side) -> Arc<dyn TransformPlugin> {
    let stage = move |edit: E| -> Box<dyn Transform> { Box::new(Editor { edit, reads, writes }) };
    let mut plugin = Builtin::new(names, stage);
    plugin.needs_keys |= reads == Side::Key;
    Arc::new(plugin)
}

pub(crate) fn predicate<P: Configure + Predicate>(names: Names) -> Arc<dyn PredicatePlugin> {
    let stage = |predicate: P| -> Box<dyn Predicate> { Box::new(predicate) };
    Arc::new(Builtin::new(names, stage))
}

/// A plugin whose stages are of the kind `S`.
struct Builtin<S: ?Sized> {
    names: Names,
    keys: &'static [Key],
    needs_keys: bool,
    build: Build<S>,
}

impl<S: ?Sized + 'static> Builtin<S> {
    fn new<T: Configure>(
        names: Names,
        stage: impl Fn(T) -> Box<S> + Copy + Send + Sync + 'static,
    ) -> Self {
        let build = move |settings: &Settings| -> Result<PerTask<S>, Refused> {
            let configured = T::configure(settings)?;
            Ok(Box::new(move || stage(configured.clone())))
        };
        Self { names, keys: T::KEYS, needs_keys: T::NEEDS_KEYS, build: Box::new(build) }
    }

    fn stages(&self, settings: &Settings) -> Result<PerTask<S>, Refused> {
        let has_null_default = self.keys.iter().any(|key| key.name == NULL_DEFAULT.name);
        let null_default = has_null_default.then(|| settings.boolean(&NULL_DEFAULT));
        let stages = (self.build)(settings);
        null_default.transpose()?;
        stages
    }
}

impl<S: ?Sized> Plugin for Builtin<S> {
    fn names(&self) -> Names {
        self.names
    }

    fn keys(&self) -> &'static [Key] {
        self.keys
    }
}

impl TransformPlugin for Builtin<dyn Transform> {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Transform>, Refused> {
        self.stages(settings)
    }

    fn needs_keys(&self) -> bool {
        self.needs_keys
    }
}

impl PredicatePlugin for Builtin<dyn Predicate> {
    fn configure(
        &self,
        settings: &Settings,
        _: &Context,
    ) -> Result<PerTask<dyn Predicate>, Refused> {
        self.stages(settings)
    }
}
