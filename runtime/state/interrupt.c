/* Stopping Lua code. No hook is set while a task runs; the signal handler sets one, on the coroutine that
 * is running, and the hook raises. The coroutine library is wrapped to know which that is. */
#include <lualib.h>

#include "state/state.h"

static void on_hook(lua_State *L, lua_Debug *event);

OS_SIGNAL_SAFE static void arm(lua_State *L) { lua_sethook(L, on_hook, LUA_MASKCOUNT, 1); }

OS_SIGNAL_SAFE void state_on_signal(void) {
    const struct runner *runner = this_thread.runner;
    const struct state *state = runner ? runner->target : NULL;
    if (state && runner_must_stop(runner)) arm(state->running);
}

static bool must_stop(const struct state *state) { return state->exiting || runner_must_stop(state->runner); }

/* A signal that came just before this found the other coroutine, so the flag is read after the switch. */
lua_State *interrupt_follow(struct state *state, lua_State *L) {
    lua_State *previous = state->running;
    state->running = L;
    if (unlikely(must_stop(state))) arm(L);
    return previous;
}

void interrupt_enter(struct state *state, struct runner *runner) {
    state->runner = runner;
    state->running = state->L;
    runner->target = state;
    interrupt_follow(state, state->L);
}

void interrupt_leave(struct state *state) {
    state->runner->target = NULL;
    state->runner = NULL;
    if (unlikely(lua_gethook(state->L) == on_hook))
        lua_sethook(state->L, state->hook, state->hook_mask, state->hook_count);
}

/* The error is on top. */
static int raise_stop(lua_State *L, struct state *state) {
    /* A module whose load is cut short, and carries on, cannot be trusted. */
    state->doomed |= state->loading > 0;
    lua_pushvalue(L, -1);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->stop_error);
    return lua_error(L);
}

void state_check_interrupt(lua_State *L, struct state *state) {
    if (state->exiting) {
        push_registered(L, state->stop_error);
        lua_error(L);
    }
    if (!runner_must_stop(state->runner)) return;
    runner_acknowledge(state->runner);
    if (!runner_must_stop(state->runner)) lua_sethook(L, NULL, 0, 0);
    state->settings_touched = true;
    const char *kind = task_status_names[task_status(peek(&state->runner->task))];
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    error_push(L, kind, "the task was interrupted", state->task_name);
    state->heap.limit = limit;
    raise_stop(L, state);
}

static void on_hook(lua_State *L, lua_Debug *event) {
    (void)event;
    lua_sethook(L, NULL, 0, 0); /* it may be left from an interrupt that is over */
    if (must_stop(state_of(L))) arm(L);
    state_check_interrupt(L, state_of(L));
}

/* ---- os.exit ---- */

/* Like the real one, it lets no more of the task's code run. */
static int l_exit(lua_State *L) {
    struct state *state = state_of(L);
    const char *code = lua_isnoneornil(L, 1) ? "" : luaL_tolstring(L, 1, NULL);
    luaL_where(L, 1);
    lua_pushfstring(L, "%sos.exit(%s) was called in a task; it ends the task, not the program",
                    lua_tostring(L, -1), code);
    state->exiting = state->run != NULL;
    if (state->exiting) arm(L);
    return raise_stop(L, state);
}

/* ---- xpcall ---- */

static int l_is_stop_error(lua_State *L) {
    push_registered(L, state_of(L)->stop_error);
    lua_pushboolean(L, lua_toboolean(L, 2) && lua_rawequal(L, 1, 2));
    return 1;
}

/* Hooks are off in a handler that the hook's error has entered, so the task's own must not run then. The
 * guard is in Lua for its tail call: the handler finds the stack levels that it expects. */
static const char guard_source[] = "local is_stop_error = ... return function(handler) return function(e) "
                                   "if is_stop_error(e) then return e end return handler(e) end end";

static int l_xpcall(lua_State *L) {
    if (lua_isfunction(L, 2) && !lua_iscfunction(L, 2)) {
        push_registered(L, state_of(L)->guard_factory);
        lua_pushvalue(L, 2);
        lua_call(L, 1, 1);
        lua_replace(L, 2);
    }
    return call_original(L);
}

