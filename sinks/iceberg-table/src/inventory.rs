//! The live files of a snapshot, without their column metrics.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH as FILE_PATH_ID;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, ManifestContentType, ManifestEntry,
    ManifestFile, ManifestStatus, PrimitiveLiteral, Struct,
};

use crate::{Error, Result, Table, manifests};

/// About what one file takes in an inventory.
const BYTES_PER_FILE: usize = 600;

/// A data file or a delete file.
#[derive(Clone, Debug)]
pub struct LiveFile {
    /// Where it is. Deletion vectors may share one.
    pub location: Arc<str>,
    /// What it holds.
    pub role: Role,
    /// Its format.
    pub format: DataFileFormat,
    /// The spec of its partition.
    pub spec_id: i32,
    /// Its partition, in the widest types that the columns have had.
    pub partition: Struct,
    /// Its rows, deleted ones included.
    pub rows: u64,
    /// Its size.
    pub bytes: u64,
    /// Its data sequence number, which decides what deletes reach.
    pub sequence_number: i64,
    /// The sequence number of the snapshot that added it.
    pub(crate) file_sequence_number: i64,
    /// The id of that snapshot.
    pub(crate) added_by: i64,
    /// In a v3 table, the id of its first row.
    pub(crate) first_row_id: Option<i64>,
}

/// What a file holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Rows.
    Data,
    /// Deleted positions of this data file, or of any in its partition.
    Positions(Option<Arc<str>>),
    /// Deleted positions of this data file, in these bytes of a Puffin file.
    Vector(Arc<str>, Range<u64>),
    /// The values of deleted rows in these columns.
    Equality(Vec<i32>),
}

/// What tells a file from all others.
pub(crate) type FileId = (Arc<str>, u64);

impl LiveFile {
    /// The numbers that only a manifest entry has are left at 0.
    pub(crate) fn new(file: &DataFile, spec_id: i32) -> Self {
        let blob = file.content_offset().zip(file.content_size_in_bytes());
        let blob = blob.map(|(start, size)| (start.unsigned_abs(), size.unsigned_abs()));
        let role = match (file.content_type(), referenced_file(file), blob) {
            (DataContentType::Data, ..) => Role::Data,
            (DataContentType::EqualityDeletes, ..) => {
                Role::Equality(file.equality_ids().unwrap_or_default())
            }
            (_, Some(of), Some((start, size))) => {
                Role::Vector(of, start..start.saturating_add(size))
            }
            (_, of, _) => Role::Positions(of),
        };
        Self {
            location: file.file_path().into(),
            format: file.file_format(),
            partition: file.partition().clone(),
            rows: file.record_count(),
            bytes: match &role {
                Role::Vector(_, range) => range.end - range.start,
                _ => file.file_size_in_bytes(),
            },
            first_row_id: file.first_row_id(),
            role,
            spec_id,
            sequence_number: 0,
            file_sequence_number: 0,
            added_by: 0,
        }
    }

    /// Enough of an entry to say that the file has been removed.
    pub(crate) fn bare_entry(&self) -> Result<ManifestEntry> {
        let mut file = DataFileBuilder::default();
        match &self.role {
            Role::Data => file.content(DataContentType::Data),
            Role::Positions(_) => file.content(DataContentType::PositionDeletes),
            Role::Vector(_, range) => file
                .content(DataContentType::PositionDeletes)
                .content_offset(Some(range.start.cast_signed()))
                .content_size_in_bytes(Some(self.bytes.cast_signed())),
            Role::Equality(ids) => {
                file.content(DataContentType::EqualityDeletes).equality_ids(Some(ids.clone()))
            }
        };
        file.file_path(self.location.to_string())
            .file_format(self.format)
            .partition_spec_id(self.spec_id)
            .partition(self.partition.clone())
            .record_count(self.rows)
            .file_size_in_bytes(self.bytes)
            .first_row_id(self.first_row_id)
            .referenced_data_file(self.scope().map(ToString::to_string));
        Ok(ManifestEntry {
            status: ManifestStatus::Deleted,
            snapshot_id: None,
            sequence_number: Some(self.sequence_number),
            file_sequence_number: Some(self.file_sequence_number),
            data_file: file.build().map_err(Error::invalid)?,
        })
    }

    /// The one data file that its deletes are for, if there is one.
    pub(crate) fn scope(&self) -> Option<&Arc<str>> {
        match &self.role {
            Role::Positions(of) => of.as_ref(),
            Role::Vector(of, _) => Some(of),
            Role::Data | Role::Equality(_) => None,
        }
    }

    /// Whether its deletes are new enough for a data file. Those by position reach the files of
    /// their own commit too.
    pub(crate) fn reaches(&self, data: &Self) -> bool {
        match self.role {
            Role::Equality(_) => self.sequence_number > data.sequence_number,
            _ => self.sequence_number >= data.sequence_number,
        }
    }

    pub(crate) fn id(&self) -> FileId {
        let start = if let Role::Vector(_, range) = &self.role { range.start } else { 0 };
        (self.location.clone(), start)
    }
}

/// Writers before Iceberg 1.7 say so only through the bounds of the path column.
fn referenced_file(file: &DataFile) -> Option<Arc<str>> {
    let by_bounds = || {
        let lower = file.lower_bounds().get(&FILE_PATH_ID)?;
        let PrimitiveLiteral::String(path) = lower.literal() else { return None };
        (file.upper_bounds().get(&FILE_PATH_ID) == Some(lower)).then(|| path.clone())
    };
    file.referenced_data_file().or_else(by_bounds).map(Into::into)
}

