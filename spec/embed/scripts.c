/* Pools that pass between a host and its scripts. */
#include "harness.h"

static lua_State *host_with(luapool_pool *pool) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luapool_pool_push(L, pool);
    CHECK(luapool_pool_from(L, -1) == pool);
    lua_setglobal(L, "pool");
    return L;
}

TEST("lets a script use a pool from C without requiring the module") {
    luapool_pool *pool = open_pool(sized(2));
    lua_State *L = host_with(pool);
    RUN(L, "assert(pool:submit(string.upper, 'a'):get() == 'A');"
           "assert(pool:map(function(n) return n * n end, { 2, 3 })[2] == 9);"
           "pool:configure { max = 5 }");
    EQUAL(stats_of(pool).max, 5);
    luapool_pool_push(L, pool);
    lua_getglobal(L, "pool");
    CHECK(lua_rawequal(L, -1, -2));
    lua_close(L);
    finish(pool);
}

TEST("keeps a pool from C open after the script's state has closed") {
    luapool_pool *pool = open_pool(sized(1));
    lua_State *L = host_with(pool);
    RUN(L, "pool:submit(function() end):on_done(function() end)");
    lua_close(L);
    EQUAL(integer_of(evaluate(pool, "return 42")), 42);
    finish(pool);
}

TEST("keeps a pool open for a script after the host has released it") {
    luapool_pool *pool = open_pool(sized(1));
    lua_State *L = host_with(pool);
    luapool_pool_release(pool);
    RUN(L, "assert(pool:submit(math.abs, -1):get() == 1); pool:close()");
    lua_close(L);
}

TEST("runs a script's callbacks from the script's own poll") {
    luapool_pool *pool = open_pool(sized(1));
    lua_State *L = host_with(pool);
    int64_t ran;
    RUN(L, "local future = pool:submit(math.abs, -3); future:wait();"
           "future:on_done(function(done) seen = done:get() end)");
    OK(luapool_pool_poll(pool, &ran));
    EQUAL(ran, 0);
    RUN(L, "assert(seen == nil and pool:poll() == 1 and seen == 3)");
    lua_close(L);
    finish(pool);
}

TEST("lets the host use a script's pool, which ends with the script's state") {
    lua_State *L = open_host();
    RUN(L, "package.path = 'spec/embed/modules/?.lua';"
           "return luapool.new { name = 'scripted', max = 1, init = function() BASE = 7 end }");
    luapool_pool *pool = luapool_pool_retain(luapool_pool_from(L, -1));
    SAME_TEXT(luapool_pool_name(pool), "scripted");
    lua_settop(L, 0);
    lua_gc(L, LUA_GCCOLLECT);
    CHECK(pointer_of(submit(pool, identity, L)) == L);
    luapool_future *future = evaluate(pool, "return BASE");
    lua_close(L);
    EQUAL(stats_of(pool).state, LUAPOOL_POOL_TERMINATED);
    EQUAL(integer_of(future), 7);
    luapool_pool_release(pool);
}

TEST("finds no pool in any other value") {
    lua_State *L = open_host();
    RUN(L, "return nil, 1, {}, io.stdout, luapool.channel()");
    for (int index = 1; index <= 6; index++) CHECK(luapool_pool_from(L, index) == NULL);
    EQUAL(lua_gettop(L), 5);
    lua_close(L);
}

static int l_push_null(lua_State *L) { return luapool_pool_push(L, NULL), 1; }

TEST("raises when asked to push a NULL pool") {
    lua_State *L = open_host();
    CONTAINS(raised_by(L, l_push_null), "NULL");
    lua_close(L);
}

static void push_own_pool(lua_State *L, void *pool) {
    luapool_pool_push(L, *(luapool_pool **)pool);
    lua_setglobal(L, "pool");
}

TEST("lets open_state hand the workers their own pool") {
    luapool_pool *pool;
    luapool_options options = sized(1);
    options.host.open_state = push_own_pool;
    options.host.data = &pool;
    pool = open_pool(options);
    for (int i = 0; i < 2; i++)
        EQUAL(integer_of(evaluate(pool, "return pool:submit(math.abs, -5):get()")), 5);
    finish(pool);
}

static void set_answer(lua_State *L, void *source) { RUN(L, source); }

TEST("starts a script's pools from the host's defaults") {
    lua_State *L = open_host();
    luapool_options defaults = sized(5);
    defaults.host.open_state = set_answer;
    defaults.host.data = "ANSWER = 42";
    defaults.host.log = record_log;
    defaults.memory_limit = 1 << 20;
    luapool_set_defaults(L, &defaults);
    RUN(L, "local pool <close> = luapool.new();"
           "assert(pool:stats().max == 5 and luapool.fixed(2):stats().max == 2);"
           "assert(pool:submit(function() return ANSWER end):get() == 42);"
           "assert(select(2, pool:submit(string.rep, 'x', 2 << 20):try()).limit == 'memory_limit');"
           "pool:execute(error, 'for the log')");
    CONTAINS(take_log(), "for the log");
    defaults.time_limit = 0.01;
    luapool_set_defaults(L, &defaults);
    RUN(L, "assert(select(2, luapool.new():submit(luapool.sleep, 3600):try()).limit == 'time_limit')");
    luapool_set_defaults(L, NULL);
    RUN(L, "assert(luapool.new():submit(function() return ANSWER end):get() == nil)");
    lua_close(L);
}

static int l_use_in_scope(lua_State *L) {
    RUN(L, "local pool = luapool.single(); future = pool:submit({ delay = 0.05 }, os.time); return pool");
    lua_toclose(L, -1);
    return 0;
}

TEST("lets the tasks finish when a C function returns from a pool's lua_toclose scope") {
    lua_State *L = open_host();
    lua_register(L, "use_in_scope", l_use_in_scope);
    RUN(L, "use_in_scope(); assert(future:status() == 'done', future:status())");
    lua_close(L);
}
