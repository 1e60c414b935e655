/* Loading on the baseline, in the middle of a task.
 *
 * A module loads once per state and is pristine for each task. So the task's changes are set aside, the
 * module loads, what it made joins the baseline, and what it did to older objects is recorded and undone.
 * That record is a unit; `require` replays it for each task that asks. A worker_local is built the same way.
 *
 * A unit is a Lua list: the epoch of its last replay in a task and in a load, and then its steps, each a
 * list of changes or a unit that it required. It NEEDS the units whose tables it changed: one that it did
 * not require itself just happened to be there. */
#include <lualib.h>
#include <stdio.h>

#include "state/state.h"
#include "transfer/names.h"

enum { NEEDS = -2, LOADER_DATA = -1, FIRST_STEP = 3 };
enum unit_kind { UNIT_MODULE, UNIT_VALUE, UNIT_INIT };

static bool rolls_back(const struct state *state) {
    return state->config->reset == LUAPOOL_RESET_ROLLBACK && !state->doomed && !state->fragile;
}

/* Pops a value onto the end of the list at a stack slot. */
static void append(lua_State *L, int list) { lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1); }

/* ---- Replaying ---- */

static bool is_replayed(lua_State *L, const struct state *state, int unit) {
    int which = state->loading > 0;
    lua_rawgeti(L, unit, which + 1);
    bool replayed = lua_tointeger(L, -1) == state->epochs[which];
    lua_pop(L, 1);
    return replayed;
}

static void mark_replayed(lua_State *L, const struct state *state, int unit, bool replayed) {
    int which = state->loading > 0;
    lua_pushinteger(L, replayed ? state->epochs[which] : -1);
    lua_rawseti(L, unit, which + 1);
}

/* What a replay has done so far, to be undone if a later step does not fit: in the table at stack slot
 * `log`, each list that it applied and each unit that it marked. */
struct replay {
    int log;
    lua_Integer length;
};

static bool replay_steps(lua_State *L, struct state *state, int unit, struct replay *replay) {
    if (is_replayed(L, state, unit)) return true;
    luaL_checkstack(L, 8, NULL);
    mark_replayed(L, state, unit, true);
    lua_pushvalue(L, unit);
    lua_rawseti(L, replay->log, ++replay->length);
    int step = lua_gettop(L) + 1;
    bool fits = true;
    for (lua_Integer i = FIRST_STEP; fits && lua_rawgeti(L, unit, i) != LUA_TNIL;
         i++, lua_settop(L, step - 1)) {
        if (changes_length(L, step) == 0) {
            fits = replay_steps(L, state, step, replay);
        } else if ((fits = watch_apply_if_unchanged(L, &state->watch, step))) {
            lua_rawseti(L, replay->log, ++replay->length);
        }
    }
    lua_settop(L, step - 1);
    if (fits && lua_rawgeti(L, unit, NEEDS) != LUA_TNIL)
        for (lua_pushnil(L); fits && lua_next(L, step); lua_pop(L, 1)) fits = is_replayed(L, state, step + 1);
    lua_settop(L, step - 1);
    return fits;
}

/* False, with nothing changed, if a place that the load changed is no longer as the load found it: what it
 * would do now (add to a list, leave a default alone) is not what was recorded. */
static bool replay(lua_State *L, struct state *state, int unit) {
    push_registered(L, state->replay_log);
    struct replay replay = {.log = lua_gettop(L)};
    bool fits = replay_steps(L, state, unit, &replay);
    for (; !fits && replay.length > 0; replay.length--, lua_pop(L, 1)) {
        lua_rawgeti(L, replay.log, replay.length);
        if (changes_length(L, replay.log + 1) == 0)
            mark_replayed(L, state, replay.log + 1, false);
        else
            watch_apply(L, &state->watch, replay.log + 1, CHANGE_OLD);
    }
    return lua_pop(L, 1), fits;
}

/* Makes the present the baseline for now. The changes go in the journal, which undoes them when the
 * outermost load ends, and become a step of the unit at stack slot `unit` unless that is 0. */
