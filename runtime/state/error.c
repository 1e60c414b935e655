#include "state/error.h"

enum { FIELDS_SHOWN = 8 };

const char *const task_status_names[] = {"queued",    "running",  "done",   "failed",
                                         "cancelled", "rejected", "expired"};

static void destroy_failure(void *object) {
    struct failure *failure = object;
    message_clear(&failure->value);
    free(failure);
}

struct failure *failure_no_memory(void) {
    static char text[] = "not enough memory";
    static struct failure failure = {
        .counted = {.references = 1}, .message = text, .message_size = sizeof text - 1};
    return counted_retain(&failure);
}

struct failure *failure_new(const char *message, size_t size, const char *traceback) {
    size_t traceback_size = traceback ? strlen(traceback) + 1 : 0;
    struct failure *failure = counted_new(sizeof *failure + size + 1 + traceback_size, destroy_failure);
    if (!failure) return failure_no_memory();
    failure->message = memcpy(failure + 1, message, size);
    failure->message_size = size;
    if (traceback) failure->traceback = memcpy(failure->message + size + 1, traceback, traceback_size);
    return failure;
}

/* ---- The Lua table ---- */

static bool is_error(lua_State *L, int index) {
    if (!lua_istable(L, index) || !lua_getmetatable(L, index)) return false;
    luaL_getmetatable(L, ERROR_TYPE);
    bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return same;
}

static void add_field(luaL_Buffer *buffer, const char *before, const char *field, const char *after) {
    if (raw_field(buffer->L, 1, field) == LUA_TNIL) {
        lua_pop(buffer->L, 1);
        return;
    }
    lua_pushstring(buffer->L, before);
    luaL_tolstring(buffer->L, -2, NULL);
    lua_pushstring(buffer->L, after);
    lua_concat(buffer->L, 3);
    lua_remove(buffer->L, -2);
    luaL_addvalue(buffer);
}

static int l_tostring(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    /* Of a chain of errors passed up from task to task, the first is the one worth seeing. */
    lua_pushvalue(L, 1);
    for (int i = 0; i < 1000 && raw_field(L, 2, "value") && is_error(L, 3); i++) lua_replace(L, 2);
    lua_settop(L, 2);
    luaL_Buffer buffer;
    luaL_buffinit(L, &buffer);
    add_field(&buffer, "", "pool", ": ");
    add_field(&buffer, "task '", "task", "' ");
    add_field(&buffer, "", "kind", ": ");
    add_field(&buffer, "", "message", "");
    add_field(&buffer, "\n", "traceback", "");
    if (!lua_rawequal(L, 1, 2)) {
        lua_copy(L, 2, 1);
        add_field(&buffer, "\nraised first in task '", "task", "'");
        add_field(&buffer, "\n", "traceback", "");
    }
    luaL_pushresult(&buffer);
    return 1;
}

static int l_concat(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    luaL_tolstring(L, 2, NULL);
    lua_concat(L, 2);
    return 1;
}

void error_open(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__tostring", l_tostring}, {"__concat", l_concat}, {NULL, NULL}};
    luaL_newmetatable(L, ERROR_TYPE);
    if (raw_field(L, -1, "__concat") == LUA_TNIL) {
        lua_pushvalue(L, -2);
        luaL_setfuncs(L, metamethods, 0);
        lua_pop(L, 1);
    }
    lua_pop(L, 2);
}

void error_push(lua_State *L, const char *kind, const char *message, const char *task) {
    luaL_checkstack(L, 8, NULL);
    lua_createtable(L, 0, 5);
    lua_pushstring(L, kind);
    lua_setfield(L, -2, "kind");
    lua_pushstring(L, message);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, task);
    lua_setfield(L, -2, "task");
    luaL_setmetatable(L, ERROR_TYPE);
}

/* "{ code = 42 }" says more than an address in another state. */
static void push_fields(lua_State *L, int table) {
    int text = lua_gettop(L) + 1, shown = 0;
    lua_pushliteral(L, "{");
    for (lua_pushnil(L); shown <= FIELDS_SHOWN && lua_next(L, table); lua_settop(L, text + 1)) {
        const char *key = luaL_tolstring(L, text + 1, NULL);
        const char *value = lua_type(L, text + 2) > LUA_TSTRING ? luaL_typename(L, text + 2)
                                                                : luaL_tolstring(L, text + 2, NULL);
        lua_pushfstring(L, shown == FIELDS_SHOWN ? "%s%s ..." : "%s%s %s = %s", lua_tostring(L, text),
                        shown ? "," : "", key, value);
        lua_replace(L, text);
        shown++;
    }
    lua_settop(L, text);
    lua_pushliteral(L, " }");
    lua_concat(L, 2);
}

const char *error_push_message(lua_State *L, int value) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int result = lua_gettop(L) + 1;
    if (!lua_istable(L, value) ||
        (!is_error(L, value) && luaL_getmetafield(L, value, "__tostring") != LUA_TNIL))
        luaL_tolstring(L, value, NULL);
    else if (raw_field(L, value, "message") != LUA_TSTRING)
        push_fields(L, value);
    lua_copy(L, -1, result);
    lua_settop(L, result);
    return lua_tostring(L, result);
}
