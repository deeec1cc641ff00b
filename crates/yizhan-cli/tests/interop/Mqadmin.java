import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin for each line of tab-separated arguments, and prints a NUL after each one's output. */
final class Mqadmin {
    public static void main(String[] unused) throws Exception {
        System.setErr(System.out);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            forgetCommands();
            MQAdminStartup.main(line.split("\t"));
            System.out.print('\0');
            System.out.flush();
        }
        System.exit(0);
    }

    /** Some of its command objects work only once. The list of them has another name in each release. */
    private static void forgetCommands() throws Exception {
        for (var field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class) {
                field.setAccessible(true);
                ((List<?>) field.get(null)).clear();
            }
        }
    }
}
