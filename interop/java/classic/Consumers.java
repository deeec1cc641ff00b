package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The consuming half. A message's property "fail" is how many attempts at it are to fail. */
final class Consumers {
    private final Producers producers;
    private final Map<String, Runnable> shutdowns = new HashMap<>();
    private DefaultLitePullConsumer lite;

    Consumers(Producers producers) {
        this.producers = producers;
    }

    @SuppressWarnings("deprecation")
    Line push(Line command) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(Main.signer());
        String name = command.get("name", command.get("group"));
        consumer.setConsumerGroup(command.get("group"));
        consumer.setInstanceName(name);
        consumer.setNamespace(command.get("namespace"));
        consumer.setVipChannelEnabled(command.has("vip"));
        consumer.setPersistConsumerOffsetInterval(200);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.setHeartbeatBrokerInterval(command.number("heartbeat", 30_000));
        consumer.setMaxReconsumeTimes(command.number("max", -1));
        consumer.setSuspendCurrentQueueTimeMillis(20);
        consumer.setConsumeFromWhere(ConsumeFromWhere.valueOf("CONSUME_FROM_" + command.get("from", "LAST_OFFSET")));
        if (command.has("time")) {
            consumer.setConsumeTimestamp(command.get("time"));
        }
        // The first has another package in each release, and 4.9 lacks the second.
        for (var method : DefaultMQPushConsumer.class.getMethods()) {
            if (method.getName().equals("setMessageModel") && command.has("broadcast")) {
                method.invoke(consumer, method.getParameterTypes()[0].getField("BROADCASTING").get(null));
            } else if (method.getName().equals("setClientRebalance")) {
                method.invoke(consumer, !command.has("assigned"));
            }
        }
        String tags = command.get("filter", "*");
        consumer.subscribe(command.get("topic"),
            command.has("sql") ? MessageSelector.bySql(command.get("sql")) : MessageSelector.byTag(tags));
        if (command.has("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                handle(name, messages.get(0))
                    ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                context.setDelayLevelWhenNextConsume(command.number("level", 0));
                return command.has("forgiving") | handle(name, messages.get(0))
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
        }
        consumer.start();
        shutdowns.put(name, consumer::shutdown);
        return Line.of("ok");
    }

    Line lite(Line command) throws Exception {
        lite = new DefaultLitePullConsumer(command.get("group"));
        lite.setAutoCommit(false);
        lite.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        if (command.has("queue")) {
            lite.start();
            lite.assign(List.of(queue(command)));
        } else {
            lite.subscribe(command.get("topic"), command.get("filter", "*"));
            lite.start();
        }
        shutdowns.put(command.get("group"), lite::shutdown);
        return Line.of("ok");
    }

    /** Polls until so many have come, and commits them. */
    @SuppressWarnings("deprecation")
    Line poll(Line command) {
        int left = command.number("count", 1);
        for (int polls = 0; left > 0 && polls < 1000; polls++) {
            for (MessageExt message : lite.poll(100)) {
                describe("got", message).say();
                left--;
            }
        }
        lite.commitSync();
        return Line.of("ok");
    }

    Line seek(Line command) throws Exception {
        lite.seek(queue(command), command.number("offset", 0));
        return Line.of("ok");
    }

    Line stop(Line command) {
        shutdowns.remove(command.get("name")).run();
        return Line.of("ok");
    }

    static Line describe(String word, MessageExt message) {
        Line line = Line.of(word).with("topic", message.getTopic()).with("id", message.getMsgId());
        line.with("body", new String(message.getBody(), UTF_8)).with("flag", message.getFlag());
        line.with("times", message.getReconsumeTimes()).with("born", message.getBornTimestamp());
        line.with("queue", message.getQueueId()).with("offset", message.getQueueOffset());
        message.getProperties().forEach((name, value) -> line.with("p." + name, value));
        return line.with("at", System.currentTimeMillis());
    }

    private MessageQueue queue(Line command) throws Exception {
        var queues = lite.fetchMessageQueues(command.get("topic")).stream();
        return queues.filter(queue -> queue.getQueueId() == command.number("queue", 0)).findAny().orElseThrow();
    }

    private boolean handle(String name, MessageExt message) {
        describe("got", message).with("name", name).say();
        if (message.getProperty("REPLY_TO_CLIENT") != null) {
            try {
                byte[] reply = ("re: " + new String(message.getBody(), UTF_8)).getBytes(UTF_8);
                producers.sendAsync(MessageUtil.createReplyMessage(message, reply)).get();
            } catch (Exception failure) {
                Line.of("failed").with("text", failure).say();
            }
        }
        return message.getReconsumeTimes() >= Integer.parseInt(message.getProperties().getOrDefault("fail", "0"));
    }
}
