/* Plain C tasks on luapool, libuv's work queue and GLib's GThreadPool. Prints microseconds for each task.
 * Usage: bench_c_tasks luapool|libuv|glib burst|trip WORKERS; libuv reads UV_THREADPOOL_SIZE instead. */
#include <glib.h>
#include <luapool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum { BURST = 1000 };

/* A cache line each, so that no side pays for sharing one. */
static struct item { _Alignas(64) long number; } items[BURST];

static void *increment(void *argument) {
    ((struct item *)argument)->number++;
    return argument;
}

static void require(bool condition) {
    if (condition) return;
    fputs("a task went wrong\n", stderr);
    exit(EXIT_FAILURE);
}

/* Each side runs the first `count` items and returns when all have been incremented. */

static luapool_pool *pool;

static void run_luapool(int count) {
    static luapool_future *futures[BURST];
    for (int i = 0; i < count; i++)
        require(luapool_pool_submit(pool, increment, &items[i], NULL, &futures[i]) == LUAPOOL_OK);
    for (int i = 0; i < count; i++) {
        require(luapool_future_wait(futures[i], LUAPOOL_FOREVER) == LUAPOOL_OK);
        luapool_future_release(futures[i]);
    }
}

static void uv_increment(uv_work_t *request) { increment(request->data); }

static void uv_finished(uv_work_t *request, int status) { require(request->data && status == 0); }

static void run_libuv(int count) {
    static uv_work_t requests[BURST];
    for (int i = 0; i < count; i++) {
        requests[i].data = &items[i];
        require(uv_queue_work(uv_default_loop(), &requests[i], uv_increment, uv_finished) == 0);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

/* GThreadPool has no futures: the last task of a batch reports to a queue. */
static GThreadPool *glib_pool;
static GAsyncQueue *glib_finished;
static gint glib_left;

static void glib_increment(gpointer item, gpointer unused) {
    (void)unused;
    increment(item);
    if (g_atomic_int_dec_and_test(&glib_left)) g_async_queue_push(glib_finished, item);
}

static void run_glib(int count) {
    g_atomic_int_set(&glib_left, count);
    for (int i = 0; i < count; i++) require(g_thread_pool_push(glib_pool, &items[i], NULL));
    g_async_queue_pop(glib_finished);
}

static double repeat_for(void (*run)(int), int count, double seconds) {
    double start = luapool_now();
    long tasks = 0;
    do {
        for (int done = 0; done < BURST; done += count, tasks += count) {
            for (int i = 0; i < count; i++) items[i].number = i;
            run(count);
            for (int i = 0; i < count; i++) require(items[i].number == i + 1);
        }
    } while (luapool_now() - start < seconds);
    return (luapool_now() - start) / (double)tasks * 1e6;
}

int main(int argc, char **argv) {
    require(argc == 4);
    int count = strcmp(argv[2], "burst") == 0 ? BURST : 1, workers = (int)strtol(argv[3], NULL, 10);
    void (*run)(int) = run_libuv;
    if (strcmp(argv[1], "luapool") == 0) {
        luapool_options options;
        luapool_options_init(&options);
        options.sizing.max = workers;
        require(luapool_pool_new(&options, &pool) == LUAPOOL_OK);
        run = run_luapool;
    } else if (strcmp(argv[1], "glib") == 0) {
        glib_finished = g_async_queue_new();
        glib_pool = g_thread_pool_new(glib_increment, NULL, workers, TRUE, NULL);
        run = run_glib;
    }
    repeat_for(run, count, 0.1);
    printf("%f\n", repeat_for(run, count, 0.3));
    return 0;
}
