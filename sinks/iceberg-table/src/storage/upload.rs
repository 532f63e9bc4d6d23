//! Sends a file to an object store in the background, while it is being written.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt, future};
use tokio::sync::OwnedSemaphorePermit;

use super::Receipt;
use super::remote::Object;
use crate::data::Disk;
use crate::{Error, Result};

/// A part with its room among the bytes under way, or none to say that the file is whole.
type Part = Option<(Bytes, OwnedSemaphorePermit)>;

pub(crate) struct Upload {
    object: Object,
    size: u64,
    /// The next part is what is in the spool, and then this.
    buffer: Vec<u8>,
    spool: Option<Spool>,
    /// Missing for as long as the file fits into one request.
    parts: Option<(UnboundedSender<Part>, Receipt)>,
}

impl Upload {
    pub(super) fn new(object: Object) -> Self {
        Self { object, size: 0, buffer: Vec::new(), spool: None, parts: None }
    }

    /// Takes some of the bytes. It blocks while too many are under way.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let part_bytes = self.object.site().part_bytes;
        if self.buffer.len() + self.spool.as_ref().map_or(0, |spool| spool.bytes) == part_bytes {
            self.send_part()?;
            self.buffer.reserve_exact(part_bytes);
        }
        // Some stores want all parts but the last to have one size.
        let room =
            part_bytes - self.buffer.len() - self.spool.as_ref().map_or(0, |spool| spool.bytes);
        let taken = &bytes[..bytes.len().min(room)];
        self.buffer.extend_from_slice(taken);
        self.size += taken.len() as u64;
        Ok(taken.len())
    }

    pub(super) fn memory_size(&self) -> usize {
        self.buffer.capacity()
    }

    /// A store takes no small part, so the bytes wait on the scratch disk if that has room.
    pub(super) fn rest(&mut self) {
        let Some(disk) = &self.object.site().surroundings.scratch else { return };
        let spool = self.spool.get_or_insert_with(|| Spool {
            path: disk.new_path(),
            bytes: 0,
            disk: disk.clone(),
        });
        if spool.append(&self.buffer) {
            self.buffer.clear();
        }
        self.buffer.shrink_to_fit();
    }

    pub(super) fn finish(&mut self) -> Result<(u64, Receipt)> {
        if self.parts.is_none() {
            let (object, (bytes, room)) = (self.object.clone(), self.take_part()?);
            let upload = self
                .object
                .site()
                .spawn(async move { object.write(bytes).await.map(|()| drop(room)) });
            return Ok((self.size, Receipt::new(upload)));
        }
        self.send_part()?;
        let (sender, receipt) = self.parts.take().expect("a part has been sent");
        let _ = sender.unbounded_send(None);
        Ok((self.size, receipt))
    }

    fn take_part(&mut self) -> Result<(Bytes, OwnedSemaphorePermit)> {
        let mut bytes = std::mem::take(&mut self.buffer);
        if let Some(spool) = self.spool.take().filter(|spool| spool.bytes > 0) {
            bytes = [spool.read()?, bytes].concat();
        }
        let room = self.object.site().room_for_upload(bytes.capacity());
        Ok((bytes.into(), room))
    }

    fn send_part(&mut self) -> Result<()> {
        let part = self.take_part()?;
        let (sender, receipt) = self.parts.get_or_insert_with(|| {
            let (sender, receiver) = unbounded();
            (
                sender,
                Receipt::new(self.object.site().spawn(send_parts(self.object.clone(), receiver))),
            )
        });
        sender.unbounded_send(Some(part)).or_else(|refused| {
            drop(refused);
            receipt.clone().confirmed_now()
        })
    }
}

async fn send_parts(object: Object, parts: UnboundedReceiver<Part>) -> Result<()> {
    let (id, mut is_whole) = (object.start_upload().await?, false);
    let numbered = parts.filter_map(|part| {
        is_whole |= part.is_none();
        future::ready(part)
    });
    let sends = numbered.enumerate().map(|(number, (bytes, room))| {
        let sent = object.write_part(&id, number, bytes);
        async move { sent.await.inspect(|_| drop(room)) }
    });
    let outcome = match sends.buffered(64).try_collect().await {
        Ok(parts) if is_whole => object.complete_upload(&id, parts).await,
        Ok(_) => Err(Error::unavailable("the file was given up")),
        Err(error) => Err(error),
    };
    if outcome.is_err() {
        let _ = object.site().spawn({
            let object = object.clone();
            async move { object.abort_upload(&id).await }
        });
    }
    outcome
}

/// Dropping it removes the file.
struct Spool {
    path: PathBuf,
    bytes: usize,
    disk: Arc<dyn Disk>,
}

impl Spool {
    /// Returns whether the disk has taken the bytes.
    fn append(&mut self, bytes: &[u8]) -> bool {
        if !self.disk.reserve(bytes.len() as u64) {
            return false;
        }
        // An earlier failure may have left bytes that do not count. The rows may be confidential.
        let written =
            File::options().create(true).append(true).mode(0o600).open(&self.path).and_then(
                |mut file| {
                    if file.metadata()?.len() > self.bytes as u64 {
                        file.set_len(self.bytes as u64)?;
                    }
                    file.write_all(bytes)
                },
            );
        match written {
            Ok(()) => self.bytes += bytes.len(),
            Err(_) => self.disk.release(bytes.len() as u64),
        }
        written.is_ok()
    }

    fn read(&self) -> Result<Vec<u8>> {
        let failed = |why: String| {
            Error::unavailable(format!("cannot read {} back: {why}", self.path.display()))
        };
        let mut bytes = fs::read(&self.path).map_err(|error| failed(error.to_string()))?;
        bytes.truncate(self.bytes);
        if bytes.len() == self.bytes {
            Ok(bytes)
        } else {
            Err(failed("it has been cut short".into()))
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.disk.release(self.bytes as u64);
    }
}