static void checkpoint(lua_State *L, struct state *state, int unit) {
    lua_newtable(L);
    state->watch.bearers_touched = true; /* a C module may have set a basic type's metatable */
    if (watch_settle(L, &state->watch, SETTLE_ACCEPT, lua_gettop(L)) == 0) {
        lua_pop(L, 1);
        return;
    }
    if (unit) lua_pushvalue(L, -1);
    if (unit) append(L, unit);
    list_push(L, state->journal);
}

/* Gives the task, or the load under way, the unit's effects. False if they do not fit. */
static bool require_unit(lua_State *L, struct state *state, int unit) {
    int current = lua_gettop(L) + 1;
    if (state->loading) {
        push_registered(L, state->current_unit);
        checkpoint(L, state, current);
    }
    bool is_new = !is_replayed(L, state, unit), fits = !is_new || replay(L, state, unit);
    state->replayed |= is_new;
    if (state->loading && fits) {
        lua_pushvalue(L, unit);
        append(L, current);
        if (is_new) checkpoint(L, state, 0);
    }
    if (is_new && fits) adapter_notify(L, state, state->loading > 0);
    lua_settop(L, current - 1);
    return fits;
}

void loader_replay(lua_State *L, struct state *state) {
    if (lua_istable(L, -1) && !state->fragile) require_unit(L, state, lua_gettop(L));
    lua_pop(L, 1);
}

/* ---- What a load made ---- */

/* Pushes what a name in `keep` stands for now, or nil. Returns whether that is a whole module. */
static bool push_kept(lua_State *L, const struct state *state, const char *name) {
    int result = lua_gettop(L) + 1;
    size_t length = strlen(name);
    push_registered(L, state->site->transfer->loaded);
    for (; length > 0; length--, lua_settop(L, result)) {
        if (name[length] != '.' && name[length] != '\0') continue;
        lua_pushlstring(L, name, length);
        if (lua_rawget(L, result) != LUA_TNIL) break;
    }
    if (length == 0) lua_pushglobaltable(L);
    for (const char *rest = name + length; *rest && !lua_isnil(L, -1); rest += strcspn(rest, ".")) {
        rest += *rest == '.';
        lua_pushlstring(L, rest, strcspn(rest, "."));
        if (lua_istable(L, -2))
            lua_rawget(L, -2);
        else
            lua_pushnil(L);
        lua_replace(L, result + 1);
        lua_settop(L, result + 1);
    }
    lua_remove(L, result);
    return name[length] == '\0';
}

static void exempt_kept(lua_State *L, struct state *state) {
    for (char **name = state->config->keep; name && *name; name++) {
        if (push_kept(L, state, *name)) {
            lua_pushvalue(L, -1);
            watch_walk(L, &state->watch, WALK_EXEMPT);
        }
        watch_walk(L, &state->watch, WALK_EXEMPT_DATA);
    }
}

static void note_need(lua_State *L, const struct state *state, int unit, int target) {
    int top = lua_gettop(L), owner = top + 4;
    push_registered(L, state->owners);
    push_registered(L, state->watch.seen);
    raw_lookup(L, top + 2, target);
    if (raw_lookup(L, top + 1, top + 3) == LUA_TTABLE && !lua_rawequal(L, owner, unit)) {
        if (lua_rawgeti(L, unit, NEEDS) == LUA_TNIL) lua_newtable(L);
        lua_pushboolean(L, true);
        raw_store(L, lua_gettop(L) - 1, owner);
        lua_rawseti(L, unit, NEEDS);
    }
    lua_settop(L, top);
}

