//! Generates the config reference from the definitions, and keeps the page current.

use std::fmt::Write;

use clap::CommandFactory;
use frazil_api::Key;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/config.md");

fn page() -> String {
    let plugins = crate::plugins();
    let mut page = String::from(
        "# Config reference\n\n\
         <!-- Generated from the definitions. `UPDATE_DOCS=1 cargo test reference` rewrites it. -->\n\n\
         Values are trimmed, and an empty value counts as unset. An unknown key under \
         `iceberg.`, `file.`,\n`repartition.` or `errors.storm.` is an error, and so is another \
         sink's key for the commit interval.\nThe Apache sink's control-topic, Hadoop and Kafka \
         client keys are accepted and ignored.\n",
    );
    flags(&mut page);
    section(&mut page, "Every connector", &[], "", frazil_runtime::KEYS);
    section(&mut page, "Kafka", &[], "", plugins.source.keys());
    for plugin in &plugins.converters {
        section(&mut page, "Converter", plugin.names(), "value.converter.", plugin.keys());
    }
    for plugin in &plugins.transforms {
        section(&mut page, "Transform", plugin.names(), "transforms.<alias>.", plugin.keys());
    }
    for plugin in &plugins.predicates {
        section(&mut page, "Predicate", plugin.names(), "predicates.<alias>.", plugin.keys());
    }
    for plugin in &plugins.sinks {
        section(&mut page, "Sink", plugin.names(), "", plugin.keys());
    }
    page
}

fn flags(page: &mut String) {
    let frazil = crate::args::Args::command();
    for command in frazil.get_subcommands() {
        let flags: Vec<_> =
            command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag))).collect();
        if flags.is_empty() {
            continue;
        }
        writeln!(page, "\n## `frazil {}`", command.get_name()).unwrap();
        page.push_str("\n| Flag | Variable | Meaning |\n|---|---|---|\n");
        for (name, flag) in flags {
            let variable = flag.get_env().map(|v| format!("`{}`", v.display())).unwrap_or_default();
            let default =
                flag.get_default_values().first().map(|d| format!(" [default: {}]", d.display()));
            let help = flag.get_help().unwrap();
            let default = default.unwrap_or_default();
            writeln!(page, "| `--{name}` | {variable} | {help}{default} |").unwrap();
        }
    }
}

fn section(page: &mut String, title: &str, names: &[&str], prefix: &str, keys: &[Key]) {
    match names {
        [] => writeln!(page, "\n## {title}"),
        [name] => writeln!(page, "\n## {title} `{name}`"),
        [name, others @ ..] => {
            writeln!(page, "\n## {title} `{name}`\n\nAlso named `{}`.", others.join("`, `"))
        }
    }
    .unwrap();
    if keys.is_empty() {
        return;
    }
    page.push_str("\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for Key { name, kind, default, doc, .. } in keys {
        let kind = format!("{kind:?}").to_lowercase();
        let default = default.map(|default| format!("`{default}`")).unwrap_or_default();
        writeln!(page, "| `{prefix}{name}` | {kind} | {default} | {doc} |").unwrap();
    }
}

#[test]
fn the_config_reference_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    let stored = std::fs::read_to_string(PAGE).unwrap();
    assert!(stored == page(), "docs/config.md is stale; run `UPDATE_DOCS=1 cargo test reference`");
}
