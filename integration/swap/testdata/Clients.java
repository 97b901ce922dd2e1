import java.io.FileReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/**
 * The applications of a cluster whose brokers are swapped. No client is ever made
 * twice: an error that would need a restart ends the program, as does a record that
 * is lost, repeated or out of order, or a committed offset that goes back.
 *
 * <p>Arguments: the bootstrap list, a client properties file, and whether the brokers fence
 * copiers by their generation (KIP-447). It prints its counts ten times a second. When its input ends it stops producing, and the rest catch up.
 */
public class Clients {
    static final int WIDTH = 3; // partitions of each topic, groups and copiers alike
    static final int KEYS = 50;
    static final Duration POLL = Duration.ofMillis(200), PATIENCE = Duration.ofMinutes(2);

    static final Properties shared = new Properties();
    static final AtomicLong sent = new AtomicLong(), acknowledged = new AtomicLong(), audited = new AtomicLong();
    static final AtomicLongArray committed = new AtomicLongArray(WIDTH), transactions = new AtomicLongArray(WIDTH);
    static boolean fencedByGeneration;
    static volatile boolean producing = true, finished;

    interface Task { void run() throws Exception; }

    public static void main(String[] args) throws Exception {
        shared.load(new FileReader(args[1]));
        shared.put("bootstrap.servers", args[0]);
        shared.put("metadata.max.age.ms", "5000");
        fencedByGeneration = Boolean.parseBoolean(args[2]);
        start("producer", Clients::produce);
        start("auditor", Clients::audit);
        for (int i = 0; i < WIDTH; i++) {
            int index = i;
            start("readers-" + i, () -> read(index));
            start("copier-" + i, () -> copy(index));
        }
        start("input", () -> { System.in.readAllBytes(); producing = false; });
        while (true) {
            System.out.printf("{\"finished\":%b,\"sent\":%d,\"acknowledged\":%d,\"audited\":%d,\"committed\":%s,\"transactions\":%s}%n",
                finished, sent.get(), acknowledged.get(), audited.get(), committed, transactions);
            Thread.sleep(100);
        }
    }

    static void start(String name, Task task) {
        new Thread(() -> {
            try {
                task.run();
            } catch (Throwable problem) {
                fail(name, problem);
            }
        }, name).start();
    }

    static synchronized void fail(String who, Throwable problem) {
        problem.printStackTrace();
        System.err.println(who + " cannot go on: " + problem);
        Runtime.getRuntime().halt(1);
    }

    static void want(String what, long got, long want) {
        if (got != want) {
            fail(Thread.currentThread().getName(), new AssertionError(what + " is " + got + ", not " + want));
        }
    }

    static Properties with(String... pairs) {
        Properties all = new Properties();
        all.putAll(shared);
        for (int i = 0; i < pairs.length; i += 2) {
            all.put(pairs[i], pairs[i + 1]);
        }
        return all;
    }

    static Producer<String, String> producer(String... pairs) {
        return new KafkaProducer<>(with(pairs), new StringSerializer(), new StringSerializer());
    }

    static Consumer<String, String> consumer(String... pairs) {
        Properties all = with(pairs);
        all.putAll(Map.of("enable.auto.commit", "false", "isolation.level", "read_committed", "heartbeat.interval.ms", "500",
            "max.poll.records", "5000", "auto.offset.reset", "earliest"));
        return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
    }

    /** Each order holds the offset that it must get. Each price holds the number of its order. */
    static void produce() throws Exception {
        Producer<String, String> producer = producer("enable.idempotence", "true", "linger.ms", "40");
        for (long n = 0; producing; n++) {
            long offset = n / WIDTH;
            sent.incrementAndGet();
            producer.send(new ProducerRecord<>("prices", "key-" + n % KEYS, Long.toString(n)), (stored, problem) -> {
                if (problem != null) {
                    fail("producer", problem);
                }
            });
            producer.send(new ProducerRecord<>("orders", (int) (n % WIDTH), null, Long.toString(offset)), (stored, problem) -> {
                if (problem != null) {
                    fail("producer", problem);
                }
                if (stored.hasOffset()) { // the answer to a repeated batch may name none
                    want("the offset of an order", stored.offset(), offset);
                }
                acknowledged.incrementAndGet();
            });
            Thread.sleep(4);
        }
        producer.flush();
        finished = true;
    }

