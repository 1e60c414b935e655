/* NULL and invalid arguments, statuses and their messages. */
#include "harness.h"

TEST("gives each status a message of its own") {
    for (luapool_status status = LUAPOOL_OK; status <= LUAPOOL_TRANSFER; status++)
        for (luapool_status other = status + 1; other <= LUAPOOL_TRANSFER + 1; other++)
            CHECK(strcmp(luapool_status_message(status), luapool_status_message(other)) != 0);
    SAME_TEXT(luapool_status_message((luapool_status)-1), "unknown status");
}

static void *fail_elsewhere(void *unused) {
    SAME_TEXT(luapool_last_error(), "");
    INVALID(luapool_future_wait(NULL, 0), "future");
    return unused;
}

TEST("keeps the last error for each thread") {
    pthread_t thread;
    INVALID(luapool_pool_shutdown(NULL), "pool");
    EQUAL(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    pthread_join(thread, NULL);
    SAME_TEXT(luapool_last_error(), "the pool is NULL");
}

TEST("refuses a NULL pool") {
    luapool_sizing sizing = LUAPOOL_SIZING_UNSET;
    luapool_stats stats;
    int number = 7;
    int64_t counts[] = {7, 7, 7};
    INVALID(luapool_pool_configure(NULL, &sizing), "pool");
    INVALID(luapool_pool_prestart(NULL, &number), "pool");
    INVALID(luapool_pool_stats(NULL, &stats), "pool");
    INVALID(luapool_pool_shutdown(NULL), "pool");
    INVALID(luapool_pool_shutdown_now(NULL, &counts[0]), "pool");
    INVALID(luapool_pool_cancel_all(NULL, &counts[1]), "pool");
    INVALID(luapool_pool_poll(NULL, &counts[2]), "pool");
    EQUAL(number + counts[0] + counts[1] + counts[2], 0);
    INVALID(luapool_pool_await_termination(NULL, 0), "pool");
    INVALID(luapool_pool_close(NULL), "pool");
    INVALID(luapool_pool_fd(NULL, &number), "pool");
    INVALID(luapool_pool_submit(NULL, identity, NULL, NULL, NULL), "pool");
    INVALID(luapool_pool_submit_named(NULL, "tasks", "echo", NULL, 0, NULL, NULL), "pool");
    CHECK(luapool_pool_retain(NULL) == NULL);
    luapool_pool_release(NULL);
    SAME_TEXT(luapool_pool_name(NULL), "");
}

static void never_called(luapool_future *future, void *data) { CHECK(!future && !data); }

TEST("refuses a NULL future") {
    lua_State *L = luaL_newstate();
    luapool_error error;
    INVALID(luapool_future_wait(NULL, 0), "future");
    INVALID(luapool_future_wait_stopped(NULL, 0), "future");
    INVALID(luapool_future_results(NULL, NULL, 0, NULL), "future");
    INVALID(luapool_future_push_results(NULL, L, NULL), "future");
    INVALID(luapool_future_error(NULL, &error), "future");
    INVALID(luapool_future_on_done(NULL, never_called, L), "future");
    INVALID(luapool_future_on_poll(NULL, never_called, L), "future");
    EQUAL(luapool_future_status(NULL), LUAPOOL_REJECTED);
    CHECK(!luapool_future_cancel(NULL, true));
    CHECK(luapool_future_retain(NULL) == NULL);
    luapool_future_release(NULL);
    lua_close(L);
}

TEST("refuses NULL for what it must read or fill in") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_future *future = submit(pool, identity, NULL);
    luapool_value value;
    OK(luapool_future_wait(future, PATIENCE));
    INVALID(luapool_pool_new(NULL, NULL), "pool");
    INVALID(luapool_pool_configure(pool, NULL), "changes");
    INVALID(luapool_pool_stats(pool, NULL), "stats");
    INVALID(luapool_pool_fd(pool, NULL), "descriptor");
    INVALID(luapool_future_results(future, NULL, 1, NULL), "results");
    INVALID(luapool_future_results(future, &value, -1, NULL), "results");
    INVALID(luapool_future_push_results(future, NULL, NULL), "Lua state");
    INVALID(luapool_future_error(future, NULL), "error");
    INVALID(luapool_future_on_done(future, NULL, NULL), "callback");
    INVALID(luapool_future_on_poll(future, NULL, NULL), "callback");
    luapool_future_release(future);
    finish(pool);
}

TEST("accepts NULL for options and counts") {
    luapool_pool *pool;
    luapool_options_init(NULL);
    luapool_task_options_init(NULL);
    OK(luapool_pool_new(NULL, &pool));
    OK(luapool_pool_prestart(pool, NULL));
    OK(luapool_pool_poll(pool, NULL));
    OK(luapool_pool_cancel_all(pool, NULL));
    OK(luapool_pool_shutdown_now(pool, NULL));
    finish(pool);
}

