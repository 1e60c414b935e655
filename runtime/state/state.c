/* Building and closing a state. */
#include "state/state.h"

#include <lualib.h>

void wrap_function(lua_State *L, const char *library, const char *name, lua_CFunction function) {
    int top = lua_gettop(L);
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    if (lua_getfield(L, -1, library) == LUA_TTABLE && lua_getfield(L, -1, name) == LUA_TFUNCTION) {
        bool has_upvalue = lua_getupvalue(L, -1, 1) != NULL;
        if (has_upvalue) lua_insert(L, -2);
        lua_pushcclosure(L, function, 1 + has_upvalue);
        lua_setfield(L, -2, name);
    }
    lua_settop(L, top);
}

static void open_libraries(lua_State *L, unsigned chosen) {
    static const struct {
        const char *name;
        lua_CFunction open;
        unsigned flag;
    } libraries[] = {
        {LUA_GNAME, luaopen_base, 0},
        {LUA_LOADLIBNAME, luaopen_package, 0},
        {LUA_COLIBNAME, luaopen_coroutine, LUAPOOL_LIB_COROUTINE},
        {LUA_TABLIBNAME, luaopen_table, LUAPOOL_LIB_TABLE},
        {LUA_IOLIBNAME, luaopen_io, LUAPOOL_LIB_IO},
        {LUA_OSLIBNAME, luaopen_os, LUAPOOL_LIB_OS},
        {LUA_STRLIBNAME, luaopen_string, LUAPOOL_LIB_STRING},
        {LUA_MATHLIBNAME, luaopen_math, LUAPOOL_LIB_MATH},
        {LUA_UTF8LIBNAME, luaopen_utf8, LUAPOOL_LIB_UTF8},
        {LUA_DBLIBNAME, luaopen_debug, LUAPOOL_LIB_DEBUG},
    };
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
        if (chosen && (chosen & libraries[i].flag) != libraries[i].flag) continue;
        luaL_requiref(L, libraries[i].name, libraries[i].open, true);
        lua_pop(L, 1);
    }
}

/* A long luaL_Buffer is a userdata whose finalizer only frees it. */
static const void *buffer_metatable(lua_State *L) {
    int top = lua_gettop(L);
    luaL_Buffer buffer;
    luaL_buffinitsize(L, &buffer, 2 * (size_t)LUAL_BUFFERSIZE);
    const void *metatable = lua_getmetatable(L, -1) ? lua_topointer(L, -1) : NULL;
    lua_settop(L, top);
    return metatable;
}

static void *borrow_string(lua_State *L, int index) {
    size_t size;
    const char *string = lua_tolstring(L, index, &size);
    state_of(L)->config->result_bytes += size;
    return heap_borrow(&state_of(L)->heap, string, size);
}

static int reserve_slot(lua_State *L) {
    lua_pushboolean(L, false);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void open_own(lua_State *L, struct state *state) {
    int *slots[] = {&state->function, &state->carried,      &state->traceback,      &state->stop_error,
                    &state->journal,  &state->current_unit, &state->saved_settings, &state->joins};
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) *slots[i] = reserve_slot(L);
    int *tables[] = {&state->paths,        &state->known_globals,   &state->units,
                     &state->known_loaded, &state->reset_hooks,     &state->task_hooks,
                     &state->change_hooks, &state->replay_log,      &state->anchors,
                     &state->owners,       &state->function_modules};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) *tables[i] = register_table(L, NULL);
    state->site = site_of(L);
    state->site->transfer->borrow = borrow_string;
    state->heap.harmless[0] = buffer_metatable(L);
    state->heap.harmless[1] = state->site->transfer->owner_metatable;
    error_open(L);
    interrupt_open(L, state);
    process_open(L);
    settings_open(L, state);
    loader_open(L, state);
    push_registered(L, state->site->preload);
    lua_pushcfunction(L, state->config->open_module);
    lua_setfield(L, -2, "luapool");
    lua_pop(L, 1);
}

