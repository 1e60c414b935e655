#include "layout/layout.h"

#include <lauxlib.h>
#include <stdlib.h>

bool layout_known;

/* ---- The proof ---- */

static bool is_integer(luapool_value value, int64_t expected) {
    return value.type == LUAPOOL_INTEGER && value.as.integer == expected;
}

/* Each check reads plain fields, and compares them with known values, before it follows a pointer. */
static bool table_holds(const struct raw_table *table, const void *metatable, const char *key) {
    if (table->tag != LUA_TTABLE || table->log_nodes != 1 || table->metatable != metatable ||
        layout_array_size(table) != 8 || table->last_free < table->nodes ||
        table->last_free > table->nodes + 2)
        return false;
    int found = 0;
    for (size_t i = 0; i < 2; i++) {
        const struct raw_node *node = &table->nodes[i];
        if (node->key_tag == RAW_SHORT_STRING && node->key.string->contents == key)
            found += node->key.string->length == 3 && node->tag == RAW_FLOAT && node->payload.number == 0.5;
        else
            found += node->key_tag == RAW_TRUE && node->tag == RAW_FALSE;
    }
    return found == 2 && is_integer(layout_element(table, 4), 55) &&
           layout_element(table, 5).type == LUAPOOL_NIL;
}

static bool closures_hold(lua_State *L, int first, int second) {
    const struct raw_closure *one = lua_topointer(L, first), *other = lua_topointer(L, second);
    const struct raw_upvalue *upvalue = lua_upvalueid(L, first, 1);
    return one->upvalue_count == 1 && one->prototype && one->prototype == other->prototype &&
           upvalue->cell == &upvalue->closed &&
           is_integer(layout_value(upvalue->cell->tag, upvalue->cell->payload), 7);
}

static bool userdata_holds(lua_State *L, int metatable) {
    const char *memory = lua_newuserdatauv(L, 40, 0);
    lua_pushvalue(L, metatable);
    lua_setmetatable(L, -2);
    const struct raw_userdata *block = (const void *)(memory - sizeof *block);
    return block->tag == LUA_TUSERDATA && block->size == 40 &&
           block->metatable == lua_topointer(L, metatable);
}

static bool thread_holds(lua_State *L) {
    lua_State *coroutine = lua_newthread(L);
    int results;
    lua_pushcfunction(coroutine, lua_error);
    lua_pushboolean(coroutine, true);
    int status = lua_resume(coroutine, L, 1, &results);
    const struct raw_thread *raw = (const void *)coroutine;
    return raw->tag == LUA_TTHREAD && raw->status == status && raw->allows_hooks == 1;
}

void layout_prove(lua_State *L) {

    static bool decided;
    os_lock_global();
    bool skip = decided;
    os_unlock_global();
    if (skip) return;

    int top = lua_gettop(L);
    luaL_checkstack(L, 8, NULL);
    if (luaL_loadstring(L, "local t = {11, 22, 33, 44, 55, nil, nil, nil, key = 0.5, [true] = false}"
                           "local function make(n) return function() return n end end "
                           "return t, {}, 'key', make(7), make(8), #t") != LUA_OK)
        lua_error(L);
    lua_call(L, 0, 5);
    lua_pushvalue(L, top + 2);
    lua_setmetatable(L, top + 1);
    bool holds =
        !getenv("LUAPOOL_PORTABLE") && sizeof(lua_Integer) == 8 && sizeof(lua_Number) == 8 &&
        table_holds(lua_topointer(L, top + 1), lua_topointer(L, top + 2), lua_tostring(L, top + 3)) &&
        closures_hold(L, top + 4, top + 5) && userdata_holds(L, top + 2) && thread_holds(L);
    lua_settop(L, top);

    os_lock_global();
    if (!decided) layout_known = holds;
    decided = true;
    os_unlock_global();
}

/* ---- Reading tables ---- */

static bool is_object(uint8_t tag) { return (tag & RAW_TYPE_BITS) >= LUA_TSTRING && tag != RAW_SHORT_STRING; }

struct table_shape layout_shape(lua_State *L, int index) {
    if (!layout_known) return (struct table_shape){.elements = 0};
    const struct raw_table *table = lua_topointer(L, index);
    struct table_shape shape = {.elements = layout_array_size(table)};
    while (shape.elements > 0 && !(table->array[shape.elements - 1].tag & RAW_TYPE_BITS)) shape.elements--;
    bool objects = table->metatable != NULL;
    for (size_t i = 0; i < shape.elements && !objects; i++) objects = is_object(table->array[i].tag);
    for (size_t i = 0, count = layout_node_count(table); i < count; i++) {
        const struct raw_node *node = &table->nodes[i];
        if (!(node->tag & RAW_TYPE_BITS)) continue;
        shape.fields++;
        objects |= is_object(node->tag) || is_object(node->key_tag);
    }
    shape.flat = !objects;
    return shape;
}

