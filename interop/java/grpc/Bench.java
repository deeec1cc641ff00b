package interop;

import java.net.URI;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;

/** The benchmark's workloads on RocketMQ 5's gRPC client, without TLS. Each group is named like its topic. */
public record Bench(ClientConfiguration settings, Producer producer, String topic, boolean isPush)
        implements Traffic.Queue {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final int RECEIVES_AT_ONCE = 8;

    public static void main(String[] arguments) throws Exception {
        Line.serve(command -> {
            String topic = command.get("topic");
            ClientConfiguration settings = settings(URI.create(command.get("server")));
            try (Producer producer = PROVIDER.newProducerBuilder().setClientConfiguration(settings)
                    .setTopics(topic).build()) {
                return new Traffic(new Bench(settings, producer, topic, !command.has("simple")), command).run();
            }
        });
    }

    private static ClientConfiguration settings(URI url) {
        ClientConfigurationBuilder settings = ClientConfiguration.newBuilder().enableSsl(false)
            .setEndpoints(url.getHost() + ":" + url.getPort()).setRequestTimeout(Duration.ofSeconds(20));
        if (url.getUserInfo() != null) {
            String[] key = url.getUserInfo().split(":");
            settings.setCredentialProvider(new StaticSessionCredentialsProvider(key[0], key[1]));
        }
        return settings.build();
    }

    @Override
    public CompletableFuture<?> send(byte[] body) {
        return producer.sendAsync(PROVIDER.newMessageBuilder().setTopic(topic).setBody(body).build());
    }

    @Override
    public AutoCloseable consume(Consumer<ByteBuffer> sink) throws Exception {
        Map<String, FilterExpression> interest = Map.of(topic, FilterExpression.SUB_ALL);
        if (isPush) {
            return PROVIDER.newPushConsumerBuilder().setClientConfiguration(settings).setConsumerGroup(topic)
                .setSubscriptionExpressions(interest).setMessageListener(message -> {
                    sink.accept(message.getBody());
                    return ConsumeResult.SUCCESS;
                }).build();
        }
        SimpleConsumer simple = PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(settings)
            .setConsumerGroup(topic).setSubscriptionExpressions(interest).setAwaitDuration(Duration.ofSeconds(5))
            .build();
        AtomicBoolean isOpen = new AtomicBoolean(true);
        for (int i = 0; i < RECEIVES_AT_ONCE; i++) {
            receive(simple, sink, isOpen);
        }
        return () -> {
            isOpen.set(false);
            simple.close();
        };
    }

    private static void receive(SimpleConsumer simple, Consumer<ByteBuffer> sink, AtomicBoolean isOpen) {
        simple.receiveAsync(32, Duration.ofSeconds(30)).thenCompose(messages -> {
            messages.forEach(message -> sink.accept(message.getBody()));
            return CompletableFuture.allOf(messages.stream().map(simple::ackAsync).toArray(CompletableFuture[]::new));
        }).whenCompleteAsync((done, error) -> {
            if (isOpen.get()) {
                receive(simple, sink, isOpen);
            }
        });
    }
}