/* Watches what the changes lead to. Until the load is `finished`, not its entries in package.loaded. */
static void watch_effects(lua_State *L, struct state *state, int unit, int changes, bool finished) {
    int target = lua_gettop(L) + 1;
    for (lua_Integer i = 0, length = changes_length(L, changes); i < length;
         i += CHANGE_SLOTS, lua_settop(L, target - 1)) {
        lua_rawgeti(L, changes, i + CHANGE_TARGET);
        lua_rawgeti(L, changes, i + CHANGE_KEY);
        lua_rawgeti(L, changes, i + CHANGE_NEW);
        note_need(L, state, unit, target);
        if (lua_topointer(L, target) == state->site->transfer->loaded_table) {
            if (!finished) continue;
            push_registered(L, state->known_loaded);
            lua_pushvalue(L, target + 2);
            raw_store(L, target + 3, target + 1);
            lua_pop(L, 1);
        }
        watch_walk(L, &state->watch, WALK_WATCH);
        watch_walk(L, &state->watch, WALK_WATCH);
    }
}

static void watch_unit(lua_State *L, struct state *state, int unit, bool finished) {
    size_t position = watch_table_count(&state->watch);
    for (lua_Integer i = FIRST_STEP; lua_rawgeti(L, unit, i) != LUA_TNIL; i++, lua_pop(L, 1))
        watch_effects(L, state, unit, lua_gettop(L), finished);
    push_registered(L, state->owners);
    while (!state->in_init && position++ < watch_table_count(&state->watch)) {
        lua_pushvalue(L, unit);
        lua_rawseti(L, -2, (lua_Integer)position);
    }
    lua_pop(L, 2);
}

static void note_growth(struct state *state, const char *name, size_t earlier_bytes) {
    size_t bytes = state->watch.bytes;
    if (bytes - earlier_bytes > state->largest_bytes) {
        state->largest_bytes = bytes - earlier_bytes;
        snprintf(state->largest_name, sizeof state->largest_name, "%s", name);
    }
    size_t largest = peek(&state->config->watched_bytes);
    while (largest < bytes && !atomic_compare_exchange_weak(&state->config->watched_bytes, &largest, bytes)) {
    }
}

/* The load's result is on top. */
static void extend_baseline(lua_State *L, struct state *state, int unit, enum unit_kind kind,
                            const char *name) {
    size_t earlier_bytes = state->watch.bytes;
    checkpoint(L, state, unit);
    exempt_kept(L, state);
    lua_pushvalue(L, -1);
    if (kind == UNIT_VALUE) watch_walk(L, &state->watch, WALK_EXEMPT);
    watch_unit(L, state, unit, true);
    if (kind != UNIT_VALUE) watch_walk(L, &state->watch, WALK_WATCH);
    watch_walk_roots(L, &state->watch);
    note_growth(state, name, earlier_bytes);
}

/* Names what has been loaded, while it is as it loaded. */
static void survey(lua_State *L, struct state *state) {
    if (!state->surveyed) names_forget_all(L, state->site->transfer);
    names_refresh(L, state->site->transfer);
    state->surveyed = true;
}

/* ---- Loading ---- */

/* Sets the task's changes aside, in a list that it pushes. */
static void leave_task(lua_State *L, struct state *state) {
    /* What the task has dropped is finalized now, or a finalizer's doings would pass for the module's. */
    if (state_made_finalizable(state)) lua_gc(L, LUA_GCCOLLECT);
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->journal);
    lua_newtable(L);
    settings_set_aside(L, state, lua_gettop(L));
    watch_settle(L, &state->watch, SETTLE_RESTORE, lua_gettop(L));
    state->epochs[1]++;
    adapter_notify(L, state, true);
}

static void return_to_task(lua_State *L, struct state *state, int stash) {
    checkpoint(L, state, 0);
    watch_exempt_open_cells(&state->watch);
    int journal = lua_gettop(L) + 1;
    push_registered(L, state->journal);
    for (lua_Integer i = (lua_Integer)lua_rawlen(L, journal); i > 0; i--, lua_pop(L, 1)) {
        lua_rawgeti(L, journal, i);
        watch_apply(L, &state->watch, journal + 1, CHANGE_OLD);
    }
    lua_pop(L, 1);
    watch_settle(L, &state->watch, SETTLE_ACCEPT, 0);
    watch_apply(L, &state->watch, stash, CHANGE_NEW);
    settings_bring_back(L, state, stash);
    adapter_notify(L, state, false);
}

