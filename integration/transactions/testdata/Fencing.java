import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringSerializer;

/** The story of clients_test.go. Arguments: bootstrap list, and a name for topic, group and id. */
public class Fencing {
    static String bootstrap, name;

    static KafkaProducer<String, String> producer() {
        var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", bootstrap, "transactional.id", name),
                new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    @SuppressWarnings("removal")
    static void write(KafkaProducer<String, String> producer, String value, int partition, long offset) {
        producer.beginTransaction();
        for (int p = 0; p < 3; p++) {
            producer.send(new ProducerRecord<>(name, p, null, value));
        }
        producer.sendOffsetsToTransaction(Map.of(new TopicPartition(name, partition), new OffsetAndMetadata(offset)), new ConsumerGroupMetadata(name));
        producer.flush();
    }

    public static void main(String[] args) {
        bootstrap = args[0];
        name = args[1];
        var zombie = producer();
        write(zombie, "first", 0, 10);
        zombie.commitTransaction();
        write(zombie, "aborted", 0, 20);
        zombie.abortTransaction();
        write(zombie, "zombie", 2, 30);
        try (var successor = producer()) {
            try {
                zombie.commitTransaction();
            } catch (ProducerFencedException e) {
                System.out.println("fenced");
            }
            write(successor, "second", 1, 40);
            successor.commitTransaction();
        }
    }
}
