package interop;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** The benchmark's workloads on the classic client. Each group is named like its topic. */
record Bench(DefaultMQProducer producer, String topic) implements Traffic.Queue {
    private static final int BATCH = 32;

    public static void main(String[] arguments) throws Exception {
        Line.serve(command -> {
            DefaultMQProducer producer = new DefaultMQProducer("bench");
            producer.setNamesrvAddr(command.get("server"));
            producer.setSendMsgTimeout(20_000);
            // The bodies are noise.
            producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
            producer.start();
            try {
                return new Traffic(new Bench(producer, command.get("topic")), command.with("threads", 64)).run();
            } finally {
                producer.shutdown();
            }
        });
    }

    @Override
    public CompletableFuture<?> send(byte[] body) throws Exception {
        return Producers.sendAsync(producer, new Message(topic, body));
    }

    @Override
    public void sendNow(List<byte[]> bodies) throws Exception {
        if (bodies.size() == 1) {
            producer.send(new Message(topic, bodies.get(0)));
        } else {
            producer.send(bodies.stream().map(body -> new Message(topic, body)).toList());
        }
    }

    @Override
    public AutoCloseable consume(Consumer<ByteBuffer> sink) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic);
        consumer.setNamesrvAddr(producer.getNamesrvAddr());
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
