/* One task in one state: decode, hooks, call, encode; and the words for its failure. */
#include "state/state.h"

void install_globals(lua_State *L, int carried) {
    if (!lua_istable(L, carried)) return;
    int globals = lua_gettop(L) + 1;
    lua_pushglobaltable(L);
    for (lua_pushnil(L); lua_next(L, carried);) raw_store(L, globals, globals + 1);
    lua_pop(L, 1);
}

/* ---- Failures ---- */

static void clear_slot(lua_State *L, int reference) {
    lua_pushboolean(L, false);
    lua_rawseti(L, LUA_REGISTRYINDEX, reference);
}

static int l_push_message(lua_State *L) { return error_push_message(L, 1), 1; }

struct description {
    const char *prefix;
    bool over_limit;
    struct failure *failure;
};

/* (value, traceback, description) */
static int l_describe(lua_State *L) {
    struct state *state = state_of(L);
    struct description *description = lua_touserdata(L, 3);
    lua_pushstring(L, description->prefix);
    lua_pushcfunction(L, l_push_message);
    lua_pushvalue(L, 1);
    if (lua_pcall(L, 1, 1, 0) != LUA_OK) {
        lua_pop(L, 1);
        lua_pushfstring(L, "(a %s whose __tostring failed)", luaL_typename(L, 1));
    }
    if (description->over_limit)
        lua_pushfstring(L, " (the memory_limit is %I bytes)", (lua_Integer)state->config->memory_limit);
    struct message value = {0};
    struct encoding encoding = {.first = 1, .count = 1, .noun = "the error value", .number = -1};
    luaL_checkstack(L, 4, NULL);
    lua_concat(L, lua_gettop(L) - 3);
    if (!transfer_try_encode(L, state->site->transfer, &encoding, &value)) {
        message_clear(&value);
        lua_pushfstring(L, "%s (%s)", lua_tostring(L, 4), lua_tostring(L, 5));
    }
    size_t size;
    const char *message = lua_tolstring(L, -1, &size);
    description->failure = failure_new(message, size, lua_tostring(L, 2));
    if (description->failure->counted.destroy) { /* not the constant one for a lack of memory */
        description->failure->value = value;
        description->failure->limit = description->over_limit ? "memory_limit" : NULL;
    } else {
        message_clear(&value);
    }
    return 0;
}

struct failure *state_take_failure(struct state *state, int status, const char *prefix) {
    lua_State *L = state->L;
    state->heap.limit = SIZE_MAX;
    bool out_of_memory = status == LUA_ERRMEM ||
                         (lua_type(L, -1) == LUA_TSTRING && strstr(lua_tostring(L, -1), "not enough memory"));
    struct description description = {prefix, out_of_memory && state->heap.refused, NULL};
    if (state->site) {
        lua_pushcfunction(L, l_describe);
        lua_pushvalue(L, -2);
        push_registered(L, state->traceback);
        lua_pushlightuserdata(L, &description);
        if (lua_pcall(L, 3, 0, 0) != LUA_OK) lua_pop(L, 1);
        clear_slot(L, state->traceback);
    }
    lua_pop(L, 1);
    return description.failure ? description.failure : failure_no_memory();
}

/* ---- Hooks ---- */

static void push_hook_and_info(lua_State *L, const struct state *state, int hook) {
    luaL_checkstack(L, 8, NULL);
    push_registered(L, hook);
    lua_createtable(L, 0, 3);
    lua_pushstring(L, state->task_name);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, state->config->pool_name);
    lua_setfield(L, -2, "pool");
    lua_pushinteger(L, state->runner->worker_id);
    lua_setfield(L, -2, "worker");
}

/* (run, raised value) */
static int l_after(lua_State *L) {
    struct state *state = state_of(L);
    const struct failure *failure = ((struct run *)lua_touserdata(L, 1))->failure;
    luapool_task_status status = task_status(peek(&state->runner->task));
    push_hook_and_info(L, state, state->after);
    if (failure || status > LUAPOOL_DONE) {
        const char *kind = task_status_names[status > LUAPOOL_DONE ? status : LUAPOOL_FAILED];
        error_push(L, kind, failure ? failure->message : kind, state->task_name);
        lua_pushvalue(L, 2);
        raw_set_field(L, -2, "value");
        lua_pushstring(L, failure ? failure->traceback : NULL);
        raw_set_field(L, -2, "traceback");
    }
    state->heap.limit = state->config->memory_limit;
    lua_call(L, lua_gettop(L) - 3, 0);
    return 0;
}

/* The raised value, or nil, is on top. */
static void run_after_hook(struct state *state, struct run *run) {
    lua_State *L = state->L;
    runner_renew_grace(state->runner);
    interrupt_enter(state, state->runner);
    lua_pushcfunction(L, l_after);
    lua_pushlightuserdata(L, run);
    lua_pushvalue(L, -3);
    int status = state_protect(state, 2, 0);
    if (status == LUA_OK) return;
    struct failure *failure = state_take_failure(state, status, "");
    report(&state->config->host, "%s: the `after` hook failed for task '%s': %s", state->config->pool_name,
           run->name, failure->message);
    counted_release(failure);
}

/* ---- The call ---- */

static void inherit_locals(lua_State *L, struct state *state, const uint8_t *segment) {
    transfer_decode(L, state->site->transfer, &(struct decoding){.next = segment});
    lua_rawseti(L, LUA_REGISTRYINDEX, state->site->inherited);
    state->site->has_locals = state->site->has_inherited = true;
}

