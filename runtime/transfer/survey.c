/* Walks each loaded module once, and names what belongs to it.
 *
 * By then the module may have been in use, and a name for something that it made since would lead a
 * receiver to another object, or to none. A copy is never wrong, so only what must have come from the load
 * gets a name: the module, its classes and libraries of functions, their functions, and userdata. A small
 * table gets a name that the receiver checks. */
#include "layout/layout.h"
#include "transfer/globals.h"
#include "transfer/names.h"
#include "transfer/origin.h"

enum { DEEPEST = 10, LAST_INDEX = 64, VISIT_SLOTS = 4 };

/* A list, in a Lua table, of the objects whose insides are still to be seen. */
struct backlog {
    int slot;
    lua_Integer head, tail;
};

/* Each int is a stack slot. */
struct survey {
    lua_State *L;
    int names, sources; /* names[object] is false for what was seen and got no name */
    int roots;          /* a list of module, path, origin */
    int scouted;        /* in the first pass, which only finds the functions: what it has seen; else 0 */
    /* What only an upvalue leads to comes last, so that everything gets its plainest name. */
    struct backlog exported, hidden;
};

struct visit {
    int object, path, origin; /* stack slots; `path` is a name without its kind */
    int depth;
    bool hidden;
    bool in_code; /* it is a field of a table that has a name */
};

static bool is_in(lua_State *L, int table, int object) {
    bool found = raw_lookup(L, table, object) != LUA_TNIL;
    return lua_pop(L, 1), found;
}

static bool is_seen(const struct survey *survey, int object) {
    return is_in(survey->L, survey->names, object) ||
           (survey->scouted && is_in(survey->L, survey->scouted, object));
}

static void push_source(lua_State *L, int function) {
    lua_Debug info;
    lua_pushvalue(L, function);
    lua_getinfo(L, ">S", &info);
    lua_pushstring(L, info.source);
}

static bool has_known_source(lua_State *L, int sources, int function) {
    push_source(L, function);
    bool known = lua_rawget(L, sources) != LUA_TNIL;
    return lua_pop(L, 1), known;
}

/* ---- What deserves a name ---- */

struct contents {
    bool own;      /* a function of this module's load */
    bool borrowed; /* a function of some module, or a userdata */
    bool foreign;  /* a script's function */
    bool data;     /* anything but a function */
    bool metamethod, inherits;
};

static struct contents examine(const struct survey *survey, int origin, int table) {
    lua_State *L = survey->L;
    struct contents contents = {0};
    int key = lua_gettop(L) + 1, value = key + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        const char *name = lua_type(L, key) == LUA_TSTRING ? lua_tostring(L, key) : "";
        bool is_lua = lua_isfunction(L, value) && !lua_iscfunction(L, value);
        bool own = is_lua ? origin_owns(L, origin, value) && !origin_is_from_factory(L, origin, value)
                          : lua_iscfunction(L, value) && !is_seen(survey, value);
        bool foreign = is_lua && !has_known_source(L, survey->sources, value);
        contents.own |= own;
        contents.foreign |= foreign;
        contents.borrowed |= (lua_isfunction(L, value) && !foreign) || lua_type(L, value) == LUA_TUSERDATA;
        contents.data |= !lua_isfunction(L, value) || (is_lua && !own && !is_seen(survey, value));
        contents.metamethod |= own && name[0] == '_' && name[1] == '_';
        contents.inherits |= lua_istable(L, value) && strcmp(name, "__index") == 0;
    }
    return contents;
}

static bool is_code(const struct survey *survey, const struct visit *visit) {
    lua_State *L = survey->L;
    struct contents contents = examine(survey, visit->origin, visit->object);
    bool loadable = origin_is_loadable(L, visit->origin);
    if (contents.metamethod || (contents.inherits && (contents.own || (loadable && !contents.foreign))))
        return true;
    if (visit->depth > 0) return contents.own && !contents.data;
    if (contents.own || (loadable && contents.borrowed)) return true;
    if (!lua_getmetatable(L, visit->object)) return false;
    bool callable = examine(survey, visit->origin, lua_gettop(L)).own;
    return lua_pop(L, 1), callable;
}

static void enlist(struct survey *survey, const struct visit *visit) {
    struct backlog *backlog = visit->hidden ? &survey->hidden : &survey->exported;
    lua_State *L = survey->L;
    lua_pushvalue(L, visit->object);
    lua_pushvalue(L, visit->path);
    lua_pushvalue(L, visit->origin);
    lua_pushinteger(L, visit->depth);
    backlog->tail += VISIT_SLOTS;
    for (int i = 0; i < VISIT_SLOTS; i++) lua_rawseti(L, backlog->slot, backlog->tail - i);
}

static void give_name(const struct survey *survey, int object, int path, char kind) {
    lua_State *L = survey->L;
    if (kind) {
        lua_pushlstring(L, &kind, 1);
        lua_pushvalue(L, path);
        lua_concat(L, 2);
    } else {
        lua_pushboolean(L, false);
    }
    raw_store(L, survey->scouted ? survey->scouted : survey->names, object);
}

