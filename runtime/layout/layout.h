/* The one place that knows how Lua 5.4 lays out its objects in memory.
 *
 * layout_prove checks each assumption against the running Lua. If it fails, or LUAPOOL_PORTABLE is set in
 * the environment, every function here answers "cannot tell" and its caller uses the public API.
 * Objects are named by lua_topointer, and the caller keeps them alive. */
#ifndef LUAPOOL_LAYOUT_H
#define LUAPOOL_LAYOUT_H

#include <lua.h>
#include <string.h>

#include "luapool.h"
#include "os/os.h"

enum raw_tag {
    RAW_FALSE = 0x01,
    RAW_TRUE = 0x11,
    RAW_POINTER = 0x02,
    RAW_INTEGER = 0x03,
    RAW_FLOAT = 0x13,
    RAW_SHORT_STRING = 0x44,
    RAW_TYPE_BITS = 0x0F, /* zero for every kind of nil */
};

enum { RAW_LIMIT_IS_HINT = 0x80 }; /* a table's other flags cache the absence of metamethods */

struct raw_string {
    void *next;
    uint8_t tag, marked, extra, length;
    unsigned hash;
    size_t long_length;
    char contents[];
};

union raw_payload {
    void *pointer;
    const struct raw_string *string;
    int64_t integer;
    double number;
};

struct raw_value {
    union raw_payload payload;
    uint8_t tag;
};

struct raw_node {
    union raw_payload payload;
    uint8_t tag, key_tag;
    int next;
    union raw_payload key;
};

struct raw_table {
    void *next;
    uint8_t tag, marked, flags, log_nodes;
    unsigned limit;
    struct raw_value *array;
    struct raw_node *nodes, *last_free;
    void *metatable;
};

struct raw_upvalue {
    void *next;
    uint8_t tag, marked;
    struct raw_value *cell;
    struct raw_value closed;
};

struct raw_closure {
    void *next;
    uint8_t tag, marked, upvalue_count;
    void *gray;
    const void *prototype;
};

struct raw_userdata {
    void *next;
    uint8_t tag, marked;
    unsigned short value_count;
    size_t size;
    const void *metatable;
};

struct raw_thread {
    void *next;
    uint8_t tag, marked, status, allows_hooks;
};

/* Set once, by the first layout_prove to finish. */
extern bool layout_known;
/* Raises if out of memory. */
void layout_prove(lua_State *L);

/* ---- Reading tables ---- */

static inline size_t layout_node_count(const struct raw_table *table) {
    return (size_t)1 << table->log_nodes;
}

static inline size_t layout_array_size(const struct raw_table *table) {
    /* With this flag, `limit` is a hint for #t and the real size is the next power of two. */
    if (!(table->flags & RAW_LIMIT_IS_HINT) || table->limit <= 1) return table->limit;
    return (size_t)1 << (32 - __builtin_clz(table->limit - 1));
}

/* Any value that is not nil, a boolean, a number, a pointer or a short string is LUAPOOL_OBJECT. */
static inline luapool_value layout_value(uint8_t tag, union raw_payload payload) {
    if (tag == RAW_SHORT_STRING)
        return (luapool_value){LUAPOOL_STRING,
                               .as.string = {payload.string->contents, payload.string->length}};
    if (tag == RAW_TRUE || tag == RAW_FALSE)
        return (luapool_value){LUAPOOL_BOOLEAN, .as.boolean = tag == RAW_TRUE};
    luapool_value_type type = tag == RAW_INTEGER    ? LUAPOOL_INTEGER
                              : tag == RAW_FLOAT    ? LUAPOOL_NUMBER
                              : tag == RAW_POINTER  ? LUAPOOL_POINTER
                              : tag & RAW_TYPE_BITS ? LUAPOOL_OBJECT
                                                    : LUAPOOL_NIL;
    return (luapool_value){type, .as.string = {payload.pointer, 0}};
}

static inline luapool_value layout_element(const struct raw_table *table, size_t i) {
    return layout_value(table->array[i].tag, table->array[i].payload);
}

/* False for an empty node. */
static inline bool layout_field(const struct raw_table *table, size_t i, luapool_value *key,
                                luapool_value *value) {
    const struct raw_node *node = &table->nodes[i];
    if (!(node->tag & RAW_TYPE_BITS)) return false;
    *key = layout_value(node->key_tag, node->key);
    *value = layout_value(node->tag, node->payload);
    return true;
}

struct table_shape {
    size_t elements; /* up to the last one of the array part that is not nil */
    size_t fields;
    bool flat; /* no metatable, and no key or value is a LUAPOOL_OBJECT */
};

/* Without the layout: empty, and not flat. */
struct table_shape layout_shape(lua_State *L, int index);

