/* Completion callbacks, on the settling thread and from a poll, and the descriptor. */
#include <fcntl.h>
#include <poll.h>

#include "harness.h"

static luapool_pool *pool;
static struct gate gate;

static void hold_only_worker(void) {
    pool = open_pool(sized(1));
    gate_occupy(&gate, pool);
}

struct record {
    atomic_int calls;
    pthread_t thread;
    luapool_task_status status;
};

static void record_call(luapool_future *future, void *data) {
    struct record *record = data;
    record->thread = pthread_self();
    record->status = luapool_future_status(future);
    record->calls++;
}

static bool called_once_here(const struct record *record) {
    return record->calls == 1 && pthread_equal(record->thread, pthread_self());
}

static bool is_readable(int descriptor, double timeout) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, (int)(timeout * 1000)) == 1;
}

static int64_t poll_pool(void) {
    int64_t ran;
    OK(luapool_pool_poll(pool, &ran));
    return ran;
}

TEST("calls each on_done callback once, on the worker") {
    struct record records[2] = {{0}};
    hold_only_worker();
    for (int i = 0; i < 2; i++) OK(luapool_future_on_done(gate.future, record_call, &records[i]));
    EQUAL(records[0].calls, 0);
    gate_open(&gate);
    finish(pool);
    for (int i = 0; i < 2; i++) {
        CHECK(records[i].calls == 1 && !called_once_here(&records[i]));
        EQUAL(records[i].status, LUAPOOL_DONE);
    }
}

TEST("calls on_done on the thread that cancels, and at once when the future has settled") {
    struct record early = {0}, late = {0};
    hold_only_worker();
    luapool_future *future = submit(pool, identity, NULL);
    OK(luapool_future_on_done(future, record_call, &early));
    CHECK(luapool_future_cancel(future, false));
    OK(luapool_future_on_done(future, record_call, &late));
    CHECK(called_once_here(&early) && called_once_here(&late));
    EQUAL(early.status, LUAPOOL_CANCELLED);
    luapool_future_release(future);
    gate_open(&gate);
    finish(pool);
}

TEST("calls on_done when a task expires in the queue") {
    struct record record = {0};
    luapool_task_options options = task_defaults();
    options.start_within = 0.02;
    hold_only_worker();
    luapool_future *future = evaluate_with(pool, "return", &options);
    OK(luapool_future_on_done(future, record_call, &record));
    luapool_future_release(future);
    EVENTUALLY(record.calls == 1);
    EQUAL(record.status, LUAPOOL_EXPIRED);
    gate_open(&gate);
    finish(pool);
}

static void submit_next(luapool_future *done, void *remaining) {
    EQUAL(luapool_future_status(done), LUAPOOL_DONE);
    if (--*(atomic_int *)remaining == 0) return;
    luapool_future *future = submit(pool, identity, NULL);
    OK(luapool_future_on_done(future, submit_next, remaining));
    luapool_future_release(future);
}

TEST("lets an on_done callback submit") {
    atomic_int remaining = 100;
    hold_only_worker();
    OK(luapool_future_on_done(gate.future, submit_next, &remaining));
    gate_open(&gate);
    EVENTUALLY(atomic_load(&remaining) == 0);
    finish(pool);
}

static void release_pool(luapool_future *future, void *record) {
    luapool_pool_release(pool);
    record_call(future, record);
}

TEST("lets an on_done callback drop the pool's last reference") {
    static struct record record;
    hold_only_worker();
    OK(luapool_future_on_done(gate.future, release_pool, &record));
    gate_open(&gate);
    EVENTUALLY(record.calls == 1);
}

static void try_to_fail(luapool_future *future, void *status) {
    (void)future;
    *(luapool_status *)status = luapool_fail("too late");
}

TEST("refuses luapool_fail from a callback, whose task is over") {
    luapool_status status;
    hold_only_worker();
    OK(luapool_future_on_done(gate.future, try_to_fail, &status));
    gate_open(&gate);
    finish(pool);
    EQUAL(status, LUAPOOL_INVALID);
}

