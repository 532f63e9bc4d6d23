//! Manifests and manifest lists. The `iceberg` crate encodes them in memory, and our storage makes
//! them durable.

use fail::fail_point;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Literal, Manifest, ManifestContentType,
    ManifestEntry, ManifestFile, ManifestList, ManifestListWriter, ManifestStatus, ManifestWriter,
    ManifestWriterBuilder, PartitionSpec, PrimitiveLiteral, PrimitiveType, Snapshot, Struct,
    StructType,
};
use serde_json::json;

use crate::data::safe_name;
use crate::{Error, LiveFile, Result, Table, blocking};

/// Tells the manifest writer that entries take the sequence number of the snapshot that adds them.
const INHERIT_SEQUENCE_NUMBER: i64 = -1;

/// A manifest list that is stored but not yet part of a snapshot.
pub(crate) struct NewList {
    pub location: String,
    /// In a v3 table, the first row id after those that this list assigns.
    pub next_row_id: Option<u64>,
}

/// A manifest in the making.
pub(crate) struct NewManifest<'a> {
    table: &'a Table,
    location: String,
    memory: FileIO,
    writer: ManifestWriter,
    spec_id: i32,
    partition_type: StructType,
}

impl<'a> NewManifest<'a> {
    pub(crate) fn new(
        table: &'a Table,
        snapshot_id: i64,
        content: ManifestContentType,
        spec_id: i32,
    ) -> Result<Self> {
        let location = table.new_metadata_file("", "-m0.avro")?;
        let memory = FileIO::new_with_memory();
        let (spec, schema) = table.partitioning(spec_id)?;
        let output = memory.new_output(&location)?;
        let names = with_avro_names(spec)?;
        let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema.clone(), names);
        let writer = match (table.metadata.format_version(), content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (FormatVersion::V2, ManifestContentType::Data) => builder.build_v2_data(),
            (FormatVersion::V2, ManifestContentType::Deletes) => builder.build_v2_deletes(),
            (FormatVersion::V3, ManifestContentType::Data) => builder.build_v3_data(),
            (FormatVersion::V3, ManifestContentType::Deletes) => builder.build_v3_deletes(),
        };
        let partition_type = spec.partition_type(schema)?;
        Ok(Self { table, location, memory, writer, spec_id, partition_type })
    }

    /// Lists a file that the snapshot adds.
    pub(crate) fn add(&mut self, file: DataFile) -> Result<()> {
        let file = updated(file, self.spec_id, &self.partition_type, None)?;
        Ok(self.writer.add_file(file, INHERIT_SEQUENCE_NUMBER)?)
    }

    /// Lists a file of an earlier manifest, as kept or as removed.
    pub(crate) fn carry(&mut self, entry: ManifestEntry, is_kept: bool) -> Result<()> {
        let ManifestEntry { data_file, snapshot_id, sequence_number, .. } = entry;
        let number = sequence_number.unwrap_or_default();
        // Early writers of v2 left it out, and the crate insists on one.
        let file_number = entry.file_sequence_number.or(Some(number));
        let added_by = snapshot_id.unwrap_or_default();
        let data_file = updated(data_file, self.spec_id, &self.partition_type, None)?;
        Ok(match is_kept {
            true => self.writer.add_existing_file(data_file, added_by, number, file_number),
            false => self.writer.add_delete_file(data_file, number, file_number),
        }?)
    }

    pub(crate) async fn finish(self) -> Result<ManifestFile> {
        let writer = self.writer;
        let runtime = tokio::runtime::Handle::current();
        let manifest =
            blocking(move || Ok(runtime.block_on(writer.write_manifest_file())?)).await?;
        store(self.table, &self.memory, &self.location).await?;
        Ok(manifest)
    }
}

pub(crate) fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}

pub(crate) fn live_count(manifest: &ManifestFile) -> u64 {
    let counts = [manifest.added_files_count, manifest.existing_files_count];
    counts.into_iter().flatten().map(u64::from).sum()
}

pub(crate) async fn read_list(table: &Table, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let bytes = table.storage.read(snapshot.manifest_list()).await?;
    let list = ManifestList::parse_with_version(&bytes, table.metadata.format_version())?;
    Ok(list.consume_entries().into_iter().collect())
}

/// Those of a manifest's live files that pass a test.
pub(crate) async fn read_live(
    table: &Table,
    manifest: &ManifestFile,
    is_wanted: impl Fn(&DataFile) -> bool,
) -> Result<Vec<LiveFile>> {
    let entries = read(table, manifest).await?.into_iter();
    let live =
        entries.filter(|entry| entry.is_alive() && is_wanted(&entry.data_file)).map(|entry| {
            let sequence_number = entry.sequence_number.unwrap_or_default();
            LiveFile {
                sequence_number,
                file_sequence_number: entry.file_sequence_number.unwrap_or(sequence_number),
                added_by: entry.snapshot_id.unwrap_or_default(),
                ..LiveFile::new(&entry.data_file, manifest.partition_spec_id)
            }
        });
    Ok(live.collect())
}

