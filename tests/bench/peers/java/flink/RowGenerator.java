import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;
import org.apache.iceberg.DistributionMode;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.avro.AvroSchemaUtil;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.flink.sink.dynamic.DynamicRecord;
import org.apache.iceberg.flink.sink.dynamic.DynamicRecordGenerator;
import org.apache.iceberg.types.TypeUtil;

/** Turns a Kafka key and value into the sink's record, and reuses all that it can. */
final class RowGenerator implements DynamicRecordGenerator<Tuple2<byte[], byte[]>> {
  private static final StringData ONLY_TABLE = StringData.fromString("records");

  private final Properties job;
  private transient FramedDecoder<Plan> values;
  private transient FramedDecoder<ValueReader> keys;
  private transient Plan latest;

  /** `routeIndex` is that of the field that names the table, or negative. */
  private record Plan(
      ValueReader reader,
      DynamicRecord record,
      int routeIndex,
      Map<StringData, TableIdentifier> readyTables) {}

  RowGenerator(Properties job) {
    this.job = job;
  }

  @Override
  public void open(OpenContext context) {
    values = new FramedDecoder<>(job.getProperty("registry"), this::plan);
    keys = new FramedDecoder<>(job.getProperty("registry"), new RowReaders()::compile);
  }

  @Override
  public void generate(Tuple2<byte[], byte[]> message, Collector<DynamicRecord> out)
      throws IOException {
    RowData row = message.f1 == null ? deletion(message.f0) : row(message.f1);
    DynamicRecord record = latest.record();
    record.setRowData(row);
    StringData name = latest.routeIndex() < 0 ? ONLY_TABLE : row.getString(latest.routeIndex());
    TableIdentifier table = latest.readyTables().get(name);
    if (table != null) {
      record.setTableIdentifier(table);
      out.collect(record);
      return;
    }
    // The sink now creates or changes the table, and fails if two subtasks do so at once.
    synchronized (RowGenerator.class) {
      record.setTableIdentifier(table(name));
      out.collect(record);
    }
    latest.readyTables().put(name, table(name));
  }

  private RowData row(byte[] value) throws IOException {
    latest = values.plan(value);
    return (RowData) latest.reader().read(values.body(value));
  }

  /** The key is the first field, and a value has come before any tombstone. */
  private RowData deletion(byte[] key) throws IOException {
    RowData fields = (RowData) keys.plan(key).read(keys.body(key));
    GenericRowData row =
        new GenericRowData(RowKind.DELETE, latest.record().schema().columns().size());
    row.setField(0, fields.getString(0));
    return row;
  }

  private Plan plan(org.apache.avro.Schema avro) {
    Schema schema = icebergSchema(avro);
    PartitionSpec.Builder spec = PartitionSpec.builderFor(schema);
    if (job.containsKey("day-of")) {
      spec.day(job.getProperty("day-of"));
    }
    DynamicRecord record = new DynamicRecord(table(ONLY_TABLE), "main", schema, null, spec.build());
    if (job.containsKey("distribution")) {
      record.setDistributionMode(DistributionMode.fromName(job.getProperty("distribution")));
      record.writeParallelism(Integer.parseInt(job.getProperty("parallelism")));
    }
    if (job.containsKey("key")) {
      record.setUpsertMode(true);
      record.setEqualityFields(Set.of(job.getProperty("key")));
    }
    String routeField = job.getProperty("route-by");
    int routeIndex = routeField == null ? -1 : avro.getField(routeField).pos();
    return new Plan(new RowReaders().compile(avro), record, routeIndex, new HashMap<>());
  }

  private TableIdentifier table(StringData name) {
    return TableIdentifier.of(job.getProperty("namespace"), name.toString());
  }

  /** With the field ids that a new table gets, so that its rows need no conversion. */
  private static Schema icebergSchema(org.apache.avro.Schema avro) {
    var parser = new org.apache.iceberg.shaded.org.apache.avro.Schema.Parser();
    Schema schema = AvroSchemaUtil.toIceberg(parser.parse(avro.toString()));
    return TypeUtil.assignIncreasingFreshIds(schema);
  }
}
