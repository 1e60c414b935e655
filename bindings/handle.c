#include "bindings.h"

const struct handle_class *const handle_classes[KIND_COUNT] = {
    &pool_class, &future_class, &channel_class, &share_class, &task_local_class, &worker_local_class};

void **handle_new(lua_State *L, struct context *context, enum kind kind) {
    struct handle *handle = lua_newuserdatauv(L, sizeof *handle, handle_classes[kind]->user_values);
    *handle = (struct handle){NULL, handle_classes[kind], context};
    push_registered(L, context->metatables[kind]);
    lua_setmetatable(L, -2);
    if (context->site->state) state_note_handle(context->site->state);
    return &handle->object;
}

void handle_remember(lua_State *L, struct context *context, int index) {
    struct future_handle *future = (struct future_handle *)handle_test(L, KIND_FUTURE, index);
    if (future) future->remembered = true;
    push_registered(L, context->handles);
    lua_pushvalue(L, index);
    lua_rawsetp(L, -2, *(void **)lua_touserdata(L, index));
    lua_pop(L, 1);
}

void handle_push(lua_State *L, struct context *context, enum kind kind, void *object) {
    push_registered(L, context->handles);
    lua_rawgetp(L, -1, object);
    lua_remove(L, -2);
    void **known = lua_touserdata(L, -1);
    if (known && *known == object) {
        if (context->site->state) context->site->state->made_handle = true;
        return;
    }
    lua_pop(L, 1);
    if (kind == KIND_FUTURE) {
        struct future_handle *future = future_new(L, context);
        future_fill(future, luapool_future_retain(object));
    } else {
        void **handle = handle_new(L, context, kind);
        *handle = handle_classes[kind]->retain(object);
    }
    handle_remember(L, context, lua_gettop(L));
    if (context->closing && kind != KIND_FUTURE)
        handle_postpone(L, context, lua_gettop(L)); /* Lua finalizes nothing that is made now */
}

void *handle_take(lua_State *L, struct context *context, enum kind kind, int index) {
    void *object = kind == KIND_FUTURE ? check_future(L, index) : *(void **)lua_touserdata(L, index);
    if (!object) return NULL;
    handle_remember(L, context, index);
    return handle_classes[kind]->retain(object);
}

void handle_refuse(lua_State *L, enum kind kind, int index) {
    const char *name = handle_classes[kind]->type.name;
    if (luaL_testudata(L, index, name)) luaL_error(L, "this %s has been finalized", name);
    luaL_typeerror(L, index, name);
    __builtin_unreachable();
}

static void release(lua_State *L, struct handle *handle) {
    void *object = handle->object;
    handle->object = NULL;
    if (object && handle->class == &pool_class) tenancy_let_go(handle->context, object);
    if (object) handle->class->type.release(object);
    if (handle->class == &pool_class) tenancies_sweep(L, handle->context);
}

void handle_postpone(lua_State *L, const struct context *context, int index) {
    lua_pushvalue(L, index);
    list_push(L, context->postponed);
}

void handles_release_postponed(lua_State *L, const struct context *context) {
    push_registered(L, context->postponed);
    for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--) {
        lua_rawgeti(L, -1, i);
        release(L, lua_touserdata(L, -1));
        lua_pushnil(L);
        lua_rawseti(L, -3, i);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
}

static int l_finalize(lua_State *L) {
    struct handle *handle = lua_touserdata(L, 1);
    if (!handle || lua_rawlen(L, 1) != sizeof *handle) return 0; /* a script can call this on anything */
    int kind = 0;
    while (kind < KIND_COUNT && handle->class != handle_classes[kind]) kind++;
    if (kind == KIND_COUNT) return 0;
    /* With no caller this may be lua_close, which has yet to run the callbacks that may use the handle. */
    lua_Debug caller;
    if (unlikely(handle->context->callbacks_pending > 0) && !handle->context->closing &&
        !lua_getstack(L, 1, &caller))
        handle_postpone(L, handle->context, 1);
    else
        release(L, handle);
    return 0;
}

void handles_open(lua_State *L, struct context *context) {
    context->handles = register_table(L, "v");
    context->postponed = register_table(L, NULL);
    roster_open(L, context);
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        const struct handle_class *class = handle_classes[kind];
        luaL_newmetatable(L, class->type.name);
        if (class->methods) {
            lua_newtable(L);
            add_functions(L, context, class->methods);
            add_embedded(L, context, class->type.name);
            lua_setfield(L, -2, "__index");
        }
        if (class->metamethods) add_functions(L, context, class->metamethods);
        kind == KIND_FUTURE ? lua_pushnil(L) : lua_pushcfunction(L, l_finalize);
        lua_setfield(L, -2, "__gc");
        transfer_register(L, &class->type);

        context->metatables[kind] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
}
