import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends numbers with the producer's default settings until standard input ends. Prints a line of
 * JSON for each acknowledgement, and plain text for each failure.
 * Arguments: the bootstrap servers and the topic.
 */
public class SteadyProducer {
    public static void main(String[] args) throws Exception {
        Thread input = new Thread(() -> new java.util.Scanner(System.in).hasNextLine());
        input.start();
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int i = 0; input.isAlive(); i++) {
                String value = Integer.toString(i);
                producer.send(new ProducerRecord<>(args[1], value, value), (ack, failure) -> System.out.println(failure != null
                        ? value + " failed: " + failure
                        : "{\"value\":" + value + ",\"partition\":" + ack.partition() + ",\"offset\":" + ack.offset() + "}"));
                Thread.sleep(1);
            }
        }
    }
}
