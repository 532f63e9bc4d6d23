//! Typed access to a config.

use std::cell::RefCell;
use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::{Config, Key};

/// What is wrong with one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigError {
    /// The key's full name.
    pub key: String,
    /// The cause and the remedy.
    pub message: String,
}

impl ConfigError {
    /// Says what is wrong with a key.
    pub fn new(key: &str, message: impl fmt::Display) -> Self {
        Self { key: key.to_owned(), message: message.to_string() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.message)
    }
}

/// Proof that a mistake has been noted in the [`Settings`].
#[derive(Clone, Copy, Debug)]
pub struct Refused(());

/// A view of a config that notes each mistake as it is found.
///
/// Read every key first and apply `?` afterwards, so that the user learns of all mistakes at once.
/// Values are trimmed, and an empty value counts as unset.
#[derive(Debug)]
pub struct Settings {
    config: Rc<Config>,
    prefix: String,
    errors: Rc<RefCell<Vec<ConfigError>>>,
}

impl Settings {
    /// Views a whole config.
    pub fn new(config: Config) -> Self {
        Self { config: Rc::new(config), prefix: String::new(), errors: Rc::default() }
    }

    /// Views the keys that start with `prefix`, without it. Mistakes still go to the same list.
    pub fn under(&self, prefix: &str) -> Self {
        let prefix = format!("{}{prefix}", self.prefix);
        Self { config: self.config.clone(), prefix, errors: self.errors.clone() }
    }

    /// This view, in which each key that is unset takes the value that it has in `other`.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        let mut config = Config::clone(&self.config);
        for (name, value) in other.entries() {
            let own = config.entry(format!("{}{name}", self.prefix)).or_default();
            if own.trim().is_empty() {
                *own = value.to_owned();
            }
        }
        Self { config: config.into(), prefix: self.prefix.clone(), errors: self.errors.clone() }
    }

    /// The mistakes noted so far.
    pub fn errors(&self) -> Vec<ConfigError> {
        self.errors.borrow().clone()
    }

    /// Notes a mistake in the key `name`.
    pub fn refuse(&self, name: &str, message: impl fmt::Display) -> Refused {
        let key = format!("{}{name}", self.prefix);
        self.errors.borrow_mut().push(ConfigError { key, message: message.to_string() });
        Refused(())
    }

    /// Every name and value in view, empty values included.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.config.iter();
        entries.filter_map(|(name, value)| Some((name.strip_prefix(&self.prefix)?, value.trim())))
    }

    /// For a key with a placeholder, each text that stands for it, with the value.
    pub fn each<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.entries().filter_map(|(name, value)| Some((key.capture(name)?, value)))
    }

    /// The value of a key, or its default.
    pub fn text(&self, key: &Key) -> Option<&str> {
        let value = self.config.get(&format!("{}{}", self.prefix, key.name));
        value.map(|value| value.trim()).filter(|value| !value.is_empty()).or(key.default)
    }

    /// The value of a key exactly as it was given, even if it is empty.
    pub fn verbatim(&self, key: &Key) -> Option<&str> {
        self.config.get(&format!("{}{}", self.prefix, key.name)).map(String::as_str).or(key.default)
    }

    /// The value of a key that must have one.
    pub fn required(&self, key: &Key) -> Result<&str, Refused> {
        self.text(key).ok_or_else(|| self.refuse(key.name, format!("must be set. {}", key.doc)))
    }

    /// The items of a list.
    pub fn list(&self, key: &Key) -> Vec<&str> {
        let items = self.text(key).unwrap_or_default().split(',');
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    /// The value of a key, if it has one, as `parse` reads it.
    pub fn parse<T, E: fmt::Display>(
        &self,
        key: &Key,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Refused> {
        self.text(key).map(parse).transpose().map_err(|error| self.refuse(key.name, error))
    }

    /// The value that goes with the key's word, in any case.
    pub fn choice<T: Copy>(&self, key: &Key, choices: &[(&str, T)]) -> Result<T, Refused> {
        let text = self.required(key)?;
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            self.refuse(key.name, format!("`{text}` is not one of: {}", words.join(", ")))
        })
    }

    /// A boolean.
    pub fn boolean(&self, key: &Key) -> Result<bool, Refused> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// A whole number within `range`.
    pub fn number(&self, key: &Key, range: RangeInclusive<u64>) -> Result<u64, Refused> {
        let text = self.required(key)?;
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (low, high) = range.into_inner();
            self.refuse(key.name, format!("`{text}` is not a whole number from {low} to {high}"))
        })
    }

    /// Refuses each key that starts with `prefix` and is not in `known`, suggesting the nearest.
    pub fn refuse_unknown(&self, prefix: &str, known: &[Key]) -> Result<(), Refused> {
        let mut result = Ok(());
        for (name, _) in self.entries().filter(|(name, _)| name.starts_with(prefix)) {
            if known.iter().any(|key| key.capture(name).is_some()) {
                continue;
            }
            let spellings = known.iter().map(|key| key.spelled_like(name));
            let message = match spellings.min_by_key(|key| strsim::levenshtein(key, name)) {
                Some(nearest) => format!("unknown key; did you mean {}{nearest}?", self.prefix),
                None => "unknown key; remove it".to_owned(),
            };
            result = Err(self.refuse(name, message));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    const COUNT: Key = Key::new("count", Kind::Number, "").or("3");
    const FLAG: Key = Key::new("flag", Kind::Boolean, "");
    const SORT: Key = Key::new("table.<table>.sort-by", Kind::List, "");

    fn settings(entries: &[(&str, &str)]) -> Settings {
        Settings::new(entries.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect())
    }

    fn errors(settings: &Settings) -> Vec<String> {
        settings.errors().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn every_mistake_is_noted_under_its_full_name() {
        let all = settings(&[("a.count", "0"), ("a.flag", "yes")]);
        let view = all.under("a.");
        assert!(view.number(&COUNT, 1..=9).is_err() && view.boolean(&FLAG).is_err());
        let expected = [
            "a.count: `0` is not a whole number from 1 to 9",
            "a.flag: `yes` is not one of: true, false",
        ];
        assert_eq!(errors(&all), expected);
    }

    #[test]
    fn values_are_trimmed_and_empty_ones_take_the_default() {
        let settings = settings(&[("count", " "), ("flag", " TRUE ")]);
        assert_eq!(settings.number(&COUNT, 1..=9).unwrap(), 3);
        assert!(settings.boolean(&FLAG).unwrap());
    }

    #[test]
    fn an_unknown_key_gets_the_nearest_one_with_its_placeholder_filled() {
        let settings = settings(&[("table.a.b.sortby", "x"), ("table.a.b.sort-by", "x")]);
        assert!(settings.refuse_unknown("", &[COUNT, SORT]).is_err());
        let expected = "table.a.b.sortby: unknown key; did you mean table.a.b.sort-by?";
        assert_eq!(errors(&settings), [expected]);
    }
}