static void call_init(lua_State *L, struct state *state, const struct message *function) {
    int carried = lua_gettop(L) + 1;
    lua_pushnil(L);
    struct decoding decoding = {function->data, .known_globals = LUA_RIDX_GLOBALS, .carried = carried};
    transfer_decode(L, state->site->transfer, &decoding);
    install_globals(L, carried);
    lua_call(L, 0, 0);
}

static int keep_hook(lua_State *L, struct state *state, const struct message *function, int roots) {
    if (function->size == 0) return LUA_REFNIL;
    transfer_push(L, state->site->transfer, function);
    lua_pushvalue(L, -1);
    lua_rawseti(L, roots, (lua_Integer)lua_rawlen(L, roots) + 1);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

/* Returns what is to be watched besides the usual roots. */
static int l_init(lua_State *L) {
    struct state *state = state_of(L);
    const struct state_config *config = state->config;
    lua_newtable(L);
    if (config->host.open_state) {
        config->host.open_state(L, config->host.data);
        lua_settop(L, 0);
        lua_newtable(L);
        push_registered(L, state->site->transfer->loaded);
        for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1))
            if (lua_type(L, 3) == LUA_TSTRING) adapter_install(L, state, lua_tostring(L, 3), 4);
    }
    if (config->init.size > 0) call_init(L, state, &config->init);
    state->before = keep_hook(L, state, &config->before, 1);
    state->after = keep_hook(L, state, &config->after, 1);
    lua_settop(L, 1);
    return 1;
}

static int l_build(lua_State *L) {
    struct state *state = state_of(L);
    layout_prove(L);
    open_libraries(L, state->config->host.libraries);
    open_own(L, state);
    if (state->config->environment) environment_apply(L, state, state->config->environment);
    heap_made_finalizable(&state->heap);
    state->heap.made_finalizable = false;
    state->in_init = true;
    state->heap.limit = state->config->memory_limit;
    lua_pushcfunction(L, l_init);
    loader_run_init(L, state);
    state->heap.limit = SIZE_MAX;
    state->in_init = false;
    state_clear_locals(L, state);
    const struct state_config *config = state->config;
    state->operators_are_plain = !config->host.open_state &&
                                 config->init.size + config->before.size + config->after.size == 0 &&
                                 !config->keep[0];
    settings_save(L, state);
    push_registered(L, state->known_globals);
    lua_pushglobaltable(L);
    for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1)) {
        lua_pushboolean(L, true);
        raw_store(L, 1, 3);
    }
    /* What `init` made and dropped is finalized now, and not in the first task. */
    state_collect_leftovers(L, state);
    return 0;
}

static int l_message_handler(lua_State *L) {
    struct state *state = state_of(L);
    if (!state->traceback) return 1;
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    luaL_traceback(L, L, NULL, 1);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->traceback);
    state->heap.limit = limit;
    return 1;
}

struct state *state_open(struct state_config *config, struct runner *runner, struct failure **failure) {
    struct state *state = calloc(1, sizeof *state);
    if (state) heap_init(&state->heap, &config->host);
    if (state) state->L = lua_newstate(heap_allocate, state);
    if (!state || !state->L) {
        state_close(state);
        *failure = failure_no_memory();
        return NULL;
    }
    state->config = config;
    state->task_name = "init";
    lua_pushcfunction(state->L, l_message_handler); /* stays in slot 1 */
    interrupt_enter(state, runner);
    lua_pushcfunction(state->L, l_build);
    int status = state_protect(state, 0, 0);
    if (status != LUA_OK) *failure = state_take_failure(state, status, "init: ");
    interrupt_leave(state);
    if (status == LUA_OK) {
        state->settled_bytes = state->heap.used;
        return state;
    }
    state_close(state);
    return NULL;
}

void state_close(struct state *state) {
    if (!state) return;
    state->doomed = true; /* finalizers that require a module get it the plain way */
    state->epochs[0]++;
    if (state->L) lua_close(state->L);
    counted_release(state->environment);
    message_clear(&state->warning);
    watch_free(&state->watch);
    pages_trim(&state->heap.pages);
    free(state);
}
