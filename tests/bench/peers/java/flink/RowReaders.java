import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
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
  @Override
  ValueReader own(Schema avro) {
    return switch (kind(avro)) {
      case "int", "date" -> in -> in.readInt();
      case "long" -> in -> in.readLong();
      case "string" -> in -> StringData.fromBytes(bytes(in));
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
      case "array" -> array(compile(avro.getElementType()));
      case "map" -> map(compile(avro.getValueType()));
      case "record" -> row(fields(avro));
      default -> throw unsupported(avro);
    };
  }

  private static TimestampData timestamp(long micros) {
    return TimestampData.fromEpochMillis(
        Math.floorDiv(micros, 1000), Math.floorMod(micros, 1000) * 1000);
  }

  private static ValueReader array(ValueReader element) {
    return in -> {
      List<Object> list = new ArrayList<>();
      for (long count = in.readArrayStart(); count > 0; count = in.arrayNext()) {
        for (long i = 0; i < count; i++) {
          list.add(element.read(in));
        }
      }
      return new GenericArrayData(list.toArray());
    };
  }

  private static ValueReader map(ValueReader value) {
    return in -> {
      Map<StringData, Object> map = new HashMap<>();
      for (long count = in.readMapStart(); count > 0; count = in.mapNext()) {
        for (long i = 0; i < count; i++) {
          map.put(StringData.fromBytes(bytes(in)), value.read(in));
        }
      }
      return new GenericMapData(map);
    };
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