type Files = Arc<Vec<Arc<LiveFile>>>;

/// A snapshot's manifests and their live files. Cloning shares the files.
#[derive(Clone, Default)]
pub struct Inventory {
    snapshot_id: Option<i64>,
    /// Those that list no live file are left out. One that was not read has no files here.
    pub(crate) manifests: Vec<(ManifestFile, Files)>,
    is_partial: bool,
}

impl Inventory {
    /// The inventory of the snapshot that a commit to `branch` follows. Only manifests that this
    /// one lacks are read, the newest first, and those of data files only up to about `max_bytes`.
    pub async fn at_head(&self, table: &Table, branch: &str, max_bytes: usize) -> Result<Self> {
        let Some(snapshot) = table.head(branch) else { return Ok(Self::default()) };
        if self.snapshot_id == Some(snapshot.snapshot_id()) && !self.is_partial {
            return Ok(self.clone());
        }
        // A table that is upgraded to v3 gives its old manifests row ids.
        let id = |manifest: &ManifestFile| (manifest.manifest_path.clone(), manifest.first_row_id);
        let known = self.manifests.iter().map(|(manifest, files)| (id(manifest), files));
        let known: HashMap<_, _> = known.collect();
        let list = manifests::read_list(table, snapshot).await?.into_iter();
        let list = list.filter(manifests::has_live_files).map(|manifest| {
            let files = known.get(&id(&manifest)).map(|&files| files.clone());
            (manifest, files.unwrap_or_default())
        });
        let snapshot_id = Some(snapshot.snapshot_id());
        let mut now = Self { snapshot_id, manifests: list.collect(), is_partial: false };
        let mut bytes = now.memory_size();
        for (manifest, files) in now.manifests.iter_mut().filter(|(_, files)| files.is_empty()) {
            if bytes >= max_bytes && manifest.content == ManifestContentType::Data {
                now.is_partial = true;
                continue;
            }
            let live = manifests::read_live(table, manifest, |_| true).await?;
            bytes += live.len() * BYTES_PER_FILE;
            *files = Arc::new(live.into_iter().map(Arc::new).collect());
        }
        Ok(now)
    }

    /// Whether it lacks some of the data files.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The snapshot that it is of.
    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot_id
    }

    /// All data files and delete files.
    pub fn files(&self) -> impl Iterator<Item = &Arc<LiveFile>> {
        self.manifests.iter().flat_map(|(_, files)| files.iter())
    }

    /// About the memory that it takes.
    pub fn memory_size(&self) -> usize {
        self.manifests.iter().map(|(_, files)| files.len() * BYTES_PER_FILE).sum()
    }

    /// Each data file with its deletes. Those of one partition are next to each other.
    pub fn scans(&self) -> Vec<Scan> {
        let mut scoped = HashMap::<&str, Vec<Arc<LiveFile>>>::new();
        let mut partitions = HashMap::<(i32, &Struct), (Vec<_>, Vec<_>)>::new();
        let mut global = Vec::new();
        for file in self.files() {
            let partition = (file.spec_id, &file.partition);
            let is_unpartitioned = file.partition.fields().is_empty();
            match (&file.role, file.scope()) {
                (Role::Data, _) => partitions.entry(partition).or_default().0.push(file.clone()),
                (_, Some(of)) => scoped.entry(of).or_default().push(file.clone()),
                (Role::Equality(_), _) if is_unpartitioned => global.push(file.clone()),
                _ => partitions.entry(partition).or_default().1.push(file.clone()),
            }
        }
        let (global, mut scans) = (Arc::new(global), Vec::new());
        for (files, deletes) in partitions.into_values() {
            let of_partition = Arc::new(deletes);
            scans.extend(files.into_iter().map(|file| Scan {
                own: scoped.remove(&*file.location).unwrap_or_default(),
                of_partition: of_partition.clone(),
                global: global.clone(),
                file,
            }));
        }
        scans
    }
}

/// A data file, and the delete files that may reach it.
#[derive(Clone)]
pub struct Scan {
    /// The data file.
    pub file: Arc<LiveFile>,
    /// The delete files that are for it alone.
    pub own: Vec<Arc<LiveFile>>,
    pub(crate) of_partition: Files,
    pub(crate) global: Files,
}

impl Scan {
    /// A file that no deletes reach.
    pub fn alone(file: Arc<LiveFile>) -> Self {
        Self { file, own: Vec::new(), of_partition: Files::default(), global: Files::default() }
    }

    /// The delete files that apply to it, by the rules of the spec.
    pub(crate) fn deletes(&self) -> impl Iterator<Item = &Arc<LiveFile>> {
        let has_vector = self.own.iter().any(|file| matches!(file.role, Role::Vector(..)));
        let all = self.own.iter().chain(&*self.of_partition).chain(&*self.global);
        all.filter(move |deletes| match deletes.role {
            Role::Positions(_) if has_vector => false,
            _ => deletes.reaches(&self.file),
        })
    }

    /// A number that changes whenever its delete files do.
    pub fn signature(&self) -> i64 {
        let hasher = siphasher::sip::SipHasher13::new();
        let each = self.deletes().map(|file| hasher.hash(file.location.as_bytes()) ^ file.id().1);
        each.fold(0, u64::wrapping_add).cast_signed()
    }
}
