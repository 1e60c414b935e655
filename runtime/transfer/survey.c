/* Walks each loaded module once, and names what belongs to it.
 *
 * A Lua function belongs to a module if it comes from the file, or the preload function, that a receiver
 * would load for that module. What a script has added to a module therefore has no name, and is copied. */
#include "layout/layout.h"
#include "transfer/globals.h"
#include "transfer/names.h"

enum { DEEPEST = 10 };

/* Where a module's Lua functions come from. */
struct origin {
    enum { ORIGIN_NONE, ORIGIN_LIBRARY, ORIGIN_SOURCE } kind;
    int first_line, last_line;
    char source[];
};

/* A list, in a Lua table, of the objects whose insides are still to be seen. */
struct backlog {
    int slot;
    lua_Integer head, tail;
};

struct survey {
    lua_State *L;
    int names, sources; /* stack slots; names[object] is false for what was seen and got no name */
    /* What only an upvalue leads to comes last, so that everything gets its plainest name. */
    struct backlog exported, hidden;
};

struct visit {
    int object, path, origin; /* stack slots; `path` is a name without its kind */
    int depth;
    bool hidden;
};

/* ---- Origins ---- */

static bool owns(lua_State *L, const struct origin *origin, int function) {
    lua_Debug info;
    lua_pushvalue(L, function);
    lua_getinfo(L, ">S", &info);
    if (origin->kind == ORIGIN_LIBRARY)
        return info.source[0] != '@' && strcmp(info.source, "=stdin") != 0 &&
               strcmp(info.source, "=(command line)") != 0;
    return origin->kind == ORIGIN_SOURCE && strcmp(info.source, origin->source) == 0 &&
           (origin->first_line == 0 ||
            (info.linedefined >= origin->first_line && info.lastlinedefined <= origin->last_line));
}

static struct origin *push_origin(lua_State *L, int kind, const char *source) {
    size_t size = strlen(source) + 1;
    struct origin *origin = lua_newuserdatauv(L, sizeof *origin + size, 0);
    *origin = (struct origin){.kind = kind};
    memcpy(origin->source, source, size);
    return origin;
}

/* Pushes the file that package[path] gives for the module, or nil. */
static bool search(lua_State *L, int package, const char *name, size_t size, const char *path) {
    raw_field(L, package, "searchpath");
    lua_pushlstring(L, name, size);
    raw_field(L, package, path);
    int status = lua_pcall(L, 2, 1, 0);
    if (status == LUA_ERRMEM) lua_error(L);
    return status == LUA_OK && lua_type(L, -1) == LUA_TSTRING;
}

static void push_origin_of(lua_State *L, const struct transfer *transfer, int loaded, const char *name) {
    int result = lua_gettop(L) + 1, package = result;
    bool searchable =
        raw_field(L, loaded, "package") == LUA_TTABLE && !global_is_standard(name, strlen(name));
    push_registered(L, transfer->loaders);
    if (raw_field(L, -1, name) == LUA_TNIL) {
        luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
        raw_field(L, -1, name);
    }
    if (lua_isfunction(L, -1)) {
        lua_Debug info;
        lua_pushvalue(L, -1);
        lua_getinfo(L, ">S", &info);
        struct origin *origin =
            push_origin(L, *info.what == 'C' ? ORIGIN_LIBRARY : ORIGIN_SOURCE, info.source);
        origin->first_line = info.linedefined;
        origin->last_line = info.lastlinedefined;
    } else if (searchable && search(L, package, name, strlen(name), "path")) {
        push_origin(L, ORIGIN_SOURCE, lua_pushfstring(L, "@%s", lua_tostring(L, -1)));
    } else {
        bool library = searchable && (search(L, package, name, strlen(name), "cpath") ||
                                      search(L, package, name, strcspn(name, "."), "cpath"));
        push_origin(L, library ? ORIGIN_LIBRARY : ORIGIN_NONE, "");
    }
    lua_replace(L, result);
    lua_settop(L, result);
}

/* ---- What deserves a name ---- */

static bool is_seen(const struct survey *survey, int object) {
    bool seen = raw_lookup(survey->L, survey->names, object) != LUA_TNIL;
    lua_pop(survey->L, 1);
    return seen;
}

/* Whether the table is the module's class, metatable or library. */
static bool holds_code(const struct survey *survey, const struct origin *origin, int table) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    bool own = false, foreign = false;
    for (lua_pushnil(L); !own && lua_next(L, table); lua_pop(L, 1)) {
        if (lua_iscfunction(L, -1))
            own = !is_seen(survey, top + 2);
        else if (lua_isfunction(L, -1))
            own = owns(L, origin, top + 2);
        foreign |= lua_isfunction(L, -1) && !lua_iscfunction(L, -1) && !is_seen(survey, top + 2);
    }
    bool is_metatable = !foreign && origin->kind != ORIGIN_NONE && raw_field(L, table, "__index") != LUA_TNIL;
    lua_settop(L, top);
    return own || is_metatable;
}

