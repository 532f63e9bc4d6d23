//! Plugins that are programs of their own, in any language. `docs/plugin-protocol.md` has the
//! messages that they exchange with the host.
//!
//! Nothing that such a program does is trusted: each call has a deadline, and each reply is checked.
//!
//! This crate knows nothing of Kafka, Avro or Iceberg.

mod child;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod manifest;
mod records;
mod sink;
mod transform;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use frazil_api::{Plugin, Plugins};

pub use crate::child::end_all;
use crate::manifest::{Manifest, Role};

/// Adds the executables in these folders. One that does not describe itself is logged and left out.
pub fn discover(mut plugins: Plugins, folders: &[PathBuf]) -> Plugins {
    let found = folders.iter().flat_map(|folder| {
        executables(folder).unwrap_or_else(|error| {
            tracing::warn!("cannot look for plugins in {}: {error}", folder.display());
            Vec::new()
        })
    });
    let found: Vec<PathBuf> = found.collect();
    let manifests = std::thread::scope(|scope| {
        let asked: Vec<_> = found.iter().map(|path| scope.spawn(|| Manifest::ask(path))).collect();
        asked.into_iter().filter_map(|thread| thread.join().ok()).collect::<Vec<_>>()
    });
    for manifest in manifests {
        match manifest {
            Err(error) => tracing::warn!("leaving out {error}"),
            Ok(manifest) if is_taken(&plugins, manifest.name()) => {
                let path = manifest.path.display();
                let name = manifest.name();
                tracing::warn!("leaving out plugin {path}: there is one called {name} already");
            }
            Ok(manifest) => {
                tracing::info!(path = %manifest.path.display(), "found plugin {}", manifest.name());
                match manifest.role {
                    Role::Sink => plugins.sinks.push(Arc::new(manifest)),
                    Role::Transform => plugins.transforms.push(Arc::new(manifest)),
                }
            }
        }
    }
    plugins
}

/// Connect's `plugin.path` is full of jars, and some of those are marked as executable.
fn executables(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(std::path::absolute(folder)?)?;
    let mut paths: Vec<PathBuf> =
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_program =
            |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        !name.starts_with('.')
            && !name.ends_with(".jar")
            && fs::metadata(path).is_ok_and(is_program)
    });
    paths.sort();
    Ok(paths)
}

fn is_taken(plugins: &Plugins, name: &str) -> bool {
    let mut all = (plugins.sinks.iter().map(|plugin| &**plugin as &dyn Plugin))
        .chain(plugins.transforms.iter().map(|plugin| &**plugin as _))
        .chain(plugins.converters.iter().map(|plugin| &**plugin as _))
        .chain(plugins.predicates.iter().map(|plugin| &**plugin as _));
    all.any(|plugin| plugin.names().contains(&name))
}
