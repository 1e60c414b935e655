#include "transfer/globals.h"

enum { LONGEST_CHAIN = 16 };

/* _G comes first. */
static const char *const standard[] = {
    "_G",      "os",        "io",       "load",     "loadfile",     "dofile",       "require",
    "package", "debug",     "_VERSION", "assert",   "error",        "getmetatable", "ipairs",
    "next",    "pairs",     "pcall",    "print",    "rawequal",     "rawget",       "rawlen",
    "rawset",  "select",    "tonumber", "tostring", "setmetatable", "type",         "warn",
    "xpcall",  "coroutine", "math",     "string",   "table",        "utf8",         "collectgarbage",
};
enum { STANDARD_COUNT = sizeof standard / sizeof *standard };

bool global_is_standard(const char *name, size_t size) {
    for (int i = 0; i < STANDARD_COUNT; i++)
        if (strlen(standard[i]) == size && memcmp(standard[i], name, size) == 0) return true;
    return false;
}

/* (table, key) reads, and (table, key, value) writes. */
static int l_access(lua_State *L) {
    if (lua_gettop(L) == 2) return lua_gettable(L, 1), 1;
    return lua_settable(L, 1), 0;
}

/* Pops a name, or a name and a value, and pushes what l_access gives, or nil after an error. A strict _G
 * behind the proxy is set aside, so that it does not trip. */
static void access_proxy(lua_State *L, int proxy, int count) {
    int name = lua_gettop(L) - count + 1, globals = name + count, metatable = globals + 1;
    lua_pushglobaltable(L);
    if (!lua_getmetatable(L, globals)) lua_pushnil(L);
    if (!lua_istable(L, metatable) || raw_field(L, metatable, "__index") != LUA_TTABLE) {
        lua_pushnil(L);
        lua_setmetatable(L, globals);
    }
    lua_pushcfunction(L, l_access);
    lua_pushvalue(L, proxy);
    for (int i = 0; i < count; i++) lua_pushvalue(L, name + i);
    int status = lua_pcall(L, count + 1, 1, 0);
    lua_pushvalue(L, metatable);
    lua_setmetatable(L, globals);
    if (status == LUA_ERRMEM) lua_error(L);
    if (status != LUA_OK) lua_pushnil(L);
    lua_replace(L, name);
    lua_settop(L, name);
}

/* Replaces the table on top with its __index, or with nil. Returns the type. */
static int step_to_index(lua_State *L) {
    int type = luaL_getmetafield(L, -1, "__index");
    if (type == LUA_TNIL) lua_pushnil(L);
    lua_remove(L, -2);
    return type;
}

static bool passes_writes_on(lua_State *L, int proxy) {
    static const char probe[] = "luapool probe";
    if (luaL_getmetafield(L, proxy, "__newindex") == LUA_TNIL) return false;
    lua_pushstring(L, probe);
    lua_pushboolean(L, true);
    access_proxy(L, proxy, 2);
    lua_pushstring(L, probe);
    access_proxy(L, proxy, 1);
    lua_pushstring(L, probe);
    lua_pushnil(L);
    access_proxy(L, proxy, 2);
    return lua_toboolean(L, -2);
}

/* For a table whose __index is a function. It is a proxy if it is empty, and neither hides, replaces nor
 * protects anything of _G. One that merely gives the real _G is copied, and the globals go along. */
static enum environment_kind examine(lua_State *L, int environment) {
    int top = lua_gettop(L), same = 0;
    lua_pushglobaltable(L);
    for (bool matches = true; matches && same < STANDARD_COUNT; same += matches, lua_pop(L, 2)) {
        lua_pushstring(L, standard[same]);
        access_proxy(L, environment, 1);
        raw_field(L, top + 1, standard[same]);
        matches = same == 0 ? lua_rawequal(L, -2, top + 1)
                            : lua_rawequal(L, -1, -2) ||
                                  (strcmp(standard[same], "assert") == 0 && !lua_isnil(L, -2)); /* busted's */
    }
    lua_pushnil(L);
    bool proxy = same == STANDARD_COUNT && !lua_next(L, environment) && passes_writes_on(L, environment);
    lua_settop(L, top);
    return proxy ? ENVIRONMENT_GLOBALS : same > 0 ? ENVIRONMENT_INHERITS : ENVIRONMENT_SANDBOX;
}

static enum environment_kind examine_once(lua_State *L, const struct transfer *transfer, int environment) {
    push_registered(L, transfer->proxies);
    enum environment_kind kind = raw_lookup(L, -1, environment) == LUA_TNIL
                                     ? examine(L, environment)
                                     : (enum environment_kind)lua_tointeger(L, -1);
    lua_pushinteger(L, kind);
    raw_store(L, lua_gettop(L) - 2, environment);
    return lua_pop(L, 2), kind;
}

enum environment_kind environment_kind(lua_State *L, const struct transfer *transfer, int environment) {
    if (lua_topointer(L, environment) == transfer->globals) return ENVIRONMENT_GLOBALS;
    if (lua_type(L, environment) != LUA_TTABLE) return ENVIRONMENT_SANDBOX;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_pushvalue(L, environment);
    int type = step_to_index(L);
    enum environment_kind kind =
        type == LUA_TFUNCTION ? examine_once(L, transfer, environment) : ENVIRONMENT_SANDBOX;
    for (int i = 0; type == LUA_TTABLE && i < LONGEST_CHAIN && kind == ENVIRONMENT_SANDBOX; i++) {
        if (lua_topointer(L, -1) == transfer->globals) kind = ENVIRONMENT_INHERITS;
        type = step_to_index(L);
    }
    lua_pop(L, 1);
    return kind;
}

/* Pushes the first value for the name along the __index chain of the table on top, up to `end`; or nil. */
static bool push_along_chain(lua_State *L, int name, const void *end) {
    int table = lua_gettop(L);
    for (int i = 0; lua_istable(L, table) && lua_topointer(L, table) != end && i < LONGEST_CHAIN;
         i++, step_to_index(L)) {
        if (raw_lookup(L, table, name) != LUA_TNIL) return lua_replace(L, table), true;
        lua_pop(L, 1);
    }
    lua_pushnil(L);
    return lua_replace(L, table), false;
}

bool global_push(lua_State *L, const struct transfer *transfer, int environment, int name) {
    if (lua_topointer(L, environment) == transfer->globals) {
        if (raw_lookup(L, environment, name) != LUA_TNIL) return true;
        lua_pop(L, 1);
    } else if (environment_kind(L, transfer, environment) == ENVIRONMENT_GLOBALS) {
        lua_pushvalue(L, name);
        access_proxy(L, environment, 1);
        return !lua_isnil(L, -1);
    } else {
        lua_pushvalue(L, environment);
        if (push_along_chain(L, name, transfer->globals)) return false; /* it travels in the environment */
        lua_pop(L, 1);
    }
    lua_pushglobaltable(L);
    return push_along_chain(L, name, NULL);
}
