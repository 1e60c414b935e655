/* A 60 Hz frame loop whose script jobs run on a pool, so that no frame waits for one.
 *
 *   cc examples/frame_loop.c $(pkg-config --cflags --libs luapool) -o frame_loop
 *   ./frame_loop            (from the project's root, where it finds examples/hosts/) */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <lauxlib.h>
#include <lualib.h>
#include <luapool.h>
#include <stdio.h>
#include <time.h>

enum { SECOND = 1000000000, FRAME = SECOND / 60, MAP_SIZE = 48 };

/* ---- The engine, as workers see it ---- */

/* engine.cost(x, y). Several workers call it at once, so it reads only what never changes. */
static int l_cost(lua_State *L) {
    lua_Integer x = luaL_checkinteger(L, 1), y = luaL_checkinteger(L, 2);
    luaL_argcheck(L, x >= 1 && x <= MAP_SIZE && y >= 1 && y <= MAP_SIZE, 1, "off the map");
    lua_pushinteger(L, 1 + (7 * x + 13 * y + x * y) % 9);
    return 1;
}

static int l_open_engine(lua_State *L) {
    static const luaL_Reg functions[] = {{"cost", l_cost}, {NULL, NULL}};
    luaL_newlib(L, functions);
    lua_pushinteger(L, MAP_SIZE);
    lua_setfield(L, -2, "size");
    return 1;
}

static void add_engine(lua_State *L, void *data) {
    (void)data;
    luaL_requiref(L, "engine", l_open_engine, false);
    lua_pop(L, 1);
}

static luapool_status open_pool(luapool_pool **pool) {
    luapool_options options;
    luapool_options_init(&options);
    options.name = "jobs";
    options.sizing.max = 2;
    options.sizing.on_full = LUAPOOL_ABORT; /* the default would hold up the frame until there is room */
    options.package_path = "examples/hosts/?.lua";
    options.host.open_state = add_engine;
    return luapool_pool_new(&options, pool);
}

/* ---- A job that the host starts ---- */

static void on_surveyed(luapool_future *future, void *surveying) {
    luapool_value total;
    luapool_error error;
    if (luapool_future_error(future, &error) == LUAPOOL_OK)
        printf("the survey failed: %s\n", error.message);
    else if (luapool_future_results(future, &total, 1, NULL) == LUAPOOL_OK)
        printf("the whole map costs %lld\n", (long long)total.as.integer);
    *(bool *)surveying = false;
}

static luapool_status start_survey(luapool_pool *pool, bool *surveying) {
    luapool_future *future;
    luapool_status status = luapool_pool_submit_named(pool, "terrain", "survey", NULL, 0, NULL, &future);
    if (status == LUAPOOL_OK) status = luapool_future_on_poll(future, on_surveyed, surveying);
    luapool_future_release(future); /* the callback has its own reference */
    *surveying = status == LUAPOOL_OK;
    return status;
}

/* ---- The loop ---- */

static void sleep_until_next_frame(struct timespec *due) {
    due->tv_sec += (due->tv_nsec + FRAME) / SECOND;
    due->tv_nsec = (due->tv_nsec + FRAME) % SECOND;
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, due, NULL) == EINTR) {
    }
}

/* (pool, surveying). It is called under lua_pcall, because much of it can raise. */
static int l_play(lua_State *L) {
    luapool_pool *pool = lua_touserdata(L, 1);
    bool *surveying = lua_touserdata(L, 2);
    luaL_openlibs(L);
    add_engine(L, NULL);
    if (luaL_loadfile(L, "examples/hosts/game.lua") != LUA_OK) return lua_error(L);
    luapool_pool_push(L, pool);
    lua_call(L, 1, 1);
    int update = lua_gettop(L), frame = 0;

    if (start_survey(pool, surveying) != LUAPOOL_OK) return luaL_error(L, "%s", luapool_last_error());
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (bool playing = true; playing || *surveying; sleep_until_next_frame(&due)) {
        luapool_pool_poll(pool, NULL); /* the host's callbacks; the script polls for its own */
        lua_pushvalue(L, update);
        lua_pushinteger(L, ++frame);
        lua_call(L, 1, 1);
        playing = lua_toboolean(L, -1);
        lua_pop(L, 1);
    }
    printf("played %d frames\n", frame);
    return 0;
}

int main(void) {
    luapool_pool *pool;
    bool surveying = false;
    lua_State *L = luaL_newstate();
    if (!L || open_pool(&pool) != LUAPOOL_OK) {
        fprintf(stderr, "frame_loop: %s\n", L ? luapool_last_error() : "not enough memory");
        return 1;
    }
    lua_pushcfunction(L, l_play);
    lua_pushlightuserdata(L, pool);
    lua_pushlightuserdata(L, &surveying);
    bool failed = lua_pcall(L, 2, 0, 0) != LUA_OK;
    if (failed) fprintf(stderr, "frame_loop: %s\n", luaL_tolstring(L, -1, NULL));
    luapool_pool_shutdown_now(pool, NULL);
    luapool_pool_close(pool);
    lua_close(L);
    luapool_pool_release(pool);
    return failed;
}
