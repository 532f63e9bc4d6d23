import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeHint;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.iceberg.flink.CatalogLoader;
import org.apache.iceberg.flink.sink.dynamic.DynamicIcebergSink;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * Runs a Flink job in this JVM for each properties file that it is given, one after the other. A
 * job drains a topic into Iceberg tables. The process then stays, so that it can be measured.
 */
public final class FlinkDrain {
  public static void main(String[] files) throws Exception {
    for (String file : files) {
      Properties job = new Properties();
      try (Reader text = Files.newBufferedReader(Path.of(file))) {
        job.load(text);
      }
      drain(job);
    }
    Thread.currentThread().join();
  }

  private static void drain(Properties job) throws Exception {
    int parallelism = Integer.parseInt(job.getProperty("parallelism"));
    Configuration settings = Configuration.fromMap(under("flink.", job));
    var environment = StreamExecutionEnvironment.createLocalEnvironment(parallelism, settings);

    Properties consumer = new Properties();
    consumer.putAll(under("consumer.", job));
    var source =
        KafkaSource.<Tuple2<byte[], byte[]>>builder()
            .setProperties(consumer)
            .setTopics(job.getProperty("topic"))
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setDeserializer(new KeyAndValue())
            .build();

    Map<String, String> catalog = under("catalog.", job);
    Map<String, String> table = under("table.", job);
    var hadoop = new org.apache.hadoop.conf.Configuration(false);
    var loader = CatalogLoader.custom("iceberg", catalog, hadoop, catalog.get("catalog-impl"));
    DynamicIcebergSink.forInput(
            environment.fromSource(source, WatermarkStrategy.noWatermarks(), "kafka"))
        .generator(new RowGenerator(job))
        .catalogLoader(loader)
        .tableCreator((in, name, schema, spec) -> in.createTable(name, schema, spec, table))
        .writeParallelism(parallelism)
        .immediateTableUpdate(true)
        // Room for every table, and few reloads of their metadata.
        .cacheMaxSize(1000)
        .cacheRefreshMs(60_000)
        .append();

    var running = environment.executeAsync();
    System.out.println("started " + job.getProperty("topic"));
    running.getJobExecutionResult().get();
    System.out.println("drained " + job.getProperty("topic"));
  }

  private static Map<String, String> under(String prefix, Properties job) {
    Map<String, String> found = new HashMap<>();
    for (String key : job.stringPropertyNames()) {
      if (key.startsWith(prefix)) {
        found.put(key.substring(prefix.length()), job.getProperty(key));
      }
    }
    return found;
  }

  private static final class KeyAndValue
      implements KafkaRecordDeserializationSchema<Tuple2<byte[], byte[]>> {
    @Override
    public void deserialize(
        ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<byte[], byte[]>> out) {
      out.collect(Tuple2.of(record.key(), record.value()));
    }

    @Override
    public TypeInformation<Tuple2<byte[], byte[]>> getProducedType() {
      return TypeInformation.of(new TypeHint<>() {});
    }
  }
}
