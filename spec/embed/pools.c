/* Making, changing, inspecting and stopping pools. */
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

TEST("sizes a default pool by the processors, and starts no worker") {
    luapool_pool *pool;
    OK(luapool_pool_new(NULL, &pool));
    luapool_stats stats = stats_of(pool);
    CHECK(luapool_cpus() >= 1);
    EQUAL(stats.core, luapool_cpus());
    EQUAL(stats.max, luapool_cpus());
    EQUAL(stats.workers, 0);
    EQUAL(stats.state, LUAPOOL_POOL_RUNNING);
    CONTAINS(luapool_pool_name(pool), "pool-");
    finish(pool);
}

TEST("copies the strings of its options") {
    char name[] = "render", kept[] = "tasks", path[] = "spec/embed/modules/?.lua";
    const char *keep[] = {kept, NULL};
    luapool_options options = sized(1);
    options.name = name;
    options.keep = keep;
    options.package_path = path;
    luapool_pool *pool = open_pool(options);
    name[0] = kept[0] = path[0] = 'X';
    SAME_TEXT(luapool_pool_name(pool), "render");
    const char *count = "local m = require 'tasks'; m.count = (m.count or 0) + 1; return m.count";
    EQUAL(integer_of(evaluate(pool, count)), 1);
    EQUAL(integer_of(evaluate(pool, count)), 2);
    finish(pool);
}

TEST("prestarts the core workers that are missing") {
    luapool_pool *pool = open_pool(sized(3));
    int started;
    OK(luapool_pool_prestart(pool, &started));
    EQUAL(started, 3);
    OK(luapool_pool_prestart(pool, &started));
    EQUAL(started, 0);
    EQUAL(stats_of(pool).workers, 3);
    EQUAL(stats_of(pool).submitted, 0);
    finish(pool);
}

TEST("applies all of a change or none of it") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_sizing changes = LUAPOOL_SIZING_UNSET;
    changes.core = changes.max = 2;
    changes.queue = -5;
    INVALID(luapool_pool_configure(pool, &changes), "'queue'");
    EQUAL(stats_of(pool).max, 1);
    changes.queue = LUAPOOL_UNBOUNDED;
    OK(luapool_pool_configure(pool, &changes));
    struct gate first, second;
    gate_occupy(&first, pool);
    gate_occupy(&second, pool);
    EQUAL(stats_of(pool).active, 2);
    gate_open(&first);
    gate_open(&second);
    finish(pool);
}

TEST("does not resize a pool of fixed size") {
    luapool_options options = sized(1);
    options.fixed_size = true;
    luapool_pool *pool = open_pool(options);
    luapool_sizing changes = LUAPOOL_SIZING_UNSET;
    changes.queue = 5;
    OK(luapool_pool_configure(pool, &changes));
    changes.max = 2;
    INVALID(luapool_pool_configure(pool, &changes), "'max'");
    finish(pool);
}

TEST("counts tasks by how they ended") {
    luapool_pool *pool = open_pool(sized(1));
    struct gate gate;
    gate_occupy(&gate, pool);
    luapool_future *cancelled = submit(pool, identity, NULL), *failed = submit(pool, fail_task, "no");
    EQUAL(stats_of(pool).queued, 2);
    CHECK(luapool_future_cancel(cancelled, false));
    gate_open(&gate);
    EQUAL(outcome_of(cancelled), LUAPOOL_CANCELLED);
    EQUAL(outcome_of(failed), LUAPOOL_FAILED);
    OK(luapool_pool_close(pool));
    luapool_stats stats = stats_of(pool);
    EQUAL(stats.submitted, 3);
    CHECK(stats.done == 1 && stats.failed == 1 && stats.cancelled == 1 && stats.largest == 1);
    CHECK(stats.run.max > 0 && stats.run.p50 <= stats.run.p99);
    luapool_pool_release(pool);
}

/* One worker, which is held, and one task in the queue. */
struct busy {
    luapool_pool *pool;
    struct gate gate;
    luapool_future *queued;
};

