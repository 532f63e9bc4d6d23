//! The routes under `/connector-plugins`.

use axum::Json;
use axum::extract::State;
use frazil_api::{Config, Kind};
use frazil_runtime::secrets::scrub;
use frazil_runtime::{Definition, PluginInfo, Role, Verdict};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::{Api, Body, InPath, Parameters, Reply, Shared, parameter, wire};

const CLASS: &str = "connector.class";

pub(crate) async fn list(State(api): Shared, parameters: Parameters) -> Reply {
    let parameters = parameters?;
    let only_sinks = parameter(&parameters, "connectorsOnly")
        .is_none_or(|flag| flag.eq_ignore_ascii_case("true"));
    let plugins = api.worker.plugins().into_iter().filter(|p| p.role == Role::Sink || !only_sinks);
    let entries = plugins.map(|plugin| {
        let role = match plugin.role {
            Role::Sink => "sink",
            Role::Converter => "converter",
            Role::Transform => "transformation",
            Role::Predicate => "predicate",
        };
        json!({"class": plugin.name, "type": role, "version": version(&plugin)})
    });
    Ok(Json(entries.collect()))
}

pub(crate) async fn config(
    State(api): Shared,
    InPath(name): InPath,
    parameters: Parameters,
) -> Reply {
    let plugin = find(&api, &name)?;
    let own = version(&plugin);
    if parameter(&parameters?, "version")
        .is_some_and(|wanted| !["", "latest", own].contains(&wanted))
    {
        return Err(ApiError::bad_request(format!("The only version of {name} is {own}")));
    }
    let definitions = match plugin.role {
        Role::Sink => api.worker.definitions(&Config::from([(CLASS.into(), plugin.name.into())])),
        _ => {
            let keys = plugin.keys.iter();
            keys.map(|&key| Definition { name: key.name.into(), group: "Common".into(), key })
                .collect()
        }
    };
    Ok(Json(definitions.iter().enumerate().map(|(order, own)| definition(own, order)).collect()))
}

pub(crate) async fn validate(State(api): Shared, InPath(name): InPath, body: Body) -> Reply {
    let config = wire::config_from_json(&body?).map_err(ApiError::bad_request)?;
    let class = config.get(CLASS).map(|class| class.trim());
    let class = class.ok_or_else(|| ApiError::bad_request(format!("{CLASS}: must be set")))?;
    let plugin = find(&api, &name)
        .map_err(|_| ApiError::bad_request(format!("No plugin is called {name}")))?;
    if api.worker.plugin(class).is_none_or(|named| named.name != plugin.name) {
        return Err(ApiError::bad_request(format!(
            "{CLASS}: `{class}` is not the plugin in the path, {name}"
        )));
    }
    let verdicts = api.worker.validate(&config);
    let mut groups: Vec<&str> = verdicts.iter().map(|v| v.definition.group.as_str()).collect();
    groups.dedup();
    let configs =
        verdicts.iter().enumerate().map(|(order, Verdict { definition: own, value, errors })| {
            let errors: Vec<_> = errors.iter().map(|error| scrub(error)).collect();
            let value = json!({
                "name": own.name,
                "value": value.as_deref().or(own.key.default),
                "recommended_values": [],
                "errors": errors,
                "visible": true,
            });
            json!({"definition": definition(own, order), "value": value})
        });
    Ok(Json(json!({
        "name": class,
        "error_count": verdicts.iter().map(|verdict| verdict.errors.len()).sum::<usize>(),
        "groups": groups,
        "configs": configs.collect::<Value>(),
    })))
}

fn find(api: &Api, name: &str) -> Reply<PluginInfo> {
    api.worker
        .plugin(name)
        .ok_or_else(|| ApiError::not_found(format!("No plugin is called {name}")))
}

fn version(plugin: &PluginInfo) -> &'static str {
    plugin.version.unwrap_or(env!("CARGO_PKG_VERSION"))
}

/// Connect has renamed `order`, and clients of both ages are about.
fn definition(Definition { name, group, key }: &Definition, order: usize) -> Value {
    let kind = match key.kind {
        Kind::Boolean => "BOOLEAN",
        Kind::Number => "LONG",
        Kind::List => "LIST",
        Kind::Password => "PASSWORD",
        _ => "STRING",
    };
    json!({
        "name": name,
        "type": kind,
        "required": key.is_required,
        "default_value": key.default,
        "importance": if key.is_required { "HIGH" } else { "MEDIUM" },
        "documentation": key.doc,
        "group": group,
        "order": order,
        "order_in_group": order,
        "width": "NONE",
        "display_name": name,
        "dependents": [],
    })
}