TEST("keeps the descriptor readable exactly while a poll has callbacks to run") {
    struct record record = {0};
    int descriptor, again;
    hold_only_worker();
    OK(luapool_pool_fd(pool, &descriptor));
    OK(luapool_pool_fd(pool, &again));
    EQUAL(again, descriptor);
    CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    OK(luapool_future_on_poll(gate.future, record_call, &record));
    CHECK(!is_readable(descriptor, 0));
    EQUAL(poll_pool(), 0);
    gate_open(&gate);
    CHECK(is_readable(descriptor, PATIENCE));
    EQUAL(record.calls, 0);
    EQUAL(poll_pool(), 1);
    CHECK(called_once_here(&record) && !is_readable(descriptor, 0));
    finish(pool);
    EQUAL(fcntl(descriptor, F_GETFD), -1);
}

static void poll_again(luapool_future *future, void *record) {
    OK(luapool_future_on_poll(future, record_call, record));
}

TEST("leaves a callback that is added during a poll to the next one") {
    struct record record = {0};
    int descriptor;
    pool = open_pool(sized(1));
    luapool_future *future = submit(pool, identity, NULL);
    OK(luapool_future_wait(future, PATIENCE));
    OK(luapool_future_on_poll(future, poll_again, &record));
    luapool_future_release(future);
    EQUAL(poll_pool(), 1);
    EQUAL(record.calls, 0);
    OK(luapool_pool_fd(pool, &descriptor));
    CHECK(is_readable(descriptor, 0));
    EQUAL(poll_pool(), 1);
    finish(pool);
}

TEST("runs the pending on_poll callbacks when the pool closes") {
    struct record record = {0};
    hold_only_worker();
    OK(luapool_future_on_poll(gate.future, poll_again, &record));
    gate_open(&gate);
    OK(luapool_pool_close(pool));
    CHECK(called_once_here(&record));
    luapool_pool_release(pool);
}

TEST("still runs an on_poll callback after the pool is released, but takes no more") {
    static struct record record;
    hold_only_worker();
    OK(luapool_future_on_poll(gate.future, record_call, &record));
    luapool_pool_release(pool);
    EQUAL(luapool_future_on_poll(gate.future, record_call, &record), LUAPOOL_CLOSED);
    gate_open(&gate);
    EVENTUALLY(record.calls == 1);
}

enum { POLLED = 500 };
static atomic_int polled;

static void count_call(luapool_future *future, void *counter) {
    EQUAL(luapool_future_status(future), LUAPOOL_DONE);
    increment(counter);
}

static void *poll_until_done(void *unused) {
    EVENTUALLY((poll_pool(), polled >= POLLED));
    return unused;
}

TEST("runs each callback once when two threads poll") {
    pthread_t thread;
    pool = open_pool(sized(2));
    EQUAL(pthread_create(&thread, NULL, poll_until_done, NULL), 0);
    for (int i = 0; i < POLLED; i++) {
        luapool_future *future = submit(pool, identity, NULL);
        OK(luapool_future_on_poll(future, count_call, &polled));
        luapool_future_release(future);
        poll_pool();
    }
    pthread_join(thread, NULL);
    finish(pool);
    EQUAL(polled, POLLED);
}

static void *release_on_thread(void *released) { return luapool_pool_release(released), NULL; }

TEST("refuses or runs an on_poll callback that races with the pool's last release") {
    for (int round = 0; round < 200; round++) {
        atomic_int calls = 0;
        pthread_t releaser;
        pool = open_pool(sized(1));
        luapool_future *future = submit(pool, identity, NULL);
        EQUAL(pthread_create(&releaser, NULL, release_on_thread, pool), 0);
        int accepted = 0;
        while (accepted < 2000 && luapool_future_on_poll(future, count_call, &calls) == LUAPOOL_OK)
            accepted++;
        EQUAL(pthread_join(releaser, NULL), 0);
        EVENTUALLY(atomic_load(&calls) == accepted);
        EQUAL(outcome_of(future), LUAPOOL_DONE);
    }
}
