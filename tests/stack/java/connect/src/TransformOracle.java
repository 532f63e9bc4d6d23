import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Date;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.ConnectHeaders;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.runtime.ConnectMetrics;
import org.apache.kafka.connect.runtime.SinkConnectorConfig;
import org.apache.kafka.connect.runtime.TransformationStage;
import org.apache.kafka.connect.runtime.isolation.Plugins;
import org.apache.kafka.connect.runtime.isolation.Plugins.ClassLoaderUsage;
import org.apache.kafka.connect.runtime.standalone.StandaloneConfig;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.storage.Converter;
import org.apache.kafka.connect.storage.HeaderConverter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.util.ConnectorTaskId;

/**
 * Puts records through the converters and transforms that Kafka Connect's runtime builds from a
 * connector's config, with no broker. {@code transform_oracle.py} describes both files.
 *
 * <p>Usage: {@code TransformOracle QUESTIONS.json ANSWERS.json}
 */
public final class TransformOracle {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final HexFormat HEX = HexFormat.of();
  private static final HeaderConverter HEADERS = new SimpleHeaderConverter();
  private static final Map<String, String> WORKER =
      Map.of(
          "bootstrap.servers", "127.0.0.1:1",
          "key.converter", "org.apache.kafka.connect.storage.StringConverter",
          "value.converter", "org.apache.kafka.connect.storage.StringConverter",
          "offset.storage.file.filename", "unused",
          "metric.reporters", "",
          "plugin.discovery", "service_load");

  private final Plugins plugins = new Plugins(WORKER);
  private final ConnectMetrics metrics =
      new ConnectMetrics("oracle", new StandaloneConfig(WORKER), Time.SYSTEM, "oracle");

  public static void main(String[] arguments) throws IOException {
    var oracle = new TransformOracle();
    var answers = new ArrayList<Object>();
    for (JsonNode question : JSON.readTree(new File(arguments[0]))) {
      answers.add(oracle.answer("question-" + answers.size(), question));
    }
    JSON.writeValue(new File(arguments[1]), answers);
  }

  private Object answer(String name, JsonNode question) {
    var settings = new HashMap<>(Map.of("name", name, "connector.class", "unused", "topics", "t"));
    for (var setting : question.get("config").properties()) {
      settings.put(setting.getKey(), setting.getValue().asText());
    }
    Chain chain;
    try {
      var config = new SinkConnectorConfig(plugins, settings);
      chain =
          new Chain(
              plugins.newConverter(config, "key.converter", ClassLoaderUsage.CURRENT_CLASSLOADER),
              plugins.newConverter(config, "value.converter", ClassLoaderUsage.CURRENT_CLASSLOADER),
              config.transformationStages(plugins, new ConnectorTaskId(name, 0), metrics));
    } catch (RuntimeException refusal) {
      return Map.of("refused", refusal.toString());
    }
    var outcomes = new ArrayList<Object>();
    question.get("records").forEach(record -> outcomes.add(chain.outcome(record)));
    return Map.of("outcomes", outcomes);
  }

  private record Chain(
      Converter keys, Converter values, List<TransformationStage<SinkRecord>> stages) {
    Object outcome(JsonNode sent) {
      String topic = sent.get("topic").asText();
      var rawHeaders = new RecordHeaders();
      var headers = new ConnectHeaders();
      for (JsonNode header : sent.get("headers")) {
        String name = header.get(0).asText();
        rawHeaders.add(name, bytes(header.get(1)));
        headers.add(name, HEADERS.toConnectHeader(topic, name, bytes(header.get(1))));
      }
      String stage = "KEY_CONVERTER";
      SinkRecord record;
      try {
        SchemaAndValue key = keys.toConnectData(topic, rawHeaders, bytes(sent.get("key")));
        stage = "VALUE_CONVERTER";
        SchemaAndValue value = values.toConnectData(topic, rawHeaders, bytes(sent.get("value")));
        stage = "TRANSFORMATION";
        record =
            new SinkRecord(
                topic,
                sent.get("partition").asInt(),
                key.schema(),
                key.value(),
                value.schema(),
                value.value(),
                sent.get("offset").asLong(),
                sent.get("timestamp").asLong(),
                TimestampType.CREATE_TIME,
                headers);
        for (var transform : stages) {
          record = transform.apply(record);
          if (record == null) {
            return Map.of("fate", "dropped");
          }
        }
      } catch (RuntimeException failure) {
        return Map.of("fate", stage, "reason", failure.toString());
      }
      return Map.of(
          "fate", "kept",
          "topic", record.topic(),
          "key", part(record.keySchema(), record.key()),
          "value", part(record.valueSchema(), record.value()),
          "headers", headersOf(record));
    }
  }

  private static byte[] bytes(JsonNode hex) {
    return hex.isNull() ? null : HEX.parseHex(hex.asText());
  }

  private static List<Object> headersOf(SinkRecord record) {
    var headers = new ArrayList<Object>();
    for (Header header : record.headers()) {
      byte[] sent =
          HEADERS.fromConnectHeader(record.topic(), header.key(), header.schema(), header.value());
      String text = sent == null ? null : new String(sent, StandardCharsets.UTF_8);
      headers.add(Arrays.asList(header.key(), text));
    }
    return headers;
  }

  private static Object part(Schema schema, Object value) {
    return Arrays.asList(schema == null ? null : describe(schema), tagged(value));
  }

  private static Object describe(Schema schema) {
    var members = new LinkedHashMap<String, Object>();
    switch (schema.type()) {
      case STRUCT -> schema.fields().forEach(f -> members.put(f.name(), describe(f.schema())));
      case ARRAY -> members.put("element", describe(schema.valueSchema()));
      case MAP -> {
        members.put("key", describe(schema.keySchema()));
        members.put("value", describe(schema.valueSchema()));
      }
      default -> {}
    }
    return Map.of(
        "type", schema.type().getName(),
        "name", schema.name() == null ? "" : schema.name(),
        "parameters", schema.parameters() == null ? Map.of() : schema.parameters(),
        "optional", schema.isOptional(),
        "members", members);
  }

  /** A value as the pair of its kind and content, since data without a schema has types too. */
  private static Object tagged(Object value) {
    if (value == null) {
      return null;
    } else if (value instanceof Struct struct) {
      var members = new ArrayList<Object>();
      for (Field field : struct.schema().fields()) {
        Object member = struct.getWithoutDefault(field.name());
        members.add(Arrays.asList(tagged(field.name()), tagged(member)));
      }
      return List.of("struct", members);
    } else if (value instanceof Map<?, ?> map) {
      var entries = new ArrayList<Object>();
      map.forEach((key, member) -> entries.add(Arrays.asList(tagged(key), tagged(member))));
      return List.of("map", entries);
    } else if (value instanceof List<?> list) {
      return List.of("array", list.stream().map(TransformOracle::tagged).toList());
    } else if (value instanceof ByteBuffer buffer) {
      return tagged(buffer.array());
    } else if (value instanceof byte[] bytes) {
      return List.of("bytes", HEX.formatHex(bytes));
    } else if (value instanceof BigDecimal decimal) {
      return List.of("decimal", decimal.toPlainString());
    } else if (value instanceof Date date) {
      return List.of("instant", date.getTime());
    } else if (value instanceof Instant instant) {
      return List.of("instant", instant.toEpochMilli());
    }
    String kind = ConnectSchema.schemaType(value.getClass()).getName();
    boolean isFraction = value instanceof Float || value instanceof Double;
    return List.of(kind, isFraction ? Double.toString(((Number) value).doubleValue()) : value);
  }
}
