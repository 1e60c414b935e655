#include "transfer/globals.h"

enum { LONGEST_CHAIN = 16 };

/* Those that a sandbox would hold back come first. */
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

static int l_index(lua_State *L) { return lua_gettable(L, 1), 1; }

/* Pops a name and pushes proxy[name]. A strict _G behind the proxy is set aside, so that it does not trip. */
static void read_proxy(lua_State *L, int proxy) {
    int name = lua_gettop(L), globals = name + 1, metatable = name + 2;
    lua_pushglobaltable(L);
    if (!lua_getmetatable(L, globals)) lua_pushnil(L);
    lua_pushnil(L);
    lua_setmetatable(L, globals);
    lua_pushcfunction(L, l_index);
    lua_pushvalue(L, proxy);
    lua_pushvalue(L, name);
    int status = lua_pcall(L, 2, 1, 0);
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

/* A proxy is empty, has a function for __index, and hides nothing of the standard library. */
static bool examine_proxy(lua_State *L, int environment) {
    int top = lua_gettop(L);
    lua_pushnil(L);
    bool proxy = !lua_next(L, environment);
    lua_pushglobaltable(L);
    for (int i = 0; proxy && i < STANDARD_COUNT; i++) {
        lua_pushstring(L, standard[i]);
        read_proxy(L, environment);
        raw_field(L, -2, standard[i]);
        proxy = lua_rawequal(L, -1, -2) || (i > 8 && !lua_isnil(L, -2)); /* busted has its own `assert` */
        if (i == 0) proxy = lua_rawequal(L, -2, -3);
        lua_pop(L, 2);
    }
    lua_settop(L, top);
    return proxy;
}

static bool is_proxy(lua_State *L, const struct transfer *transfer, int environment) {
    push_registered(L, transfer->proxies);
    bool proxy =
        raw_lookup(L, -1, environment) == LUA_TNIL ? examine_proxy(L, environment) : lua_toboolean(L, -1);
    lua_pushboolean(L, proxy);
    raw_store(L, lua_gettop(L) - 2, environment);
    lua_pop(L, 2);
    return proxy;
}

enum environment_kind environment_kind(lua_State *L, const struct transfer *transfer, int environment) {
    if (lua_type(L, environment) != LUA_TTABLE) return ENVIRONMENT_SANDBOX;
    if (lua_topointer(L, environment) == transfer->globals) return ENVIRONMENT_GLOBALS;
    luaL_checkstack(L, 16, NULL);
    enum environment_kind kind = ENVIRONMENT_SANDBOX;
    lua_pushvalue(L, environment);
    int type = step_to_index(L);
    if (type == LUA_TFUNCTION && is_proxy(L, transfer, environment)) kind = ENVIRONMENT_GLOBALS;
    for (int i = 0; type == LUA_TTABLE && i < LONGEST_CHAIN && kind == ENVIRONMENT_SANDBOX; i++) {
        if (lua_topointer(L, -1) == transfer->globals) kind = ENVIRONMENT_INHERITS;
        type = step_to_index(L);
    }
    lua_pop(L, 1);
    return kind;
}

void global_push(lua_State *L, const struct transfer *transfer, int environment, int name) {
    if (lua_topointer(L, environment) != transfer->globals &&
        environment_kind(L, transfer, environment) == ENVIRONMENT_GLOBALS) {
        lua_pushvalue(L, name);
        read_proxy(L, environment);
        return;
    }
    int result = lua_gettop(L) + 1;
    bool in_globals = false; /* what is found before _G travels with its own table */
    lua_pushvalue(L, environment);
    for (int i = 0; lua_type(L, result) == LUA_TTABLE && i < LONGEST_CHAIN; i++, step_to_index(L)) {
        in_globals |= lua_topointer(L, result) == transfer->globals;
        if (raw_lookup(L, result, name) != LUA_TNIL) break;
        lua_pop(L, 1);
    }
    if (!in_globals || lua_gettop(L) == result) lua_pushnil(L);
    lua_replace(L, result);
    lua_settop(L, result);
}