static char choose_kind(const struct survey *survey, const struct visit *visit, bool is_lua_function) {
    lua_State *L = survey->L;
    if (survey->scouted) return 0;
    if (is_lua_function)
        return visit->in_code && !origin_is_from_factory(L, visit->origin, visit->object) ? NAME_OWNED : 0;
    if (!lua_istable(L, visit->object) || is_code(survey, visit)) return NAME_OWNED;
    return names_sentinel_hash(L, visit->object) && origin_is_loadable(L, visit->origin) ? NAME_SENTINEL : 0;
}

static void consider(struct survey *survey, struct visit *visit) {
    lua_State *L = survey->L;
    bool is_lua_function = lua_isfunction(L, visit->object) && !lua_iscfunction(L, visit->object);
    if (is_lua_function && !origin_owns(L, visit->origin, visit->object)) return;
    if (is_lua_function && survey->scouted) {
        origin_note(L, visit->origin, visit->object);
        push_source(L, visit->object);
        lua_pushboolean(L, true);
        lua_rawset(L, survey->sources);
    }
    char kind = choose_kind(survey, visit, is_lua_function);
    bool is_code_table = kind == NAME_OWNED && lua_istable(L, visit->object);
    if (visit->depth == 0 && !is_code_table && !origin_is_loadable(L, visit->origin)) return; /* a stub */
    /* A function may yet be met in the table that exports it. */
    if (kind || !is_lua_function || survey->scouted || visit->hidden)
        give_name(survey, visit->object, visit->path, kind);
    visit->hidden |= is_lua_function;
    if (visit->depth < DEEPEST && !lua_iscfunction(L, visit->object)) enlist(survey, visit);
}

/* Considers the value on top, which `step` and `key` lead to from `parent`. */
static void consider_child(struct survey *survey, const struct visit *parent, char step, const char *key,
                           size_t key_size) {
    lua_State *L = survey->L;
    int object = lua_gettop(L), type = lua_type(L, object);
    if ((type != LUA_TTABLE && type != LUA_TFUNCTION && type != LUA_TUSERDATA) || is_seen(survey, object))
        return;
    if (type == LUA_TTABLE && layout_shape(L, object).flat && !names_sentinel_hash(L, object)) return;
    lua_pushvalue(L, parent->path);
    if (!survey->scouted) {
        lua_pushlstring(L, &step, 1);
        lua_pushlstring(L, key, key_size);
        lua_concat(L, 3);
    }
    consider(survey,
             &(struct visit){object, object + 1, parent->origin, parent->depth + 1,
                             parent->hidden || step == STEP_UPVALUE, parent->in_code && step == STEP_FIELD});
    lua_settop(L, object);
}

static void look_inside(struct survey *survey, struct visit *visit) {
    lua_State *L = survey->L;
    if (lua_isfunction(L, visit->object)) {
        for (int i = 1; lua_getupvalue(L, visit->object, i); i++, lua_pop(L, 1))
            consider_child(survey, visit, STEP_UPVALUE, &(char){(char)i}, 1);
        return;
    }
    visit->in_code = raw_lookup(L, survey->names, visit->object) == LUA_TSTRING;
    for (lua_pushnil(L); lua_istable(L, visit->object) && lua_next(L, visit->object); lua_pop(L, 1)) {
        luapool_value key = value_at(L, -2, lua_type(L, -2));
        if (key.type == LUAPOOL_STRING && strlen(key.as.string.data) == key.as.string.size)
            consider_child(survey, visit, STEP_FIELD, key.as.string.data, key.as.string.size + 1);
        if (key.type == LUAPOOL_INTEGER && key.as.integer > 0 && key.as.integer <= LAST_INDEX)
            consider_child(survey, visit, STEP_INDEX, &(char){(char)key.as.integer}, 1);
    }
    if (lua_getmetatable(L, visit->object)) consider_child(survey, visit, STEP_METATABLE, "", 0);
}

/* ---- The walk ---- */

static struct survey begin(lua_State *L, const struct transfer *transfer) {
    luaL_checkstack(L, 3 * LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    push_registered(L, transfer->names);
    push_registered(L, transfer->sources);
    for (int i = 0; i < 3; i++) lua_newtable(L);
    return (struct survey){L, top + 1, top + 2, top + 3, 0, {.slot = top + 4}, {.slot = top + 5}};
}

static void walk(struct survey *survey) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    for (lua_Integer i = 0; lua_rawgeti(L, survey->roots, ++i) != LUA_TNIL; lua_settop(L, top)) {
        lua_rawgeti(L, survey->roots, ++i);
        lua_rawgeti(L, survey->roots, ++i);
        consider(survey, &(struct visit){top + 1, top + 2, top + 3, .in_code = true});
    }
    for (lua_settop(L, top);; lua_settop(L, top)) {
        struct backlog *backlog =
            survey->exported.head < survey->exported.tail ? &survey->exported : &survey->hidden;
        if (backlog->head == backlog->tail) return;
        for (int i = 0; i < VISIT_SLOTS; i++) lua_rawgeti(L, backlog->slot, ++backlog->head);
        look_inside(survey, &(struct visit){top + 1, top + 2, top + 3, (int)lua_tointeger(L, -1),
                                            backlog == &survey->hidden, false});
    }
}