    /** Checks that each partition's values count up from zero. */
    static void follow(ConsumerRecords<String, String> records, long[] next) {
        for (ConsumerRecord<String, String> record : records) {
            want(record.topic() + "-" + record.partition() + " at offset " + record.offset(), Long.parseLong(record.value()), next[record.partition()]++);
        }
    }

    static Map<TopicPartition, OffsetAndMetadata> ends(ConsumerRecords<String, String> records) {
        Map<TopicPartition, OffsetAndMetadata> ends = new HashMap<>();
        records.forEach(r -> ends.put(new TopicPartition(r.topic(), r.partition()), new OffsetAndMetadata(r.offset() + 1, r.leaderEpoch(), "")));
        return ends;
    }

    /** Before each commit it asks for the last, which is where a restarted consumer would resume. */
    static void read(int index) throws Exception {
        Consumer<String, String> consumer = consumer("group.id", "readers-" + index);
        consumer.subscribe(List.of("orders"));
        long[] next = new long[WIDTH];
        Map<TopicPartition, OffsetAndMetadata> last = new HashMap<>();
        while (true) {
            ConsumerRecords<String, String> records = consumer.poll(POLL);
            if (records.isEmpty()) {
                continue;
            }
            follow(records, next);
            Map<TopicPartition, OffsetAndMetadata> stored = consumer.committed(last.keySet(), PATIENCE);
            last.forEach((partition, offset) ->
                want("the committed offset of " + partition, stored.get(partition) == null ? -1 : stored.get(partition).offset(), offset.offset()));
            last.putAll(ends(records));
            consumer.commitSync(last, PATIENCE);
            committed.set(index, Arrays.stream(next).sum());
            Thread.sleep(100);
        }
    }

    /** Copies orders in transactions. One in eight writes nonsense and aborts, so the group's offsets decide what is copied next. */
    static void copy(int index) throws Exception {
        Producer<String, String> producer = producer("transactional.id", "copier-" + index, "max.block.ms", "120000");
        Consumer<String, String> consumer = consumer("group.id", "copiers");
        producer.initTransactions();
        if (fencedByGeneration) {
            consumer.subscribe(List.of("orders"));
        } else {
            consumer.assign(List.of(new TopicPartition("orders", index)));
        }
        for (long turn = 1; ; ) {
            ConsumerRecords<String, String> records = consumer.poll(POLL);
            if (records.isEmpty()) {
                continue;
            }
            boolean doomed = turn++ % 8 == 0;
            producer.beginTransaction();
            records.forEach(r -> producer.send(new ProducerRecord<>("copies", r.partition(), null, doomed ? "-1" : r.value())));
            boolean rebalanced = false;
            try {
                producer.flush();
                producer.sendOffsetsToTransaction(ends(records), consumer.groupMetadata());
            } catch (CommitFailedException lateForItsGeneration) {
                rebalanced = true;
            }
            if (doomed || rebalanced) {
                producer.abortTransaction();
                consumer.committed(consumer.assignment(), PATIENCE).forEach((partition, offset) ->
                    consumer.seek(partition, offset == null ? 0 : offset.offset()));
            } else {
                producer.commitTransaction();
                transactions.incrementAndGet(index);
            }
            Thread.sleep(100);
        }
    }

    static void audit() {
        Consumer<String, String> consumer = consumer();
        consumer.assign(List.of(new TopicPartition("copies", 0), new TopicPartition("copies", 1), new TopicPartition("copies", 2)));
        for (long[] next = new long[WIDTH]; ; audited.set(Arrays.stream(next).sum())) {
            follow(consumer.poll(POLL), next);
        }
    }
}
