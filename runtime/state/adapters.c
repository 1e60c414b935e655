/* Well-known C modules that keep state where a rollback cannot see it, or that would end the process. */
#include "state/state.h"

OS_EMBED(cjson_adapter, "runtime/state/cjson_adapter.lua");
OS_EMBED(luv_adapter, "runtime/state/luv_adapter.lua");

static const char luv_error_key, luv_stop_key, luv_handles_key;

void adapter_notify(lua_State *L, struct state *state, bool loading) {
    if (!state->adapters_armed && loading == state->adapters_saw_loading) return;
    state->adapters_saw_loading = loading;
    lua_pushboolean(L, loading);
    list_call(L, state->change_hooks, 1);
}

static bool is_lasting(const struct state *state) {
    return state->config->reset == LUAPOOL_RESET_ROLLBACK && state->loading > 0;
}

static int l_arm(lua_State *L) { return state_of(L)->adapters_armed = true, 0; }

/* on_change(fn): fn is called when a load begins or ends, and, once the function that this returns has been
 * called, after every rewrite. Returns nothing for a module that will not join the baseline. */
static int l_on_change(lua_State *L) {
    struct state *state = state_of(L);
    bool lasting = is_lasting(state);
    if (lasting) list_push(L, state->change_hooks);
    lua_pushcfunction(L, l_arm);
    return lasting;
}

static int l_on_reset(lua_State *L) {
    if (state_of(L)->config->reset == LUAPOOL_RESET_ROLLBACK) state_add_reset_hook(L, state_of(L), false);
    return 0;
}

/* ---- luv calls exit() when a callback raises, and an interrupt is such an error ---- */

/* luv's luv_CFpcall. The first error stops the loop, and uv.run raises it. */
static int call_luv_callback(lua_State *L, int arguments, int results, int flags) {
    (void)flags;
    int top = lua_gettop(L) - arguments - 1, status = lua_pcall(L, arguments, results, 0);
    if (status == LUA_OK) return lua_gettop(L) - top;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &luv_error_key); /* has room for both, so this cannot raise */
    if (lua_rawlen(L, -1) == 0) {
        lua_pushboolean(L, true);
        lua_rawseti(L, -2, 1);
        lua_pushvalue(L, -2);
        lua_rawseti(L, -2, 2);
    }
    lua_rawgetp(L, LUA_REGISTRYINDEX, &luv_stop_key);
    lua_pcall(L, 0, 0, 0);
    lua_settop(L, top);
    return -status;
}

static int l_luv_run(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    struct state *state = state_of(L);
    lua_State *previous = interrupt_follow(state, state->L); /* callbacks run on the main thread */
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0), results = lua_gettop(L);
    interrupt_follow(state, previous);
    if (status != LUA_OK) return lua_error(L);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &luv_error_key);
    if (lua_rawlen(L, -1) == 0) return lua_pop(L, 1), results;
    lua_rawgeti(L, results + 1, 2);
    for (int i = 1; i <= 2; i++) {
        lua_pushnil(L);
        lua_rawseti(L, results + 1, i);
    }
    return lua_error(L);
}

static void catch_luv_errors(lua_State *L, int module) {
    void (*set_callback)(lua_State *, int (*)(lua_State *, int, int, int));
    raw_field(L, module, "stop");
    lua_CFunction stop = lua_tocfunction(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &luv_stop_key);
    void *address;
    memcpy(&address, &stop, sizeof address);
    address = stop ? os_symbol_beside(address, "luv_set_callback") : NULL;
    if (!address) return;
    memcpy(&set_callback, &address, sizeof address);
    lua_createtable(L, 2, 0);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &luv_error_key);
    set_callback(L, call_luv_callback);
    /* Some releases call back on whichever coroutine first opened luv, which may not outlive the task. */
    struct luv_context {
        void *loop;
        lua_State *L;
    } * (*context_of)(lua_State *);
    address = os_symbol_beside(address, "luv_context");
    memcpy(&context_of, &address, sizeof address);
    if (address && context_of(L)->L == L) context_of(L)->L = state_of(L)->L;
    raw_field(L, module, "run");
    lua_pushcclosure(L, l_luv_run, 1);
    raw_set_field(L, module, "run");
}

void adapter_install(lua_State *L, struct state *state, const char *name, int module) {
    bool is_luv = strcmp(name, "luv") == 0,
         is_cjson = strcmp(name, "cjson") == 0 || strcmp(name, "cjson.safe") == 0;
    if (!lua_istable(L, module) || (!is_luv && !(is_cjson && is_lasting(state)))) return;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    raw_field(L, module, is_luv ? "run" : "new");
    bool is_original =
        lua_iscfunction(L, -1) && lua_tocfunction(L, -1) != l_luv_run; /* not a mock, or done */
    lua_settop(L, top);
    if (!is_original) return;
    if (is_luv) loader_anchor(L, state, name, module);
    if (is_luv) catch_luv_errors(L, module);
    const char *source = is_luv ? luv_adapter : cjson_adapter;
    if (luaL_loadbufferx(L, source, strlen(source), "=luapool", "t") != LUA_OK) lua_error(L);
    lua_pushvalue(L, module);
    lua_pushcfunction(L, l_on_change);
    lua_pushcfunction(L, l_on_reset);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &luv_handles_key) == LUA_TNIL) {
        lua_pop(L, 1);
        push_table(L, "k");
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &luv_handles_key);
    }
    lua_call(L, 4, 0);
}