static uint64_t mix(const void *key, const void *value) {
    uint64_t hash = ((uintptr_t)key * 0x9E3779B97F4A7C15U) ^ (uintptr_t)value;
    return (hash ^ hash >> 29) * 0xBF58476D1CE4E5B9U;
}

uint64_t layout_fingerprint(lua_State *L, const void *table, int reference) {
    uint64_t sum = 1;
    if (layout_known) {
        const struct raw_table *raw = table;
        for (const struct raw_node *node = raw->nodes, *end = node + layout_node_count(raw); node < end;
             node++)
            if (node->tag & RAW_TYPE_BITS) sum += mix(node->key.pointer, node->payload.pointer);
        return sum;
    }
    lua_rawgeti(L, LUA_REGISTRYINDEX, reference);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
        sum += mix(lua_topointer(L, -2), lua_topointer(L, -1));
    lua_pop(L, 1);
    return sum;
}

/* ---- Noticing changes ---- */

typedef uint64_t vector __attribute__((vector_size(32), aligned(8), may_alias));

void snapshot_take(struct snapshot *snapshot, const void *table) {
    const struct raw_table *raw = snapshot->table = table;
    if (!layout_known) return;
    size_t node_bytes = layout_node_count(raw) * sizeof(struct raw_node);
    size_t array_bytes = layout_array_size(raw) * sizeof(struct raw_value);
    char *bytes = snapshot->bytes;
    if (!bytes || node_bytes + array_bytes != snapshot->node_bytes + snapshot->array_bytes) {
        free(bytes);
        bytes = aligned_alloc(sizeof(vector), (node_bytes + array_bytes + sizeof(vector) - 1) /
                                                  sizeof(vector) * sizeof(vector));
    }
    *snapshot = (struct snapshot){raw,
                                  bytes ? layout_sizes(raw) : 0,
                                  raw->nodes,
                                  raw->array,
                                  raw->metatable,
                                  node_bytes,
                                  array_bytes,
                                  snapshot->capacity,
                                  bytes};
    if (bytes) memcpy(bytes, raw->nodes, node_bytes);
    if (bytes && array_bytes) memcpy(bytes + node_bytes, raw->array, array_bytes);
}

void snapshot_free(struct snapshot *snapshot) {
    free(snapshot->bytes);
    *snapshot = (struct snapshot){0};
}

/* Most tables are a few hundred bytes, where calling memcmp costs as much as comparing. Four nodes are three
 * vectors. */
#define FOUR_NODES(i) ((now[i] ^ then[i]) | (now[i + 1] ^ then[i + 1]) | (now[i + 2] ^ then[i + 2]))

__attribute__((always_inline)) static inline bool same_nodes(const struct snapshot *snapshot) {
    const vector *now = (const void *)snapshot->nodes, *then = (const void *)snapshot->bytes;
    size_t bytes = snapshot->node_bytes;
    if (bytes == sizeof(struct raw_node)) return memcmp(now, then, sizeof(struct raw_node)) == 0;
    if (bytes == 2 * sizeof(struct raw_node)) return memcmp(now, then, 2 * sizeof(struct raw_node)) == 0;
    vector different = FOUR_NODES(0);
    if (bytes > 4 * sizeof(struct raw_node)) different |= FOUR_NODES(3);
    for (size_t i = 6; i < bytes / sizeof(vector); i += 6) different |= FOUR_NODES(i) | FOUR_NODES(i + 3);
    different |= (vector){different[2], different[3], different[0], different[1]};
    return (different[0] | different[1]) == 0;
}

__attribute__((always_inline)) static inline bool same_elements(const struct snapshot *snapshot) {
    return likely(snapshot->array_bytes == 0) ||
           memcmp(snapshot->array, snapshot->bytes + snapshot->node_bytes, snapshot->array_bytes) == 0;
}

__attribute__((always_inline)) static inline size_t first_changed(const struct snapshot *snapshots,
                                                                  size_t count) {
    size_t i = 0;
    for (const struct snapshot *snapshot = snapshots; i < count; i++, snapshot++) {
        bool same = likely(snapshot_same_header(snapshot)) ? same_nodes(snapshot) && same_elements(snapshot)
                                                           : !snapshot->table;
        if (unlikely(!same)) break;
    }
    return i;
}

OS_WIDE_VECTORS static size_t first_changed_wide(const struct snapshot *snapshots, size_t count) {
    return first_changed(snapshots, count);
}

__attribute__((noinline)) static size_t first_changed_narrow(const struct snapshot *snapshots, size_t count) {
    return first_changed(snapshots, count);
}

