import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.MetadataColumns;
import org.apache.iceberg.RewriteFiles;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableUtil;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.types.Types.NestedField;

/**
 * Does to a table what Spark or Flink would, through Iceberg's Java library. The table has a long
 * column {@code id}, and must be unpartitioned to be changed.
 *
 * <p>Usage: {@code OtherEngine TABLE ACTION [ID...] CATALOG_PROPERTY=VALUE...}
 */
public final class OtherEngine {
  private static final Schema EVENTS =
      new Schema(
          NestedField.optional(1, "id", Types.LongType.get()),
          NestedField.optional(2, "note", Types.StringType.get()));

  private final Table table;

  private OtherEngine(Table table) {
    this.table = table;
  }

  public static void main(String[] args) throws IOException {
    Map<String, String> properties = new HashMap<>(Map.of("io-impl", LocalFileIO.class.getName()));
    List<Long> ids = new ArrayList<>();
    for (String argument : List.of(args).subList(2, args.length)) {
      String[] keyAndValue = argument.split("=", 2);
      if (keyAndValue.length == 2) properties.put(keyAndValue[0], keyAndValue[1]);
      else ids.add(Long.valueOf(argument));
    }
    var catalog = CatalogUtil.buildIcebergCatalog("iceberg", properties, null);
    var name = TableIdentifier.parse(args[0]);
    Table table =
        args[1].equals("create") ? catalog.createTable(name, EVENTS) : catalog.loadTable(name);
    var engine = new OtherEngine(table);
    switch (args[1]) {
      case "create", "append" -> engine.append(ids);
      case "compact" -> engine.compact();
      case "delete-by-equality" -> engine.deleteByEquality(ids);
      case "delete-by-position" -> engine.deleteByPosition(ids);
      case "row-ids" -> engine.printRowIds();
      default -> throw new IllegalArgumentException("no action " + args[1]);
    }
    // The catalog's thread pools would keep the process alive.
    System.exit(0);
  }

  private void append(List<Long> ids) throws IOException {
    var writer = writers().build().newDataWriter(newFile(), table.spec(), null);
    try (writer) {
      var empty = GenericRecord.create(table.schema());
      ids.forEach(id -> writer.write(empty.copy("id", id, "note", "from Java")));
    }
    table.newAppend().appendFile(writer.toDataFile()).commit();
  }

  /** Replaces all files by one, in falling order of id so that rows change their positions. */
  private void compact() throws IOException {
    RewriteFiles rewrite = table.newRewrite();
    rewrite.validateFromSnapshot(table.currentSnapshot().snapshotId());
    try (var tasks = table.newScan().planFiles()) {
      for (var task : tasks) {
        rewrite.deleteFile(task.file());
        task.deletes().forEach(rewrite::deleteFile);
      }
    }
    List<Record> rows = read(table.schema());
    rows.sort(Comparator.comparing(OtherEngine::id).reversed());
    var writer = writers().build().newDataWriter(newFile(), table.spec(), null);
    try (writer) {
      writer.write(rows);
    }
    rewrite.addFile(writer.toDataFile()).commit();
  }

  private void deleteByEquality(List<Long> ids) throws IOException {
    Schema key = table.schema().select("id");
    var writer =
        writers()
            .equalityFieldIds(new int[] {key.findField("id").fieldId()})
            .equalityDeleteRowSchema(key)
            .build()
            .newEqualityDeleteWriter(newFile(), table.spec(), null);
    try (writer) {
      ids.forEach(id -> writer.write(GenericRecord.create(key).copy("id", id)));
    }
    table.newRowDelta().addDeletes(writer.toDeleteFile()).commit();
  }

  /** In v2, one delete file for all data files. In v3, a vector each; they must have none yet. */
  private void deleteByPosition(List<Long> ids) throws IOException {
    List<Record> rows = read(idAnd(MetadataColumns.FILE_PATH, MetadataColumns.ROW_POSITION));
    rows.removeIf(row -> !ids.contains(id(row)));
    rows.sort(Comparator.comparing(OtherEngine::file).thenComparing(OtherEngine::position));
    RowDelta delta = table.newRowDelta().validateFromSnapshot(table.currentSnapshot().snapshotId());
    if (TableUtil.formatVersion(table) >= 3) {
      var writer = new BaseDVFileWriter(files(FileFormat.PUFFIN), path -> null);
      try (writer) {
        rows.forEach(row -> writer.delete(file(row), position(row), table.spec(), null));
      }
      writer.result().deleteFiles().forEach(delta::addDeletes);
    } else {
      var writer = writers().build().newPositionDeleteWriter(newFile(), table.spec(), null);
      try (writer) {
        PositionDelete<Record> delete = PositionDelete.create();
        rows.forEach(row -> writer.write(delete.set(file(row), position(row))));
      }
      delta.addDeletes(writer.toDeleteFile());
    }
    delta.commit();
  }

  /** Prints a line for each row: its id, its row id and its last sequence number. */
  private void printRowIds() throws IOException {
    NestedField[] lineage = {MetadataColumns.ROW_ID, MetadataColumns.LAST_UPDATED_SEQUENCE_NUMBER};
    for (Record row : read(idAnd(lineage))) {
      var values = Stream.of(lineage).map(field -> row.getField(field.name())).toList();
      System.out.println(id(row) + " " + values.get(0) + " " + values.get(1));
    }
  }

  private Schema idAnd(NestedField... metadataColumns) {
    return TypeUtil.join(table.schema().select("id"), new Schema(metadataColumns));
  }

  private List<Record> read(Schema columns) throws IOException {
    List<Record> rows = new ArrayList<>();
    try (var scan = IcebergGenerics.read(table).project(columns).build()) {
      scan.forEach(rows::add);
    }
    return rows;
  }

  private GenericFileWriterFactory.Builder writers() {
    return new GenericFileWriterFactory.Builder(table);
  }

  private OutputFileFactory files(FileFormat format) {
    return OutputFileFactory.builderFor(table, 0, 0).format(format).build();
  }

  private EncryptedOutputFile newFile() {
    return files(FileFormat.PARQUET).newOutputFile();
  }

  private static Long id(Record row) {
    return (Long) row.getField("id");
  }

  private static String file(Record row) {
    return row.getField(MetadataColumns.FILE_PATH.name()).toString();
  }

  private static Long position(Record row) {
    return (Long) row.getField(MetadataColumns.ROW_POSITION.name());
  }
}
