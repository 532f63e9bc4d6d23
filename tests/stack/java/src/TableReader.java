import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.util.ByteBuffers;

/**
 * Prints a table's rows as JSON lines, as Iceberg's Java library reads them. A value that JSON has
 * no type for is printed as {@code {"$type": "text"}}.
 *
 * <p>Usage: {@code TableReader TABLE [where.COLUMN=TEXT...] CATALOG_PROPERTY=VALUE...}
 */
public final class TableReader {
  private static final String WHERE = "where.";

  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>(Map.of("io-impl", LocalFileIO.class.getName()));
    Map<String, String> wanted = new HashMap<>();
    for (String property : List.of(args).subList(1, args.length)) {
      String[] keyAndValue = property.split("=", 2);
      if (property.startsWith(WHERE)) {
        wanted.put(keyAndValue[0].substring(WHERE.length()), keyAndValue[1]);
      } else {
        properties.put(keyAndValue[0], keyAndValue[1]);
      }
    }
    Table table =
        CatalogUtil.buildIcebergCatalog("iceberg", properties, null)
            .loadTable(TableIdentifier.parse(args[0]));
    IcebergGenerics.ScanBuilder scan = IcebergGenerics.read(table);
    wanted.forEach((column, text) -> scan.where(Expressions.equal(column, text)));

    ObjectMapper json =
        JsonMapper.builder()
            .enable(JsonWriteFeature.ESCAPE_NON_ASCII)
            .disable(JsonWriteFeature.WRITE_NAN_AS_STRINGS)
            .build();
    try (CloseableIterable<Record> rows = scan.build()) {
      for (Record row : rows) {
        System.out.println(json.writeValueAsString(plain(row)));
      }
    }
    // The catalog's thread pools would keep the process alive.
    System.exit(0);
  }

  private static Object plain(Object value) {
    if (value instanceof Record record) {
      Map<String, Object> fields = new LinkedHashMap<>();
      record.struct().fields().forEach(f -> fields.put(f.name(), plain(record.getField(f.name()))));
      return fields;
    }
    if (value instanceof Map<?, ?> map) {
      Map<String, Object> entries = new LinkedHashMap<>();
      map.forEach((key, item) -> entries.put(key.toString(), plain(item)));
      return entries;
    }
    if (value instanceof List<?> list) return list.stream().map(TableReader::plain).toList();
    if (value instanceof Float number) return number.doubleValue();
    if (value instanceof ByteBuffer buffer) return plain(ByteBuffers.toByteArray(buffer));
    if (value instanceof byte[] bytes) return tagged("bytes", HexFormat.of().formatHex(bytes));
    if (value instanceof BigDecimal decimal) return tagged("decimal", decimal.toPlainString());
    if (value instanceof UUID) return tagged("uuid", value);
    if (value instanceof LocalDate) return tagged("date", value);
    if (value instanceof LocalTime) return tagged("time", value);
    if (value instanceof LocalDateTime) return tagged("timestamp", value);
    if (value instanceof OffsetDateTime) return tagged("timestamp", value);
    return value;
  }

  private static Map<String, String> tagged(String type, Object value) {
    return Map.of("$" + type, value.toString());
  }
}
