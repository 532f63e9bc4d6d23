//! The files of sinks. Each is written once, under a new name, and a location's scheme tells
//! whether it is [`local`] or in an object store. Stores are set up with Iceberg's properties.
//!
//! This crate knows nothing of Kafka, of the plugin host or of a table's metadata.

mod access;
mod error;
mod grant;
mod handles;
mod local;
mod opened;
mod properties;
mod remote;
mod stores;
mod upload;
mod windows;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use self::access::Site;
pub use self::access::{Disk, Surroundings};
pub use self::error::{Error, ErrorKind, Result, blocking};
pub use self::grant::{Grant, ServerConfig, Vended};
pub use self::handles::{NewFile, Readable, Receipt};
use self::local::LocalFile;
use self::opened::Opened;
pub use self::properties::{Checked, Misconfigured, Properties};
use self::remote::Object;
pub use self::stores::{Store, aws_credentials, aws_region};
use self::upload::Upload;
use self::windows::Windows;

/// Reads and writes the files of one table or folder. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Storage {
    site: Arc<Site>,
    /// What the catalog has said about this table's storage.
    grant: Option<Arc<Grant>>,
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Storage")
    }
}

/// A file that was found in a folder.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Where it is.
    pub location: String,
    /// Its size.
    pub bytes: u64,
    /// When it was last written.
    pub modified: SystemTime,
}

impl Listed {
    /// Whether it has not been written to for so long.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.modified.elapsed().is_ok_and(|own| own >= age)
    }
}

enum Address {
    Local(PathBuf),
    Remote(Object),
}

impl Storage {
    pub fn new(properties: &Properties, surroundings: Surroundings) -> Checked<Self> {
        Ok(Self { site: Site::new(properties, surroundings)?.into(), grant: None })
    }

    pub fn with_grant(&self, grant: Arc<Grant>) -> Self {
        Self { site: self.site.clone(), grant: Some(grant) }
    }

    pub fn tls(&self) -> &frazil_net::Tls {
        &self.site.tls
    }

    /// Fails if no files can be written at `location`.
    pub fn check(&self, location: &str) -> Result<()> {
        self.writable(location).map(drop)
    }

