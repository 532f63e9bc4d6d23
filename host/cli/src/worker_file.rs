//! The settings of a Kafka Connect worker, from its file and its `CONNECT_*` variables.

use std::path::PathBuf;
use std::str::FromStr;

use frazil_api::Config;
use frazil_runtime::Veto;

const CLIENTS: [&str; 3] = ["admin.override.", "consumer.override.", "producer.override."];
/// What the policy `Principal` lets a connector override.
const PRINCIPAL: &str = "sasl.jaas.config, sasl.mechanism, security.protocol";

/// The log's level as Connect's images are told it.
pub(crate) fn log_level() -> String {
    let given = std::env::var("CONNECT_LOG4J_ROOT_LOGLEVEL").unwrap_or_default().to_lowercase();
    let known =
        ["off", "error", "warn", "debug", "trace"].into_iter().find(|level| *level == given.trim());
    known.unwrap_or("info").to_owned()
}

/// Each setting is taken out as it is used, so that those without a job remain.
pub(crate) struct WorkerFile(pub Config);

impl WorkerFile {
    pub(crate) fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    pub(crate) fn parse<T: FromStr<Err: std::fmt::Display>>(
        &mut self,
        key: &str,
    ) -> Result<Option<T>, String> {
        let parsed = self.take(key).map(|text| text.to_lowercase().parse());
        parsed.transpose().map_err(|error| format!("{key}: {error}"))
    }

    /// The address of the API: the first listener of the scheme that it is to speak.
    pub(crate) fn listener(&mut self, has_certificate: bool) -> Result<Option<String>, String> {
        let host = self.take("rest.host.name");
        let port = self.take("rest.port");
        let Some(listeners) = self.take("listeners") else {
            return Ok(port.map(|port| format!("{}:{port}", host.as_deref().unwrap_or("0.0.0.0"))));
        };
        let lower = listeners.to_lowercase();
        let scheme = if has_certificate { "https://" } else { "http://" };
        if lower.contains(',') {
            tracing::warn!(
                "Frazil has one listener, so it takes the first {scheme} of {listeners}"
            );
        }
        match items(&lower).find_map(|listener| listener.strip_prefix(scheme)) {
            // To Connect, no host means every interface.
            Some(address) if address.starts_with(':') => Ok(Some(format!("0.0.0.0{address}"))),
            Some(address) => Ok(Some(address.trim_end_matches('/').to_owned())),
            None => Err(format!(
                "listeners: `{listeners}` must have an address such as http://localhost:8083, and https only with --tls-cert"
            )),
        }
    }

    /// Fails rather than leave an API open that Connect has guarded.
    pub(crate) fn check_guards(&mut self, has_credentials: bool) -> Result<(), String> {
        let is_set = |value: Option<String>| value.is_some_and(|value| value != "none");
        let keys = ["rest.extension.classes", "listeners.https.ssl.client.auth"];
        match keys.into_iter().find(|key| is_set(self.take(key)) && !has_credentials) {
            Some(key) => Err(format!(
                "{key}: Frazil cannot guard its API that way; set --api-user or --api-token, or remove it"
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn plugin_path(&mut self) -> Vec<PathBuf> {
        items(&self.take("plugin.path").unwrap_or_default()).map(Into::into).collect()
    }

    /// The properties of Kafka's clients that connectors may not set.
    pub(crate) fn veto(&mut self) -> Result<Veto, String> {
        const KEY: &str = "connector.client.config.override.policy";
        let policy = self.take(KEY).unwrap_or("All".into());
        let listed = self.take("connector.client.config.override.allowlist");
        let name = policy.rsplit('.').next().unwrap_or_default();
        let allowed = match name.trim_end_matches("ConnectorClientConfigOverridePolicy") {
            "All" => return Ok(Box::new(|_| None)),
            "None" => String::new(),
            "Principal" => PRINCIPAL.to_owned(),
            "Allowlist" => listed.unwrap_or_default(),
            _ => return Err(format!("{KEY}: `{policy}` is not All, None, Principal or Allowlist")),
        };
        Ok(Box::new(move |key| {
            let property = CLIENTS.iter().find_map(|client| key.strip_prefix(client))?;
            let is_allowed = items(&allowed).any(|allowed| allowed == property);
            (!is_allowed).then(|| format!("the worker's {KEY} does not allow it; remove it"))
        }))
    }

    /// What it says for all its connectors, under the keys that a connector would use.
    pub(crate) fn connector_defaults(mut self) -> Result<Config, String> {
        let interval = self.parse::<u32>("offset.flush.interval.ms")?;
        let mut defaults =
            Config::from_iter(interval.map(|ms| ("commit.interval.ms".into(), ms.to_string())));
        for (key, value) in self.0 {
            if ["bootstrap.servers", "sasl.", "security.protocol", "ssl."]
                .iter()
                .any(|start| key.starts_with(start))
            {
                // The same under `consumer.` comes first.
                defaults.entry(format!("consumer.override.{key}")).or_insert(value);
            } else if let Some(property) = key.strip_prefix("consumer.")
                // Connectors that shared a group would each get only some of the partitions.
                && property != "group.id"
                // They are Java's, and only watch.
                && property != "interceptor.classes"
            {
                defaults.insert(format!("consumer.override.{property}"), value);
            } else if key.starts_with("value.converter") || key.starts_with("key.converter") {
                defaults.insert(key, value);
            } else if key != "log4j.root.loglevel" {
                tracing::warn!("the worker setting {key} has no effect in Frazil");
            }
        }
        Ok(defaults)
    }
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
