/* Lua functions from a host's stack. */
#include "harness.h"

static lua_State *L;
static luapool_pool *pool;

static void set_up(void) {
    L = open_host();
    pool = open_pool(sized(1));
}

static void tear_down(void) {
    finish(pool);
    lua_close(L);
}

TEST("copies a closure and its arguments, and pops only those") {
    set_up();
    lua_pushliteral(L, "below");
    const char *call = "base = { 30 }; local base = base;"
                       "return function(a, t) base[1] = base[1] + a + t.b; return base[1] end, 4, { b = 8 }";
    EQUAL(integer_of(submit_returned(pool, L, call)), 42);
    SAME_TEXT(lua_tostring(L, -1), "below");
    RUN(L, "assert(base[1] == 30)");
    tear_down();
}

TEST("takes a table with __call, and a standard function") {
    set_up();
    const char *callable =
        "return setmetatable({ n = 5 }, { __call = function(t, m) return t.n * m end }), 3";
    EQUAL(integer_of(submit_returned(pool, L, callable)), 15);
    SAME_TEXT(text_of(submit_returned(pool, L, "return string.rep, 'ab', 2")), "abab");
    tear_down();
}

TEST("takes tasks from a state that has opened no library") {
    L = luaL_newstate();
    pool = open_pool(sized(1));
    SAME_TEXT(text_of(submit_returned(pool, L, "return function(s) return string.upper(s) end, 'up'")), "UP");
    tear_down();
}

TEST("takes tasks from a coroutine's stack") {
    set_up();
    EQUAL(integer_of(submit_returned(pool, lua_newthread(L), "return function(n) return -n end, 9")), -9);
    tear_down();
}

TEST("runs a task after the state that submitted it has closed") {
    struct gate gate;
    set_up();
    gate_occupy(&gate, pool);
    luapool_future *future =
        submit_returned(pool, L, "local s = ('x'):rep(99999); return function() return #s end");
    lua_close(L);
    gate_open(&gate);
    EQUAL(integer_of(future), 99999);
    finish(pool);
}

TEST("gives workers the module path of the state") {
    set_up();
    RUN(L, "package.path = 'spec/embed/?.lua'");
    EQUAL(integer_of(submit_returned(pool, L, "return function() return require 'modules.double'(4) end")),
          8);
    tear_down();
}

TEST("refuses a value that cannot travel by its path, without raising") {
    luapool_future *future;
    set_up();
    RUN(L, "return print, { inner = coroutine.create(print) }");
    EQUAL(luapool_pool_submit_lua(pool, L, 1, NULL, &future), LUAPOOL_TRANSFER);
    CONTAINS(luapool_last_error(), ".inner");
    CHECK(future == NULL);
    EQUAL(lua_gettop(L), 0);
    EQUAL(stats_of(pool).submitted, 0);
    tear_down();
}

TEST("pops the call after any failure, unless the stack does not hold it") {
    luapool_task_options options = task_defaults();
    options.time_limit = 0;
    set_up();
    RUN(L, "return print, print, print, 'text', 1");
    INVALID(luapool_pool_submit_lua(pool, L, 5, NULL, NULL), "stack");
    INVALID(luapool_pool_submit_lua(pool, L, -1, NULL, NULL), "stack");
    EQUAL(lua_gettop(L), 5);
    INVALID(luapool_pool_submit_lua(pool, L, 1, NULL, NULL), "not a function");
    INVALID(luapool_pool_submit_lua(NULL, L, 0, NULL, NULL), "pool");
    INVALID(luapool_pool_submit_lua(pool, L, 0, &options, NULL), "'time_limit'");
    OK(luapool_pool_shutdown(pool));
    EQUAL(luapool_pool_submit_lua(pool, L, 0, NULL, NULL), LUAPOOL_CLOSED);
    EQUAL(lua_gettop(L), 0);
    tear_down();
}

TEST("runs the Lua hooks that the options point to") {
    luapool_options options = sized(1);
    options.host.log = record_log;
    options.hooks_state = L = open_host();
    options.hooks_index = -2;
    RUN(L, "return { init = function() BASE = 'init'; warn '@on' end,"
           "         before = function(info) BASE = BASE .. ' ' .. info.name end,"
           "         after = function() warn 'after' end,"
           "         terminated = function() warn '@on'; warn 'terminated' end }, 'above'");
    pool = open_pool(options);
    EQUAL(lua_gettop(L), 2);
    SAME_TEXT(text_of(evaluate(pool, "return BASE")), "init tasks.evaluate");
    tear_down();
    SAME_TEXT(take_log(), "luapool: Lua warning: after\nluapool: Lua warning: terminated\n");
}

static int allocations_left = -1;

static void *allocate_scarcely(void *unused, void *block, size_t old_size, size_t size) {
    if (size == 0) return free(block), unused;
    if (block && size <= old_size) return realloc(block, size);
    if (allocations_left == 0) return NULL;
    allocations_left -= allocations_left > 0;
    return realloc(block, size);
}

TEST("gives LUAPOOL_NO_MEMORY wherever the host's state runs out, and recovers") {
    const char *call = "local t = { 'a', { 2 } }; return function(n) return t, n + t[2][1] end, 1";
    pool = open_pool(sized(1));
    luapool_status status = LUAPOOL_NO_MEMORY;
    for (int allowed = 0; status != LUAPOOL_OK; allowed++) {
        luapool_future *future;
        L = lua_newstate(allocate_scarcely, NULL);
        RUN(L, call);
        lua_gc(L, LUA_GCSTOP); /* Lua skips a finalizer that it has no memory to call */
        allocations_left = allowed;
        status = luapool_pool_submit_lua(pool, L, 1, NULL, &future);
        if (future) OK(luapool_future_wait(future, PATIENCE));
        if (future) status = luapool_future_push_results(future, L, NULL);
        luapool_future_release(future);
        allocations_left = -1;
        if (status != LUAPOOL_OK) EQUAL(status, LUAPOOL_NO_MEMORY);
        EQUAL(lua_gettop(L), status == LUAPOOL_OK ? 2 : 0);
        EQUAL(outcome_of(submit_returned(pool, L, call)), LUAPOOL_DONE);
        lua_close(L);
    }
    finish(pool);
}