/* Leaves the globals that came along in slot 1, and above that the function and its first arguments. */
static void push_call(lua_State *L, struct state *state, struct run *run) {
    if (run->has_function && (!run->has_modules || loader_require_again(L, state))) {
        push_registered(L, state->carried);
        push_registered(L, state->function);
    } else {
        struct decoding decoding = {run->call->data, state->known_globals, .carried = 1};
        lua_pushboolean(L, false);
        state->pristine = !run->has_function;
        state->noting_modules = run->index != 0;
        if (run->index) renew_table(L, state->function_modules, NULL);
        transfer_decode(L, state->site->transfer, &decoding);
        state->noting_modules = state->pristine = false;
        run->inert_function = decoding.inert;
        run->has_globals = decoding.has_carried;
        run->locals = decoding.next < run->call->data + run->call->size ? decoding.next : NULL;
        if (run->index) {
            lua_pushvalue(L, 1);
            lua_rawseti(L, LUA_REGISTRYINDEX, state->carried);
            lua_pushvalue(L, 2);
            lua_rawseti(L, LUA_REGISTRYINDEX, state->function);
            run->has_function = true;
            push_registered(L, state->function_modules);
            run->has_modules = lua_rawlen(L, -1) > 0;
            lua_pop(L, 1);
            state->function_has_finalizers = state_made_finalizable(state);
        }
    }
    if (run->has_globals) install_globals(L, 1);
    if (unlikely(run->locals)) inherit_locals(L, state, run->locals);
}

/* Returns whether they are all scalars. */
static bool push_more(lua_State *L, const struct state *state, struct run *run) {
    struct decoding decoding = {.next = run->more};
    transfer_decode(L, state->site->transfer, &decoding);
    run->more = decoding.next;
    if (run->index) lua_pushinteger(L, run->index);
    return decoding.inert;
}

static int l_run(lua_State *L) {
    struct state *state = state_of(L);
    struct run *run = state->run;
    size_t used = state->heap.used;
    push_call(L, state, run);
    bool inert =
        (!run->more || push_more(L, state, run)) && run->inert_function && state->operators_are_plain;
    if (unlikely(state->before != LUA_REFNIL)) {
        push_hook_and_info(L, state, state->before);
        lua_call(L, 1, 0);
    }
    run->started = true;
    lua_call(L, lua_gettop(L) - 2, LUA_MULTRET);
    state->heap.limit = SIZE_MAX;
    state->ran_inert = inert && state->heap.used == used; /* or else the collector may have run a finalizer */
    if (!run->results) return 0;
    struct encoding encoding = {.first = 2, .count = lua_gettop(L) - 1, .noun = "result", .number = 1};
    if (encoding.count > LUA_MINSTACK / 2) luaL_checkstack(L, 4, "too many results");
    if (run->index) {
        lua_settop(L, 2);
        encoding = (struct encoding){.first = 2, .count = 1, .noun = "the result", .number = -1};
    }
    /* The encoder's scratch memory is userdata, but has no finalizers. */
    bool made_finalizable = heap_made_finalizable(&state->heap);
    transfer_encode(L, state->site->transfer, &encoding, run->results);
    state->heap.last_userdata = NULL;
    state->heap.made_finalizable = made_finalizable;
    return 0;
}

static int l_apply_environment(lua_State *L) {
    struct state *state = state_of(L);
    state->fragile = true;
    environment_apply(L, state, state->run->environment);
    if (state->config->reset == LUAPOOL_RESET_ROLLBACK) watch_settle(L, &state->watch, SETTLE_ACCEPT, 0);
    state->fragile = false;
    return 0;
}

bool state_run(struct state *state, struct runner *runner, struct run *run) {
    lua_State *L = state->L;
    size_t results_size = run->results ? run->results->size : 0;
    int status = LUA_OK;
    state->run = run;
    state->task_name = run->name;
    state->needs_reset = state->needs_seed = true;
    state->heap.refused = state->ran_inert = run->started = false;
    state->epochs[0]++;
    state->tasks_run++;
    interrupt_enter(state, runner);
    if (unlikely(run->environment && run->environment != state->environment)) {
        lua_pushcfunction(L, l_apply_environment);
        status = state_protect(state, 0, 0);
    }
    if (likely(status == LUA_OK)) {
        state->heap.limit = state->config->memory_limit;
        lua_pushcfunction(L, l_run);
        status = state_protect(state, 0, 0);
    }
    state->run = NULL;
    state->noting_modules = state->pristine = false;
    if (unlikely(state->exiting)) { /* whatever the task made of that error */
        lua_settop(L, 1);
        push_registered(L, state->stop_error);
        status = LUA_ERRRUN;
        state->exiting = false;
    }
    if (unlikely(status != LUA_OK)) {
        if (run->results) message_truncate(run->results, results_size);
        lua_pushvalue(L, -1);
        run->failure = state_take_failure(state, status, "");
    }
    if (unlikely(state->after != LUA_REFNIL) && run->started) {
        lua_settop(L, 2);
        run_after_hook(state, run);
    }
    state->heap.limit = SIZE_MAX;
    lua_settop(L, 1);
    interrupt_leave(state);
    return status == LUA_OK;
}

void state_forget_function(struct state *state) {
    clear_slot(state->L, state->function);
    clear_slot(state->L, state->carried);
    state->heap.made_finalizable |= state->function_has_finalizers;
    state->needs_reset |= state->function_has_finalizers;
    state->function_has_finalizers = false;
}
