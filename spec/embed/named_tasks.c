/* Module functions that are called by name, from a thread with no Lua state. */
#include "harness.h"

static luapool_future *call(luapool_pool *pool, const char *module, const char *function,
                            const luapool_value *arguments, int count) {
    luapool_future *future;
    OK(luapool_pool_submit_named(pool, module, function, arguments, count, NULL, &future));
    return future;
}

TEST("carries each type of value there and back") {
    luapool_pool *pool = open_pool(sized(1));
    char bytes[] = "a\0b";
    luapool_value sent[] = {{.type = LUAPOOL_NIL},
                            {LUAPOOL_BOOLEAN, .as.boolean = true},
                            {LUAPOOL_INTEGER, .as.integer = INT64_MIN},
                            {LUAPOOL_NUMBER, .as.number = 2.0},
                            {LUAPOOL_STRING, .as.string = {bytes, 3}},
                            {LUAPOOL_POINTER, .as.pointer = pool}},
                  got[LENGTH(sent)];
    int count;
    luapool_future *future = call(pool, "tasks", "echo", sent, LENGTH(sent));
    bytes[0] = 'X';
    OK(luapool_future_wait(future, PATIENCE));
    OK(luapool_future_results(future, got, LENGTH(got), &count));
    EQUAL(count, LENGTH(sent));
    for (int i = 0; i < count; i++) EQUAL(got[i].type, sent[i].type);
    CHECK(got[1].as.boolean && got[2].as.integer == INT64_MIN && got[3].as.number == 2.0);
    CHECK(got[4].as.string.size == 3 && memcmp(got[4].as.string.data, "a\0b", 4) == 0);
    CHECK(got[5].as.pointer == pool);
    luapool_future_release(future);
    finish(pool);
}

TEST("takes an empty string that has no data, as an empty string_view is") {
    luapool_pool *pool = open_pool(sized(1));
    SAME_TEXT(text_of(call(pool, "tasks", "echo", &(luapool_value){.type = LUAPOOL_STRING}, 1)), "");
    finish(pool);
}

TEST("passes more arguments than a new Lua stack holds") {
    static luapool_value arguments[5000];
    luapool_pool *pool = open_pool(sized(1));
    for (int i = 0; i < LENGTH(arguments); i++)
        arguments[i] = (luapool_value){LUAPOOL_INTEGER, .as.integer = i};
    EQUAL(integer_of(call(pool, "math", "max", arguments, LENGTH(arguments))), LENGTH(arguments) - 1);
    finish(pool);
}

TEST("calls the module itself when no function is named") {
    luapool_pool *pool = open_pool(sized(1));
    EQUAL(integer_of(call(pool, "double", NULL, &(luapool_value){LUAPOOL_INTEGER, .as.integer = 21}, 1)), 42);
    finish(pool);
}

TEST("fails the task when the module or the function is missing") {
    static char long_name[600];
    luapool_pool *pool = open_pool(sized(1));
    memset(long_name, 'n', sizeof long_name - 1);
    CONTAINS(failure_of(call(pool, "absent", "f", NULL, 0), LUAPOOL_FAILED, NULL),
             "module 'absent' not found");
    CONTAINS(failure_of(call(pool, "tasks", "absent", NULL, 0), LUAPOOL_FAILED, NULL), "lacks 'absent'");
    CONTAINS(failure_of(call(pool, "tasks", NULL, NULL, 0), LUAPOOL_FAILED, NULL), "call a table");
    CONTAINS(failure_of(call(pool, "tasks", long_name, NULL, 0), LUAPOOL_FAILED, NULL), long_name);
    finish(pool);
}

TEST("gives workers both of the pool's module paths") {
    luapool_options options = sized(1);
    options.package_cpath = "plugins/?.so";
    luapool_pool *pool = open_pool(options);
    SAME_TEXT(text_of(evaluate(pool, "return package.path")), options.package_path);
    SAME_TEXT(text_of(evaluate(pool, "return package.cpath")), options.package_cpath);
    finish(pool);
}

TEST("does not inherit the module path of an earlier task from a state") {
    luapool_pool *pool = open_pool(sized(1));
    lua_State *L = open_host();
    char *before = strdup(text_of(evaluate(pool, "return package.cpath")));
    RUN(L, "package.cpath = 'elsewhere/?.so'");
    SAME_TEXT(text_of(submit_returned(pool, L, "return function() return package.cpath end")),
              "elsewhere/?.so");
    SAME_TEXT(text_of(evaluate(pool, "return package.cpath")), before);
    free(before);
    lua_close(L);
    finish(pool);
}

TEST("starts each task from the same state, unless the reset is off") {
    for (luapool_reset reset = LUAPOOL_RESET_ROLLBACK; reset <= LUAPOOL_RESET_NONE; reset++) {
        luapool_options options = sized(1);
        options.reset = reset;
        luapool_pool *pool = open_pool(options);
        for (int i = 1; i <= 2; i++)
            EQUAL(integer_of(evaluate(pool, "N = (N or 0) + 1; return N")),
                  reset == LUAPOOL_RESET_NONE ? i : 1);
        finish(pool);
    }
}

TEST("stops a task at the time limit and at the memory limit, and carries on") {
    luapool_options options = sized(1);
    options.memory_limit = 1 << 20;
    luapool_pool *pool = open_pool(options);
    luapool_task_options brief = task_defaults();
    brief.time_limit = 0.02;
    failure_of(evaluate_with(pool, "while true do end", &brief), LUAPOOL_EXPIRED, "time_limit");
    luapool_future *greedy = evaluate(pool, "local t = {}; for i = 1, 1e9 do t[i] = i end");
    CONTAINS(failure_of(greedy, LUAPOOL_FAILED, "memory_limit"), "1048576 bytes");
    EQUAL(integer_of(evaluate(pool, "return 6 * 7")), 42);
    finish(pool);
}
