import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes one call of a transactional producer for each line of input, and prints "ok" or the error. Argument: bootstrap list. */
public class Puppet {
    static KafkaProducer<String, String> producer;
    static String name;

    @SuppressWarnings("removal")
    static void obey(String bootstrap, String[] words) {
        switch (words[0]) {
            case "start" -> {
                if (producer != null) {
                    producer.close(Duration.ZERO);
                }
                name = words[1];
                // Records wait for a flush or a commit.
                producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", bootstrap, "transactional.id", name, "linger.ms", 60000,
                        "retry.backoff.ms", 10, "reconnect.backoff.ms", 10), new StringSerializer(), new StringSerializer());
                producer.initTransactions();
            }
            case "begin" -> producer.beginTransaction();
            case "send" -> producer.send(new ProducerRecord<>(name, 0, null, words[1]));
            case "flush" -> producer.flush();
            case "offset" -> producer.sendOffsetsToTransaction(
                    Map.of(new TopicPartition("input", 0), new OffsetAndMetadata(Long.parseLong(words[1]))), new ConsumerGroupMetadata(name));
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                obey(args[0], line.split(" "));
                System.out.println("ok");
            } catch (RuntimeException e) {
                System.out.println((e + ", caused by " + e.getCause()).replace('\n', ' '));
            }
        }
    }
}
