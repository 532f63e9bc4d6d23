import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import java.io.FileReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Runs a Debezium connector in Debezium's embedded engine, and sends its events to Kafka as Kafka
 * Connect would with an Avro converter.
 *
 * <p>A logical decoding message is not sent. Instead "reached PREFIX" is printed, once Kafka has
 * acknowledged every event before it.
 *
 * <p>Usage: {@code DebeziumRunner PROPERTIES_FILE BOOTSTRAP_SERVERS REGISTRY_URL}
 */
public final class DebeziumRunner
    implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
  private final KafkaProducer<byte[], byte[]> producer;
  private final FramedAvro avro;
  private final String messageTopic;

  private DebeziumRunner(String bootstrapServers, String registryUrl, String topicPrefix) {
    producer =
        new KafkaProducer<>(
            Map.of("bootstrap.servers", bootstrapServers),
            new ByteArraySerializer(),
            new ByteArraySerializer());
    avro = new FramedAvro(registryUrl);
    messageTopic = topicPrefix + ".message";
  }

  public static void main(String[] args) throws Exception {
    Properties properties = new Properties();
    try (FileReader file = new FileReader(args[0])) {
      properties.load(file);
    }
    DebeziumEngine.create(Connect.class)
        .using(properties)
        .notifying(new DebeziumRunner(args[1], args[2], properties.getProperty("topic.prefix")))
        .build()
        .run();
    // The engine has logged why it stopped. Its threads would keep the process alive.
    System.exit(1);
  }

  @Override
  public void handleBatch(
      List<ChangeEvent<SourceRecord, SourceRecord>> events,
      RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
      throws InterruptedException {
    List<Future<?>> deliveries = new ArrayList<>();
    List<String> messages = new ArrayList<>();
    try {
      for (ChangeEvent<SourceRecord, SourceRecord> event : events) {
        SourceRecord record = event.value();
        if (record.topic().equals(messageTopic)) {
          messages.add(((Struct) record.value()).getStruct("message").getString("prefix"));
        } else {
          deliveries.add(producer.send(encode(record)));
        }
      }
      for (Future<?> delivery : deliveries) {
        delivery.get();
      }
    } catch (Exception error) {
      throw new IllegalStateException("an event did not reach Kafka", error);
    }
    for (ChangeEvent<SourceRecord, SourceRecord> event : events) {
      committer.markProcessed(event);
    }
    committer.markBatchFinished();
    messages.forEach(prefix -> System.out.println("reached " + prefix));
  }

  private ProducerRecord<byte[], byte[]> encode(SourceRecord record) throws Exception {
    String topic = record.topic();
    return new ProducerRecord<>(
        topic,
        record.kafkaPartition(),
        avro.encode(topic + "-key", record.keySchema(), record.key()),
        avro.encode(topic + "-value", record.valueSchema(), record.value()));
  }
}
