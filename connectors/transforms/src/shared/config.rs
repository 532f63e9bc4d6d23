//! Reading settings as Connect does.

use std::fmt::Display;

use frazil_api::{Key, Kind, Refused, Settings};

/// The settings of a transform or predicate. Each task works with a clone of it.
pub(crate) trait Configure: Clone + Send + Sync + 'static {
    /// The keys that it takes. Any other is ignored.
    const KEYS: &'static [Key];

    /// Whether it looks at the records' keys, other than as the `$Key` form of an edit.
    const NEEDS_KEYS: bool = false;

    /// Reads its keys, and notes every mistake in them.
    fn configure(settings: &Settings) -> Result<Self, Refused>;
}

pub(crate) const NULL_DEFAULT: Key = Key::new(
    "replace.null.with.default",
    Kind::Boolean,
    "Has no effect: columns have no defaults, so nulls stay null.",
)
.or("true");

/// The value of a key that must have one, as `parse` reads it.
pub(crate) fn parsed<T, E: Display>(
    settings: &Settings,
    key: &Key,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Refused> {
    parse(settings.required(key)?).map_err(|error| settings.refuse(key.name, error))
}

/// The value of a key that must be there, but may be empty. Connect trims these too.
pub(crate) fn maybe_empty<'a>(settings: &'a Settings, key: &Key) -> Result<&'a str, Refused> {
    settings.verbatim(key).map_or_else(|| settings.required(key), |text| Ok(text.trim()))
}

/// The items of a list.
pub(crate) fn names(settings: &Settings, key: &Key) -> Vec<String> {
    settings.list(key).into_iter().map(str::to_owned).collect()
}

/// The items of a list that must have some.
pub(crate) fn some_names(settings: &Settings, key: &Key) -> Result<Vec<String>, Refused> {
    let names = names(settings, key);
    if names.is_empty() {
        return Err(settings.refuse(key.name, format!("must be set. {}", key.doc)));
    }
    Ok(names)
}