size_t snapshots_first_changed(const struct snapshot *snapshots, size_t count) {
    return (os_has_wide_vectors() ? first_changed_wide : first_changed_narrow)(snapshots, count);
}

static bool same_value(uint8_t tag, union raw_payload payload, uint8_t old_tag,
                       union raw_payload old_payload) {
    return tag == old_tag && payload.integer == old_payload.integer;
}

/* The first node from `i` on whose bytes differ, or their number. */
static inline size_t next_changed_node(const struct snapshot *snapshot, size_t i) {
    enum { STRIDE = 8 };
    const struct raw_node *now = snapshot->table->nodes, *then = (const void *)snapshot->bytes;
    for (size_t count = layout_node_count(snapshot->table); i < count;) {
        if (i % STRIDE == 0 && count > STRIDE && memcmp(now + i, then + i, STRIDE * sizeof *now) == 0)
            i += STRIDE;
        else if (memcmp(now + i, then + i, sizeof *now) == 0)
            i++;
        else
            break;
    }
    return i;
}

bool snapshot_restore(const struct snapshot *snapshot) {
    if (!snapshot_same_header(snapshot)) return false;
    struct raw_table *table = (struct raw_table *)snapshot->table;
    table->flags &= RAW_LIMIT_IS_HINT;
    for (size_t i = 0; (i = next_changed_node(snapshot, i)) < layout_node_count(table); i++) {
        struct raw_node *node = &table->nodes[i];
        const struct raw_node *old = (const struct raw_node *)(const void *)snapshot->bytes + i;
        if (node->next != old->next || !same_value(node->key_tag, node->key, old->key_tag, old->key))
            return false;
        *node = *old;
    }
    if (snapshot->array_bytes)
        memcpy(table->array, snapshot->bytes + snapshot->node_bytes, snapshot->array_bytes);
    return true;
}

int snapshot_changed_keys(const struct snapshot *snapshot, luapool_value *keys, int capacity) {
    const struct raw_table *raw = snapshot->table;
    if (!snapshot->bytes || layout_node_count(raw) * sizeof(struct raw_node) != snapshot->node_bytes ||
        layout_array_size(raw) * sizeof(struct raw_value) != snapshot->array_bytes)
        return -1;
    int count = 0;
    for (size_t i = 0; (i = next_changed_node(snapshot, i)) < layout_node_count(raw); i++) {
        const struct raw_node *node = &raw->nodes[i],
                              *old = (const struct raw_node *)(const void *)snapshot->bytes + i;
        bool same_key = same_value(node->key_tag, node->key, old->key_tag, old->key);
        if (same_key && same_value(node->tag, node->payload, old->tag, old->payload)) continue;
        if (count + 2 > capacity) return -1;
        bool had = old->tag & RAW_TYPE_BITS;
        if (had) keys[count++] = layout_value(old->key_tag, old->key);
        if ((node->tag & RAW_TYPE_BITS) && !(had && same_key))
            keys[count++] = layout_value(node->key_tag, node->key);
    }
    const struct raw_value *elements = (const void *)(snapshot->bytes + snapshot->node_bytes);
    for (size_t i = 0; i < snapshot->array_bytes / sizeof *elements; i++) {
        if (same_value(raw->array[i].tag, raw->array[i].payload, elements[i].tag, elements[i].payload))
            continue;
        if (count == capacity) return -1;
        keys[count++] = (luapool_value){LUAPOOL_INTEGER, .as.integer = (int64_t)i + 1};
    }
    for (int i = 0; i < count; i++)
        if (keys[i].type == LUAPOOL_OBJECT) return -1;
    return count;
}

size_t layout_capacity(const void *table) {
    return layout_known ? layout_node_count(table) + layout_array_size(table) : 0;
}

/* Lua resizes a table only when a new key collides and no node is free. This declares the free
 * nodes used up, which is a state that Lua's tables reach anyway. */
void layout_shrink(lua_State *L, int index) {
    if (!layout_known) return;
    struct raw_table *table = (struct raw_table *)lua_topointer(L, index);
    size_t capacity = layout_capacity(table), stride = (layout_node_count(table) - 1) | 1, added = 0;
    if (table->last_free) table->last_free = table->nodes;
    static const char origin; /* keys a stride apart collide at once */
    for (; added < 8 && layout_capacity(table) == capacity; added++) {
        lua_pushboolean(L, true);
        lua_rawsetp(L, index, (const void *)((uintptr_t)&origin + added * stride));
    }
    while (added-- > 0) {
        lua_pushnil(L);
        lua_rawsetp(L, index, (const void *)((uintptr_t)&origin + added * stride));
    }
}
