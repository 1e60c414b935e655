import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** The JDK's pool on the same tiny tasks, as a reference. Usage: java JdkPool.java burst|trip WORKERS */
public class JdkPool {
    static double repeatFor(ExecutorService pool, int count, double seconds) throws Exception {
        long start = System.nanoTime(), tasks = 0;
        List<Future<Integer>> futures = new ArrayList<>();
        do {
            futures.clear();
            for (int i = 0; i < count; i++) {
                int number = i;
                futures.add(pool.submit(() -> number + 1));
            }
            for (int i = 0; i < count; i++) {
                if (futures.get(i).get() != i + 1) throw new IllegalStateException("a task went wrong");
            }
            tasks += count;
        } while (System.nanoTime() - start < seconds * 1e9);
        return (System.nanoTime() - start) / 1e3 / tasks;
    }

    public static void main(String[] arguments) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(Integer.parseInt(arguments[1]));
        int count = arguments[0].equals("burst") ? 1000 : 1;
        repeatFor(pool, count, 2);
        System.out.println(repeatFor(pool, count, 1));
        pool.shutdown();
    }
}
