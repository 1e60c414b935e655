/* Looking a name up, in both directions. survey.c makes them. */
#include "transfer/names.h"

enum { LARGEST_SENTINEL = 16 };

static bool push_registry_name(lua_State *L, int table) {
    int top = lua_gettop(L);
    bool found = raw_field(L, table, "__name") == LUA_TSTRING &&
                 raw_lookup(L, LUA_REGISTRYINDEX, top + 1) == LUA_TTABLE && lua_rawequal(L, -1, table);
    if (found) {
        lua_pushfstring(L, "%c%s", NAME_REGISTRY, lua_tostring(L, top + 1));
        lua_replace(L, top + 1);
    }
    lua_settop(L, top + found);
    return found;
}

bool names_push_name(lua_State *L, const struct transfer *transfer, int index) {
    push_registered(L, transfer->names);
    if (raw_lookup(L, -1, index) == LUA_TSTRING) {
        lua_remove(L, -2);
        return true;
    }
    lua_pop(L, 2);
    return lua_type(L, index) == LUA_TTABLE && push_registry_name(L, index);
}

uint64_t names_sentinel_hash(lua_State *L, int index) {
    if (lua_type(L, index) != LUA_TTABLE) return 0;
    int top = lua_gettop(L), count = 0;
    bool has_metatable = lua_getmetatable(L, index), fits = true;
    uint64_t sum = has_metatable;
    for (lua_pushnil(L); fits && lua_next(L, index); lua_pop(L, 1)) {
        luapool_value key = value_at(L, -2, lua_type(L, -2)), value = value_at(L, -1, lua_type(L, -1));
        /* With no metatable, anything in it makes it plain data, unless it is a metatable itself. */
        bool is_label = key.type == LUAPOOL_STRING && strncmp(key.as.string.data, "__", 2) == 0;
        fits = (has_metatable || is_label) && ++count <= LARGEST_SENTINEL && key.type != LUAPOOL_OBJECT &&
               value.type != LUAPOOL_OBJECT;
        if (fits) sum += value_hash(&key) * 31 ^ value_hash(&value);
    }
    lua_settop(L, top);
    return fits ? sum * 2 + 1 : 0;
}

static void require_globally(lua_State *L) {
    if (lua_getglobal(L, "require") == LUA_TNIL)
        luaL_error(L, "cannot load module '%s': there is no require", lua_tostring(L, -2));
    lua_pushvalue(L, -2);
    lua_call(L, 1, 1);
}

/* Replaces the name on top with its module. */
static void push_module(lua_State *L, const struct transfer *transfer) {
    int name = lua_gettop(L);
    push_registered(L, transfer->loaded);
    if (raw_lookup(L, name + 1, name) == LUA_TNIL || !lua_toboolean(L, -1)) {
        lua_settop(L, name);
        (transfer->require ? transfer->require : require_globally)(L);
    }
    lua_copy(L, -1, name);
    lua_settop(L, name);
}

/* Replaces the value on top with what the step leads to, or with nil. Returns the next step. */
static const char *follow(lua_State *L, const char *step, bool raw) {
    int from = lua_gettop(L);
    if (*step == STEP_FIELD && lua_istable(L, from)) (raw ? raw_field : lua_getfield)(L, from, step + 1);
    if (*step == STEP_METATABLE && !lua_isnil(L, from)) lua_getmetatable(L, from);
    if (*step == STEP_UPVALUE && lua_isfunction(L, from)) lua_getupvalue(L, from, (uint8_t)step[1]);
    if (*step == STEP_INDEX && lua_istable(L, from)) lua_rawgeti(L, from, step[1]);
    if (*step == STEP_ITERATOR && lua_isfunction(L, from)) {
        lua_pushvalue(L, from);
        lua_pushliteral(L, "");
        lua_call(L, 1, 1);
    }
    if (lua_gettop(L) == from) lua_pushnil(L);
    lua_replace(L, from);
    return step + (*step == STEP_FIELD                            ? strlen(step) + 1
                   : *step == STEP_UPVALUE || *step == STEP_INDEX ? 2
                                                                  : 1);
}

void names_resolve(lua_State *L, const struct transfer *transfer, const char *name, size_t size) {
    const char *module = name + 1, *wanted = "a value of its own";
    luaL_checkstack(L, 8, NULL);
    if (*name == NAME_REGISTRY) {
        if (raw_field(L, LUA_REGISTRYINDEX, module) != LUA_TTABLE)
            luaL_error(L, "the receiving state has no metatable '%s'; load its module there first", module);
        return;
    }
    size_t length = strlen(module);
    lua_pushlstring(L, module, length);
    push_module(L, transfer);
    for (const char *step = module + length + 1; step < name + size;) {
        if (*step == STEP_FIELD) wanted = step + 1;
        step = follow(L, step, *name != NAME_CALLED);
    }
    if (!lua_isnil(L, -1) || *name == NAME_SENTINEL) return;
    luaL_error(L, "module '%s' lacks '%s' in the receiving state%s", module, wanted,
               *name == NAME_CALLED ? "" : "; changes to a module do not travel, so make them in `init`");
}
