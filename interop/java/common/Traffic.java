package interop;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;

/** One run of a benchmark workload on a Java client, with the windows and checks of the Rust ones. */
final class Traffic {
    /** A topic with one group. */
    interface Queue {
        CompletableFuture<?> send(byte[] body);

        /** Gives each body to the sink and acks it, until it is closed. */
        AutoCloseable consume(Consumer<ByteBuffer> sink) throws Exception;
    }

    private static final int DRAIN_WINDOW = 1024;
    private static final int FLOW_WINDOW = 256;
    private static final int NOISE_BYTES = 1 << 20;
    private static final int MOST_MESSAGES = 10_000_000;
    private static final int STUCK_SECONDS = 90;

    private final Queue queue;
    private final int bodyBytes;
    private final byte[] noise;
    private final BitSet seen = new BitSet();
    /** It gains a permit for each message that arrives. */
    private final Semaphore arrivals = new Semaphore(0);
    private final AtomicReference<Throwable> failure = new AtomicReference<>();
    private int sent;
    private long startedAt;
    private long cpuAtStart;

    Traffic(Queue queue, int bodyBytes) {
        this.queue = queue;
        this.bodyBytes = bodyBytes;
        noise = new byte[NOISE_BYTES + bodyBytes];
        new Random(1).nextBytes(noise);
    }

    /** Gives the rate, and this process's CPU time for each message. It fails unless each arrives once. */
    Line run(String workload, int millis, int backlog) throws Exception {
        boolean isFlow = workload.equals("flow");
        boolean isDrain = workload.equals("drain");
        Line result = null;
        if (isDrain) {
            send(DRAIN_WINDOW, backlog, Integer.MAX_VALUE, false);
        } else if (!isFlow) {
            startClock();
            send(Integer.parseInt(workload.substring("send-".length())), MOST_MESSAGES, millis, false);
            result = stopClock();
        }
        AutoCloseable consumer = queue.consume(this::arrived);
        // A consumer's start takes a while, and is left out in the client's favour.
        int early = arrivals.drainPermits();
        startClock();
        if (isFlow) {
            arrivals.release(FLOW_WINDOW);
            send(FLOW_WINDOW, MOST_MESSAGES, millis, true);
        }
        for (int left = isFlow ? FLOW_WINDOW : sent - early; left > 0; left--) {
            awaitArrival();
        }
        result = result == null ? stopClock() : result;
        consumer.close();
        if (failure.get() != null) {
            throw new IllegalStateException(failure.get());
        }
        return result;
    }

    private void send(int window, int most, int millis, boolean isFlow) throws InterruptedException {
        Semaphore unconfirmed = new Semaphore(window);
        for (long end = System.currentTimeMillis() + millis; sent < most && System.currentTimeMillis() < end; sent++) {
            if (isFlow) {
                awaitArrival();
            }
            unconfirmed.acquire();
            queue.send(body(sent)).whenComplete((done, error) -> {
                failure.compareAndSet(null, error);
                unconfirmed.release();
            });
        }
        unconfirmed.acquire(window);
    }

    private byte[] body(int number) {
        int start = (int) (number * 1031L % NOISE_BYTES);
        return ByteBuffer.wrap(Arrays.copyOfRange(noise, start, start + bodyBytes)).putInt(number).array();
    }

    private void arrived(ByteBuffer body) {
        int number = body.getInt(0);
        boolean isWhole = body.equals(ByteBuffer.wrap(body(number)));
        synchronized (seen) {
            if (seen.get(number) || !isWhole) {
                failure.compareAndSet(null, new IllegalStateException(number + " arrived twice or changed"));
                return;
            }
            seen.set(number);
        }
        arrivals.release();
    }

    private void awaitArrival() throws InterruptedException {
        if (!arrivals.tryAcquire(STUCK_SECONDS, TimeUnit.SECONDS)) {
            throw new IllegalStateException("messages stopped arriving", failure.get());
        }
    }

    private void startClock() {
        startedAt = System.nanoTime();
        cpuAtStart = cpuNanos();
    }

    private Line stopClock() {
        return Line.of("ok").with("rate", sent * 1e9 / (System.nanoTime() - startedAt))
            .with("cpu_us", (cpuNanos() - cpuAtStart) / 1e3 / sent);
    }

    private static long cpuNanos() {
        return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime();
    }
}