static void push_unit(lua_State *L) {
    lua_createtable(L, FIRST_STEP + 1, 0);
    for (int i = 1; i < FIRST_STEP; i++) {
        lua_pushinteger(L, -1);
        lua_rawseti(L, -2, i);
    }
}

/* 0 for none. */
static void set_unit(lua_State *L, const struct state *state, const char *name, int unit) {
    push_registered(L, state->units);
    unit ? lua_pushvalue(L, unit) : lua_pushnil(L);
    raw_set_field(L, -2, name);
    lua_pop(L, 1);
}

/* Calls the function under its `count` arguments as a new unit. Leaves the unit and then two results, or
 * the error in place of both, and returns the status. */
static int load_unit(lua_State *L, struct state *state, int count, enum unit_kind kind, const char *name) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    int unit = lua_gettop(L) - count, outer = unit + 1, stash = unit + 2;
    bool outermost = state->loading == 0;
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    state->fragile = true;
    push_unit(L);
    push_registered(L, state->current_unit);
    if (outermost) {
        leave_task(L, state);
    } else {
        checkpoint(L, state, lua_gettop(L));
        /* What the inner load adds to the outer one's globals is then seen for what it is. */
        exempt_kept(L, state);
        watch_unit(L, state, lua_gettop(L), false);
        lua_pushnil(L);
    }
    lua_rotate(L, unit, 3);
    lua_pushvalue(L, unit);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    state->loading++;
    mark_replayed(L, state, unit, true);
    if (kind == UNIT_MODULE)
        set_unit(L, state, name, unit); /* now, for a module that requires this one back */

    state->fragile = false;
    state->heap.limit = limit;
    lua_Hook hook = outermost && state->settings_touched ? lua_gethook(L) : NULL; /* the task's own */
    int mask = lua_gethookmask(L), hook_count = lua_gethookcount(L);
    if (hook) lua_sethook(L, NULL, 0, 0);
    int status = lua_pcall(L, count, 2, 0);
    if (hook && !lua_gethook(L)) lua_sethook(L, hook, mask, hook_count);
    state->doomed |= state->fragile;
    state->heap.limit = SIZE_MAX;
    state->fragile = true;

    if (status == LUA_OK) {
        if (kind == UNIT_MODULE) adapter_install(L, state, name, stash + 1);
        lua_pushvalue(L, stash + 1);
        extend_baseline(L, state, unit, kind, name);
        lua_pop(L, 1);
    }
    if (status != LUA_OK && kind == UNIT_MODULE) set_unit(L, state, name, 0);
    if (status != LUA_OK) state_drop_reset_hooks(L, state, unit);
    state->loading--;
    lua_pushvalue(L, outer);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    if (outermost && status == LUA_OK) survey(L, state);
    if (outermost) return_to_task(L, state, stash);
    lua_remove(L, stash);
    lua_remove(L, outer);
    state->fragile = false;
    state->heap.limit = limit;
    return status;
}

void loader_build_value(lua_State *L, struct state *state) {
    /* What the factory shares with the module that is loading is that module's, not the value's. */
    if (rolls_back(state) && state->loading) exempt_kept(L, state);
    rolls_back(state) && state->loading ? watch_walk(L, &state->watch, WALK_WATCH) : lua_pop(L, 1);
    if (!rolls_back(state)) {
        state->plain_loading++;
        int status = lua_pcall(L, 0, 1, 0);
        state->plain_loading--;
        if (status != LUA_OK) lua_error(L);
        lua_pushnil(L);
        return;
    }
    if (load_unit(L, state, 0, UNIT_VALUE, "a worker_local") != LUA_OK) lua_error(L);
    lua_pop(L, 1);
    lua_insert(L, -2);
    if (!state->in_init) return;
    lua_pop(L, 1); /* its effects are there for good */
    lua_pushnil(L);
}

/* ---- require ---- */

