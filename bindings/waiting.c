/* Timeouts, and how a blocking call answers a cancellation or Ctrl-C. */
#include <limits.h>

#include "bindings.h"

double check_seconds(lua_State *L, int index) {
    luaL_checktype(L, index, LUA_TNUMBER);
    double seconds = lua_tonumber(L, index);
    luaL_argcheck(L, !isnan(seconds), index, "the timeout is NaN");
    return seconds;
}

/* The interpreter answers Ctrl-C by setting just such a hook on the main thread. */
bool hook_is_pending(void *argument) {
    struct context *context = argument;
    const int mask = LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT;
    bool pending = (lua_gethookmask(context->main) & mask) == mask && lua_gethookcount(context->main) == 1;
    if (pending) context->interrupted = true;
    return pending;
}

static int l_nothing(lua_State *L) { return (void)L, 0; }

static void raise_interruption(lua_State *L, struct context *context) {
    if (context->site->state) {
        state_check_interrupt(L, context->site->state);
    } else if (runner_must_stop(this_thread.runner)) { /* a host's own state, run by a C task */
        luaL_error(L, "interrupted!");
    } else {
        if (lua_gethook(L) != lua_gethook(context->main)) luaL_error(L, "interrupted!"); /* in a coroutine */
        lua_pushcfunction(L, l_nothing);
        lua_call(L, 0, 0); /* runs the hook */
        if (context->closing || lua_gc(L, LUA_GCISRUNNING) < 0)
            luaL_error(L, "interrupted!"); /* no hook runs in __gc */
        context->interrupted = false;
    }
}

bool should_retry_slowly(lua_State *L, struct context *context, luapool_status status) {
    if (status == LUAPOOL_TIMEOUT || status == LUAPOOL_CLOSED || status == LUAPOOL_FULL ||
        status == LUAPOOL_NO_THREAD)
        return false;
    if (status == LUAPOOL_NO_MEMORY) raise_no_memory(L);
    if (status != LUAPOOL_INTERRUPTED) luaL_error(L, "%s", luapool_status_message(status));
    raise_interruption(L, context);
    return true;
}

void account_for(lua_State *L, size_t bytes) {
    size_t kibibytes = bytes / 1024;
    if (kibibytes > 0 && lua_gc(L, LUA_GCISRUNNING) == 1)
        lua_gc(L, LUA_GCSTEP, (int)(kibibytes < INT_MAX / 1024 ? kibibytes : INT_MAX / 1024));
}
