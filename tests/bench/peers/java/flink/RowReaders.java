import org.apache.avro.LogicalTypes;
import org.apache.avro.Schema;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;

/** Avro to Flink's rows. Strings stay UTF-8 all the way, and are not checked. */
final class RowReaders extends ValueReader.Compiler {
  private static final ValueReader STRING = in -> StringData.fromBytes(bytes(in));

  @Override
  ValueReader own(Schema avro) {
    return switch (kind(avro)) {
      case "int", "date" -> in -> in.readInt();
      case "long" -> in -> in.readLong();
      case "string" -> STRING;
      case "bytes" -> in -> bytes(in);
      case "timestamp-micros" -> in -> timestamp(in.readLong());
      case "decimal" -> {
        LogicalTypes.Decimal type = (LogicalTypes.Decimal) avro.getLogicalType();
        int precision = type.getPrecision();
        int scale = type.getScale();
        yield in -> DecimalData.fromBigDecimal(decimal(in, scale), precision, scale);
      }
      case "enum" -> {
        var symbols = avro.getEnumSymbols().stream().map(StringData::fromString).toList();
        yield in -> symbols.get(in.readEnum());
      }
      case "array" -> {
        ValueReader element = compile(avro.getElementType());
        yield in -> new GenericArrayData(list(in, element).toArray());
      }
      case "map" -> {
        ValueReader value = compile(avro.getValueType());
        yield in -> new GenericMapData(map(in, STRING, value));
      }
      case "record" -> row(fields(avro));
      default -> throw unsupported(avro);
    };
  }

  private static TimestampData timestamp(long micros) {
    return TimestampData.fromEpochMillis(
        Math.floorDiv(micros, 1000), Math.floorMod(micros, 1000) * 1000);
  }

  private static ValueReader row(ValueReader[] fields) {
    return in -> {
      GenericRowData row = new GenericRowData(fields.length);
      for (int i = 0; i < fields.length; i++) {
        row.setField(i, fields[i].read(in));
      }
      return row;
    };
  }
}