static void make_busy(struct busy *busy, luapool_policy on_full) {
    luapool_options options = sized(1);
    options.sizing.queue = 1;
    options.sizing.on_full = on_full;
    busy->pool = open_pool(options);
    gate_occupy(&busy->gate, busy->pool);
    busy->queued = submit(busy->pool, identity, NULL);
}

static void end_busy(struct busy *busy, luapool_task_status of_queued) {
    gate_open(&busy->gate);
    EQUAL(outcome_of(busy->queued), of_queued);
    finish(busy->pool);
}

TEST("finishes accepted tasks after a shutdown, and refuses new ones") {
    struct busy busy;
    luapool_future *refused;
    make_busy(&busy, LUAPOOL_BLOCK);
    OK(luapool_pool_shutdown(busy.pool));
    EQUAL(stats_of(busy.pool).state, LUAPOOL_POOL_SHUTDOWN);
    EQUAL(luapool_pool_submit(busy.pool, identity, NULL, NULL, &refused), LUAPOOL_CLOSED);
    CHECK(refused == NULL);
    EQUAL(luapool_pool_await_termination(busy.pool, 0), LUAPOOL_TIMEOUT);
    EQUAL(luapool_pool_await_termination(busy.pool, 0.01), LUAPOOL_TIMEOUT);
    end_busy(&busy, LUAPOOL_DONE);
}

TEST("cancels running and queued tasks at shutdown_now") {
    struct busy busy;
    int64_t cancelled;
    make_busy(&busy, LUAPOOL_BLOCK);
    OK(luapool_pool_shutdown_now(busy.pool, &cancelled));
    EQUAL(cancelled, 2);
    CHECK(stats_of(busy.pool).state >= LUAPOOL_POOL_STOP);
    end_busy(&busy, LUAPOOL_CANCELLED);
}

TEST("stays open after cancel_all") {
    struct busy busy;
    int64_t cancelled;
    make_busy(&busy, LUAPOOL_BLOCK);
    OK(luapool_pool_cancel_all(busy.pool, &cancelled));
    EQUAL(cancelled, 2);
    EQUAL(outcome_of(busy.queued), LUAPOOL_CANCELLED);
    busy.queued = submit(busy.pool, identity, NULL);
    end_busy(&busy, LUAPOOL_DONE);
}

TEST("gives LUAPOOL_FULL and no future under the abort policy") {
    struct busy busy;
    luapool_future *refused;
    make_busy(&busy, LUAPOOL_ABORT);
    EQUAL(luapool_pool_submit(busy.pool, identity, NULL, NULL, &refused), LUAPOOL_FULL);
    SAME_TEXT(luapool_last_error(), "the queue is full");
    CHECK(refused == NULL);
    end_busy(&busy, LUAPOOL_DONE);
}

TEST("gives a rejected future under the discard policy") {
    struct busy busy;
    make_busy(&busy, LUAPOOL_DISCARD);
    CONTAINS(failure_of(submit(busy.pool, identity, NULL), LUAPOOL_REJECTED, NULL), "full");
    end_busy(&busy, LUAPOOL_DONE);
}

TEST("evicts the oldest task under the discard_oldest policy") {
    struct busy busy;
    make_busy(&busy, LUAPOOL_DISCARD_OLDEST);
    luapool_future *newer = submit(busy.pool, identity, NULL);
    end_busy(&busy, LUAPOOL_REJECTED);
    EQUAL(outcome_of(newer), LUAPOOL_DONE);
}

static void *note_thread(void *thread) {
    EQUAL(luapool_worker_id(), 0);
    *(pthread_t *)thread = pthread_self();
    return NULL;
}

TEST("runs C and Lua tasks on the submitter's thread under the caller_runs policy") {
    struct busy busy;
    pthread_t thread;
    make_busy(&busy, LUAPOOL_CALLER_RUNS);
    EQUAL(outcome_of(submit(busy.pool, note_thread, &thread)), LUAPOOL_DONE);
    CHECK(pthread_equal(thread, pthread_self()));
    EQUAL(integer_of(evaluate(busy.pool, "return require('luapool').worker_id()")), 0);
    EQUAL(luapool_worker_id(), -1);
    end_busy(&busy, LUAPOOL_DONE);
}

