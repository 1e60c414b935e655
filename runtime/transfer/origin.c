#include "transfer/origin.h"

#include <unistd.h>

#include "transfer/globals.h"

/* Its user value counts, for each line, the noted functions that span it. */
struct origin {
    enum origin_kind kind;
    int first_line, last_line; /* 0 for a whole chunk */
    char source[];
};

static lua_Debug describe(lua_State *L, int function) {
    lua_Debug info;
    lua_pushvalue(L, function);
    lua_getinfo(L, ">S", &info);
    return info;
}

static struct origin *push_origin(lua_State *L, enum origin_kind kind, const char *source) {
    size_t size = strlen(source) + 1;
    struct origin *origin = lua_newuserdatauv(L, sizeof *origin + size, 1);
    *origin = (struct origin){.kind = kind};
    memcpy(origin->source, source, size);
    lua_newtable(L);
    lua_setiuservalue(L, -2, 1);
    return origin;
}

void origin_push(lua_State *L, enum origin_kind kind) { push_origin(L, kind, ""); }

static void push_origin_of_loader(lua_State *L) {
    lua_Debug info = describe(L, lua_gettop(L));
    struct origin *origin = push_origin(L, *info.what == 'C' ? ORIGIN_LIBRARY : ORIGIN_SOURCE, info.source);
    origin->first_line = info.linedefined;
    origin->last_line = info.lastlinedefined;
}

/* Pushes the file that package[path] gives for the module, above whatever else. package.searchpath opens
 * each file, and would take a lack of descriptors for a missing module. */
static bool search(lua_State *L, int package, const char *name, size_t size, const char *path) {
    if (raw_field(L, package, path) != LUA_TSTRING) return false;
    const char *templates = lua_tostring(L, -1);
    const char *next =
        luaL_gsub(L, templates, LUA_PATH_MARK, luaL_gsub(L, lua_pushlstring(L, name, size), ".", LUA_DIRSEP));
    for (size_t length; *next; next += length + (next[length] != '\0'), lua_pop(L, 1)) {
        length = strcspn(next, LUA_PATH_SEP);
        if (access(lua_pushlstring(L, next, length), R_OK) == 0) return true;
    }
    return false;
}

void origin_push_of(lua_State *L, const struct transfer *transfer, const char *module) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    int result = lua_gettop(L) + 1, package = result + 1;
    size_t size = strlen(module);
    push_registered(L, transfer->loaded);
    bool searchable = raw_field(L, result, "package") == LUA_TTABLE && !global_is_standard(module, size);
    push_registered(L, transfer->loaders);
    if (raw_field(L, -1, module) == LUA_TNIL) {
        luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
        raw_field(L, -1, module);
    }
    if (lua_isfunction(L, -1)) {
        push_origin_of_loader(L);
    } else if (searchable && search(L, package, module, size, "path")) {
        const char *file = lua_tostring(L, -1);
        int status = luaL_loadfilex(L, file, "b");
        if (status == LUA_ERRMEM) lua_error(L);
        if (status == LUA_OK) /* precompiled, perhaps under another name */
            push_origin_of_loader(L);
        else
            push_origin(L, ORIGIN_SOURCE, lua_pushfstring(L, "@%s", file));
    } else {
        bool library = searchable && (search(L, package, module, size, "cpath") ||
                                      search(L, package, module, strcspn(module, "."), "cpath"));
        origin_push(L, library ? ORIGIN_LIBRARY : ORIGIN_NONE);
    }
    lua_replace(L, result);
    lua_settop(L, result);
}

bool origin_is_loadable(lua_State *L, int origin) {
    return ((const struct origin *)lua_touserdata(L, origin))->kind != ORIGIN_NONE;
}

bool origin_owns(lua_State *L, int index, int function) {
    const struct origin *origin = lua_touserdata(L, index);
    lua_Debug info = describe(L, function);
    if (origin->kind == ORIGIN_LIBRARY)
        return info.source[0] != '@' && strcmp(info.source, "=stdin") != 0 &&
               strcmp(info.source, "=(command line)") != 0;
    return origin->kind == ORIGIN_SOURCE && strcmp(info.source, origin->source) == 0 &&
           (origin->first_line == 0 ||
            (info.linedefined >= origin->first_line && info.lastlinedefined <= origin->last_line));
}

/* The table of lines is on top. */
static lua_Integer functions_on(lua_State *L, int line) {
    lua_rawgeti(L, -1, line);
    lua_Integer count = lua_tointeger(L, -1);
    return lua_pop(L, 1), count;
}

void origin_note(lua_State *L, int origin, int function) {
    lua_Debug info = describe(L, function);
    lua_getiuservalue(L, origin, 1);
    for (int line = info.linedefined; line <= info.lastlinedefined; line++) {
        lua_pushinteger(L, functions_on(L, line) + 1);
        lua_rawseti(L, -2, line);
    }
    lua_pop(L, 1);
}

bool origin_is_from_factory(lua_State *L, int origin, int function) {
    lua_Debug info = describe(L, function);
    lua_getiuservalue(L, origin, 1);
    bool inside = functions_on(L, info.linedefined) > 1 && functions_on(L, info.lastlinedefined) > 1;
    return lua_pop(L, 1), inside;
}
