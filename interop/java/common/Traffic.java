package interop;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/**
 * One run of a benchmark workload on a Java client, with the windows and checks of the Rust ones. It says
 * "start" and "stop" around the timed part, and the harness reads its clock and the processes' usage then.
 */
final class Traffic {
    /** A topic with one group. */
    interface Queue {
        CompletableFuture<?> send(byte[] body) throws Exception;

        /** Sends in one call, and waits for the confirmation. */
        default void sendNow(List<byte[]> bodies) throws Exception {
            List<CompletableFuture<?>> sends = new ArrayList<>();
            for (byte[] body : bodies) {
                sends.add(send(body));
            }
            sends.forEach(CompletableFuture::join);
        }

        /** Gives each body to the sink and acks it, until it is closed. */
        AutoCloseable consume(Consumer<ByteBuffer> sink) throws Exception;
    }

    private static final int DRAIN_WINDOW = 1024;
    private static final int FLOW_WINDOW = 256;
    private static final int BATCH = 128;
    private static final int HEAD_BYTES = 16;
    private static final int NOISE_BYTES = 1 << 20;
    private static final int MOST_MESSAGES = 10_000_000;
    private static final long MOST_BYTES = 2L << 30;
    private static final int STUCK_SECONDS = 90;

    private final Queue queue;
    private final Line command;
    private final int bodyBytes;
    private final byte[] noise;
    private final BitSet seen = new BitSet();
    /** It gains a permit for each message that arrives. */
    private final Semaphore arrivals = new Semaphore(0);
    private final AtomicReference<Throwable> failure = new AtomicReference<>();
    private final AtomicInteger sent = new AtomicInteger();
    /** The messages that come before the timed part. */
    private int untimed;
    private int most;
    private long end = Long.MAX_VALUE;
    private boolean timesDeliveries;
    private int[] latencies = new int[1 << 16];
    private int timed;

    Traffic(Queue queue, Line command) {
        this.queue = queue;
        this.command = command;
        bodyBytes = command.number("bytes", 0);
        noise = new byte[NOISE_BYTES + bodyBytes];
        new Random(1).nextBytes(noise);
    }

    /** Gives the latencies, in microseconds. It fails unless each message arrives once, unchanged. */
    Line run() throws Exception {
        String[] name = command.word().split("-");
        AutoCloseable consumer = switch (name[0]) {
            case "send" -> sendOnly(name[1]);
            case "drain" -> drain();
            default -> flow(name.length > 1 ? Integer.parseInt(name[1]) : 0);
        };
        consumer.close();
        if (failure.get() != null) {
            throw new IllegalStateException(failure.get());
        }
        Arrays.sort(latencies, 0, timed);
        return Line.of("ok").with("p50", quantile(0.5)).with("p99", quantile(0.99)).with("p999", quantile(0.999))
            .with("max", quantile(1));
    }

    private AutoCloseable sendOnly(String window) throws Exception {
        start();
        if (window.equals("batch")) {
            sendOnThreads(DRAIN_WINDOW / BATCH, BATCH);
        } else if (Integer.parseInt(window) <= command.number("threads", 0)) {
            sendOnThreads(Integer.parseInt(window), 1);
        } else {
            sendAhead(Integer.parseInt(window), 0);
        }
        stop();
        AutoCloseable consumer = queue.consume(this::arrived);
        await(sent.get());
        return consumer;
    }

    /** A consumer's start takes a while, so the clock starts at its first message. */
    private AutoCloseable drain() throws Exception {
        most = command.number("backlog", 0);
        sendOnThreads(DRAIN_WINDOW / BATCH, Math.max(1, Math.min(BATCH, (1 << 20) / bodyBytes)));
        timed = 0;
        Thread clock = new Thread(() -> {
            await(1);
            untimed = 1 + arrivals.drainPermits();
            Line.of("start").say();
        });
        clock.start();
        AutoCloseable consumer = queue.consume(this::arrived);
        clock.join();
        await(sent.get() - untimed);
        stop();
        return consumer;
    }

