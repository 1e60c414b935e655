/* Statuses, their messages, and the checks that every entry point shares. */
#include <stdarg.h>
#include <stdio.h>

#include "host/host.h"

static OS_THREAD_LOCAL struct {
    const char *text;
    char storage[512];
} last_error;

const char *luapool_status_message(luapool_status status) {
#define MESSAGE(name, message) message,
    static const char *const messages[] = {LUAPOOL_STATUSES(MESSAGE)};
    return (size_t)status < sizeof messages / sizeof *messages ? messages[status] : "unknown status";
}

const char *luapool_last_error(void) { return last_error.text ? last_error.text : ""; }

luapool_status fail_plainly(luapool_status status) {
    last_error.text = luapool_status_message(status);
    return status;
}

luapool_status fail_with(luapool_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error.storage, sizeof last_error.storage, format, arguments);
    va_end(arguments);
    last_error.text = last_error.storage;
    return status;
}

luapool_status pool_check(const luapool_pool *pool) {
    if (!pool) return fail_with(LUAPOOL_INVALID, "the pool is NULL");
    return outcome(pool_forked(&pool->pool) ? LUAPOOL_FORKED : LUAPOOL_OK);
}

luapool_status wait_from_timeout(struct wait *wait, double timeout) {
    *wait = (struct wait){.deadline = deadline_after(timeout)};
    return isnan(timeout) ? fail_with(LUAPOOL_INVALID, "the timeout is NaN") : LUAPOOL_OK;
}

luapool_status call_protected(lua_State *L, lua_CFunction function, void *context, int count, int results) {
    if (!lua_checkstack(L, 2)) {
        lua_pop(L, count);
        return fail_plainly(LUAPOOL_NO_MEMORY);
    }
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, context);
    lua_rotate(L, -count - 2, 2);
    int status = lua_pcall(L, count + 1, results, 0);
    if (status == LUA_OK) return LUAPOOL_OK;
    fail_with(LUAPOOL_TRANSFER, "%s",
              lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an error that is not a string");
    lua_pop(L, 1);
    return status == LUA_ERRMEM ? LUAPOOL_NO_MEMORY : LUAPOOL_TRANSFER;
}