TEST("does nothing with a NULL Lua state") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_register_type(NULL, NULL);
    luapool_set_defaults(NULL, NULL);
    luapool_pool_push(NULL, pool);
    CHECK(luapool_pool_from(NULL, 1) == NULL);
    INVALID(luapool_pool_submit_lua(pool, NULL, 0, NULL, NULL), "stack");
    finish(pool);
}

TEST("refuses a timeout that is NaN") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_future *future = submit(pool, identity, NULL);
    INVALID(luapool_future_wait(future, NAN), "NaN");
    INVALID(luapool_future_wait_stopped(future, NAN), "NaN");
    INVALID(luapool_pool_await_termination(pool, NAN), "NaN");
    luapool_future_release(future);
    finish(pool);
}

static void expect_refused_options(luapool_options options, const char *cause) {
    luapool_pool *pool = (luapool_pool *)&options;
    INVALID(luapool_pool_new(&options, &pool), cause);
    CHECK(pool == NULL);
}

#define REFUSED_OPTION(member, value, cause)                                                                 \
    (options = sized(2), options.member = (value), expect_refused_options(options, cause))

TEST("names the pool option that is invalid, and gives no pool") {
    static char long_name[2000];
    luapool_options options;
    REFUSED_OPTION(name, memset(long_name, 'n', sizeof long_name - 1), "'name'");
    REFUSED_OPTION(sizing.max, 0, "'max'");
    REFUSED_OPTION(sizing.max, INT32_MAX, "'max'");
    REFUSED_OPTION(sizing.core, 3, "'core'");
    REFUSED_OPTION(sizing.core, -2, "'core'");
    REFUSED_OPTION(sizing.keep_alive, NAN, "'keep_alive'");
    REFUSED_OPTION(sizing.queue, -2, "'queue'");
    REFUSED_OPTION(sizing.on_full, (luapool_policy)99, "'on_full'");
    REFUSED_OPTION(queue_bytes, 0, "'queue_bytes'");
    REFUSED_OPTION(grow, (luapool_grow)99, "'grow'");
    REFUSED_OPTION(reset, (luapool_reset)99, "'reset'");
    REFUSED_OPTION(time_limit, 0, "'time_limit'");
    REFUSED_OPTION(time_limit, NAN, "'time_limit'");
    REFUSED_OPTION(memory_limit, 100, "'memory_limit'");
    REFUSED_OPTION(max_tasks, -2, "'max_tasks'");
    REFUSED_OPTION(stack_size, 100, "'stack_size'");
    REFUSED_OPTION(nice, 20, "'nice'");
    REFUSED_OPTION(host.signal, -1, "signal");
    REFUSED_OPTION(host.signal, 1000, "signal");
}

TEST("refuses options that were zeroed and not initialized") {
    expect_refused_options((luapool_options){0}, "option");
}

TEST("refuses hooks that are not a table of functions") {
    lua_State *L = open_host();
    luapool_options options = sized(1);
    options.hooks_state = L;
    options.hooks_index = -1;
    RUN(L, "return { before = 42 }");
    expect_refused_options(options, "'before'");
    RUN(L, "return function() end");
    expect_refused_options(options, "table");
    EQUAL(lua_gettop(L), 2);
    lua_close(L);
}

static void expect_refused_task(luapool_pool *pool, luapool_task_options options, const char *cause) {
    luapool_future *future = (luapool_future *)pool;
    INVALID(luapool_pool_submit(pool, identity, NULL, &options, &future), cause);
    CHECK(future == NULL);
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", NULL, 0, &options, &future), cause);
}

#define REFUSED_TASK_OPTION(member, value)                                                                   \
    (options = task_defaults(), options.member = (value), expect_refused_task(pool, options, "'" #member "'"))

TEST("names the task option that is invalid, and submits nothing") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options options;
    REFUSED_TASK_OPTION(time_limit, 0);
    REFUSED_TASK_OPTION(start_within, -2);
    REFUSED_TASK_OPTION(every, NAN);
    REFUSED_TASK_OPTION(between, 0);
    REFUSED_TASK_OPTION(delay, NAN);
    options = task_defaults();
    options.every = options.between = 1;
    expect_refused_task(pool, options, "both");
    EQUAL(stats_of(pool).submitted, 0);
    finish(pool);
}

TEST("refuses a task with no function, no module or invalid values") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_value values[] = {{.type = LUAPOOL_NIL},
                              {.type = LUAPOOL_OBJECT},
                              {.type = (luapool_value_type)99},
                              {LUAPOOL_STRING, .as.string = {NULL, 3}}};
    INVALID(luapool_pool_submit(pool, NULL, NULL, NULL, NULL), "function");
    INVALID(luapool_pool_submit_named(pool, NULL, "echo", NULL, 0, NULL, NULL), "module");
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", NULL, 1, NULL, NULL), "arguments");
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", values, -1, NULL, NULL), "arguments");
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", values, 2, NULL, NULL), "argument 2");
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", values + 2, 1, NULL, NULL), "argument 1");
    INVALID(luapool_pool_submit_named(pool, "tasks", "echo", values + 3, 1, NULL, NULL), "argument 1");
    EQUAL(stats_of(pool).submitted, 0);
    finish(pool);
}
