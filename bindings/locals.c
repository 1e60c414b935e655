/* luapool.task_local, luapool.worker_local and luapool.on_reset. */
#include "bindings.h"
#include "transfer/names.h"

struct local {
    struct counted counted;
    bool inherit;
    bool sending; /* a worker-local's functions are being encoded; they may capture the local itself */
    /* A task-local's default, if it has one. A worker-local's two functions, once it has first travelled:
     * until then only its own state has it, and there its handle's user values hold them. */
    struct message message;
};

static void destroy_local(void *object) {
    message_clear(&((struct local *)object)->message);
    free(object);
}

static struct local *push_local(lua_State *L, enum kind kind) {
    void **handle = handle_new(L, context_of(L), kind);
    *handle = counted_new(sizeof(struct local), destroy_local);
    if (!*handle) raise_no_memory(L);
    return *handle;
}

/* A module's local is made anew wherever the module loads, so it must travel by name. */
static bool belongs_to_module(lua_State *L, int index) {
    struct transfer *transfer = transfer_of(L);
    names_refresh(L, transfer);
    return names_push_name(L, transfer, index) && (lua_pop(L, 1), true);
}

/* ---- Task-locals: site->locals and site->inherited map a handle to its value in a box ---- */

static int l_task_local(lua_State *L) {
    static const char *const names[] = {"default", "inherit", NULL};
    if (lua_isnoneornil(L, 1)) return push_local(L, KIND_TASK_LOCAL), 1;
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    check_option_names(L, 1, names, NULL);
    bool has_default = lua_getfield(L, 1, "default") != LUA_TNIL;
    struct local *local = push_local(L, KIND_TASK_LOCAL);
    local->inherit = option_boolean(L, 1, "inherit", false);
    struct encoding encoding = {.first = 2, .count = 1, .noun = "option 'default'", .number = -1};
    if (has_default) transfer_encode(L, context_of(L)->site->transfer, &encoding, &local->message);
    return 1;
}

/* Leaves the handle, one argument and the table of values on the stack. */
static const struct local *open_task_local(lua_State *L) {
    const struct local *local = handle_check(L, KIND_TASK_LOCAL, 1)->object;
    const struct site *site = context_of(L)->site;
    lua_settop(L, 2);
    push_registered(L, local->inherit ? site->inherited : site->locals);
    return local;
}

static void store_task_local(lua_State *L, const struct local *local) {
    struct site *site = context_of(L)->site;
    site->has_locals = true;
    site->has_inherited |= local->inherit;
    lua_createtable(L, 1, 0);
    lua_pushvalue(L, 2);
    lua_rawseti(L, -2, 1);
    raw_store(L, 3, 1);
}

static int l_get_task_local(lua_State *L) {
    const struct local *local = open_task_local(L);
    if (raw_lookup(L, 3, 1) == LUA_TTABLE) return lua_rawgeti(L, -1, 1), 1;
    if (local->message.size == 0) return 1;
    transfer_push(L, context_of(L)->site->transfer, &local->message);
    lua_copy(L, -1, 2);
    if (lua_type(L, 2) > LUA_TSTRING) store_task_local(L, local); /* this task's own copy */
    return 1;
}

static int l_set_task_local(lua_State *L) { return store_task_local(L, open_task_local(L)), 0; }

static int l_remove_task_local(lua_State *L) {
    open_task_local(L);
    lua_pushnil(L);
    return raw_store(L, 3, 1), 0;
}

/* ---- Worker-locals: context->values maps a local to an entry, a userdata that holds a reference to it ----
 */

enum { ENTRY_VALUE = 1, ENTRY_EFFECTS, ENTRY_CLOSE, ENTRY_SLOTS = ENTRY_CLOSE };

static int l_worker_local(lua_State *L) {
    check_callable(L, 1);
    if (!lua_isnoneornil(L, 2)) check_callable(L, 2);
    lua_settop(L, 2);
    push_local(L, KIND_WORKER_LOCAL);
    for (int i = 1; i <= 2; i++) {
        lua_pushvalue(L, i);
        lua_setiuservalue(L, 3, i);
    }
    return 1;
}

static int l_close_value(lua_State *L) {
    struct state *state = context_open(L)->site->state;
    if (lua_getiuservalue(L, 1, ENTRY_CLOSE) == LUA_TNIL) return 0;
    lua_getiuservalue(L, 1, ENTRY_EFFECTS);
    state ? loader_replay(L, state) : lua_pop(L, 1);
    lua_getiuservalue(L, 1, ENTRY_VALUE);
    return lua_call(L, 1, 0), 0;
}

static int l_finalize_entry(lua_State *L) {
    struct local **local = lua_touserdata(L, 1);
    if (!*local) return 0;
    counted_release(*local);
    *local = NULL;
    lua_pushcfunction(L, l_close_value);
    lua_pushvalue(L, 1);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK)
        report(&context_open(L)->defaults.host, "closing a worker_local failed: %s",
               luaL_tolstring(L, -1, NULL));
    return 0;
}

