#include "transfer/refusal.h"

#include <ctype.h>

#include "transfer/transfer.h"

enum { STEPS_AT_EACH_END = 6, LONGEST_KEY = 60 };

static bool is_identifier(const char *text, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (text[i] != '_' && !(i ? isalnum((uint8_t)text[i]) : isalpha((uint8_t)text[i]))) return false;
    return size > 0 && size <= LONGEST_KEY;
}

static void push_key_step(lua_State *L, int key) {
    luapool_value value = value_at(L, key, lua_type(L, key));
    if (value.type == LUAPOOL_STRING && is_identifier(value.as.string.data, value.as.string.size)) {
        lua_pushfstring(L, ".%s", value.as.string.data);
    } else if (value.type == LUAPOOL_STRING) {
        size_t size = value.as.string.size;
        lua_pushfstring(L, "[\"%s\"]",
                        lua_pushlstring(L, value.as.string.data, size < LONGEST_KEY ? size : LONGEST_KEY));
    } else if (value.type == LUAPOOL_OBJECT || value.type == LUAPOOL_POINTER) {
        lua_pushfstring(L, "[a %s]", luaL_typename(L, key));
    } else {
        lua_pushfstring(L, "[%s]", luaL_tolstring(L, key, NULL));
    }
}

/* Pushes, above whatever else, how `parent` holds `child`. Returns whether that is as a field. */
static bool push_step(lua_State *L, int parent, int child) {
    const char *name;
    for (int i = 1; lua_isfunction(L, parent) && (name = lua_getupvalue(L, parent, i)); i++, lua_pop(L, 1))
        if (lua_rawequal(L, -1, child)) return lua_pushfstring(L, "upvalue '%s'", name), false;
    for (lua_pushnil(L); lua_istable(L, parent) && lua_next(L, parent); lua_pop(L, 1)) {
        if (lua_rawequal(L, -1, child)) return push_key_step(L, lua_gettop(L) - 1), true;
        if (lua_rawequal(L, -2, child)) return lua_pushliteral(L, "a key"), false;
    }
    return lua_pushliteral(L, "its metatable"), false;
}

const char *refusal_push_path(lua_State *L, int chain, const char *start) {
    luaL_checkstack(L, 16, NULL);
    int path = lua_gettop(L) + 1;
    lua_pushstring(L, start);
    lua_Integer length = (lua_Integer)lua_rawlen(L, chain);
    bool after_field = false;
    for (lua_Integer i = length; i > 1; i--) {
        bool is_field = false;
        if (i == length - STEPS_AT_EACH_END && i > STEPS_AT_EACH_END + 2) {
            lua_pushfstring(L, "(%I more steps)", i - STEPS_AT_EACH_END - 1);
            i = STEPS_AT_EACH_END + 2;
        } else {
            lua_rawgeti(L, chain, i);
            lua_rawgeti(L, chain, i - 1);
            is_field = push_step(L, path + 1, path + 2);
        }
        bool joined = lua_rawlen(L, path) == 0 || (is_field && after_field);
        lua_pushfstring(L, "%s%s%s", lua_tostring(L, path), joined ? "" : " -> ", lua_tostring(L, -1));
        lua_replace(L, path);
        lua_settop(L, path);
        after_field = is_field;
    }
    return lua_tostring(L, path);
}

void refusal_push(lua_State *L, int chain, const char *start) {
    int result = lua_gettop(L) + 1, value = result + 1;
    const char *path = refusal_push_path(L, chain, start), *what = "a userdata";
    const char *cure = "build it inside the task, in a module, or once per worker with luapool.worker_local";
    lua_rawgeti(L, chain, 1);
    if (lua_isthread(L, value)) {
        what = "a coroutine (thread)";
        cure = "create the coroutine inside the task";
    } else if (lua_isfunction(L, value)) {
        what = "a C function that no loaded module exports";
        cure = "get it inside the task, or send the values that it gives";
    } else if (luaL_getmetafield(L, value, "__name") == LUA_TSTRING) {
        if (strcmp(lua_tostring(L, -1), LUA_FILEHANDLE) == 0)
            cure = "pass the file's path and open it inside the task";
        what = lua_pushfstring(L, "a userdata (%s)", lua_tostring(L, -1));
    }
    lua_pushfstring(L, "%s is %s, which cannot travel; %s", *path ? path : "the task", what, cure);
    lua_replace(L, result);
    lua_settop(L, result);
}
