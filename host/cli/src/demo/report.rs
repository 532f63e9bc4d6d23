//! Prints the demo's table, as the `iceberg` crate's own reader finds it.

use std::path::Path;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use frazil_iceberg_table::{Properties, Surroundings};
use futures::TryStreamExt;
use iceberg::TableIdent;
use iceberg::expr::Reference;
use iceberg::io::FileIO;
use iceberg::spec::{Datum, TableMetadata};
use iceberg::table::StaticTable;

use super::{CONNECTOR, ORDERS, TABLE};
use crate::Failure;

pub(super) async fn print(data_dir: &Path) -> Result<(), Failure> {
    let database = data_dir.join("catalog.db");
    let name = TableIdent::from_strs(TABLE.split('.'))?;
    let properties = [
        ("type", "jdbc".into()),
        ("uri", format!("jdbc:sqlite:{}", database.display())),
        ("warehouse", data_dir.display().to_string()),
    ];
    let properties = Properties(properties.map(|(name, value)| (name.to_owned(), value)).into());
    let catalog = frazil_iceberg_table::catalog("iceberg", &properties, Surroundings::default());
    let catalog = catalog.map_err(|wrong| wrong.why)?;
    let metadata = catalog.load(&name).await?.ok_or("the table is missing")?.metadata;
    let table =
        StaticTable::from_metadata((*metadata).clone(), name, FileIO::new_with_fs()).await?;

    println!("\nSchema of {TABLE}:");
    let columns = metadata.current_schema().as_struct().fields();
    print_grid(columns.iter().map(|column| {
        let need = if column.required { "required" } else { "optional" };
        vec![column.name.clone(), column.field_type.to_string(), need.to_owned()]
    }));

    let all: Vec<RecordBatch> =
        table.scan().select(["order_id"]).build()?.to_arrow().await?.try_collect().await?;
    println!(
        "\n{} rows, among them those around the change:",
        all.iter().map(RecordBatch::num_rows).sum::<usize>()
    );
    let around =
        Reference::new("order_id").is_in((ORDERS / 2 - 3..ORDERS / 2 + 3).map(Datum::long));
    let some: Vec<RecordBatch> =
        table.scan().with_filter(around).build()?.to_arrow().await?.try_collect().await?;
    let mut rows = some.iter().map(cells).collect::<Result<Vec<_>, _>>()?.concat();
    rows.sort();
    print_grid(
        [columns.iter().map(|column| column.name.clone()).collect()].into_iter().chain(rows),
    );

    println!("\nSnapshots, each with the Kafka offsets that it reaches:");
    print_snapshots(&metadata)?;

    // JSON's string syntax is also Python's.
    let uri = serde_json::to_string(&format!("sqlite:///{}", database.display()))?;
    println!(
        "\nTo open it in Python, after `pip install 'pyiceberg[sql-sqlite,pyarrow]'`:\n\n  \
         from pyiceberg.catalog.sql import SqlCatalog\n  \
         catalog = SqlCatalog(\"iceberg\", uri={uri})\n  \
         print(catalog.load_table(\"{TABLE}\").scan().to_arrow())"
    );
    Ok(())
}

fn print_snapshots(metadata: &TableMetadata) -> Result<(), Failure> {
    let mut snapshots: Vec<_> = metadata.snapshots().collect();
    snapshots.sort_by_key(|snapshot| snapshot.sequence_number());
    let mut rows = Vec::new();
    for snapshot in snapshots {
        let summary = snapshot.summary();
        let entry = |key: &str| summary.additional_properties.get(key).map_or("", String::as_str);
        let offsets: serde_json::Value =
            serde_json::from_str(entry(&format!("frazil.offsets.{CONNECTOR}")))?;
        rows.push(vec![
            snapshot.snapshot_id().to_string(),
            summary.operation.as_str().to_owned(),
            format!("+{} rows", entry("added-records")),
            offsets["topics"][super::TOPIC]["next"].to_string(),
        ]);
    }
    print_grid(rows);
    Ok(())
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>, Failure> {
    let options = FormatOptions::new().with_null("null");
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
    let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
    Ok((0..batch.num_rows()).map(row).collect())
}

fn print_grid(rows: impl IntoIterator<Item = Vec<String>>) {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    for row in &rows {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("  {cell:<0$}", width(column)));
        println!("{}", cells.collect::<String>().trim_end());
    }
}
