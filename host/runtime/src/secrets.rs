//! Keeps the secrets of configs out of all that the worker says.

use std::borrow::Cow;
use std::sync::LazyLock;

use frazil_api::{Config, ConfigError, Key, Kind, Plugins};
use parking_lot::RwLock;
use regex::Regex;

use crate::catalog::Role;

pub(crate) const MASK: &str = "********";
/// Hiding anything shorter would garble ordinary words.
const LEAST_HIDDEN_BYTES: usize = 6;
const MAX_HIDDEN: usize = 10_000;

/// The longest come first, since one may hold another.
static HIDDEN: RwLock<Vec<String>> = RwLock::new(Vec::new());

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)password|passphrase|secret|token|credential|jaas|user\.info|authorization|(api|private).?key|[.]key(\.pem)?$",
    )
});
static HARMLESS_NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)[.-](source|url|uri|location|id|enabled|ms|class)$"));
static PASSWORD_IN_URL: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)(://[^/:@\s]*:)([^/\s]+)(@)|([?&;](?:ssl)?password=)([^&]+)"));
static SECRET_OPTION: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)(?:password|secret)\s*=\s*(?:"((?:[^"\\]|\\.)+)"|'([^']+)'|([^\s;]+))"#)
});
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"^\$\{[^:}]+:[^}]+\}$"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// Replaces every secret that this process has been given.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let hidden = HIDDEN.read();
    let found = hidden.iter().filter(|secret| text.contains(*secret));
    found.fold(text.into(), |text, secret| text.replace(secret, MASK).into())
}

/// Has [`scrub`] replace a secret from now on, and the parts of it that could show alone.
pub fn hide(secret: &str) {
    let options = SECRET_OPTION
        .captures_iter(secret)
        .filter_map(|option| option.iter().skip(1).flatten().next());
    let after = |separator| {
        secret.split_once(separator).map(|(_, rest)| rest).filter(|rest| !rest.starts_with("//"))
    };
    let parts = options
        .map(|found| found.as_str())
        .chain([secret])
        .chain(after(":"))
        .chain(after("Bearer "));
    let mut hidden = HIDDEN.write();
    let had_room = hidden.len() < MAX_HIDDEN;
    for part in parts.filter(|part| part.len() >= LEAST_HIDDEN_BYTES) {
        // A JSON log has it escaped.
        let quoted = serde_json::Value::from(part).to_string();
        for form in [part, &quoted[1..quoted.len() - 1]] {
            if hidden.len() < MAX_HIDDEN && hidden.iter().all(|known| known != form) {
                hidden.push(form.to_owned());
            }
        }
    }
    hidden.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let has_filled_up = had_room && hidden.len() == MAX_HIDDEN;
    // The log is scrubbed under the same lock.
    drop(hidden);
    if has_filled_up {
        tracing::warn!(
            "{MAX_HIDDEN} secrets are hidden, which is the limit, so further ones may show in the \
             log and in errors; restart the worker"
        );
    }
}

/// Tells which settings are secret: those that a plugin declares so, and others by their names.
pub(crate) struct Secrets {
    keys: Vec<Key>,
    /// The secret keys of plugins whose settings stand under a prefix.
    endings: Vec<String>,
}

impl Secrets {
    pub(crate) fn of(plugins: &Plugins) -> Self {
        let of_sinks = plugins.sinks.iter().flat_map(|sink| sink.keys());
        let prefixed = crate::catalog::list(plugins).into_iter().filter(|p| p.role != Role::Sink);
        let of_processors = plugins.commit_processors.iter().flat_map(|processor| processor.keys());
        let passwords = prefixed
            .flat_map(|p| p.keys)
            .chain(of_processors)
            .filter(|key| key.kind == Kind::Password);
        Self {
            keys: of_sinks.chain(plugins.source.keys()).chain(crate::KEYS).copied().collect(),
            endings: passwords.map(|key| format!(".{}", key.name)).collect(),
        }
    }

    /// The config as replies show it.
    pub(crate) fn masked(&self, config: &Config) -> Config {
        config.iter().map(|(name, value)| (name.clone(), self.mask(name, value))).collect()
    }

    /// Puts the secrets of the `stored` config back in the place of their masks.
    pub(crate) fn unmask(
        &self,
        config: &mut Config,
        stored: Option<&Config>,
    ) -> Result<(), Vec<ConfigError>> {
        let mut errors = Vec::new();
        for (name, value) in config.iter_mut().filter(|(_, value)| value.contains(MASK)) {
            match stored
                .and_then(|stored| stored.get(name))
                .filter(|old| self.mask(name, old) == *value)
            {
                Some(old) => value.clone_from(old),
                None if self.mask(name, &value.replace(MASK, "x")) != *value => {}
                None => errors.push(ConfigError::new(
                    name,
                    format!("{MASK} stands for no stored secret here; give the real value"),
                )),
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    pub(crate) fn hide_all(&self, config: &Config) {
        for (name, value) in config {
            if self.is_secret(name) {
                hide(value.trim());
            }
            let in_urls =
                PASSWORD_IN_URL.captures_iter(value).filter_map(|url| url.get(2).or(url.get(5)));
            in_urls.for_each(|password| hide(password.as_str()));
        }
    }

    fn mask(&self, name: &str, value: &str) -> String {
        match value.trim() {
            plain if plain.is_empty() || PLACEHOLDER.is_match(plain) => value.to_owned(),
            _ if self.is_secret(name) => MASK.to_owned(),
            _ => {
                PASSWORD_IN_URL.replace_all(value, format!("${{1}}${{4}}{MASK}${{3}}")).into_owned()
            }
        }
    }

    fn is_secret(&self, name: &str) -> bool {
        let keys = self.keys.iter().filter(|key| key.capture(name).is_some());
        match keys.min_by_key(|key| key.kind != Kind::Password) {
            None if self.endings.iter().any(|ending| name.ends_with(ending)) => true,
            Some(key) if key.kind == Kind::Password => true,
            // A table's name says nothing about the value.
            Some(key) if !key.name.ends_with('>') => false,
            _ => SECRET_NAME.is_match(name) && !HARMLESS_NAME.is_match(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_read_back_and_put_again_keeps_its_secrets() {
        let secrets = Secrets {
            keys: vec![Key::new("table.<t>.sort-by", Kind::String, "")],
            endings: vec![],
        };
        let cases = [
            ("a.sasl.jaas.config", r#"X required password="opensesame";"#, MASK),
            ("a.ssl.keystore.key", "PEM", MASK),
            ("a.password", "${env:P}", "${env:P}"),
            ("a.url", "http://ann:p@ss@a,http://b", "http://ann:********@a,http://b"),
            (
                "a.uri",
                "jdbc:x://h:1/d?password=pw&user=u",
                "jdbc:x://h:1/d?password=********&user=u",
            ),
            ("a.token.endpoint.url", "http://h", "http://h"),
            ("table.tokens.sort-by", "id", "id"),
        ];
        let stored: Config = cases.map(|(name, value, _)| (name.into(), value.into())).into();
        let mut shown = secrets.masked(&stored);
        assert_eq!(shown, cases.map(|(name, _, shown)| (name.into(), shown.into())).into());
        assert_eq!(secrets.unmask(&mut shown.clone(), None).unwrap_err().len(), 4);
        secrets.unmask(&mut shown, Some(&stored)).unwrap();
        assert_eq!(shown, stored);

        secrets.hide_all(&stored);
        assert_eq!(scrub("no opensesame here"), "no ******** here");
    }
}