/* ---- Coroutines ---- */

#if LUA_VERSION_RELEASE_NUM >= 50406
#define close_thread lua_closethread
#elif LUA_VERSION_RELEASE_NUM == 50405
#define close_thread lua_resetthread
#else
#define close_thread(coroutine, from) lua_resetthread(coroutine)
#endif

/* Moves the top `count` values to the coroutine and runs it. Returns how many came back, or -1 with an
 * error on top. Nothing raises while `running` names the coroutine. */
static int resume(lua_State *L, lua_State *coroutine, int count) {
    if (!lua_checkstack(coroutine, count)) return lua_pushliteral(L, "too many arguments to resume"), -1;
    struct state *state = state_of(L);
    lua_xmove(L, coroutine, count);
    lua_State *previous = interrupt_follow(state, coroutine);
    int status = lua_resume(coroutine, L, count, &count);
    interrupt_follow(state, previous);
    if (unlikely(must_stop(state))) arm(L); /* not `previous`, if a C library resumed it */
    if (status != LUA_OK && status != LUA_YIELD) return lua_xmove(coroutine, L, 1), -1;
    if (lua_checkstack(L, count + 1)) return lua_xmove(coroutine, L, count), count;
    lua_pop(coroutine, count);
    return lua_pushliteral(L, "too many results to resume"), -1;
}

static int l_resume(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    int count = resume(L, lua_tothread(L, 1), lua_gettop(L) - 1);
    lua_pushboolean(L, count >= 0);
    lua_replace(L, 1);
    return count < 0 ? 2 : count + 1;
}

/* Runs the coroutine's __close handlers. After an error, moves that to L. */
static int unwind(lua_State *L, lua_State *coroutine) {
    layout_allow_hooks(coroutine);
    lua_State *previous = interrupt_follow(state_of(L), coroutine);
    int status = close_thread(coroutine, L);
    interrupt_follow(state_of(L), previous);
    if (status != LUA_OK) lua_xmove(coroutine, L, 1);
    return status;
}

static int l_call_wrapped(lua_State *L) {
    lua_State *coroutine = lua_tothread(L, lua_upvalueindex(1));
    int count = resume(L, coroutine, lua_gettop(L));
    if (count >= 0) return count;
    int status = lua_status(coroutine);
    if (status != LUA_OK && status != LUA_YIELD) status = unwind(L, coroutine);
    if (status == LUA_ERRMEM || lua_type(L, -1) != LUA_TSTRING) return lua_error(L);
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
    return lua_error(L);
}

static int l_wrap(lua_State *L) {
    call_original(L);
    lua_getupvalue(L, -1, 1);
    lua_pushcclosure(L, l_call_wrapped, 1);
    return 1;
}

static int l_close(lua_State *L) {
    lua_State *coroutine = lua_tothread(L, 1);
    lua_Debug frame;
    bool is_active = coroutine && lua_status(coroutine) == LUA_OK && lua_getstack(coroutine, 0, &frame);
    if (!coroutine || is_active) return call_original(L); /* for its error */
    lua_settop(L, 1);
    bool closed = unwind(L, coroutine) == LUA_OK;
    lua_pushboolean(L, closed);
    lua_replace(L, 1);
    return lua_gettop(L);
}

void interrupt_open(lua_State *L, struct state *state) {
    if (luaL_loadbufferx(L, guard_source, sizeof guard_source - 1, "=luapool", "t") != LUA_OK) lua_error(L);
    lua_pushcfunction(L, l_is_stop_error);
    lua_call(L, 1, 1);
    state->guard_factory = luaL_ref(L, LUA_REGISTRYINDEX);
    wrap_function(L, LUA_GNAME, "xpcall", l_xpcall);
    wrap_function(L, LUA_OSLIBNAME, "exit", l_exit);
    wrap_function(L, LUA_COLIBNAME, "resume", l_resume);
    wrap_function(L, LUA_COLIBNAME, "wrap", l_wrap);
    wrap_function(L, LUA_COLIBNAME, "close", l_close);
}
