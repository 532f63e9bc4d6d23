//! A catalog's properties, under the names that Iceberg's Java library gives them.

use std::collections::BTreeMap;
use std::time::Duration;

/// Names and values. An empty value counts as unset.
#[derive(Clone, Default, PartialEq, Eq, Hash, serde::Deserialize)]
pub struct Properties(pub BTreeMap<String, String>);

/// What is wrong with one property. It never quotes a secret.
#[derive(Clone, Debug)]
pub struct Misconfigured {
    /// The property's name.
    pub name: String,
    /// The cause and the remedy.
    pub why: String,
}

impl Misconfigured {
    pub fn new(name: &str, why: impl ToString) -> Self {
        Self { name: name.to_owned(), why: why.to_string() }
    }
}

impl From<Misconfigured> for crate::Error {
    fn from(Misconfigured { name, why }: Misconfigured) -> Self {
        Self::invalid(format!("the catalog property {name}: {why}"))
    }
}

pub type Checked<T> = Result<T, Misconfigured>;

impl Properties {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Checked<&str> {
        self.get(name).ok_or_else(|| Misconfigured::new(name, "must be set"))
    }

    /// Those whose names start so, without that start.
    pub fn under<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0
            .iter()
            .filter_map(move |(name, value)| Some((name.strip_prefix(start)?, value.as_str())))
    }

    pub fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Checked<Option<T>> {
        self.get(name).map(parse).transpose().map_err(|why| Misconfigured::new(name, why))
    }

    pub fn is_true(&self, name: &str) -> Checked<bool> {
        let parsed = self.parse(name, |text| {
            text.to_lowercase().parse().map_err(|_| "must be true or false".into())
        });
        Ok(parsed?.unwrap_or(false))
    }

    pub(crate) fn number(&self, name: &str, least: u64, most: u64) -> Checked<Option<u64>> {
        self.parse(name, |text| {
            let number = text.parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("must be a whole number from {least} to {most}"))
        })
    }

    pub fn time_out(&self, name: &str, default_ms: u64) -> Checked<Duration> {
        Ok(Duration::from_millis(self.number(name, 1, 3_600_000)?.unwrap_or(default_ms)))
    }

    /// A value that goes into an HTTP header.
    pub fn printable(&self, name: &str) -> Checked<Option<String>> {
        self.parse(name, |text| match text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            true => Ok(text.to_owned()),
            false => Err("must be printable ASCII on one line".into()),
        })
    }
}
