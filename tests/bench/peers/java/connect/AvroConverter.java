import java.io.IOException;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import org.apache.avro.LogicalTypes;
import org.apache.kafka.connect.data.Date;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.data.Timestamp;
import org.apache.kafka.connect.errors.DataException;
import org.apache.kafka.connect.storage.Converter;

/**
 * Avro to Connect's data, with less work than a general converter does: it makes no generic record,
 * and validates no value against its schema.
 */
public final class AvroConverter implements Converter {
  private FramedDecoder<ValueReader> records;

  @Override
  public void configure(Map<String, ?> settings, boolean isKey) {
    String registryUrl = (String) settings.get("schema.registry.url");
    records = new FramedDecoder<>(registryUrl, new Readers()::compile);
  }

  @Override
  public SchemaAndValue toConnectData(String topic, byte[] payload) {
    try {
      Struct value = (Struct) records.plan(payload).read(records.body(payload));
      return new SchemaAndValue(value.schema(), value);
    } catch (IOException e) {
      throw new DataException(e);
    }
  }

  @Override
  public byte[] fromConnectData(String topic, Schema schema, Object value) {
    throw new UnsupportedOperationException("this converter serves sinks only");
  }

  private static SchemaBuilder describe(org.apache.avro.Schema avro) {
    return switch (ValueReader.Compiler.kind(avro)) {
      case "boolean" -> SchemaBuilder.bool();
      case "int" -> SchemaBuilder.int32();
      case "long" -> SchemaBuilder.int64();
      case "float" -> SchemaBuilder.float32();
      case "double" -> SchemaBuilder.float64();
      case "string", "enum" -> SchemaBuilder.string();
      case "bytes" -> SchemaBuilder.bytes();
      case "date" -> Date.builder();
      case "timestamp-micros" -> Timestamp.builder();
      case "decimal" -> Decimal.builder(scale(avro));
      case "union" -> describe(avro.getTypes().get(1)).optional();
      case "array" -> SchemaBuilder.array(describe(avro.getElementType()).build());
      case "map" -> SchemaBuilder.map(Schema.STRING_SCHEMA, describe(avro.getValueType()).build());
      case "record" -> {
        SchemaBuilder struct = SchemaBuilder.struct();
        for (var field : avro.getFields()) {
          struct.field(field.name(), describe(field.schema()).build());
        }
        yield struct;
      }
      default -> throw ValueReader.Compiler.unsupported(avro);
    };
  }

  private static int scale(org.apache.avro.Schema decimal) {
    return ((LogicalTypes.Decimal) decimal.getLogicalType()).getScale();
  }

  private static final class Readers extends ValueReader.Compiler {
    private static final ValueReader STRING = in -> in.readString();

    @Override
    ValueReader own(org.apache.avro.Schema avro) {
      return switch (kind(avro)) {
        case "int", "date" -> in -> in.readInt();
        case "long" -> in -> in.readLong();
        case "string" -> STRING;
        case "bytes" -> in -> bytes(in);
        case "timestamp-micros" ->
            in -> Instant.EPOCH.plus(in.readLong(), ChronoUnit.MICROS).atOffset(ZoneOffset.UTC);
        case "decimal" -> {
          int scale = scale(avro);
          yield in -> decimal(in, scale);
        }
        case "enum" -> in -> avro.getEnumSymbols().get(in.readEnum());
        case "array" -> {
          ValueReader element = compile(avro.getElementType());
          yield in -> list(in, element);
        }
        case "map" -> {
          ValueReader value = compile(avro.getValueType());
          yield in -> map(in, STRING, value);
        }
        case "record" -> struct(describe(avro).build(), fields(avro));
        default -> throw unsupported(avro);
      };
    }

    private static ValueReader struct(Schema schema, ValueReader[] fields) {
      return in -> {
        Object[] values = new Object[fields.length];
        for (int i = 0; i < fields.length; i++) {
          values[i] = fields[i].read(in);
        }
        return new UncheckedStruct(schema, values);
      };
    }
  }

  /** Connect's own struct takes no timestamp finer than a millisecond, although the sink does. */
  private static final class UncheckedStruct extends Struct {
    private final Object[] values;

    UncheckedStruct(Schema schema, Object[] values) {
      super(schema);
      this.values = values;
    }

    @Override
    public Object get(Field field) {
      return values[field.index()];
    }
  }
}
