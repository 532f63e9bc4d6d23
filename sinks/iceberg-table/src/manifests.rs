//! Manifests and manifest lists. The `iceberg` crate encodes them in memory, and our storage makes
//! them durable.

use fail::fail_point;
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, ManifestFile, ManifestList, ManifestListWriter, ManifestWriterBuilder,
    PartitionSpec, Snapshot,
};
use serde_json::json;
use uuid::Uuid;

use crate::data::{Layout, WrittenFile, safe_name};
use crate::{Error, Result, Table};

/// Tells the manifest writer that entries take the sequence number of the snapshot that adds them.
const INHERIT_SEQUENCE_NUMBER: i64 = -1;

/// A manifest list that is stored but not yet part of a snapshot.
pub(crate) struct NewList {
    pub location: String,
    /// In a v3 table, the first row id after those that this list assigns.
    pub next_row_id: Option<u64>,
}

/// Writes the manifest that adds `files`, which share a partition spec, to a snapshot.
pub(crate) async fn write_manifest(
    table: &Table,
    snapshot_id: i64,
    layout: &Layout,
    files: &[&WrittenFile],
) -> Result<ManifestFile> {
    let location = format!("{}/{}-m0.avro", table.metadata.metadata_location()?, Uuid::now_v7());
    let memory = FileIO::new_with_memory();
    let spec = with_avro_names(layout.spec())?;
    let output = memory.new_output(&location)?;
    let builder =
        ManifestWriterBuilder::new(output, Some(snapshot_id), layout.schema().clone(), spec);
    let mut writer = match table.metadata.format_version() {
        FormatVersion::V1 => builder.build_v1(),
        FormatVersion::V2 => builder.build_v2_data(),
        FormatVersion::V3 => builder.build_v3_data(),
    };
    for file in files {
        writer.add_file(file.data_file()?, INHERIT_SEQUENCE_NUMBER)?;
    }
    let manifest = writer.write_manifest_file().await?;
    store(table, &memory, &location).await?;
    Ok(manifest)
}

/// Writes the list of the table's next snapshot: `added`, and then the manifests of `parent`.
pub(crate) async fn write_list(
    table: &Table,
    snapshot_id: i64,
    parent: Option<&Snapshot>,
    added: &[ManifestFile],
) -> Result<NewList> {
    let metadata = &table.metadata;
    let mut manifests = added.to_vec();
    if let Some(parent) = parent {
        let bytes = table.storage.read(parent.manifest_list()).await?;
        let list = ManifestList::parse_with_version(&bytes, metadata.format_version())?;
        manifests.extend(list.consume_entries());
    }
    let folder = metadata.metadata_location()?;
    let location = format!("{folder}/snap-{snapshot_id}-1-{}.avro", Uuid::now_v7());
    let memory = FileIO::new_with_memory();
    let output = memory.new_output(&location)?.writer().await?;
    let (parent, sequence) = (parent.map(Snapshot::snapshot_id), metadata.next_sequence_number());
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