/* A hash of the identities of a table's keys and values, to notice a change. `reference` is the table's
 * slot in the registry. Uses two stack slots. */
uint64_t layout_fingerprint(lua_State *L, const void *table, int reference);

/* ---- Noticing changes ---- */

/* A table's bytes at one moment. Zeroed, it is of no table. */
struct snapshot {
    const struct raw_table *table; /* NULL if it is to be passed over */
    uint64_t sizes;                /* as layout_sizes gives them, and so never 0 */
    const struct raw_node *nodes;
    const struct raw_value *array;
    const void *metatable;
    size_t node_bytes, array_bytes;
    size_t capacity; /* the caller's */
    char *bytes;     /* the nodes, then the array */
};

/* If out of memory, or without the layout, leaves one that matches nothing. */
void snapshot_take(struct snapshot *snapshot, const void *table);
void snapshot_free(struct snapshot *snapshot);

/* The header's word that holds the table's tag and both of its sizes, less the bits that change by
 * themselves: the collector's colour and the cache of absent metamethods. */
static inline uint64_t layout_sizes(const struct raw_table *table) {
    static const struct raw_table lasting = {
        .tag = 0xFF, .flags = RAW_LIMIT_IS_HINT, .log_nodes = 0xFF, .limit = ~0U};
    uint64_t word, mask;
    memcpy(&word, (const char *)table + offsetof(struct raw_table, tag), sizeof word);
    memcpy(&mask, (const char *)&lasting + offsetof(struct raw_table, tag), sizeof mask);
    return word & mask;
}

static inline bool snapshot_same_header(const struct snapshot *snapshot) {
    const struct raw_table *table = snapshot->table;
    return snapshot->sizes && layout_sizes(table) == snapshot->sizes && table->nodes == snapshot->nodes &&
           table->array == snapshot->array && table->metatable == snapshot->metatable;
}

static inline bool snapshot_same_metatable(const struct snapshot *snapshot) {
    return snapshot->sizes && snapshot->table->metatable == snapshot->metatable;
}

/* The position of the first of `count` snapshots whose table's bytes have changed, or `count`.
 * A false alarm is possible: the collector, rehashing and # also change them. */
size_t snapshots_first_changed(const struct snapshot *snapshots, size_t count);

/* Puts the old bytes back, if nothing but values was overwritten: no key came, moved or died. The caller
 * keeps the snapshot's values alive, which is what makes the collector's barrier needless. */
bool snapshot_restore(const struct snapshot *snapshot);

/* Lists every key whose value may have changed, some perhaps twice. Returns their number, or -1 if it
 * cannot tell or there are more than `capacity`. Strings point into the table's own keys. */
int snapshot_changed_keys(const struct snapshot *snapshot, luapool_value *keys, int capacity);

/* The slots that a table has room for, or 0. */
size_t layout_capacity(const void *table);
/* Has Lua resize the table to fit what it holds. Raises if out of memory. */
void layout_shrink(lua_State *L, int index);

/* ---- Closures and userdata ---- */

/* `upvalue` is from lua_upvalueid. */
static inline bool layout_cell_matches(const struct raw_upvalue *upvalue, const struct raw_value *copy) {
    return layout_known && upvalue->cell->tag == copy->tag &&
           upvalue->cell->payload.integer == copy->payload.integer;
}

static inline void layout_cell_copy(const struct raw_upvalue *upvalue, struct raw_value *copy) {
    if (layout_known) *copy = *upvalue->cell;
}

/* As snapshot_restore. */
static inline bool layout_cell_restore(const struct raw_upvalue *upvalue, const struct raw_value *copy) {
    if (layout_known) {
        upvalue->cell->payload = copy->payload;
        upvalue->cell->tag = copy->tag;
    }
    return layout_known;
}

/* Whether the variable still lives on a stack. */
static inline bool layout_cell_open(const struct raw_upvalue *upvalue) {
    return layout_known && upvalue->cell != &upvalue->closed;
}

/* The same for all closures of one function; without the layout, the closure itself. */
static inline const void *layout_prototype(const struct raw_closure *closure) {
    return layout_known ? closure->prototype : closure;
}

/* An error raised by a hook leaves hooks off in the coroutine that it kills. */
static inline void layout_allow_hooks(lua_State *coroutine) {
    if (layout_known) ((struct raw_thread *)coroutine)->allows_hooks = 1;
}

/* For a block that the allocator gave to a userdata. False if it cannot tell. */
static inline bool layout_userdata_metatable(const struct raw_userdata *block, const void **metatable) {
    if (layout_known) *metatable = block->metatable;
    return layout_known;
}

/* The block that the allocator gave to a string, or NULL. */
static inline void *layout_string_block(const char *contents) {
    return layout_known ? (void *)(contents - offsetof(struct raw_string, contents)) : NULL;
}

#endif
