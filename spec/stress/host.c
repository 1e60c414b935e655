/* Usage, from the project's root: stress_host SECONDS [TASKS [SEED]]. Runs spec/stress/main.lua with the
 * ledger in every state, and a watchdog beside it. */
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ledger.h"
#include "luapool.h"

enum { PATIENCE = 60 }; /* seconds for one round, which normally takes a fraction of one */

static void *watch(void *unused) {
    for (long seen = -1, seconds = 0; seconds < PATIENCE; sleep(1)) {
        seconds = ledger_rounds() == seen ? seconds + 1 : 0;
        seen = ledger_rounds();
    }
    ledger_fail("it hangs");
    return unused;
}

static void open_state(lua_State *L, void *data) {
    (void)data;
    luaL_requiref(L, "ledger", ledger_open, false);
    lua_pop(L, 1);
}

/* A task may have no future, or an interrupted submitter; and an interrupt may land in a hook. */
static void log_unless_expected(const char *message, void *data) {
    (void)data;
    if (strstr(message, "rejected and dropped") || strstr(message, "' expired") ||
        strstr(message, "the task was interrupted"))
        return;
    fprintf(stderr, "%s\n", message);
}

static int l_main(lua_State *L) {
    luapool_options defaults;
    luapool_options_init(&defaults);
    defaults.host = (luapool_host){.open_state = open_state, .log = log_unless_expected};
    int count = lua_gettop(L);
    luaL_openlibs(L);
    luaL_requiref(L, "luapool", luaopen_luapool, false);
    luapool_set_defaults(L, &defaults);
    open_state(L, NULL);
    lua_settop(L, count);
    if (luaL_loadfile(L, "spec/stress/main.lua") != LUA_OK) return lua_error(L);
    lua_insert(L, 1);
    lua_call(L, count, 0);
    return 0;
}

int main(int count, char **arguments) {
    pthread_t watchdog;
    lua_State *L = luaL_newstate();
    if (!L || pthread_create(&watchdog, NULL, watch, NULL) != 0) ledger_fail("cannot start");
    pthread_detach(watchdog);
    setvbuf(stdout, NULL, _IOLBF, 0);
    lua_pushcfunction(L, l_main);
    for (int i = 1; i < count && i <= 3; i++) lua_pushstring(L, arguments[i]);
    if (lua_pcall(L, lua_gettop(L) - 1, 0, 0) != LUA_OK) ledger_fail(luaL_tolstring(L, -1, NULL));
    lua_close(L);
    return 0;
}
