import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.io.Decoder;

/** Decodes one Avro value straight into a peer's own type, with no generic record between. */
interface ValueReader {
  Object read(Decoder in) throws IOException;

  /** Compiles a schema's readers. A peer supplies those of the types that it holds its own way. */
  abstract class Compiler {
    final ValueReader compile(Schema schema) {
      return switch (schema.getType()) {
        case NULL -> in -> null;
        case BOOLEAN -> Decoder::readBoolean;
        case FLOAT -> Decoder::readFloat;
        case DOUBLE -> Decoder::readDouble;
        case UNION -> {
          ValueReader[] branches =
              schema.getTypes().stream().map(this::compile).toArray(ValueReader[]::new);
          yield in -> branches[in.readIndex()].read(in);
        }
        default -> own(schema);
      };
    }

    abstract ValueReader own(Schema schema);

    final ValueReader[] fields(Schema record) {
      return record.getFields().stream()
          .map(field -> compile(field.schema()))
          .toArray(ValueReader[]::new);
    }

    /** The name of its logical type, or of its plain one. */
    static String kind(Schema schema) {
      return schema.getLogicalType() == null
          ? schema.getType().getName()
          : schema.getLogicalType().getName();
    }

    static byte[] bytes(Decoder in) throws IOException {
      byte[] bytes = new byte[in.readInt()];
      in.readFixed(bytes);
      return bytes;
    }

    static BigDecimal decimal(Decoder in, int scale) throws IOException {
      return new BigDecimal(new BigInteger(bytes(in)), scale);
    }

    static List<Object> list(Decoder in, ValueReader element) throws IOException {
      List<Object> list = new ArrayList<>();
      for (long count = in.readArrayStart(); count > 0; count = in.arrayNext()) {
        for (long i = 0; i < count; i++) {
          list.add(element.read(in));
        }
      }
      return list;
    }

    static Map<Object, Object> map(Decoder in, ValueReader key, ValueReader value)
        throws IOException {
      Map<Object, Object> map = new HashMap<>();
      for (long count = in.readMapStart(); count > 0; count = in.mapNext()) {
        for (long i = 0; i < count; i++) {
          map.put(key.read(in), value.read(in));
        }
      }
      return map;
    }

    static RuntimeException unsupported(Schema schema) {
      return new IllegalArgumentException("no workload has the type " + schema);
    }
  }
}
