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
    void **handle = handle_new(L, context, kind);
    *handle = handle_classes[kind]->retain(object);
    handle_remember(L, context, lua_gettop(L));
}

void *handle_take(lua_State *L, struct context *context, enum kind kind, int index) {
    void *object = *(void **)lua_touserdata(L, index);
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

static int l_finalize(lua_State *L) {
    struct handle *handle = lua_touserdata(L, 1);
    bool is_handle = handle && lua_rawlen(L, 1) == sizeof *handle; /* a script can call this on anything */
    for (int kind = 0; is_handle && kind < KIND_COUNT; kind++) {
        void *object = handle->object;
        if (handle->class != handle_classes[kind] || !object) continue;
        handle->object = NULL;
        handle->class->type.release(object);
        if (kind == KIND_POOL) tenancies_sweep(L, handle->context);
        break;
    }
    return 0;
}

void handles_open(lua_State *L, struct context *context) {
    context->handles = register_table(L, "v");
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
        lua_pushcfunction(L, l_finalize);
        lua_setfield(L, -2, "__gc");
        transfer_register(L, &class->type);

        context->metatables[kind] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
}
