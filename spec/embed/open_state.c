/* Preparing worker states: the host's functions and modules, and the choice of libraries. */
#include "harness.h"

static atomic_int states_opened, states_closed;

static int l_triple(lua_State *L) { return lua_pushinteger(L, 3 * luaL_checkinteger(L, 1)), 1; }

static int l_open_engine(lua_State *L) {
    luaL_newlib(L, ((luaL_Reg[]){{"triple", l_triple}, {NULL, NULL}}));
    return 1;
}

static int l_note_close(lua_State *L) {
    (void)L;
    states_closed++;
    return 0;
}

static void prepare(lua_State *L, void *greeting) {
    states_opened++;
    lua_register(L, "triple", l_triple);
    lua_pushstring(L, greeting);
    lua_setglobal(L, "GREETING");
    luaL_requiref(L, "engine", l_open_engine, false);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    lua_pushcfunction(L, l_open_engine);
    lua_setfield(L, -2, "lazy_engine");
}

static luapool_options prepared_by(void (*open_state)(lua_State *L, void *data)) {
    luapool_options options = sized(1);
    options.host.open_state = open_state;
    options.host.data = "hello";
    return options;
}

TEST("gives tasks the host's globals and modules") {
    luapool_pool *pool = open_pool(prepared_by(prepare));
    luapool_future *future;
    SAME_TEXT(text_of(evaluate(pool, "return GREETING .. triple(1)")), "hello3");
    EQUAL(integer_of(evaluate(pool, "return require('lazy_engine').triple(2)")), 6);
    OK(luapool_pool_submit_named(pool, "engine", "triple", &(luapool_value){LUAPOOL_INTEGER, .as.integer = 3},
                                 1, NULL, &future));
    EQUAL(integer_of(future), 9);
    finish(pool);
    EQUAL(states_opened, 1);
}

TEST("rolls back to what open_state left") {
    luapool_pool *pool = open_pool(prepared_by(prepare));
    EQUAL(outcome_of(evaluate(pool, "GREETING, require('engine').triple = 'bye', nil")), LUAPOOL_DONE);
    SAME_TEXT(text_of(evaluate(pool, "return GREETING .. require('engine').triple(1)")), "hello3");
    finish(pool);
}

TEST("lets a closure use the functions that both its state and the workers have") {
    luapool_pool *pool = open_pool(prepared_by(prepare));
    lua_State *L = open_host();
    prepare(L, "host");
    lua_settop(L, 0);
    const char *call = "local thrice = require('engine').triple;"
                       "return function() return GREETING .. triple(thrice(1)) end";
    SAME_TEXT(text_of(submit_returned(pool, L, call)), "hello9");
    lua_close(L);
    finish(pool);
}

TEST("runs open_state before init") {
    luapool_options options = prepared_by(prepare);
    options.hooks_state = open_host();
    options.hooks_index = 1;
    RUN(options.hooks_state, "return { init = function() NINE = triple(3) end }");
    luapool_pool *pool = open_pool(options);
    lua_close(options.hooks_state);
    EQUAL(integer_of(evaluate(pool, "return NINE")), 9);
    finish(pool);
}

static void prepare_with_finalizer(lua_State *L, void *data) {
    prepare(L, data);
    lua_newuserdatauv(L, 0, 0);
    luaL_newlib(L, ((luaL_Reg[]){{"__gc", l_note_close}, {NULL, NULL}}));
    lua_setmetatable(L, -2);
    luaL_ref(L, LUA_REGISTRYINDEX);
}

static void expect_states_for_six_tasks(luapool_options options, int states) {
    luapool_pool *pool = open_pool(options);
    for (int i = 0; i < 6; i++) EQUAL(integer_of(evaluate(pool, "return triple(2)")), 6);
    finish(pool);
    EQUAL(states_opened, states);
    EQUAL(states_closed, states);
}

TEST("runs open_state again after max_tasks") {
    luapool_options options = prepared_by(prepare_with_finalizer);
    options.max_tasks = 2;
    expect_states_for_six_tasks(options, 3);
}

TEST("runs open_state for each fresh state") {
    luapool_options options = prepared_by(prepare_with_finalizer);
    options.reset = LUAPOOL_RESET_FRESH;
    expect_states_for_six_tasks(options, 6);
}

TEST("runs open_state in the workers that are prestarted") {
    luapool_options options = prepared_by(prepare);
    options.sizing.max = 3;
    luapool_pool *pool = open_pool(options);
    OK(luapool_pool_prestart(pool, NULL));
    EVENTUALLY(states_opened == 3);
    finish(pool);
}

TEST("runs open_state in a pool that a task makes") {
    luapool_pool *pool = open_pool(prepared_by(prepare));
    const char *source = "local inner <close> = require('luapool').single();"
                         "return inner:submit(function() return triple(5) end):get()";
    EQUAL(integer_of(evaluate(pool, source)), 15);
    finish(pool);
    EQUAL(states_opened, 2);
}

static void raise_at_first(lua_State *L, void *data) {
    prepare(L, data);
    if (states_opened == 1) luaL_error(L, "no assets");
}

TEST("fails the waiting tasks when open_state raises, and tries again for a later one") {
    luapool_pool *pool = open_pool(prepared_by(raise_at_first));
    struct gate gate;
    gate_occupy(&gate, pool);
    luapool_future *waiting[] = {evaluate(pool, "return"), evaluate(pool, "return")};
    gate_open(&gate);
    for (int i = 0; i < 2; i++) CONTAINS(failure_of(waiting[i], LUAPOOL_FAILED, NULL), "no assets");
    EQUAL(states_opened, 1);
    EQUAL(integer_of(evaluate(pool, "return triple(1)")), 3);
    finish(pool);
}

TEST("opens only the chosen standard libraries") {
    static const char *const names[] = {"coroutine ", "table ", "io ",    "os ", "string ",
                                        "math ",      "utf8 ",  "debug ", ""};
    const char *source =
        "local found = '';"
        "for _, name in ipairs { 'coroutine', 'table', 'io', 'os', 'string', 'math', 'utf8', 'debug' } do"
        "  if _G[name] or pcall(require, name) then found = found .. name .. ' ' end "
        "end return found";
    for (int i = 0; i < LENGTH(names); i++) {
        luapool_options options = sized(1);
        options.host.libraries = *names[i] ? 1U << i : LUAPOOL_LIB_NONE;
        luapool_pool *pool = open_pool(options);
        SAME_TEXT(text_of(evaluate(pool, source)), names[i]);
        finish(pool);
    }
}

TEST("opens every library for a host that names none") {
    luapool_options options = sized(1);
    options.host = (luapool_host){.log = record_log};
    luapool_pool *pool = open_pool(options);
    EQUAL(outcome_of(evaluate(pool, "assert(coroutine and io and string and debug)")), LUAPOOL_DONE);
    finish(pool);
}

TEST("gives tasks a working module when no library is chosen") {
    luapool_options options = sized(1);
    options.host.libraries = LUAPOOL_LIB_NONE;
    luapool_pool *pool = open_pool(options);
    const char *source = "local luapool = require 'luapool'; local inner <close> = luapool.single();"
                         "local future = inner:submit(function() return 1 end);"
                         "assert(luapool.wait_all { future });"
                         "return inner:map(function(n) return n + 1 end, { future:get() })[1]";
    EQUAL(integer_of(evaluate(pool, source)), 2);
    finish(pool);
}