/* Names all that the roots lead to, and empties their list. */
static void finish(struct survey *survey, const struct transfer *transfer, bool may_own_lua_code) {
    lua_State *L = survey->L;
    lua_newtable(L);
    survey->scouted = lua_gettop(L);
    if (may_own_lua_code) walk(survey);
    survey->scouted = 0;
    walk(survey);
    push_registered(L, transfer->scanned);
    for (lua_Integer i = 1; lua_rawgeti(L, survey->roots, i) != LUA_TNIL; i += 3) {
        lua_pushboolean(L, true);
        lua_rawset(L, -3);
    }
    lua_pop(L, 3);
    lua_newtable(L);
    lua_replace(L, survey->roots);
}

/* The origin is on top, and is popped. */
static void add_root(const struct survey *survey, const char *name, int module) {
    lua_State *L = survey->L;
    lua_pushlstring(L, name, strlen(name) + 1);
    lua_pushvalue(L, module);
    for (int i = 0; i < 3; i++) lua_rawseti(L, survey->roots, (lua_Integer)lua_rawlen(L, survey->roots) + 1);
}

/* Names the value on top by a module's field, and one more step unless that is 0. */
static void name_by_field(const struct survey *survey, const char *module, const char *field, char step) {
    lua_State *L = survey->L;
    lua_pushfstring(L, step ? "%s%c%c%s%c%c" : "%s%c%c%s%c", module, 0, STEP_FIELD, field, 0, step);
    give_name(survey, lua_gettop(L) - 1, lua_gettop(L), NAME_OWNED);
    lua_pop(L, 1);
}

static void name_iterator(const struct survey *survey, int loaded, const char *module, const char *field) {
    lua_State *L = survey->L;
    int top = lua_gettop(L);
    if (raw_field(L, loaded, module) == LUA_TTABLE && raw_field(L, -1, field) && lua_iscfunction(L, -1)) {
        lua_pushliteral(L, "");
        if (lua_pcall(L, 1, 1, 0) == LUA_OK && lua_iscfunction(L, -1))
            name_by_field(survey, module, field, STEP_ITERATOR);
    }
    lua_settop(L, top);
}

/* Of _G only the standard library has names, and it gets them before any module that copies from it. */
static void add_standard_library(struct survey *survey, const struct transfer *transfer, int loaded) {
    lua_State *L = survey->L;
    int top = lua_gettop(L), globals = top + 1;
    lua_pushglobaltable(L);
    give_name(survey, globals, 0, 0);
    for (lua_pushnil(L); lua_next(L, globals); lua_settop(L, globals + 1)) {
        size_t size = 0;
        const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &size) : NULL;
        if (!name || !global_is_standard(name, size)) continue;
        if (lua_iscfunction(L, -1)) name_by_field(survey, LUA_GNAME, name, 0);
        if (raw_field(L, loaded, name) != LUA_TTABLE || lua_rawequal(L, -1, globals)) continue;
        origin_push(L, ORIGIN_NONE);
        add_root(survey, name, lua_gettop(L) - 1);
    }
    lua_pushvalue(L, loaded);
    name_by_field(survey, "package", "loaded", 0);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    name_by_field(survey, "package", "preload", 0);
    lua_pushliteral(L, "");
    if (lua_getmetatable(L, -1)) name_by_field(survey, LUA_GNAME, "_VERSION", STEP_METATABLE);
    lua_settop(L, top);
    name_iterator(survey, loaded, LUA_GNAME, "ipairs");
    name_iterator(survey, loaded, "utf8", "codes");
    finish(survey, transfer, false);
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
        int module = lua_gettop(L), type = lua_type(L, module);
        if (type <= LUA_TSTRING || type == LUA_TTHREAD || lua_type(L, -2) != LUA_TSTRING ||
            lua_topointer(L, module) == transfer->globals || is_in(L, scanned, module))
            continue;
        origin_push_of(L, transfer, lua_tostring(L, module - 1));
        add_root(&survey, lua_tostring(L, module - 1), module);
    }
    if (lua_rawlen(L, survey.roots) > 0) finish(&survey, transfer, true);
    lua_settop(L, top);
    transfer->loaded_fingerprint = fingerprint;
}

void names_forget_all(lua_State *L, struct transfer *transfer) {
    renew_table(L, transfer->names, "k");
    renew_table(L, transfer->scanned, "k");
    transfer->loaded_fingerprint = 0;
}

void names_add_module(lua_State *L, struct transfer *transfer, const char *name, int module) {
    names_refresh(L, transfer);
    int top = lua_gettop(L);
    struct survey survey = begin(L, transfer);
    origin_push(L, ORIGIN_LIBRARY);
    add_root(&survey, name, module);
    finish(&survey, transfer, false);
    lua_settop(L, top);
}

bool names_may_own(lua_State *L, struct transfer *transfer, int index) {
    names_refresh(L, transfer);
    push_registered(L, transfer->sources);
    bool known = has_known_source(L, lua_gettop(L), index);
    return lua_pop(L, 1), known;
}
