package interop;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The benchmark's workloads on Kafka's client, with one partition. With "sync", each append is synced. */
record Bench(String server, KafkaProducer<byte[], byte[]> producer, String topic) implements Traffic.Queue {
    public static void main(String[] arguments) throws Exception {
        Line.serve(command -> {
            String server = command.get("server");
            NewTopic topic = new NewTopic(command.get("topic"), 1, (short) 1)
                .configs(command.has("sync") ? Map.of("flush.messages", "1") : Map.of());
            Map<String, Object> settings =
                Map.of("bootstrap.servers", server, "acks", "all", "batch.size", 256 << 10, "linger.ms", 0);
            ByteArraySerializer bytes = new ByteArraySerializer();
            try (Admin admin = Admin.create(Map.of("bootstrap.servers", server));
                    KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(settings, bytes, bytes)) {
                admin.createTopics(List.of(topic)).all().get();
                producer.partitionsFor(topic.name());
                return new Traffic(new Bench(server, producer, topic.name()), command).run();
            }
        });
    }

    @Override
    public CompletableFuture<?> send(byte[] body) {
        CompletableFuture<Void> result = new CompletableFuture<>();
        producer.send(new ProducerRecord<>(topic, body), (stored, failure) -> {
            if (failure == null) {
                result.complete(null);
            } else {
                result.completeExceptionally(failure);
            }
        });
        return result;
    }

    @Override
    public AutoCloseable consume(Consumer<ByteBuffer> sink) {
        Map<String, Object> settings = Map.of("bootstrap.servers", server, "group.id", topic,
            "auto.offset.reset", "earliest", "max.poll.records", 1024, "receive.buffer.bytes", -1);
        ByteBufferDeserializer bytes = new ByteBufferDeserializer();
        KafkaConsumer<ByteBuffer, ByteBuffer> consumer = new KafkaConsumer<>(settings, bytes, bytes);
        Thread reader = new Thread(() -> {
            try (consumer) {
                consumer.subscribe(List.of(topic));
                while (true) {
                    consumer.poll(Duration.ofSeconds(1)).forEach(record -> sink.accept(record.value()));
                }
            } catch (WakeupException closed) {
                return;
            }
        });
        reader.start();
        return () -> {
            consumer.wakeup();
            reader.join();
        };
    }
}