/* A loadable module is itself by name unless it is plain data. */
static bool is_code_module(const struct survey *survey, const struct origin *origin, int module) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    bool code = holds_code(survey, origin, module) ||
                (lua_getmetatable(L, module) && holds_code(survey, origin, top + 1));
    for (lua_pushnil(L); !code && origin->kind != ORIGIN_NONE && lua_next(L, module); lua_pop(L, 1))
        code = lua_iscfunction(L, -1) || lua_type(L, -1) == LUA_TUSERDATA ||
               (lua_isfunction(L, -1) && is_seen(survey, lua_gettop(L)));
    lua_settop(L, top);
    return code;
}

static void enlist(struct survey *survey, const struct visit *visit) {
    struct backlog *backlog = visit->hidden ? &survey->hidden : &survey->exported;
    lua_State *L = survey->L;
    lua_pushvalue(L, visit->object);
    lua_pushvalue(L, visit->path);
    lua_pushvalue(L, visit->origin);
    lua_pushinteger(L, visit->depth);
    backlog->tail += 4;
    for (int i = 0; i < 4; i++) lua_rawseti(L, backlog->slot, backlog->tail - i);
}

static void give_name(const struct survey *survey, const struct visit *visit, char kind) {
    lua_State *L = survey->L;
    if (kind) {
        lua_pushlstring(L, &kind, 1);
        lua_pushvalue(L, visit->path);
        lua_concat(L, 2);
    } else {
        lua_pushboolean(L, false);
    }
    raw_store(L, survey->names, visit->object);
}

static void note_source(const struct survey *survey, int function) {
    lua_Debug info;
    lua_pushvalue(survey->L, function);
    lua_getinfo(survey->L, ">S", &info);
    lua_pushboolean(survey->L, true);
    lua_setfield(survey->L, survey->sources, info.source);
}

static void consider(struct survey *survey, const struct visit *visit) {
    lua_State *L = survey->L;
    const struct origin *origin = lua_touserdata(L, visit->origin);
    if (lua_istable(L, visit->object)) {
        bool code = (visit->depth == 0 ? is_code_module : holds_code)(survey, origin, visit->object);
        if (origin->kind == ORIGIN_NONE && !code) return; /* nobody could load it */
        give_name(survey, visit,
                  code                                    ? NAME_OWNED
                  : names_sentinel_hash(L, visit->object) ? NAME_SENTINEL
                                                          : 0);
    } else if (lua_isfunction(L, visit->object) && !lua_iscfunction(L, visit->object)) {
        if (!owns(L, origin, visit->object)) return;
        /* A function in an upvalue may have been put there at run time, and a copy of it is never wrong. */
        give_name(survey, visit, visit->hidden ? 0 : NAME_OWNED);
        note_source(survey, visit->object);
    } else {
        if (visit->depth > 0 || origin->kind != ORIGIN_NONE) give_name(survey, visit, NAME_OWNED);
        return;
    }
    if (visit->depth < DEEPEST) enlist(survey, visit);
}

/* Considers the value on top, which `step` and `key` lead to from `parent`. */
static void consider_child(struct survey *survey, const struct visit *parent, char step, const char *key,
                           size_t key_size) {
    lua_State *L = survey->L;
    int object = lua_gettop(L), type = lua_type(L, object);
    if ((type != LUA_TTABLE && type != LUA_TFUNCTION && type != LUA_TUSERDATA) || is_seen(survey, object))
        return;
    if (type == LUA_TTABLE) {
        struct table_shape shape = layout_shape(L, object);
        if (shape.flat && shape.elements + shape.fields > 0) return;
    }
    lua_pushvalue(L, parent->path);
    lua_pushlstring(L, &step, 1);
    lua_pushlstring(L, key, key_size);
    lua_concat(L, 3);
    consider(survey, &(struct visit){object, object + 1, parent->origin, parent->depth + 1,
                                     parent->hidden || step == STEP_UPVALUE});
    lua_settop(L, object);
}

static void look_inside(struct survey *survey, const struct visit *visit) {
    lua_State *L = survey->L;
    if (lua_isfunction(L, visit->object)) {
        for (int i = 1; lua_getupvalue(L, visit->object, i); i++, lua_pop(L, 1))
            consider_child(survey, visit, STEP_UPVALUE, &(char){(char)i}, 1);
        return;
    }
    for (lua_pushnil(L); lua_next(L, visit->object); lua_pop(L, 1)) {
        size_t size = 0;
        const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &size) : NULL;
        if (key && strlen(key) == size) consider_child(survey, visit, STEP_FIELD, key, size + 1);
    }
    if (lua_getmetatable(L, visit->object)) consider_child(survey, visit, STEP_METATABLE, "", 0);
}

/* ---- The walk ---- */

static struct survey begin(lua_State *L, const struct transfer *transfer) {
    luaL_checkstack(L, 40, NULL);
    int top = lua_gettop(L);
    push_registered(L, transfer->names);
    push_registered(L, transfer->sources);
    lua_newtable(L);
    lua_newtable(L);
    return (struct survey){L, top + 1, top + 2, {.slot = top + 3}, {.slot = top + 4}};
}

