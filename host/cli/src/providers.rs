//! Fills in `${file:path:key}`, `${directory:path:file}` and `${env:NAME}`, within allow-lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use frazil_api::Config;
use regex::Regex;

use crate::files::{properties, read_text};
use crate::worker_file::items;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^:}]+):([^}]*)\}").expect("it is valid"));

/// By alias.
pub(crate) struct Providers(BTreeMap<String, Provider>);

enum Provider {
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Env(Option<Regex>),
}

impl Providers {
    /// Takes Connect's `config.providers` keys out of the worker's. The flags add to their lists.
    pub(crate) fn new(
        worker: &mut Config,
        paths: &[PathBuf],
        names: Option<&str>,
    ) -> Result<Self, String> {
        let own: Config =
            worker.extract_if(.., |key, _| key.starts_with("config.providers")).collect();
        let usual = [
            ("file", "FileConfigProvider"),
            ("directory", "DirectoryConfigProvider"),
            ("env", "EnvVarConfigProvider"),
        ];
        let setting = |alias: &str, name: &str| {
            own.get(&format!("config.providers.{alias}.{name}")).map(String::as_str)
        };
        let declared = items(own.get("config.providers").map_or("", String::as_str))
            .map(|alias| (alias, setting(alias, "class").unwrap_or_default()));
        let each = usual.into_iter().chain(declared).map(|(alias, class)| {
            let folders = items(setting(alias, "param.allowed.paths").unwrap_or_default()).map(PathBuf::from).chain(paths.to_vec()).collect();
            let patterns = Vec::from_iter(setting(alias, "param.allowlist.pattern").into_iter().chain(names));
            let pattern = (!patterns.is_empty()).then(|| Regex::new(&format!("^(?:{})$", patterns.join("|"))));
            let provider = match class.rsplit('.').next() {
                Some("FileConfigProvider") => Provider::File(folders),
                Some("DirectoryConfigProvider") => Provider::Directory(folders),
                Some("EnvVarConfigProvider") => Provider::Env(pattern.transpose().map_err(|error| format!("the allow-list of {alias}: {error}"))?),
                _ => return Err(format!("config.providers.{alias}.class must be Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider")),
            };
            Ok((alias.to_owned(), provider))
        });
        each.collect::<Result<_, _>>().map(Self)
    }

    /// What a provider gives is not looked through again, and an unknown alias is plain text.
    pub(crate) fn fill(&self, text: &str) -> Result<String, String> {
        let (mut filled, mut done) = (String::new(), 0);
        for found in PLACEHOLDER.captures_iter(text) {
            if let Some((provider, whole)) = self.0.get(&found[1]).zip(found.get(0)) {
                filled.push_str(&text[done..whole.start()]);
                filled.push_str(
                    &provider.get(&found[2]).map_err(|why| format!("{}: {why}", whole.as_str()))?,
                );
                done = whole.end();
            }
        }
        Ok(filled + &text[done..])
    }
}

impl Provider {
    fn get(&self, what: &str) -> Result<String, String> {
        let parts = what.split_once(':').ok_or("must have a path, a colon and a name");
        match self {
            Self::Env(names) if names.as_ref().is_some_and(|names| names.is_match(what)) => {
                std::env::var(what).map_err(|_| "the variable is not set".into())
            }
            Self::Env(_) => Err("the worker does not allow that variable; see --secret-env".into()),
            Self::File(folders) => {
                let all = properties(&read_allowed(Path::new(parts?.0), folders)?);
                let found = all.map_err(|_| "the file is not a properties file")?.remove(parts?.1);
                found.ok_or_else(|| "the file has no such key".into())
            }
            Self::Directory(folders) => {
                Ok(read_allowed(&Path::new(parts?.0).join(parts?.1), folders)?
                    .trim_end()
                    .to_owned())
            }
        }
    }
}

/// A missing file gets the same answer as a forbidden one, so that none can be probed for.
fn read_allowed(path: &Path, folders: &[PathBuf]) -> Result<String, String> {
    let is_allowed = |real: &PathBuf| {
        real.is_file()
            && folders
                .iter()
                .flat_map(|folder| folder.canonicalize())
                .any(|folder| real.starts_with(folder))
    };
    let real = path.canonicalize().ok().filter(is_allowed);
    read_text(
        &real.ok_or(
            "there is no such file in the folders that the worker allows; see --secret-paths",
        )?,
    )
}