static void *submit_one(void *pool) { return submit(pool, identity, NULL); }

TEST("waits for room under the block policy") {
    struct busy busy;
    pthread_t thread;
    void *future;
    make_busy(&busy, LUAPOOL_BLOCK);
    EQUAL(pthread_create(&thread, NULL, submit_one, busy.pool), 0);
    EQUAL(luapool_future_wait(busy.queued, 0.02), LUAPOOL_TIMEOUT);
    EQUAL(stats_of(busy.pool).queued, 1);
    gate_open(&busy.gate);
    pthread_join(thread, &future);
    EQUAL(outcome_of(future), LUAPOOL_DONE);
    EQUAL(outcome_of(busy.queued), LUAPOOL_DONE);
    finish(busy.pool);
}

TEST("stays open until its last reference goes, and its futures still settle") {
    struct busy busy;
    make_busy(&busy, LUAPOOL_BLOCK);
    CHECK(luapool_pool_retain(busy.pool) == busy.pool);
    luapool_pool_release(busy.pool);
    EQUAL(stats_of(busy.pool).state, LUAPOOL_POOL_RUNNING);
    luapool_pool_release(busy.pool);
    gate_open(&busy.gate);
    EQUAL(outcome_of(busy.queued), LUAPOOL_DONE);
}

TEST("may be closed twice") {
    luapool_pool *pool = open_pool(sized(1));
    OK(luapool_pool_close(pool));
    EQUAL(stats_of(pool).state, LUAPOOL_POOL_TERMINATED);
    OK(luapool_pool_await_termination(pool, 0));
    finish(pool);
}

static void *close_own_pool(void *pool) {
    EQUAL(luapool_pool_close(pool), LUAPOOL_DEADLOCK);
    EQUAL(luapool_pool_await_termination(pool, LUAPOOL_FOREVER), LUAPOOL_DEADLOCK);
    return NULL;
}

TEST("does not let a task wait for the end of its own pool") {
    luapool_pool *pool = open_pool(sized(1));
    EQUAL(outcome_of(submit(pool, close_own_pool, pool)), LUAPOOL_DONE);
    EQUAL(stats_of(pool).state, LUAPOOL_POOL_RUNNING);
    finish(pool);
}

static luapool_pool *closing_pool;
static atomic_int refusals;

static void close_when_terminated(const char *name, uint64_t id, const luapool_stats *stats, void *data) {
    (void)name, (void)id, (void)stats, (void)data;
    refusals += !close_own_pool(closing_pool);
}

TEST("does not let on_terminated wait for the end of its pool") {
    luapool_options options = sized(1);
    options.host.on_terminated = close_when_terminated;
    closing_pool = open_pool(options);
    EQUAL(outcome_of(submit(closing_pool, identity, NULL)), LUAPOOL_DONE);
    finish(closing_pool);
    EQUAL(refusals, 1);
}

static void close_when_done(luapool_future *future, void *pool) {
    EQUAL(luapool_future_status(future), LUAPOOL_EXPIRED);
    refusals += !close_own_pool(pool);
}

TEST("does not let the callback of an expired task block the pool's timer") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options options = task_defaults();
    luapool_future *future;
    struct gate gate;
    gate_occupy(&gate, pool);
    options.start_within = 0.5; /* on_done must come first, or it runs on this thread */
    OK(luapool_pool_submit(pool, identity, NULL, &options, &future));
    OK(luapool_future_on_done(future, close_when_done, pool));
    EVENTUALLY(refusals == 1);
    luapool_future_release(future);
    gate_open(&gate);
    finish(pool);
}

TEST("refuses a parent's pool in a forked child") {
    luapool_pool *pool = open_pool(sized(1));
    int status;
    pid_t child = fork();
    if (child == 0) {
        EQUAL(luapool_pool_submit(pool, identity, NULL, NULL, NULL), LUAPOOL_FORKED);
        EQUAL(luapool_pool_close(pool), LUAPOOL_FORKED);
        luapool_pool_release(pool);
        _exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    EQUAL(outcome_of(submit(pool, identity, NULL)), LUAPOOL_DONE);
    finish(pool);
}