    /** With a rate of 0, each arrival lets one more be sent. */
    private AutoCloseable flow(int rate) throws Exception {
        AutoCloseable consumer = queue.consume(this::arrived);
        most = FLOW_WINDOW;
        sendAhead(FLOW_WINDOW, 0);
        await(FLOW_WINDOW);
        untimed = FLOW_WINDOW;
        timed = 0;
        timesDeliveries = true;
        start();
        if (rate > 0) {
            most = untimed + (int) ((long) rate * command.number("millis", 0) / 1000);
            end = Long.MAX_VALUE;
        } else {
            arrivals.release(FLOW_WINDOW);
        }
        sendAhead(FLOW_WINDOW, rate);
        await(rate > 0 ? most - untimed : FLOW_WINDOW);
        stop();
        return consumer;
    }

    private void sendAhead(int window, int rate) throws Exception {
        Semaphore unconfirmed = new Semaphore(window);
        for (long first = System.nanoTime(); sent.get() < most && System.nanoTime() < end;) {
            if (timesDeliveries && rate == 0) {
                await(1);
            }
            unconfirmed.acquire();
            long time = rate == 0 ? System.nanoTime() : first + (sent.get() - untimed) * 1_000_000_000L / rate;
            while (System.nanoTime() < time) {
                LockSupport.parkNanos(time - System.nanoTime());
            }
            queue.send(body(sent.getAndIncrement(), time)).whenComplete((done, error) -> {
                failure.compareAndSet(null, error);
                if (!timesDeliveries) {
                    record(time);
                }
                unconfirmed.release();
            });
        }
        unconfirmed.acquire(window);
    }

    private void sendOnThreads(int count, int batch) throws InterruptedException {
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < count; i++) {
            threads.add(new Thread(() -> sendInTurn(batch)));
            threads.get(i).start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }

    private void sendInTurn(int batch) {
        try {
            for (long time = System.nanoTime(); time < end && sent.get() < most; time = System.nanoTime()) {
                List<byte[]> bodies = new ArrayList<>();
                for (int number = sent.getAndAdd(batch); bodies.size() < batch; number++) {
                    bodies.add(body(number, time));
                }
                queue.sendNow(bodies);
                record(time);
            }
        } catch (Exception error) {
            failure.compareAndSet(null, error);
        }
    }

    private byte[] body(int number, long time) {
        return ByteBuffer.allocate(bodyBytes).putLong(number).putLong(time).put(filler(number)).array();
    }

    private ByteBuffer filler(int number) {
        return ByteBuffer.wrap(noise, (int) (number * 1031L % NOISE_BYTES), bodyBytes - HEAD_BYTES);
    }

    private void arrived(ByteBuffer body) {
        int number = (int) body.getLong();
        long time = body.getLong();
        boolean isWhole = body.equals(filler(number));
        synchronized (seen) {
            if (seen.get(number) || !isWhole) {
                failure.compareAndSet(null, new IllegalStateException(number + " arrived twice or changed"));
                return;
            }
            seen.set(number);
        }
        if (timesDeliveries) {
            record(time);
        }
        arrivals.release();
    }

    /** Waits for so many arrivals, a thousand at a time, so that waking costs next to nothing. */
    private void await(int count) {
        try {
            for (int left = count; left > 0; left -= 1000) {
                if (!arrivals.tryAcquire(Math.min(left, 1000), STUCK_SECONDS, TimeUnit.SECONDS)) {
                    throw new IllegalStateException("messages stopped arriving", failure.get());
                }
            }
        } catch (InterruptedException interruption) {
            throw new IllegalStateException(interruption);
        }
    }

    private synchronized void record(long since) {
        if (timed == latencies.length) {
            latencies = Arrays.copyOf(latencies, 2 * timed);
        }
        latencies[timed++] = (int) ((System.nanoTime() - since) / 1000);
    }

    private int quantile(double share) {
        return timed == 0 ? 0 : latencies[(int) (share * (timed - 1))];
    }

    private void start() {
        most = (int) Math.min(MOST_MESSAGES, MOST_BYTES / bodyBytes);
        end = System.nanoTime() + command.number("millis", 0) * 1_000_000L;
        Line.of("start").say();
    }

    private void stop() {
        Line.of("stop").with("messages", sent.get() - untimed).say();
    }
}
