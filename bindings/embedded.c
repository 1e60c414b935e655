/* The half of the module that is written in Lua. Each file is compiled when it is first needed, and keeps
 * no state, so a worker that uses none of it pays nothing and has nothing of it to roll back. */
#include <lualib.h>

#include "bindings.h"

OS_EMBED(source_checks, "lua/luapool/checks.lua");
OS_EMBED(source_combinators, "lua/luapool/combinators.lua");
OS_EMBED(source_bulk, "lua/luapool/bulk.lua");
OS_EMBED(source_progress, "lua/luapool/progress.lua");
OS_EMBED(source_metrics, "lua/luapool/metrics.lua");

static const char *const file_names[] = {"checks", "combinators", "bulk", "progress", "metrics", NULL};
static const char *const sources[] = {source_checks, source_combinators, source_bulk, source_progress,
                                      source_metrics};
enum { COMBINATORS = 1, BULK = 2, METRICS = 4 };

static const struct entry {
    const char *owner, *name;
    int file;
} entries[] = {
    {"luapool", "as_completed", COMBINATORS},
    {"luapool", "wait_all", COMBINATORS},
    {"luapool", "wait_any", COMBINATORS},
    {"luapool", "metrics", METRICS},
    {"luapool.pool", "invoke_all", COMBINATORS},
    {"luapool.pool", "invoke_any", COMBINATORS},
    {"luapool.pool", "map", BULK},
    {"luapool.pool", "imap", BULK},
    {"luapool.future", "await", COMBINATORS},
};

/* Its globals are its own: a script may have replaced `next` or `table`, and a host may have left them out.
 */
void embedded_open(lua_State *L, struct context *context) {
    static const char *const names[] = {"error",        "getmetatable", "ipairs",  "next",
                                        "pairs",        "pcall",        "require", "select",
                                        "setmetatable", "tostring",     "type",    "xpcall"};
    lua_newtable(L);
    lua_pushglobaltable(L);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        raw_field(L, -1, names[i]);
        lua_setfield(L, -3, names[i]);
    }
    lua_pop(L, 1);
    context->globals = luaL_ref(L, LUA_REGISTRYINDEX);
}

static void push_globals(lua_State *L, const struct context *context) {
    static const luaL_Reg libraries[] = {{LUA_MATHLIBNAME, luaopen_math}, {LUA_TABLIBNAME, luaopen_table},
                                         {LUA_UTF8LIBNAME, luaopen_utf8}, {LUA_COLIBNAME, luaopen_coroutine},
                                         {LUA_LOADLIBNAME, NULL},         {LUA_STRLIBNAME, luaopen_string}};
    int globals = lua_gettop(L) + 1, loaded = globals + 1;
    push_registered(L, context->globals);
    if (raw_field(L, globals, LUA_STRLIBNAME) == LUA_TNIL) {
        lua_settop(L, globals);
        push_registered(L, context->site->transfer->loaded);
        lua_pushliteral(L, "");
        if (!lua_getmetatable(L, -1)) lua_pushnil(L);
        for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++, lua_settop(L, loaded + 2)) {
            /* A worker's coroutine library is the one that knows of interrupts. */
            bool prefers_loaded = !libraries[i].func || libraries[i].func == luaopen_coroutine;
            if ((raw_field(L, loaded, libraries[i].name) != LUA_TTABLE || !prefers_loaded) &&
                libraries[i].func) {
                lua_pushcfunction(L, libraries[i].func);
                lua_call(L, 0, 1);
            }
            lua_setfield(L, globals, libraries[i].name);
        }
        lua_setmetatable(L, loaded + 1); /* opening `string` replaced that of all strings */
    }
    lua_settop(L, globals);
}

static void push_file(lua_State *L, const struct context *context, int file) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int core = lua_gettop(L) + 1;
    push_registered(L, context->core);
    if (lua_rawgeti(L, core, file + 1) == LUA_TNIL) {
        const char *name = lua_pushfstring(L, "=luapool/%s.lua", file_names[file]);
        if (luaL_loadbufferx(L, sources[file], strlen(sources[file]), name, "t") != LUA_OK) lua_error(L);
        push_globals(L, context);
        lua_setupvalue(L, -2, 1);
        lua_pushvalue(L, core);
        lua_call(L, 1, 1);
        lua_pushvalue(L, -1);
        lua_rawseti(L, core, file + 1);
    }
    lua_replace(L, core);
    lua_settop(L, core);
}

static int finish_call(lua_State *L, int status, lua_KContext context) {
    return (void)status, (void)context, lua_gettop(L);
}

/* The second upvalue is the entry. */
static int l_forward(lua_State *L) {
    const struct entry *entry = lua_touserdata(L, lua_upvalueindex(2));
    if (strcmp(entry->owner, pool_class.type.name) == 0) check_pool(L, 1);
    push_file(L, context_of(L), entry->file);
    lua_getfield(L, -1, entry->name);
    lua_insert(L, 1);
    lua_pop(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, finish_call);
    return lua_gettop(L);
}

void add_embedded(lua_State *L, struct context *context, const char *owner) {
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        if (strcmp(entries[i].owner, owner) != 0) continue;
        lua_pushlightuserdata(L, context);
        lua_pushlightuserdata(L, (void *)&entries[i]);
        lua_pushcclosure(L, l_forward, 2);
        lua_setfield(L, -2, entries[i].name);
    }
}

static int l_import(lua_State *L) {
    return push_file(L, context_of(L), luaL_checkoption(L, 1, NULL, file_names)), 1;
}

const luaL_Reg embedded_core[] = {{"import", l_import}, {NULL, NULL}};
