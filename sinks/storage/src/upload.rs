//! Sends a file to an object store in the background, while it is being written.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt, future};
use object_store::PutPayload;

use crate::Disk;
use crate::Receipt;
use crate::access::Room;
use crate::remote::Object;
use crate::{Error, Result};

/// A part is a list of blocks, so that no large buffer is grown, copied or left half empty.
const BLOCK_BYTES: usize = 64 << 10;

/// A part with its room among the bytes under way, or none to say that the file is whole.
type Part = Option<(PutPayload, Room)>;

pub struct Upload {
    object: Object,
    size: u64,
    /// The next part is what is in the spool, and then these.
    blocks: Vec<Vec<u8>>,
    spool: Option<Spool>,
    part_size: usize,
    /// Missing for as long as the file fits into one request.
    parts: Option<(UnboundedSender<Part>, Receipt)>,
}

impl Upload {
    pub(crate) fn new(object: Object) -> Self {
        Self { object, size: 0, blocks: Vec::new(), spool: None, part_size: 0, parts: None }
    }

    /// Takes some of the bytes. It blocks while too many are under way.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        // Some stores want all parts but the last to have one size.
        let full = self.object.site().part_bytes;
        if self.part_size == full {
            self.send_part()?;
        }
        let block = match self.blocks.last_mut() {
            Some(block) if block.len() < BLOCK_BYTES => block,
            _ => self.blocks.push_mut(Vec::with_capacity(BLOCK_BYTES)),
        };
        let count = bytes.len().min(full - self.part_size).min(BLOCK_BYTES - block.len());
        block.extend_from_slice(&bytes[..count]);
        self.part_size += count;
        self.size += count as u64;
        Ok(count)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    /// A store takes no small part, so the bytes wait on the scratch disk. Returns whether they can.
    pub(crate) fn rest(&mut self) -> bool {
        let Some(disk) = &self.object.site().surroundings.scratch else { return false };
        let spool = self.spool.get_or_insert_with(|| Spool {
            path: disk.new_path(),
            bytes: 0,
            disk: disk.clone(),
        });
        if spool.append(&self.blocks) {
            self.blocks = Vec::new();
        }
        self.blocks.is_empty()
    }

    pub(crate) fn finish(&mut self) -> Result<(u64, Receipt)> {
        if self.parts.is_none() {
            let object = self.object.clone();
            let (bytes, room) = self.take_part()?;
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

    fn take_part(&mut self) -> Result<(PutPayload, Room)> {
        let room = self.object.site().room_for_upload(std::mem::take(&mut self.part_size));
        let spooled = self.spool.take().map(|spool| spool.read()).transpose()?;
        let blocks = spooled.into_iter().flatten().chain(std::mem::take(&mut self.blocks));
        Ok((blocks.map(Bytes::from).collect(), room))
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
    let id = object.start_upload().await?;
    let mut is_whole = false;
    let mut size = 0;
    let numbered = parts.filter_map(|part| {
        is_whole |= part.is_none();
        size += part.as_ref().map_or(0, |(bytes, _)| bytes.content_length() as u64);
        future::ready(part)
    });
    let sends = numbered.enumerate().map(|(number, (bytes, room))| {
        let sent = object.write_part(&id, number, bytes);
        async move { sent.await.inspect(|_| drop(room)) }
    });
    let outcome = match sends.buffered(64).try_collect().await {
        Ok(parts) if is_whole => match object.complete_upload(&id, parts).await {
            // The answer may be lost, or be taken for an error because of a word in the key.
            Err(_) if matches!(object.find().await, Ok(Some(found)) if found.bytes == size) => {
                Ok(())
            }
            outcome => outcome,
        },
        Ok(_) => Err(Error::unavailable("the file was given up")),
        Err(error) => Err(error),
    };
    if outcome.is_err() {
        // The failure is told at once, even if the store hangs.
        let same = object.clone();
        drop(object.site().spawn(async move { same.abort_upload(&id).await }));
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
    /// Returns whether the disk has taken the blocks. If not, it must get no more.
    fn append(&mut self, blocks: &[Vec<u8>]) -> bool {
        let bytes: usize = blocks.iter().map(Vec::len).sum();
        if bytes == 0 || !self.disk.reserve(bytes as u64) {
            return false;
        }
        // The rows may be confidential.
        let file = File::options().create(true).append(true).mode(0o600).open(&self.path);
        let written =
            file.and_then(|mut file| blocks.iter().try_for_each(|block| file.write_all(block)));
        match written {
            Ok(()) => self.bytes += bytes,
            Err(_) => self.disk.release(bytes as u64),
        }
        written.is_ok()
    }

    fn read(&self) -> Result<Vec<Vec<u8>>> {
        let read = || -> io::Result<_> {
            let mut file = File::open(&self.path)?;
            let blocks = (0..self.bytes).step_by(BLOCK_BYTES).map(|start| {
                let mut block = vec![0; BLOCK_BYTES.min(self.bytes - start)];
                file.read_exact(&mut block).map(|()| block)
            });
            blocks.collect()
        };
        let blocks = if self.bytes == 0 { Ok(Vec::new()) } else { read() };
        blocks.map_err(|error| {
            Error::unavailable(format!("cannot read {} back: {error}", self.path.display()))
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        self.disk.release(self.bytes as u64);
    }
}
