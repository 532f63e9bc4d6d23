import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Function;
import org.apache.avro.Schema;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.Decoder;
import org.apache.avro.io.DecoderFactory;

/** Opens records in Confluent's framing. It keeps a plan for each schema id, and one decoder. */
final class FramedDecoder<Plan> {
  private static final int HEADER_BYTES = 5;

  private final String registryUrl;
  private final Function<Schema, Plan> planner;
  private final Map<Integer, Plan> plans = new HashMap<>();
  private BinaryDecoder decoder;

  FramedDecoder(String registryUrl, Function<Schema, Plan> planner) {
    this.registryUrl = registryUrl;
    this.planner = planner;
  }

  Plan plan(byte[] payload) {
    int id = ByteBuffer.wrap(payload).getInt(1);
    Plan plan = plans.get(id);
    if (plan == null) {
      plan = planner.apply(fetch(id));
      plans.put(id, plan);
    }
    return plan;
  }

  Decoder body(byte[] payload) {
    int length = payload.length - HEADER_BYTES;
    decoder = DecoderFactory.get().binaryDecoder(payload, HEADER_BYTES, length, decoder);
    return decoder;
  }

  private Schema fetch(int id) {
    try (InputStream answer = URI.create(registryUrl + "/schemas/ids/" + id).toURL().openStream()) {
      return new Schema.Parser().parse(new ObjectMapper().readTree(answer).get("schema").asText());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