/// A manifest's entries, with all that they inherit filled in, and partitions in today's types.
pub(crate) async fn read(table: &Table, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    let (spec, schema) = table.partitioning(manifest.partition_spec_id)?;
    let partition_type = spec.partition_type(schema)?;
    let manifest = manifest.clone();
    let bytes = table.storage.read(&manifest.manifest_path).await?;
    blocking(move || {
        let mut next_row_id = manifest.first_row_id.map(u64::cast_signed);
        let entries = Manifest::parse_avro(&bytes)?.into_parts().0.into_iter().map(|entry| {
            let mut entry = std::sync::Arc::unwrap_or_clone(entry);
            entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
            if entry.status == ManifestStatus::Added || manifest.sequence_number == 0 {
                entry.sequence_number.get_or_insert(manifest.sequence_number);
                entry.file_sequence_number.get_or_insert(manifest.sequence_number);
            }
            let inherits = entry.is_alive() && entry.data_file.first_row_id().is_none();
            let first_row_id = next_row_id.filter(|_| inherits);
            if let Some(first) = first_row_id {
                next_row_id = first.checked_add_unsigned(entry.record_count());
            }
            let spec_id = manifest.partition_spec_id;
            entry.data_file = updated(entry.data_file, spec_id, &partition_type, first_row_id)?;
            Ok(entry)
        });
        entries.collect()
    })
    .await
}

/// The file with its partition in these types, and with this first row id if it is given.
fn updated(
    file: DataFile,
    spec_id: i32,
    types: &StructType,
    first_row_id: Option<i64>,
) -> Result<DataFile> {
    let values = file.partition().iter().zip(types.fields()).map(|(value, field)| {
        Some(match (value?.as_primitive_literal(), field.field_type.as_primitive_type()) {
            (Some(PrimitiveLiteral::Int(n)), Some(PrimitiveType::Long)) => Literal::long(n),
            (Some(PrimitiveLiteral::Float(n)), Some(PrimitiveType::Double)) => Literal::double(n.0),
            _ => value?.clone(),
        })
    });
    let partition: Struct = values.collect();
    if partition == *file.partition() && first_row_id.is_none() {
        return Ok(file);
    }
    // The crate has no way to change one field.
    let mut builder = DataFileBuilder::default();
    builder
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition_spec_id(spec_id)
        .partition(partition)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(Into::into))
        .split_offsets(file.split_offsets().map(Into::into))
        .equality_ids(file.equality_ids())
        .first_row_id(first_row_id.or(file.first_row_id()))
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(id) = file.sort_order_id() {
        builder.sort_order_id(id);
    }
    builder.build().map_err(Error::invalid)
}

/// Writes the list of the table's next snapshot.
pub(crate) async fn write_list(
    table: &Table,
    snapshot_id: i64,
    parent: Option<&Snapshot>,
    manifests: Vec<ManifestFile>,
) -> Result<NewList> {
    let metadata = &table.metadata;
    let location = table.new_metadata_file(&format!("snap-{snapshot_id}-1-"), ".avro")?;
    let memory = FileIO::new_with_memory();
    let output = memory.new_output(&location)?.writer().await?;
    let parent = parent.map(Snapshot::snapshot_id);
    let sequence = metadata.next_sequence_number();
    let mut writer = match metadata.format_version() {
        FormatVersion::V1 => ManifestListWriter::v1(output, snapshot_id, parent),
        FormatVersion::V2 => ManifestListWriter::v2(output, snapshot_id, parent, sequence),
        FormatVersion::V3 => ManifestListWriter::v3(
            output,
            snapshot_id,
            parent,
            sequence,
            Some(metadata.next_row_id()),
        ),
    };
    writer.add_manifests(manifests.into_iter())?;
    let next_row_id = writer.next_row_id();
    writer.close().await?;
    store(table, &memory, &location).await?;
    Ok(NewList { location, next_row_id })
}

async fn store(table: &Table, memory: &FileIO, location: &str) -> Result<()> {
    let bytes = memory.new_input(location)?.read().await?;
    fail_point!("manifest.before-write");
    table.storage.write(location, bytes).await?;
    fail_point!("manifest.after-write");
    Ok(())
}

/// The crate copies partition field names into the manifest's Avro schema, where a name such as
/// `a.b_day` is illegal. Readers go by field id, so any legal name will do.
fn with_avro_names(spec: &PartitionSpec) -> Result<PartitionSpec> {
    let mut fields = spec.fields().to_vec();
    fields.iter_mut().for_each(|field| field.name = safe_name(&field.name));
    serde_json::from_value(json!({"spec-id": spec.spec_id(), "fields": fields}))
        .map_err(Error::invalid)
}
