import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.serialization.Serializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends orders through every stage of the Java producer, each topic with its own settings.
 * Prints "callback TOPIC ORDER PARTITION OFFSET" and "interceptor TOPIC PARTITION OFFSET" for
 * each acknowledgement. Arguments: the bootstrap servers and the number of orders a topic.
 */
public class OrderProducer {
    public record Order(int number) {}

    public static class OrderSerializer implements Serializer<Order> {
        @Override public byte[] serialize(String topic, Order order) {
            return String.format("order#%05d", order.number()).getBytes(StandardCharsets.UTF_8);
        }
    }

    public static class Audit implements ProducerInterceptor<String, Order> {
        @Override public ProducerRecord<String, Order> onSend(ProducerRecord<String, Order> record) {
            record.headers().add("audited", record.topic().getBytes(StandardCharsets.UTF_8));
            return record;
        }
        @Override public void onAcknowledgement(RecordMetadata ack, Exception failure) {
            if (failure == null) {
                System.out.println("interceptor " + ack.topic() + " " + ack.partition() + " " + ack.offset());
            }
        }
        @Override public void configure(Map<String, ?> settings) {}
        @Override public void close() {}
    }

    /** Ten consecutive orders go to one partition. */
    public static class ByTens implements Partitioner {
        @Override public int partition(String topic, Object key, byte[] keyBytes, Object value, byte[] valueBytes, Cluster cluster) {
            return ((Order) value).number() / 10 % cluster.partitionCountForTopic(topic);
        }
        @Override public void configure(Map<String, ?> settings) {}
        @Override public void close() {}
    }

    public static void main(String[] args) throws Exception {
        String servers = args[0];
        int orders = Integer.parseInt(args[1]);
        send(servers, orders, "keyed", Map.of());
        send(servers, orders, "explicit", Map.of());
        send(servers, orders, "custom", Map.of("partitioner.class", ByTens.class));
        send(servers, orders, "sized", Map.of("batch.size", 1024, "linger.ms", 60_000));
        send(servers, orders, "lingering", Map.of("batch.size", 1 << 20, "linger.ms", 500));
        send(servers, orders, "single", Map.of("linger.ms", 0));
    }

    static void send(String servers, int orders, String topic, Map<String, Object> extra) throws Exception {
        Map<String, Object> settings = new HashMap<>(extra);
        settings.put("bootstrap.servers", servers);
        settings.put("interceptor.classes", List.of(Audit.class));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new OrderSerializer())) {
            Future<RecordMetadata> last = null;
            for (int i = 0; i < orders; i++) {
                int number = i;
                Integer partition = topic.equals("explicit") ? Integer.valueOf(5 - number % 6) : null;
                var record = new ProducerRecord<>(topic, partition, "customer-" + number % 20, new Order(number));
                last = producer.send(record, (ack, failure) -> System.out.println(failure != null
                        ? "failed " + topic + " " + number + " " + failure
                        : "callback " + topic + " " + number + " " + ack.partition() + " " + ack.offset()));
                if (topic.equals("single")) {
                    last.get();
                }
            }
            if (topic.equals("lingering")) {
                last.get(); // so that linger.ms sends the batch, not close
            }
        }
    }
}
