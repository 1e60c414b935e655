/* Plain C functions as tasks, and waiting for and cancelling their futures. */
#include "harness.h"

TEST("gives what the function returned as one pointer") {
    luapool_pool *pool = open_pool(sized(1));
    lua_State *L = luaL_newstate();
    luapool_future *future = submit(pool, identity, L);
    int count;
    OK(luapool_future_wait(future, LUAPOOL_FOREVER));
    OK(luapool_future_push_results(future, L, &count));
    EQUAL(count, 1);
    CHECK(lua_touserdata(L, -1) == L);
    CHECK(pointer_of(future) == L);
    lua_close(L);
    finish(pool);
}

enum { SUBMITTERS = 4, TASKS_EACH = 2000 };
static atomic_int runs;

static void *submit_many(void *pool) {
    for (int i = 0; i < TASKS_EACH; i++) OK(luapool_pool_submit(pool, increment, &runs, NULL, NULL));
    return NULL;
}

TEST("runs each task once when several threads submit") {
    luapool_options options = sized(3);
    options.sizing.queue = 64;
    luapool_pool *pool = open_pool(options);
    pthread_t threads[SUBMITTERS];
    for (int i = 0; i < SUBMITTERS; i++) EQUAL(pthread_create(&threads[i], NULL, submit_many, pool), 0);
    for (int i = 0; i < SUBMITTERS; i++) pthread_join(threads[i], NULL);
    finish(pool);
    EQUAL(runs, (int64_t)SUBMITTERS * TASKS_EACH);
}

static void *note_worker(void *id) {
    *(int *)id = luapool_worker_id();
    CHECK(!luapool_cancelled());
    INVALID(luapool_fail(NULL), "message");
    return NULL;
}

TEST("tells a task from the code outside it") {
    luapool_pool *pool = open_pool(sized(1));
    int id;
    EQUAL(outcome_of(submit(pool, note_worker, &id)), LUAPOOL_DONE);
    EQUAL(id, 1);
    EQUAL(luapool_worker_id(), -1);
    CHECK(!luapool_cancelled());
    INVALID(luapool_fail("no task"), "C task");
    finish(pool);
}

static void *fail_twice(void *unused) {
    char message[] = "disk full";
    OK(luapool_fail(message));
    message[0] = 'X';
    OK(luapool_fail("later"));
    return unused;
}

TEST("fails with the first message that the task gave") {
    luapool_pool *pool = open_pool(sized(1));
    SAME_TEXT(failure_of(submit(pool, fail_twice, NULL), LUAPOOL_FAILED, NULL), "disk full");
    finish(pool);
}

TEST("leaves a task alone when a wait times out") {
    luapool_pool *pool = open_pool(sized(1));
    struct gate gate;
    luapool_error error;
    gate_occupy(&gate, pool);
    double start = luapool_now();
    EQUAL(luapool_future_wait(gate.future, 0.02), LUAPOOL_TIMEOUT);
    CHECK(luapool_now() - start >= 0.02);
    EQUAL(luapool_future_wait(gate.future, -1), LUAPOOL_TIMEOUT);
    EQUAL(luapool_future_status(gate.future), LUAPOOL_RUNNING);
    EQUAL(luapool_future_results(gate.future, NULL, 0, NULL), LUAPOOL_NO_RESULT);
    EQUAL(luapool_future_error(gate.future, &error), LUAPOOL_NO_RESULT);
    luapool_future *kept = luapool_future_retain(gate.future);
    gate_open(&gate);
    CHECK(!luapool_future_cancel(kept, true));
    EQUAL(outcome_of(kept), LUAPOOL_DONE);
    finish(pool);
}

TEST("never runs a task that was cancelled in the queue, but runs one whose future was released") {
    luapool_pool *pool = open_pool(sized(1));
    struct gate gate;
    atomic_int cancelled_runs = 0, released_runs = 0;
    gate_occupy(&gate, pool);
    luapool_future *future = submit(pool, increment, &cancelled_runs);
    luapool_future_release(submit(pool, increment, &released_runs));
    EQUAL(luapool_future_status(future), LUAPOOL_QUEUED);
    CHECK(luapool_future_cancel(future, false));
    CHECK(!luapool_future_cancel(future, false));
    OK(luapool_future_wait_stopped(future, 0));
    gate_open(&gate);
    finish(pool);
    CONTAINS(failure_of(future, LUAPOOL_CANCELLED, NULL), "cancelled");
    EQUAL(cancelled_runs, 0);
    EQUAL(released_runs, 1);
}

