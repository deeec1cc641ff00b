package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The sending half. */
final class Producers implements TransactionListener {
    private DefaultMQProducer producer;

    @SuppressWarnings("deprecation")
    Line start(Line command) throws Exception {
        if (command.has("trace")) {
            producer = new DefaultMQProducer(command.get("group"), true, command.get("trace"));
        } else {
            TransactionMQProducer transactional = new TransactionMQProducer(command.get("group"), Main.signer());
            transactional.setTransactionListener(this);
            producer = transactional;
        }
        producer.setNamespace(command.get("namespace"));
        producer.setVipChannelEnabled(command.has("vip"));
        // The machine may be busy with other tests.
        producer.setSendMsgTimeout(20_000);
        producer.start();
        return Line.of("ok");
    }

    @SuppressWarnings("deprecation")
    Line create(Line command) throws Exception {
        // 5.x has added a parameter.
        for (var method : DefaultMQProducer.class.getMethods()) {
            Class<?>[] types = method.getParameterTypes();
            if (method.getName().equals("createTopic") && types.length == 3) {
                method.invoke(producer, "TBW102", command.get("topic"), 8);
            } else if (method.getName().equals("createTopic") && types.length == 4 && types[3] == Map.class) {
                method.invoke(producer, "TBW102", command.get("topic"), 8, null);
            }
        }
        return Line.of("ok");
    }

    Line send(Line command) throws Exception {
        Message message = compose(command, command.get("body", "body"));
        switch (command.get("mode", "sync")) {
            case "sync":
                return describe(producer.send(message));
            case "queue":
                int queue = command.number("queue", 0);
                return describe(producer.send(message, (List<MessageQueue> all, Message own, Object key) ->
                    all.get(queue), null));
            case "async":
                return describe(sendAsync(message).get());
            case "oneway":
                producer.sendOneway(message);
                return Line.of("ok");
            case "batch":
                List<Message> batch = new ArrayList<>();
                for (String body : command.get("body").split(",")) {
                    batch.add(compose(command, body));
                }
                return describe(producer.send(batch));
            case "transaction":
                return describe(producer.sendMessageInTransaction(message, null));
            case "request":
                return Line.of("ok").with("body", new String(producer.request(message, 30_000).getBody(), UTF_8));
            default:
                throw new IllegalArgumentException(command.get("mode"));
        }
    }

    /** Only 5.x has this. */
    Line recall(Line command) throws Exception {
        var recall = DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class);
        return Line.of("ok").with("id", recall.invoke(producer, command.get("topic"), command.get("handle")));
    }

    CompletableFuture<SendResult> sendAsync(Message message) throws Exception {
        return sendAsync(producer, message);
    }

    static CompletableFuture<SendResult> sendAsync(DefaultMQProducer producer, Message message) throws Exception {
        CompletableFuture<SendResult> result = new CompletableFuture<>();
        producer.send(message, new SendCallback() {
            @Override
            public void onSuccess(SendResult sent) {
                result.complete(sent);
            }

            @Override
            public void onException(Throwable failure) {
                result.completeExceptionally(failure);
            }
        });
        return result;
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.valueOf(message.getProperty("local"));
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        Consumers.describe("checked", message).say();
        return LocalTransactionState.valueOf(message.getProperty("check"));
    }

    private static Message compose(Line command, String body) {
        byte[] bytes = body.repeat(command.number("repeat", 1)).getBytes(UTF_8);
        Message message = new Message(command.get("topic"), command.get("tag"), command.get("keys"), bytes);
        message.setFlag(command.number("flag", 0));
        command.values().forEach((name, value) -> {
            if (name.startsWith("p.")) {
                MessageAccessor.putProperty(message, name.substring(2), value);
            }
        });
        return message;
    }

    private static Line describe(SendResult sent) throws Exception {
        Line line = Line.of("ok").with("id", sent.getMsgId()).with("offset_id", sent.getOffsetMsgId());
        line.with("status", sent.getSendStatus()).with("queue", sent.getMessageQueue().getQueueId());
        for (var method : SendResult.class.getMethods()) {
            if (method.getName().equals("getRecallHandle")) {
                line.with("handle", method.invoke(sent));
            }
        }
        return line.with("offset", sent.getQueueOffset());
    }
}