/* Whether the task has changed where modules come from, other than by requiring some. */
static bool task_changed_package(lua_State *L, struct state *state, bool ignore_loaded) {
    struct watch *watch = &state->watch;
    int top = lua_gettop(L), changes = top + 1, known = top + 2;
    for (int i = 0; i < PACKAGE_LOADED; i++)
        if (watch_list_table(L, watch, state->package_positions[i], 0) > 0) return true;
    if (ignore_loaded || watch_list_table(L, watch, state->package_positions[PACKAGE_LOADED], 0) == 0)
        return false;
    lua_newtable(L);
    push_registered(L, state->known_loaded);
    watch_list_table(L, watch, state->package_positions[PACKAGE_LOADED], changes);
    bool changed = false;
    for (lua_Integer i = 0, length = changes_length(L, changes); i < length && !changed;
         i += CHANGE_SLOTS, lua_pop(L, 2)) {
        lua_rawgeti(L, changes, i + CHANGE_KEY);
        lua_rawget(L, known);
        changed = lua_rawgeti(L, changes, i + CHANGE_NEW) == LUA_TNIL || !lua_rawequal(L, -1, -2);
    }
    lua_settop(L, top);
    return changed;
}

void loader_anchor(lua_State *L, const struct state *state, const char *name, int module) {
    push_registered(L, state->anchors);
    if (raw_field(L, -1, name) == LUA_TNIL) {
        lua_pushvalue(L, module);
        raw_set_field(L, -3, name);
    }
    lua_pop(L, 2);
}

/* A C module that has been opened once. A stub in package.loaded is no reason to open it for every task. */
static bool is_anchored(lua_State *L, const struct state *state, int name) {
    push_registered(L, state->anchors);
    bool anchored = raw_lookup(L, -1, name) != LUA_TNIL;
    return lua_pop(L, 2), anchored;
}

static int l_load_plainly(lua_State *L) {
    push_registered(L, state_of(L)->plain_require);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 2);
    const char *extension = lua_type(L, 3) == LUA_TSTRING ? strrchr(lua_tostring(L, 3), '.') : NULL;
    if (extension && strcmp(extension, ".so") == 0) loader_anchor(L, state_of(L), lua_tostring(L, 1), 2);
    adapter_install(L, state_of(L), lua_tostring(L, 1), 2);
    return 2;
}

/* A load that sees the task's changes, and goes away with them. */
static int require_plainly(lua_State *L, struct state *state) {
    lua_pushcfunction(L, l_load_plainly);
    lua_pushvalue(L, 1);
    state->plain_loading++;
    int status = lua_pcall(L, 1, 2, 0);
    state->plain_loading--;
    names_forget_fingerprint(state->site->transfer);
    if (status != LUA_OK) return lua_error(L);
    if (rolls_back(state) && !state->loading) { /* a C module's metatables stay in the registry */
        state->fragile = true;
        watch_walk_roots(L, &state->watch);
        state->fragile = false;
    }
    return 2;
}

