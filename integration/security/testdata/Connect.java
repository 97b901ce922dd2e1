import java.io.FileReader;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.AuthenticationException;
import org.apache.kafka.common.serialization.StringSerializer;

// Writes one record with each properties file, and prints "in" or "refused" for each.
public class Connect {
    public static void main(String[] args) throws Exception {
        for (int i = 1; i < args.length; i++) {
            Properties settings = new Properties();
            settings.load(new FileReader(args[i]));
            try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
                producer.send(new ProducerRecord<>(args[0], "java")).get();
                System.out.println("in");
            } catch (Exception e) {
                Throwable cause = e;
                while (cause != null && !(cause instanceof AuthenticationException)) cause = cause.getCause();
                if (cause == null) throw e;
                System.out.println("refused");
            }
        }
    }
}