/* The values of locals that have no handle left anywhere. Once the list has doubled, to keep it linear. */
static void close_orphans(lua_State *L, struct context *context) {
    if (++context->value_count < 2 * context->values_swept + 8) return;
    int values = lua_gettop(L) + 1;
    push_registered(L, context->values);
    context->value_count = 0;
    for (lua_pushnil(L); lua_next(L, values); lua_pop(L, 1)) {
        const struct local *local = lua_touserdata(L, values + 1);
        if (atomic_load(&local->counted.references) > 1) {
            context->value_count++;
            continue;
        }
        lua_pushnil(L);
        raw_store(L, values, values + 1); /* its finalizer does the rest */
    }
    context->values_swept = context->value_count;
    lua_pop(L, 1);
}

/* (handle) -> { value, close }; it runs on the baseline, so the functions are copied there */
static int l_build(lua_State *L) {
    const struct local *local = *(struct local **)lua_touserdata(L, lua_upvalueindex(1));
    lua_createtable(L, 2, 0);
    if (lua_getiuservalue(L, lua_upvalueindex(1), 1) != LUA_TNIL) {
        lua_getiuservalue(L, lua_upvalueindex(1), 2);
    } else {
        lua_pop(L, 1);
        transfer_push(L, transfer_of(L), &local->message);
    }
    lua_rawseti(L, 1, 2);
    lua_call(L, 0, 1);
    lua_rawseti(L, 1, 1);
    return 1;
}

static void push_new_entry(lua_State *L, struct context *context, struct local *local) {
    struct state *state = context->site->state;
    close_orphans(L, context);
    int built = lua_gettop(L) + 1, entry = built + 2;
    lua_pushvalue(L, 1);
    lua_pushcclosure(L, l_build, 1);
    if (state) lua_getiuservalue(L, 1, 1);
    if (state) loader_build_value(L, state);
    if (!state) lua_call(L, 0, 2);
    struct local **owner = lua_newuserdatauv(L, sizeof(struct local *), ENTRY_SLOTS);
    *owner = NULL;
    set_finalizer(L, l_finalize_entry); /* after the value's own, so it runs before them */
    *owner = counted_retain(local);
    lua_rawgeti(L, built, 1);
    lua_pushvalue(L, built + 1);
    lua_rawgeti(L, built, 2);
    for (int i = ENTRY_SLOTS; i > 0; i--) lua_setiuservalue(L, entry, i);
}

static int l_get_worker_local(lua_State *L) {
    struct context *context = context_of(L);
    struct local *local = handle_check(L, KIND_WORKER_LOCAL, 1)->object;
    lua_settop(L, 1);
    push_registered(L, context->values);
    if (lua_rawgetp(L, 2, local) == LUA_TNIL) {
        push_new_entry(L, context, local);
        lua_copy(L, -1, 3);
        lua_rawsetp(L, 2, local);
    }
    lua_getiuservalue(L, 3, ENTRY_EFFECTS);
    if (context->site->state) loader_replay(L, context->site->state);
    return lua_getiuservalue(L, 3, ENTRY_VALUE), 1;
}

static int l_on_reset(lua_State *L) {
    struct state *state = context_of(L)->site->state;
    check_callable(L, 1);
    lua_settop(L, 1);
    if (state) state_add_reset_hook(L, state, true); /* a script loads the same modules, and is never reset */
    return 0;
}

/* ---- The classes ---- */

HANDLE_TRANSFER(KIND_TASK_LOCAL, take_task_handle, push_task_local)
HANDLE_TRANSFER(KIND_WORKER_LOCAL, take_worker_handle, push_worker_local)

static void *take_task_local(lua_State *L, int index) {
    return belongs_to_module(L, index) ? NULL : take_task_handle(L, index);
}

static void *take_worker_local(lua_State *L, int index) {
    struct local *local = *(struct local **)lua_touserdata(L, index);
    if (!local || belongs_to_module(L, index)) return NULL;
    if (local->message.size == 0 && !local->sending) {
        struct encoding encoding = {
            .first = lua_gettop(L) + 1, .count = 2, .noun = "a worker_local's function", .number = -1};
        lua_getiuservalue(L, index, 1);
        lua_getiuservalue(L, index, 2);
        local->sending = true;
        bool encoded = transfer_try_encode(L, transfer_of(L), &encoding, &local->message);
        local->sending = false;
        if (!encoded) lua_error(L);
        lua_pop(L, 2);
    }
    return take_worker_handle(L, index);
}

const luaL_Reg local_functions[] = {
    {"task_local", l_task_local}, {"worker_local", l_worker_local}, {"on_reset", l_on_reset}, {NULL, NULL}};
static const luaL_Reg task_methods[] = {
    {"get", l_get_task_local}, {"set", l_set_task_local}, {"remove", l_remove_task_local}, {NULL, NULL}};
static const luaL_Reg worker_methods[] = {{"get", l_get_worker_local}, {NULL, NULL}};

const struct handle_class task_local_class = {
    {"luapool.task_local", take_task_local, push_task_local, counted_release},
    counted_retain,
    task_methods,
    NULL,
    0};
const struct handle_class worker_local_class = {
    {"luapool.worker_local", take_worker_local, push_worker_local, counted_release},
    counted_retain,
    worker_methods,
    NULL,
    2};
