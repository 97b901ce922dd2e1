import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import sun.misc.Signal;

/** A Java consumer. See member_test.go for what it must do. Further arguments are settings. */
public class Member {
    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[1]);
        settings.put("client.id", args[3]);
        settings.put("auto.offset.reset", "latest");
        settings.put("auto.commit.interval.ms", "100");
        settings.put("session.timeout.ms", "4000");
        settings.put("heartbeat.interval.ms", "200");
        for (int i = 4; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        AtomicBoolean stopping = new AtomicBoolean();
        Signal.handle(new Signal("TERM"), signal -> stopping.set(true));
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            while (!stopping.get()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + " " + record.offset());
                }
            }
        } catch (RuntimeException e) {
            // The source launcher mangles an exception that was made on another thread.
            e.printStackTrace();
            System.exit(1);
        }
    }
}