static int l_require(lua_State *L) {
    struct state *state = state_of(L);
    const char *name = luaL_checkstring(L, 1);
    enum { NAME = 1, LOADED, MODULE, UNITS, UNIT };
    lua_settop(L, NAME);
    push_registered(L, state->site->transfer->loaded);
    lua_getfield(L, LOADED, name);
    bool loaded = lua_toboolean(L, MODULE);
    if (loaded && !state->loading) return 1;
    push_registered(L, state->units);
    bool recorded = raw_lookup(L, UNITS, NAME) == LUA_TTABLE && rolls_back(state);
    if (loaded) {
        if (recorded && is_replayed(L, state, UNIT)) require_unit(L, state, UNIT);
        return lua_settop(L, MODULE), 1;
    }
    bool dropped = recorded && is_replayed(L, state, UNIT); /* from package.loaded, to be loaded again */
    bool plainly = !rolls_back(state);
    /* luapool's own table is made once, so it must be made on the baseline. */
    if (!plainly && !state->loading && !(state->pristine && !dropped) &&
        (recorded || strcmp(name, "luapool") != 0)) {
        state->fragile = true;
        plainly = dropped || task_changed_package(L, state, is_anchored(L, state, NAME));
        state->fragile = false;
    }
    if (plainly) return require_plainly(L, state);
    if (recorded && !dropped && require_unit(L, state, UNIT)) {
        lua_getfield(L, LOADED, name);
        lua_rawgeti(L, UNIT, LOADER_DATA);
        return 2;
    }
    if (recorded) return require_plainly(L, state); /* in a load, that makes it part of the current unit */
    /* It may need what an earlier module of this task has done, which the baseline lacks. */
    bool may_retry = state->replayed && !state->loading;
    lua_settop(L, UNITS);
    push_registered(L, state->plain_require);
    lua_pushvalue(L, NAME);
    int status = load_unit(L, state, 1, UNIT_MODULE, name);
    if (status == LUA_ERRRUN && may_retry && !state->doomed) return require_plainly(L, state);
    if (status != LUA_OK) return lua_error(L);
    lua_pushvalue(L, -1);
    lua_rawseti(L, UNIT, LOADER_DATA);
    return require_unit(L, state, UNIT) ? 2 : require_plainly(L, state);
}

static void require_for_transfer(lua_State *L, const char *name) {
    lua_pushcfunction(L, l_require);
    lua_pushstring(L, name);
    lua_call(L, 1, 1);
    struct state *state = state_of(L);
    if (!state->noting_modules || state->loading || state->plain_loading) return;
    lua_pushstring(L, name);
    list_push(L, state->function_modules);
    lua_pushvalue(L, -1);
    list_push(L, state->function_modules);
}

bool loader_require_again(lua_State *L, struct state *state) {
    int list = lua_gettop(L) + 1;
    bool same = true;
    push_registered(L, state->function_modules);
    for (lua_Integer i = 1; same && lua_rawgeti(L, list, i) != LUA_TNIL; i += 2, lua_settop(L, list)) {
        require_for_transfer(L, lua_tostring(L, -1));
        same = lua_rawgeti(L, list, i + 1) && lua_rawequal(L, -1, -2);
    }
    lua_settop(L, list - 1);
    return same;
}

void loader_open(lua_State *L, struct state *state) {
    lua_getglobal(L, "require");
    state->plain_require = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_register(L, "require", l_require);
    state->site->transfer->require = require_for_transfer;
}

static void find_package_tables(lua_State *L, struct state *state) {
    int top = lua_gettop(L);
    push_registered(L, state->site->package);
    raw_field(L, -1, "searchers");
    push_registered(L, state->site->preload);
    push_registered(L, state->site->transfer->loaded);
    for (int i = 0; i <= PACKAGE_LOADED; i++)
        state->package_positions[i] = watch_position(L, &state->watch, top + 1 + i);
    lua_settop(L, top);
}

void loader_run_init(lua_State *L, struct state *state) {
    if (!rolls_back(state)) {
        lua_call(L, 0, 0);
        return;
    }
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    watch_open(L, &state->watch);
    lua_pushglobaltable(L);
    watch_walk(L, &state->watch, WALK_WATCH);
    watch_walk_roots(L, &state->watch);
    int unit = lua_gettop(L);
    push_unit(L);
    lua_insert(L, unit);
    lua_pushvalue(L, unit);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->journal);
    state->loading = 1;
    adapter_notify(L, state, true);
    state->heap.limit = limit;
    lua_call(L, 0, 1);
    state->heap.limit = SIZE_MAX;
    extend_baseline(L, state, unit, UNIT_INIT, "init");
    find_package_tables(L, state);
    if (state->config->init.size > 0 || state->config->host.open_state) survey(L, state);
    state->loading = 0;
    state->replayed = false;
    watch_exempt_open_cells(&state->watch);
    adapter_notify(L, state, false);
    lua_newtable(L); /* nothing that `init` loaded needs replaying */
    lua_rawseti(L, LUA_REGISTRYINDEX, state->units);
    lua_settop(L, unit - 1);
}