    /// Reads a whole file.
    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let found = match self.address(location)? {
            Address::Local(path) => blocking(move || local::read(&path)).await?,
            Address::Remote(object) => object.read().await?,
        };
        found.ok_or_else(|| {
            Error::unavailable(format!("storage cannot read {location}: no such file"))
        })
    }

    /// Reads a whole file, if it exists. Blocks.
    pub fn read_now(&self, location: &str) -> Result<Option<Bytes>> {
        match self.address(location)? {
            Address::Local(path) => local::read(&path),
            Address::Remote(object) => self.site.wait(async move { object.read().await }),
        }
    }

    /// Reads a part of a file, or as much of it as there is. Blocks.
    pub fn read_range(&self, location: &str, range: Range<u64>) -> Result<Vec<u8>> {
        match self.address(location)? {
            Address::Local(path) => local::read_range(&path, range),
            Address::Remote(object) => {
                self.site.wait(async move { object.read_range(range).await.map(Vec::from) })
            }
        }
    }

    /// Writes a new file, which is durable when this returns.
    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        match self.writable(location)? {
            Address::Local(path) => blocking(move || local::write(path, &bytes)).await,
            Address::Remote(object) => object.write(bytes.into()).await,
        }
    }

    /// The same, but it blocks.
    pub fn write_now(&self, location: &str, bytes: &[u8]) -> Result<()> {
        match self.writable(location)? {
            Address::Local(path) => local::write(path, bytes),
            Address::Remote(object) => {
                let bytes = Bytes::copy_from_slice(bytes);
                self.site.wait(async move { object.write(bytes.into()).await })
            }
        }
    }

    /// Writes a whole file in one step unless it exists, and returns whether it has. If an object
    /// store's answer is lost, this may say no of its own file.
    pub async fn write_if_absent(&self, location: &str, bytes: Bytes) -> Result<bool> {
        match self.writable(location)? {
            Address::Local(path) => blocking(move || local::write_if_absent(&path, &bytes)).await,
            Address::Remote(object) => object.write_if_absent(bytes.into()).await,
        }
    }

    /// Moves a file within its disk or bucket, unless it is gone. Doing that twice is harmless.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        match (self.writable(from)?, self.writable(to)?) {
            (Address::Local(from), Address::Local(to)) => {
                blocking(move || local::rename(&from, &to)).await
            }
            (Address::Remote(from), Address::Remote(to)) => from.rename(&to).await,
            _ => Err(Error::invalid(format!("cannot move {from} to {to}"))),
        }
    }

    /// Removes a file that no table refers to. A failure leaves an orphan, which harms nothing.
    pub fn discard(&self, location: &str) {
        self.discard_after(location, Receipt::default());
    }

    /// The same for a file that may still be on its way.
    pub fn discard_after(&self, location: &str, receipt: Receipt) {
        match self.writable(location) {
            Ok(Address::Local(path)) => _ = local::delete(&path),
            Ok(Address::Remote(object)) => {
                _ = self.site.spawn(async move {
                    // An upload that has failed may have arrived all the same.
                    let _ = receipt.confirmed().await;
                    object.delete().await
                });
            }
            Err(_) => {}
        }
    }

    /// Removes a file, and returns whether it may have been there. Blocks.
    pub fn delete(&self, location: &str) -> Result<bool> {
        match self.writable(location)? {
            Address::Local(path) => local::delete(&path),
            Address::Remote(object) => self.site.wait(async move { object.delete().await }),
        }
    }

    /// Describes a file, if it exists. Blocks.
    pub fn find(&self, location: &str) -> Result<Option<Listed>> {
        match self.address(location)? {
            Address::Local(path) => local::find(&path, location),
            Address::Remote(object) => self.site.wait(async move { object.find().await }),
        }
    }

    /// Visits the files at any depth of a folder whose names pass a test. Blocks.
    pub fn list(
        &self,
        folder: &str,
        is_wanted: &dyn Fn(&str) -> bool,
        visit: &mut dyn FnMut(Listed),
    ) -> Result<()> {
        match self.address(folder)? {
            Address::Local(path) => local::list(&path, folder, is_wanted, visit),
            Address::Remote(object) => object.list(is_wanted, visit),
        }
    }

    /// Opens a file of so many bytes, to read about so many stretches of it side by side. Blocks.
    pub fn open(&self, location: &str, bytes: u64, stretches: usize) -> Result<Readable> {
        Ok(match self.address(location)? {
            Address::Local(path) => Readable::Local(Opened::new(path, location)?.into()),
            Address::Remote(object) => {
                Readable::Remote(Windows::new(object, bytes, stretches).into())
            }
        })
    }

    /// Starts a new file. Blocks.
    pub fn create(&self, location: &str) -> Result<NewFile> {
        Ok(match self.writable(location)? {
            Address::Local(path) => NewFile::Local(LocalFile::create(path)?),
            Address::Remote(object) => NewFile::Remote(Upload::new(object)),
        })
    }

    /// Like other Iceberg writers, this takes a location literally, with no percent-decoding.
    fn address(&self, location: &str) -> Result<Address> {
        let path = ["file://", "file:"].iter().find_map(|scheme| location.strip_prefix(scheme));
        match path.unwrap_or(location) {
            path if path.starts_with('/') => Ok(Address::Local(path.into())),
            _ => Object::new(self, location).map(Address::Remote),
        }
    }

    fn writable(&self, location: &str) -> Result<Address> {
        match self.address(location)? {
            Address::Local(path) => self.check_path(&path).map(|()| Address::Local(path)),
            remote => Ok(remote),
        }
    }

    /// Fails if the worker does not let connectors write there.
    pub fn check_path(&self, path: &Path) -> Result<()> {
        match &self.site.surroundings.writable_folders {
            Some(folders) if !local::is_within(path, folders) => Err(Error::invalid(format!(
                "{} is outside the worker's --writable-paths; add its folder there, or choose another",
                path.display()
            ))),
            _ => Ok(()),
        }
    }
}
