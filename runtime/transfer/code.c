#include "transfer/code.h"

#include <stdio.h>

#include "layout/layout.h"
#include "transfer/globals.h"
#include "transfer/names.h"

/* A receiver forgets all that it has loaded when that passes this; each function counts for at least the
 * second number. */
enum { FACTORY_BUDGET = 4 << 20, FACTORY_OVERHEAD = 2048 };

const luapool_type code_type = {.name = "code", .release = counted_release};

static void destroy_code(void *object) {
    struct code *code = object;
    message_clear(&code->dump);
    message_clear(&code->factory);
    message_clear(&code->reads);
    free(code);
}

/* ---- Sending ---- */

static int write_dump(lua_State *L, const void *bytes, size_t size, void *message) {
    (void)L;
    return !message_append(message, bytes, size);
}

static void drop_standard_reads(struct code *code) {
    struct upvalue_read *reads = (void *)code->reads.data;
    size_t kept = 0;
    for (size_t i = 0; i < code->reads.size / sizeof *reads; i++)
        if (!global_is_standard(reads[i].name, reads[i].size)) reads[kept++] = reads[i];
    code->reads.size = kept * sizeof *reads;
}

static void fill_code(lua_State *L, struct transfer *transfer, int index, struct code *code) {
    static _Atomic lua_Integer last_id;
    code->id = ++last_id;
    code->in_script = !names_may_own(L, transfer, index);
    lua_pushvalue(L, index);
    if (lua_dump(L, write_dump, &code->dump, false) != 0) raise_no_memory(L);
    lua_Debug info;
    lua_getinfo(L, ">Su", &info);
    code->upvalue_count = info.nups;
    snprintf(code->name, sizeof code->name, "%s:%d", info.short_src, info.linedefined);
    if (!bytecode_study(code->dump.data, code->dump.size, &code->reads, &code->factory))
        luaL_error(L, "not enough memory, or bytecode that is not Lua 5.4's, in %s", code->name);
    drop_standard_reads(code);
    code->inert = code->upvalue_count == 0 && bytecode_is_inert(code->dump.data, code->dump.size);
}

/* The cache is keyed by the prototype's address, so an entry must die before its prototype. Its owner is
 * weakly held there, holds the closure, and is kept alive by nothing but that closure. */
static struct owner *push_dumped(lua_State *L, struct transfer *transfer, int index, const void *key) {
    luaL_checkstack(L, 8, NULL);
    void **owner = push_owner(L);
    int slot = lua_gettop(L);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, slot, 1);
    *owner = counted_new(sizeof(struct code), destroy_code);
    if (!*owner) raise_no_memory(L);
    fill_code(L, transfer, index, *owner);
    push_registered(L, transfer->code_anchors);
    lua_pushvalue(L, slot);
    raw_store(L, slot + 1, index);
    push_registered(L, transfer->codes);
    lua_pushvalue(L, slot);
    lua_rawsetp(L, -2, key);
    lua_settop(L, slot);
    return lua_touserdata(L, slot);
}

struct code *code_find(lua_State *L, struct transfer *transfer, int index, struct recent_code *recent) {
    const void *key = layout_prototype(lua_topointer(L, index));
    int top = lua_gettop(L);
    push_registered(L, transfer->codes);
    lua_rawgetp(L, -1, key);
    struct owner *owner = lua_touserdata(L, -1);
    if (!owner || !owner->object) owner = push_dumped(L, transfer, index, key);
    lua_settop(L, top);
    owner->mirror = &recent->code;
    *recent = (struct recent_code){owner->object, key};
    return owner->object;
}

void code_release_spares(struct transfer *transfer) {
    for (; transfer->spare_references > 0; transfer->spare_references--)
        counted_release(transfer->spare_code);
    transfer->spare_code = NULL;
}

void code_reclaim(struct transfer *transfer, struct message *message) {
    if (message->holds_objects || !message->references_end) return;
    struct reference reference;
    memcpy(&reference, message->data + message->references_end - sizeof reference, sizeof reference);
    if (reference.previous_end) return;
    if (unlikely(transfer->spare_code != reference.object)) code_release_spares(transfer);
    transfer->spare_code = reference.object;
    transfer->spare_references++;
    message->references_end = 0;
}

/* ---- Receiving ---- */

/* Pushes what is cached under `key`, or nothing. */
static bool push_cached(lua_State *L, const struct transfer *transfer, lua_Integer key) {
    push_registered(L, transfer->factories);
    bool found = lua_rawgeti(L, -1, key) != LUA_TNIL;
    if (found) lua_copy(L, -1, -2);
    lua_pop(L, found ? 1 : 2);
    return found;
}

static void cache_top(lua_State *L, const struct transfer *transfer, lua_Integer key) {
    push_registered(L, transfer->factories);
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, key);
    lua_pop(L, 1);
}

void code_push_closure(lua_State *L, struct transfer *transfer, const struct code *code) {
    if (!push_cached(L, transfer, code->id)) {
        if (transfer->factory_bytes > FACTORY_BUDGET) {
            lua_newtable(L);
            lua_rawseti(L, LUA_REGISTRYINDEX, transfer->factories);
            transfer->factory_bytes = 0;
        }
        if (luaL_loadbufferx(L, (const char *)code->factory.data, code->factory.size, "=?", "b") != LUA_OK)
            lua_error(L);
        cache_top(L, transfer, code->id);
        transfer->factory_bytes += code->factory.size + FACTORY_OVERHEAD;
    }
    lua_call(L, 0, 1);
}

void code_push_cached(lua_State *L, struct transfer *transfer, const struct code *code) {
    if (push_cached(L, transfer, -code->id)) {
        if (code->upvalue_count == 0) return;
        lua_getupvalue(L, -1, 1); /* a task may have assigned its _ENV */
        bool intact = lua_topointer(L, -1) == transfer->globals;
        lua_pop(L, intact ? 1 : 2);
        if (intact) return;
    }
    code_push_closure(L, transfer, code);
    lua_pushglobaltable(L);
    if (!lua_setupvalue(L, -2, 1)) lua_pop(L, 1);
    cache_top(L, transfer, -code->id);
}