static void drain(struct survey *survey) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    for (;; lua_settop(L, top)) {
        struct backlog *backlog =
            survey->exported.head < survey->exported.tail ? &survey->exported : &survey->hidden;
        if (backlog->head == backlog->tail) return;
        for (int i = 0; i < 4; i++) lua_rawgeti(L, backlog->slot, ++backlog->head);
        int depth = (int)lua_tointeger(L, -1);
        bool hidden = backlog == &survey->hidden;
        struct visit visit = {top + 1, top + 2, top + 3, depth, hidden};
        if (!hidden && lua_isfunction(L, visit.object)) {
            visit.hidden = true;
            enlist(survey, &visit);
        } else {
            look_inside(survey, &visit);
        }
    }
}

/* The origin is on top, and is popped. */
static void add_root(struct survey *survey, const struct transfer *transfer, const char *name, int module) {
    lua_State *L = survey->L;
    int origin = lua_gettop(L);
    lua_pushlstring(L, name, strlen(name) + 1);
    consider(survey, &(struct visit){.object = module, .path = origin + 1, .origin = origin});
    push_registered(L, transfer->scanned);
    lua_pushboolean(L, true);
    raw_store(L, origin + 2, module);
    lua_settop(L, origin - 1);
}

static void name_field(struct survey *survey, const char *module, const char *field) {
    lua_State *L = survey->L;
    int object = lua_gettop(L);
    lua_pushfstring(L, "%s%c%c%s%c", module, 0, STEP_FIELD, field, 0);
    give_name(survey, &(struct visit){.object = object, .path = object + 1}, NAME_OWNED);
    lua_pop(L, 1);
}

/* Of _G only the standard library has names, and it gets them before any module that copies from it. */
static void add_standard_library(struct survey *survey, const struct transfer *transfer, int loaded) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    lua_pushglobaltable(L);
    lua_pushboolean(L, false);
    raw_store(L, survey->names, top + 1);
    for (lua_pushnil(L); lua_next(L, top + 1); lua_pop(L, 1)) {
        size_t size = 0;
        const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &size) : NULL;
        if (!name || !global_is_standard(name, size)) continue;
        if (lua_iscfunction(L, -1)) name_field(survey, LUA_GNAME, name);
        if (raw_field(L, loaded, name) == LUA_TTABLE && !lua_rawequal(L, -1, top + 1)) {
            push_origin(L, ORIGIN_NONE, "");
            add_root(survey, transfer, name, top + 4);
        }
        lua_pop(L, 1);
    }
    lua_pushvalue(L, loaded);
    name_field(survey, "package", "loaded");
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    name_field(survey, "package", "preload");
    lua_settop(L, top);
    drain(survey);
}

void names_refresh(lua_State *L, struct transfer *transfer) {
    luaL_checkstack(L, 4, NULL);
    uint64_t fingerprint = layout_fingerprint(L, transfer->loaded_table, transfer->loaded);
    if (likely(fingerprint == transfer->loaded_fingerprint)) return;
    int top = lua_gettop(L), loaded = top + 1, scanned = top + 2;
    push_registered(L, transfer->loaded);
    push_registered(L, transfer->scanned);
    struct survey survey = begin(L, transfer);
    if (transfer->loaded_fingerprint == 0) add_standard_library(&survey, transfer, loaded);
    for (lua_pushnil(L); lua_next(L, loaded); lua_pop(L, 1)) {
        int module = lua_gettop(L);
        bool is_new = lua_type(L, module) > LUA_TSTRING && lua_type(L, module) != LUA_TTHREAD &&
                      lua_type(L, -2) == LUA_TSTRING && lua_topointer(L, module) != transfer->globals &&
                      raw_lookup(L, scanned, module) == LUA_TNIL;
        lua_settop(L, module);
        if (!is_new) continue;
        push_origin_of(L, transfer, loaded, lua_tostring(L, module - 1));
        add_root(&survey, transfer, lua_tostring(L, module - 1), module);
    }
    drain(&survey);
    lua_settop(L, top);
    transfer->loaded_fingerprint = fingerprint;
}

void names_add_module(lua_State *L, struct transfer *transfer, const char *name, int module) {
    names_refresh(L, transfer);
    int top = lua_gettop(L);
    struct survey survey = begin(L, transfer);
    push_origin(L, ORIGIN_LIBRARY, "");
    add_root(&survey, transfer, name, module);
    drain(&survey);
    lua_settop(L, top);
}

bool names_may_own(lua_State *L, struct transfer *transfer, int index) {
    names_refresh(L, transfer);
    lua_Debug info;
    lua_pushvalue(L, index);
    lua_getinfo(L, ">S", &info);
    push_registered(L, transfer->sources);
    bool known = raw_field(L, -1, info.source) != LUA_TNIL;
    lua_pop(L, 2);
    return known;
}
