/* The host's thread hooks, observers, allocator and log. */
#include "harness.h"

static _Thread_local int own_worker;
static atomic_int starts, stops;

static void on_start(int worker, void *data) {
    CHECK(data == &starts && own_worker == 0 && worker >= 1);
    own_worker = worker;
    starts++;
}

static void on_stop(int worker, void *data) {
    CHECK(data == &starts && own_worker == worker);
    own_worker = 0;
    stops++;
}

static int l_check_thread(lua_State *L) { return (void)L, CHECK(own_worker >= 1), 0; }

static void check_thread_at_both_ends(lua_State *L, void *data) {
    (void)data;
    l_check_thread(L);
    lua_register(L, "check_thread", l_check_thread);
    RUN(L, "SENTINEL = setmetatable({}, { __gc = check_thread })");
}

static luapool_options with_thread_hooks(int workers) {
    luapool_options options = sized(workers);
    options.host.data = &starts;
    options.host.thread_start = on_start;
    options.host.thread_stop = on_stop;
    options.host.open_state = check_thread_at_both_ends;
    return options;
}

TEST("runs the thread hooks on each worker, around the life of its state") {
    luapool_pool *pool = open_pool(with_thread_hooks(3));
    OK(luapool_pool_prestart(pool, NULL));
    EQUAL(outcome_of(evaluate(pool, "check_thread()")), LUAPOOL_DONE);
    EQUAL(stops, 0);
    finish(pool);
    CHECK(starts == 3 && stops == 3);
}

TEST("runs the stop hook when an idle worker leaves") {
    luapool_options options = with_thread_hooks(1);
    options.sizing.core = 0;
    options.sizing.keep_alive = 0.001;
    luapool_pool *pool = open_pool(options);
    for (int i = 1; i <= 2; i++) {
        EQUAL(outcome_of(submit(pool, identity, NULL)), LUAPOOL_DONE);
        EVENTUALLY(stops == i);
    }
    finish(pool);
    EQUAL(starts, 2);
}

static void log_task(const luapool_task_event *event, void *data) {
    char line[80];
    CHECK(event->start <= event->end && event->end <= luapool_now());
    snprintf(line, sizeof line, "%s %s %d %s", event->pool, event->task, event->worker,
             event->status == LUAPOOL_DONE ? "done" : "not done");
    record_log(line, data);
}

static void log_end(const char *pool, uint64_t pool_id, const luapool_stats *stats, void *data) {
    CHECK(pool_id > 0 && stats->state == LUAPOOL_POOL_TIDYING && stats->done == 1 && stats->failed == 1);
    record_log(pool, data);
}

TEST("tells the host of each run before its future settles, and of the pool's end") {
    luapool_options options = sized(1);
    options.name = "seen";
    options.host.on_task = log_task;
    options.host.on_terminated = log_end;
    luapool_pool *pool = open_pool(options);
    EQUAL(outcome_of(submit(pool, identity, NULL)), LUAPOOL_DONE);
    SAME_TEXT(take_log(), "seen [C] 1 done\n");
    EQUAL(outcome_of(evaluate(pool, "error 'no'")), LUAPOOL_FAILED);
    SAME_TEXT(take_log(), "seen tasks.evaluate 1 not done\n");
    finish(pool);
    SAME_TEXT(take_log(), "seen\n");
}

/* ---- The allocator ---- */

static struct ledger {
    _Atomic int64_t used, peak, growths, growths_allowed;
} ledger = {.growths_allowed = INT64_MAX};

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
    CHECK(data == &ledger);
    if (!block) old_size = 0;
    if (size > old_size && ledger.growths++ >= ledger.growths_allowed) return NULL;
    ledger.used += (int64_t)size - (int64_t)old_size;
    if (ledger.used > ledger.peak) ledger.peak = ledger.used;
    return size ? realloc(block, size) : (free(block), NULL);
}

static luapool_options with_allocator(int workers) {
    luapool_options options = sized(workers);
    options.host.allocate = allocate;
    options.host.data = &ledger;
    return options;
}

TEST("makes no Lua state in a pool that runs only C") {
    luapool_pool *pool = open_pool(with_allocator(2));
    OK(luapool_pool_prestart(pool, NULL));
    EQUAL(outcome_of(submit(pool, identity, NULL)), LUAPOOL_DONE);
    EQUAL(outcome_of(submit(pool, fail_task, "no")), LUAPOOL_FAILED);
    finish(pool);
    EQUAL(ledger.growths, 0);
}

TEST("takes Lua heaps from the host's allocator, and gives all of them back") {
    luapool_pool *pool = open_pool(with_allocator(1));
    luapool_future *future = evaluate(pool, "return ('x'):rep(4 << 20)");
    finish(pool);
    CONTAINS(text_of(future), "xxx");
    CHECK(ledger.peak > 4 << 20);
    EQUAL(ledger.used, 0);
}

TEST("fails only the task, wherever the host's allocator gives out") {
    luapool_options options = with_allocator(1);
    options.host.log = record_log;
    for (int allowed = 0, failed = true; failed; allowed += 1 + allowed / 50) {
        ledger.growths = 0;
        ledger.growths_allowed = allowed;
        luapool_pool *pool = open_pool(options);
        failed = outcome_of(evaluate(pool, "return { ('x'):rep(100) }")) == LUAPOOL_FAILED;
        CHECK(failed || allowed > 0);
        ledger.growths_allowed = INT64_MAX;
        EQUAL(integer_of(evaluate(pool, "return 42")), 42);
        finish(pool);
        EQUAL(ledger.used, 0);
    }
}

/* ---- The log ---- */

static luapool_pool *open_logged(void) {
    luapool_options options = sized(1);
    options.name = "logged";
    options.host.log = record_log;
    return open_pool(options);
}

TEST("logs the failure of a task that has no future, and not on stderr") {
    luapool_pool *pool = open_logged();
    OK(luapool_pool_submit(pool, fail_task, "disk full", NULL, NULL));
    finish(pool);
    SAME_TEXT(take_log(), "luapool: logged: task '[C]' failed: disk full\n");
}

TEST("logs a failure at the last release, unless it was read") {
    luapool_pool *pool = open_logged();
    luapool_future *unread = submit(pool, fail_task, "overlooked"), *read = submit(pool, fail_task, "seen");
    finish(pool);
    EQUAL(outcome_of(read), LUAPOOL_FAILED);
    luapool_future_release(luapool_future_retain(unread));
    SAME_TEXT(take_log(), "");
    luapool_future_release(unread);
    CONTAINS(take_log(), "nobody read its future: overlooked");
}

TEST("logs a task's warnings") {
    luapool_pool *pool = open_logged();
    EQUAL(outcome_of(evaluate(pool, "warn '@on'; warn('low ', 'fuel')")), LUAPOOL_DONE);
    CONTAINS(take_log(), "low fuel");
    finish(pool);
}
