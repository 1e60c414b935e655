#include "trial.h"

#include <fcntl.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "luapool.h"
#include "os/os.h"

enum { LEAK_PATIENCE = 3 }; /* seconds for threads that nobody joins to free what they hold */

static _Noreturn void fail(const char *problem, const char *detail) {
    fprintf(stderr, "%s: %s\n", problem, detail);
    exit(1); /* LeakSanitizer then says where a lost block came from */
}

/* Lua drops a finalizer that it has no memory to call, with only a warning. What that owned is lost. */
static atomic_bool lost_finalizer;

static void on_report(const char *message, void *data) {
    (void)data;
    if (strstr(message, "__gc")) lost_finalizer = true;
}

static void on_warning(void *data, const char *piece, int continues) {
    (void)continues;
    on_report(piece, data);
}

static bool blames_the_fault(const char *message, const struct trial *trial) {
    if (trial->first == 0) return false;
    if (strstr(message, "cannot start"))
        return trial->resource == RESOURCE_THREAD || trial->resource == RESOURCE_MALLOC;
    /* Lua's own words when it cannot grow a stack, and when fopen fails for a module. */
    return strstr(message, "not enough memory") || strstr(message, "stack overflow") ||
           (trial->resource == RESOURCE_MALLOC &&
            (strstr(message, "not found") || strstr(message, "cannot open")));
}

static int l_open(lua_State *L) {
    const struct trial *trial = lua_touserdata(L, 1);
    luapool_options defaults;
    luapool_options_init(&defaults);
    defaults.host.log = on_report;
    if (trial->resource == RESOURCE_WORKER_HEAP) defaults.host.allocate = inject_worker_heap;
    luaL_requiref(L, "luapool", luaopen_luapool, false);
    luapool_set_defaults(L, &defaults);
    return 0;
}

/* Calls the function on top. An error must be one that the fault explains. */
static bool call_step(lua_State *L, struct trial *trial, bool may_raise) {
    lua_pushlightuserdata(L, trial);
    if (lua_pcall(L, 1, 0, 0) == LUA_OK) return true;
    inject_exempt(true);
    const char *message = luaL_tolstring(L, -1, NULL);
    if (!may_raise) fail("an error after the fault had passed", message);
    if (!blames_the_fault(message, trial)) fail("an error that does not name the fault", message);
    lua_pop(L, 2);
    inject_exempt(false);
    trial->errors++;
    return false;
}

/* The list of steps is in slot 1. */
static void call_steps(lua_State *L, struct trial *trial, bool may_raise) {
    lua_pushcfunction(L, l_open);
    if (!call_step(L, trial, may_raise)) return;
    for (lua_Integer i = 1; i <= (lua_Integer)lua_rawlen(L, 1); i++) {
        lua_rawgeti(L, 1, i);
        call_step(L, trial, may_raise);
    }
}

static int lowest_free_descriptor(void) {
    int descriptor = fcntl(STDERR_FILENO, F_DUPFD, 0);
    close(descriptor);
    return descriptor;
}

static void check_for_leaks(long blocks, int descriptor) {
    double deadline = luapool_now() + LEAK_PATIENCE;
    while (inject_live_blocks() != blocks && luapool_now() < deadline) usleep(200);
    char count[32];
    snprintf(count, sizeof count, "%ld blocks", inject_live_blocks() - blocks);
    if (inject_live_blocks() != blocks) fail("a leak", count);
    if (lowest_free_descriptor() != descriptor) fail("a leak", "a descriptor");
}

void trial_run(struct trial *trial) {
    long blocks = inject_live_blocks();
    int descriptor = lowest_free_descriptor();
    lua_State *L = lua_newstate(inject_host_heap, NULL);
    lua_setwarnf(L, on_warning, NULL);
    luaL_openlibs(L);
    if (luaL_dofile(L, "spec/faults/script.lua") != LUA_OK) fail("no script", lua_tostring(L, -1));
    inject_arm(trial->resource, trial->first, trial->span);
    call_steps(L, trial, true);
    trial->requests = inject_disarm();
    call_steps(L, trial, false);
    lua_close(L);
    trial->lost_finalizer = lost_finalizer && trial->first > 0;
    /* Under AddressSanitizer each block of a worker's is from malloc, as is the room for that warning. */
    bool cannot_tell = OS_ADDRESS_SANITIZER && trial->resource == RESOURCE_MALLOC &&
                       trial->span == SPAN_ONWARDS && trial->first > 0;
    if (trial->lost_finalizer || cannot_tell) _exit(0); /* past LeakSanitizer too */
    check_for_leaks(blocks, descriptor);
}