TEST("settles a cancelled task at once, and says it has stopped only when it returns") {
    luapool_pool *pool = open_pool(sized(1));
    struct gate gate;
    gate_occupy(&gate, pool);
    CHECK(luapool_future_cancel(gate.future, true));
    OK(luapool_future_wait(gate.future, 0));
    EQUAL(luapool_future_wait_stopped(gate.future, 0.01), LUAPOOL_TIMEOUT);
    gate_open(&gate);
    finish(pool);
}

TEST("lets a running task see that it was cancelled") {
    luapool_pool *pool = open_pool(sized(1));
    sem_t *started = new_semaphore();
    luapool_future *future = submit(pool, until_cancelled, started);
    await_post(started);
    CHECK(luapool_future_cancel(future, true));
    OK(luapool_future_wait_stopped(future, PATIENCE));
    EQUAL(outcome_of(future), LUAPOOL_CANCELLED);
    finish(pool);
}

TEST("expires a task at either of its limits") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options running = task_defaults(), waiting = task_defaults();
    luapool_future *future;
    struct gate gate;
    running.time_limit = waiting.start_within = 0.01;
    gate_occupy(&gate, pool);
    OK(luapool_pool_submit(pool, identity, NULL, &waiting, &future));
    CONTAINS(failure_of(future, LUAPOOL_EXPIRED, "start_within"), "did not start");
    gate_open(&gate);
    OK(luapool_pool_submit(pool, until_cancelled, NULL, &running, &future));
    CONTAINS(failure_of(future, LUAPOOL_EXPIRED, "time_limit"), "ran past");
    finish(pool);
}

TEST("replaces a worker whose task ignores its cancellation, and closes without it") {
    luapool_options options = sized(1);
    options.host.log = record_log;
    luapool_pool *pool = open_pool(options);
    struct gate gate;
    gate_occupy(&gate, pool);
    CHECK(luapool_future_cancel(gate.future, true));
    EQUAL(outcome_of(submit(pool, identity, NULL)), LUAPOOL_DONE);
    OK(luapool_pool_close(pool));
    EQUAL(stats_of(pool).stuck, 1);
    gate_open(&gate);
    EVENTUALLY(stats_of(pool).stuck == 0);
    luapool_pool_release(pool);
}

static char order[4];

static void *append_letter(void *letter) {
    order[strlen(order)] = *(char *)letter;
    return NULL;
}

TEST("runs higher priorities first") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options options = task_defaults();
    struct gate gate;
    char letters[] = "abc";
    gate_occupy(&gate, pool);
    for (options.priority = -1; options.priority <= 1; options.priority++)
        OK(luapool_pool_submit(pool, append_letter, &letters[options.priority + 1], &options, NULL));
    gate_open(&gate);
    finish(pool);
    SAME_TEXT(order, "cba");
}

TEST("repeats a periodic task with the same argument, after its delay") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options options = task_defaults();
    luapool_future *future;
    options.delay = 0.02;
    options.every = 0.001;
    double start = luapool_now();
    OK(luapool_pool_submit(pool, increment, &runs, &options, &future));
    EVENTUALLY(runs >= 3);
    CHECK(luapool_now() - start >= options.delay);
    CHECK(luapool_future_cancel(future, false));
    EQUAL(outcome_of(future), LUAPOOL_CANCELLED);
    finish(pool);
}

static void *wait_for_subtask(void *pool) {
    luapool_future *future = submit(pool, identity, pool);
    OK(luapool_future_wait(future, LUAPOOL_FOREVER));
    return pointer_of(future);
}

TEST("lets the only worker wait for a task of its own pool") {
    luapool_pool *pool = open_pool(sized(1));
    CHECK(pointer_of(submit(pool, wait_for_subtask, pool)) == pool);
    finish(pool);
}

static luapool_future *awaited;

static void *wait_until_interrupted(void *started) {
    sem_post(started);
    EQUAL(luapool_future_wait(awaited, LUAPOOL_FOREVER), LUAPOOL_INTERRUPTED);
    return NULL;
}

TEST("interrupts the wait of a task that is cancelled") {
    luapool_pool *pool = open_pool(sized(2));
    sem_t *started = new_semaphore();
    struct gate gate;
    gate_occupy(&gate, pool);
    awaited = gate.future;
    luapool_future *waiter = submit(pool, wait_until_interrupted, started);
    await_post(started);
    CHECK(luapool_future_cancel(waiter, true));
    OK(luapool_future_wait_stopped(waiter, PATIENCE));
    luapool_future_release(waiter);
    gate_open(&gate);
    finish(pool);
}
