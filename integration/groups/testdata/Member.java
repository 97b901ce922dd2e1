import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import sun.misc.Signal;

/** A Java consumer. See member_test.go for what it must do. Further arguments are settings. */
public class Member {
    public static void main(String[] args) throws ReflectiveOperationException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[1]);
        settings.put("client.id", args[3]);
        settings.put("auto.offset.reset", "latest");
        settings.put("auto.commit.interval.ms", "100");
        for (int i = 4; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        if (!"consumer".equals(settings.get("group.protocol"))) {
            settings.putIfAbsent("session.timeout.ms", "4000");
            settings.putIfAbsent("heartbeat.interval.ms", "200");
        }
        AtomicBoolean stopping = new AtomicBoolean();
        Signal.handle(new Signal("TERM"), signal -> stopping.set(true));
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var listener = new Listener(args[3]);
            if (args[2].startsWith("^")) {
                // This file is also compiled against Kafka 3.9, which lacks the class.
                Class<?> pattern = Class.forName("org.apache.kafka.clients.consumer.SubscriptionPattern");
                KafkaConsumer.class.getMethod("subscribe", pattern, ConsumerRebalanceListener.class)
                    .invoke(consumer, pattern.getConstructor(String.class).newInstance(args[2]), listener);
            } else {
                consumer.subscribe(List.of(args[2]), listener);
            }
            while (!stopping.get()) {
                try {
                    for (var record : consumer.poll(Duration.ofMillis(100))) {
                        System.out.println(record.partition() + " " + record.offset());
                    }
                } catch (TopicAuthorizationException e) {
                    System.err.println(e);
                }
            }
        } catch (RuntimeException e) {
            // The source launcher mangles an exception that was made on another thread.
            e.printStackTrace();
            System.exit(1);
        }
    }

    record Listener(String name) implements ConsumerRebalanceListener {
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            note("assigned", partitions);
        }

        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            note("revoked", partitions);
        }

        public void onPartitionsLost(Collection<TopicPartition> partitions) {
            note("lost", partitions);
        }

        private void note(String event, Collection<TopicPartition> partitions) {
            try (var history = new FileOutputStream(System.getenv("MEMBER_HISTORY"), true)) {
                for (var partition : partitions) {
                    history.write((name + " " + event + " " + partition + "\n").getBytes());
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }
}
