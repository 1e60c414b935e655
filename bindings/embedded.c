/* The half of the module that is written in Lua. Each file is compiled when it is first needed, and keeps
 * no state, so a worker that uses none of it pays nothing and has nothing of it to roll back. */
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

static void push_file(lua_State *L, const struct context *context, int file) {
    int core = lua_gettop(L) + 1;
    push_registered(L, context->core);
    if (lua_rawgeti(L, core, file + 1) == LUA_TNIL) {
        const char *name = lua_pushfstring(L, "=luapool/%s.lua", file_names[file]);
        if (luaL_loadbufferx(L, sources[file], strlen(sources[file]), name, "t") != LUA_OK) lua_error(L);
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
