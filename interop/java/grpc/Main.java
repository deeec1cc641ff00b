package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** RocketMQ 5's gRPC client with its default settings, doing as a test tells it. */
public final class Main {
    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    // The machine may be busy with other tests.
    private final ClientConfiguration settings = ClientConfiguration.newBuilder()
        .setCredentialProvider(new StaticSessionCredentialsProvider("key", System.getenv().getOrDefault("SECRET", "-")))
        .setEndpoints(System.getenv("NAMESRV_ADDR")).setRequestTimeout(Duration.ofSeconds(20)).build();
    private final Map<String, MessageView> held = new HashMap<>();
    private Producer producer;
    private PushConsumer push;
    private SimpleConsumer simple;

    private Main() { }

    public static void main(String[] arguments) throws Exception {
        Line.serve(new Main()::obey);
    }

    private Line obey(Line command) throws Exception {
        Duration term = Duration.ofMillis(command.number("term", 30_000));
        switch (command.word()) {
            case "produce" -> producer = provider.newProducerBuilder().setClientConfiguration(settings)
                .setTransactionChecker(Main::check).build();
            case "send" -> {
                SendReceipt sent = send(command);
                return Line.of("ok").with("id", sent.getMessageId()).with("handle", sent.getRecallHandle());
            }
            case "recall" -> producer.recallMessage(command.get("topic"), command.get("handle"));
            case "consume" -> push = provider.newPushConsumerBuilder().setClientConfiguration(settings)
                .setConsumerGroup(command.get("group")).setSubscriptionExpressions(interest(command))
                .setMessageListener(Main::handle).build();
            case "stop" -> push.close();
            case "simple" -> simple = provider.newSimpleConsumerBuilder().setClientConfiguration(settings)
                .setConsumerGroup(command.get("group")).setSubscriptionExpressions(interest(command))
                .setAwaitDuration(Duration.ofSeconds(1)).build();
            case "receive" -> simple.receive(16, term).forEach(message -> held.put(report("got", message), message));
            case "ack" -> simple.ack(held.get(command.get("body")));
            case "extend" -> simple.changeInvisibleDuration(held.get(command.get("body")), term);
            default -> throw new IllegalArgumentException(command.word());
        }
        return Line.of("ok");
    }

    private SendReceipt send(Line command) throws Exception {
        MessageBuilder message = provider.newMessageBuilder().setTopic(command.get("topic"));
        message.setBody(command.get("body").repeat(command.number("repeat", 1)).getBytes(UTF_8));
        command.values().forEach((name, value) -> {
            switch (name) {
                case "tag" -> message.setTag(value);
                case "keys" -> message.setKeys(value.split(" "));
                case "order" -> message.setMessageGroup(value);
                case "due" -> message.setDeliveryTimestamp(Long.parseLong(value));
                default -> {
                    if (name.startsWith("p.")) {
                        message.addProperty(name.substring(2), value);
                    }
                }
            }
        });
        if (!command.has("local")) {
            return producer.send(message.build());
        }
        Transaction transaction = producer.beginTransaction();
        SendReceipt sent = producer.send(message.build(), transaction);
        if (command.get("local").equals("commit")) {
            transaction.commit();
        } else if (command.get("local").equals("rollback")) {
            transaction.rollback();
        }
        return sent;
    }

    private static Map<String, FilterExpression> interest(Line command) {
        return Map.of(command.get("topic"), command.has("sql")
            ? new FilterExpression(command.get("sql"), FilterExpressionType.SQL92)
            : new FilterExpression(command.get("filter", "*")));
    }

    private static TransactionResolution check(MessageView message) {
        report("checked", message);
        return "commit".equals(message.getProperties().get("check"))
            ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
    }

    /** The property "fail" is how many attempts fail, and "sleep" how many seconds each takes. */
    private static ConsumeResult handle(MessageView message) {
        report("got", message);
        Map<String, String> properties = message.getProperties();
        try {
            Thread.sleep(1000L * Integer.parseInt(properties.getOrDefault("sleep", "0")));
        } catch (InterruptedException stopped) {
            return ConsumeResult.FAILURE;
        }
        return message.getDeliveryAttempt() > Integer.parseInt(properties.getOrDefault("fail", "0"))
            ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    private static String report(String word, MessageView message) {
        String body = UTF_8.decode(message.getBody()).toString();
        Line line = Line.of(word).with("topic", message.getTopic()).with("id", message.getMessageId());
        line.with("body", body).with("tag", message.getTag().orElse(null));
        line.with("keys", String.join(" ", message.getKeys().stream().sorted().toList()));
        line.with("order", message.getMessageGroup().orElse(null)).with("attempt", message.getDeliveryAttempt());
        message.getProperties().forEach((name, value) -> line.with("p." + name, value));
        line.with("at", System.currentTimeMillis()).say();
        return body;
    }
}
