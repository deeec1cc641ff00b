package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.aliyun.openservices.ons.api.Action;
import com.aliyun.openservices.ons.api.Consumer;
import com.aliyun.openservices.ons.api.Message;
import com.aliyun.openservices.ons.api.ONSFactory;
import com.aliyun.openservices.ons.api.Producer;
import com.aliyun.openservices.ons.api.PropertyKeyConst;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;

/**
 * A shop on Aliyun's ONS client: two producers and two consumers, and no address anywhere. A body
 * such as "later 2" says how its first attempts fail, and how many.
 */
public final class Main {
    private static final Map<String, Producer> PRODUCERS = new HashMap<>();

    private Main() { }

    public static void main(String[] arguments) throws Exception {
        Line.serve(command -> command.word().equals("open") ? open(command.get("shop")) : send(command));
    }

    @SuppressWarnings("deprecation")
    private static Line open(String shop) {
        for (String topic : new String[] {shop + "_orders", shop + "_stock"}) {
            Producer producer = ONSFactory.createProducer(settings(PropertyKeyConst.ProducerId, "PID_" + topic));
            producer.start();
            PRODUCERS.put(topic, producer);

            Properties settings = settings(PropertyKeyConst.ConsumerId, "CID_" + topic);
            settings.put(PropertyKeyConst.ConsumeThreadNums, "5");
            settings.put(PropertyKeyConst.MaxReconsumeTimes, "2");
            Consumer consumer = ONSFactory.createConsumer(settings);
            consumer.start();
            consumer.subscribe(topic, topic.endsWith("orders") ? "*" : "TagA||TagB", (message, context) ->
                handle(message));
        }
        return Line.of("ok");
    }

    private static Properties settings(String role, String id) {
        Properties settings = new Properties();
        settings.put(role, id);
        settings.put(PropertyKeyConst.AccessKey, "key");
        settings.put(PropertyKeyConst.SecretKey, System.getenv().getOrDefault("SECRET", "-"));
        settings.put(PropertyKeyConst.SendMsgTimeoutMillis, "20000");
        return settings;
    }

    private static Line send(Line command) {
        Message message = new Message(command.get("topic"), command.get("tag"), command.get("body").getBytes(UTF_8));
        message.setKey(command.get("keys"));
        long due = System.currentTimeMillis() + command.number("delay", 0);
        if (command.has("delay")) {
            message.setStartDeliverTime(due);
        }
        String id = PRODUCERS.get(command.get("topic")).send(message).getMessageId();
        return Line.of("ok").with("id", id).with("due", due);
    }

    private static Action handle(Message message) {
        String body = new String(message.getBody(), UTF_8);
        Line line = Line.of("got").with("topic", message.getTopic()).with("id", message.getMsgID()).with("body", body);
        line.with("p.TAGS", message.getTag()).with("p.KEYS", message.getKey());
        line.with("process", ProcessHandle.current().pid());
        line.with("times", message.getReconsumeTimes()).with("at", System.currentTimeMillis()).say();
        String[] plan = body.split(" ");
        if (plan.length < 2 || message.getReconsumeTimes() >= Integer.parseInt(plan[1])) {
            return Action.CommitMessage;
        }
        return switch (plan[0]) {
            case "later" -> Action.ReconsumeLater;
            case "null" -> null;
            default -> throw new IllegalStateException(body);
        };
    }
}
