package interop;

import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

/** Apache's Java client, 4.9 or 5, doing as a test tells it. */
public final class Main {
    private Main() { }

    static RPCHook signer() {
        String secret = System.getenv("SECRET");
        return secret == null ? null : new AclClientRPCHook(new SessionCredentials("key", secret));
    }

    public static void main(String[] arguments) throws Exception {
        Producers producers = new Producers();
        Consumers consumers = new Consumers(producers);
        Line.serve(command -> switch (command.word()) {
            case "produce" -> producers.start(command);
            case "create" -> producers.create(command);
            case "send" -> producers.send(command);
            case "recall" -> producers.recall(command);
            case "consume" -> consumers.push(command);
            case "lite" -> consumers.lite(command);
            case "poll" -> consumers.poll(command);
            case "seek" -> consumers.seek(command);
            case "stop" -> consumers.stop(command);
            default -> throw new IllegalArgumentException(command.word());
        });
    }
}
