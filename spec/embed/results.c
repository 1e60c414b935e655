/* Reading what a Lua task returned or raised. */
#include "harness.h"

/* A future that has outlived its pool, and the worker's state with it. */
static luapool_future *settled(const char *source) {
    luapool_pool *pool = open_pool(sized(1));
    luapool_future *future = evaluate(pool, source);
    finish(pool);
    return future;
}

TEST("counts every result, and writes no more than there is room for") {
    luapool_future *future = settled("return 1, 2, nil, nil");
    luapool_value values[2] = {[1] = {LUAPOOL_INTEGER, .as.integer = 99}};
    int count;
    OK(luapool_future_results(future, NULL, 0, &count));
    EQUAL(count, 4);
    OK(luapool_future_results(future, values, 1, &count));
    CHECK(count == 4 && values[0].as.integer == 1 && values[1].as.integer == 99);
    luapool_future_release(future);
    future = settled("return");
    OK(luapool_future_results(future, values, 2, &count));
    EQUAL(count, 0);
    luapool_future_release(future);
}

TEST("reads the scalars that lie between objects") {
    luapool_future *future =
        settled("local t, n = { 1, { x = 2 } }, 0;"
                "return t, 1, t, 3, function() n = n + 1 end, 5, function() end, 7, print, 9,"
                "  require('luapool').channel(), 11, setmetatable({}, {}), 13, {}, 15,"
                "  { 1.5, 2.5 }, 17, string, 19, io.stdout, 21");
    luapool_value values[22];
    OK(luapool_future_results(future, values, LENGTH(values), NULL));
    for (int i = 0; i < LENGTH(values); i++) {
        EQUAL(values[i].type, i % 2 ? LUAPOOL_INTEGER : LUAPOOL_OBJECT);
        if (i % 2) EQUAL(values[i].as.integer, i);
    }
    luapool_future_release(future);
}

TEST("ends a string of any size with a zero byte, however often it is returned") {
    static const size_t sizes[] = {0, 1, 40, 41, 300, 1 << 20};
    for (int i = 0; i < LENGTH(sizes); i++) {
        char source[80];
        snprintf(source, sizeof source, "local s = ('x'):rep(%zu); return s, { s }, s", sizes[i]);
        luapool_future *future = settled(source);
        luapool_value values[3];
        OK(luapool_future_results(future, values, LENGTH(values), NULL));
        for (int j = 0; j < LENGTH(values); j += 2) {
            EQUAL(values[j].type, LUAPOOL_STRING);
            CHECK(values[j].as.string.size == sizes[i] && strspn(values[j].as.string.data, "x") == sizes[i]);
            EQUAL(values[j].as.string.data[sizes[i]], 0);
        }
        luapool_future_release(future);
    }
}

TEST("pushes a new copy of the results each time") {
    luapool_future *future = settled("local t = { n = 3 }; t.self = t; return t, function() return t.n end");
    lua_State *L = open_host();
    int count;
    RUN(L, "return function(a, f, b) assert(a ~= b and a.self == a); a.n = 4; assert(f() == 4 and b.n == 3) "
           "end");
    OK(luapool_future_push_results(future, L, &count));
    EQUAL(count, 2);
    OK(luapool_future_push_results(future, L, NULL));
    EQUAL(lua_pcall(L, 4, 0, 0), LUA_OK);
    lua_close(L);
    luapool_future_release(future);
}

TEST("pushes nothing when a result cannot arrive") {
    luapool_future *future = settled("return 1, require('tasks').echo");
    lua_State *L = open_host();
    int count;
    EQUAL(luapool_future_push_results(future, L, &count), LUAPOOL_TRANSFER);
    CONTAINS(luapool_last_error(), "'tasks'");
    EQUAL(count + lua_gettop(L), 0);
    lua_close(L);
    luapool_future_release(future);
}

TEST("describes an error, and has no results then") {
    luapool_future *future = settled("local function inner() error('boom') end; inner()");
    lua_State *L = luaL_newstate();
    luapool_error error;
    int count = 7;
    OK(luapool_future_error(future, &error));
    EQUAL(error.kind, LUAPOOL_FAILED);
    SAME_TEXT(error.message, "source:1: boom");
    SAME_TEXT(error.task, "tasks.evaluate");
    CONTAINS(error.traceback, "inner");
    CHECK(error.limit == NULL);
    EQUAL(luapool_future_results(future, NULL, 0, &count), LUAPOOL_NO_RESULT);
    EQUAL(luapool_future_push_results(future, L, NULL), LUAPOOL_NO_RESULT);
    EQUAL(count + lua_gettop(L), 0);
    lua_close(L);
    luapool_future_release(future);
}

TEST("has a message for an error that is not a string") {
    const char *source = "error(setmetatable({}, { __tostring = function() return 'described' end }))";
    SAME_TEXT(failure_of(settled(source), LUAPOOL_FAILED, NULL), "described");
    CONTAINS(failure_of(settled("error(nil)"), LUAPOOL_FAILED, NULL), "nil");
}

TEST("fails a task whose result cannot travel") {
    CONTAINS(failure_of(settled("return 1, coroutine.create(print)"), LUAPOOL_FAILED, NULL), "result 2");
}

TEST("names a task by a copy of its option") {
    luapool_pool *pool = open_pool(sized(1));
    luapool_task_options options = task_defaults();
    char name[] = "checkout";
    luapool_error error;
    options.name = name;
    luapool_future *future = evaluate_with(pool, "error 'no'", &options);
    name[0] = 'X';
    finish(pool);
    OK(luapool_future_error(future, &error));
    SAME_TEXT(error.task, "checkout");
    luapool_future_release(future);
}
