import com.fasterxml.jackson.databind.ObjectMapper;
import io.apicurio.registry.utils.converter.avro.AvroData;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.avro.generic.GenericContainer;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;

/**
 * Encodes Connect structs as Avro behind Confluent's prefix, and registers their schemas. The
 * mapping to Avro is that of Apicurio's converter, whose own registry client speaks another API.
 */
final class FramedAvro {
  private record Version(String subject, org.apache.avro.Schema schema) {}

  private final AvroData mapping = new AvroData(100);
  private final ObjectMapper json = new ObjectMapper();
  private final HttpClient http =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private final Map<Version, Integer> ids = new HashMap<>();
  private final String registryUrl;

  FramedAvro(String registryUrl) {
    this.registryUrl = registryUrl;
  }

  /** Null stays null: it is the value of a tombstone, and the key of a truncate. */
  byte[] encode(String subject, Schema schema, Object struct)
      throws IOException, InterruptedException {
    if (struct == null) {
      return null;
    }
    GenericContainer datum = (GenericContainer) mapping.fromConnectData(schema, struct);
    int id = idOf(new Version(subject, datum.getSchema()));
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.write(ByteBuffer.allocate(5).put((byte) 0).putInt(id).array());
    new GenericDatumWriter<>(datum.getSchema())
        .write(datum, EncoderFactory.get().directBinaryEncoder(bytes, null));
    return bytes.toByteArray();
  }

  private int idOf(Version version) throws IOException, InterruptedException {
    if (!ids.containsKey(version)) {
      ids.put(version, register(version));
    }
    return ids.get(version);
  }

  private int register(Version version) throws IOException, InterruptedException {
    URI uri = URI.create(registryUrl + "/subjects/" + version.subject() + "/versions");
    String body = json.writeValueAsString(Map.of("schema", version.schema().toString()));
    HttpRequest request =
        HttpRequest.newBuilder(uri)
            .header("Content-Type", "application/vnd.schemaregistry.v1+json")
            .POST(HttpRequest.BodyPublishers.ofString(body))
            .build();
    HttpResponse<String> response = http.send(request, HttpResponse.BodyHandlers.ofString());
    if (response.statusCode() != 200) {
      throw new IOException(uri + " answered " + response.statusCode() + ": " + response.body());
    }
    return json.readTree(response.body()).get("id").asInt();
  }
}
