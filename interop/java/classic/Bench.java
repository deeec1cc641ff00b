package interop;

import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** The benchmark's workloads on the classic client. Each group is named like its topic. */
record Bench(Producers producers, String topic) implements Traffic.Queue {
    private static final int BATCH = 32;

    public static void main(String[] arguments) throws Exception {
        Producers producers = new Producers();
        producers.start(Line.of("produce").with("group", "bench"));
        Line.serve(command -> new Traffic(new Bench(producers, command.get("topic")), command.number("bytes", 0))
            .run(command.word(), command.number("millis", 0), command.number("backlog", 0)));
    }

    @Override
    public CompletableFuture<?> send(byte[] body) {
        try {
            return producers.sendAsync(new Message(topic, body));
        } catch (Exception failure) {
            return CompletableFuture.failedFuture(failure);
        }
    }

    @Override
    public AutoCloseable consume(Consumer<ByteBuffer> sink) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeMessageBatchMaxSize(BATCH);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> sink.accept(ByteBuffer.wrap(message.getBody())));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer::shutdown;
    }
}
