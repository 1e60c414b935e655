/* The bytes of format.h to Lua values. */
#include <limits.h>

#include "transfer/code.h"
#include "transfer/format.h"
#include "transfer/names.h"

/* Stack slots, counted from decoder->base, after those of the objects. The key slots follow. */
enum {
    SLOT_CARRIED = OBJECT_STACK + 1, /* the globals that came along */
    SLOT_METATABLES, /* table -> metatable, for those whose metatable was not complete in time */
    SLOT_RESOLVED,   /* the sentinels that turned out to be the receiver's own */
    SLOT_COUNT = SLOT_RESOLVED,
};

enum { FEW_VALUES = 4, WORKING_SLOTS = 12 };

struct decoder {
    lua_State *L;
    struct transfer *transfer;
    struct decoding *decoding;
    const uint8_t *start, *in;
    int base, key_count;
    int64_t announced;
    bool private_env;
};

static void read_object(struct decoder *decoder, uint8_t byte);

static void read_scalar(struct decoder *decoder, uint8_t tag) {
    luapool_value value;
    get_scalar(tag, &decoder->in, &value);
    push_value(decoder->L, &value);
}

__attribute__((always_inline)) static inline void read_value(struct decoder *decoder) {
    uint8_t byte = *decoder->in++;
    if (byte == TAG_INTEGER)
        lua_pushinteger(decoder->L, get_integer(&decoder->in));
    else if (byte == TAG_KEY)
        lua_pushvalue(decoder->L, decoder->base + SLOT_COUNT + 1 + *decoder->in++);
    else
        (byte <= TAG_BORROWED ? read_scalar : read_object)(decoder, byte);
}

static void push_text(struct decoder *decoder) {
    size_t size;
    const char *text = get_text(&decoder->in, &size);
    lua_pushlstring(decoder->L, text, size);
}

/* The table in one of the decoder's slots, made on first use. */
static int table_in(const struct decoder *decoder, int slot) {
    if (lua_isnil(decoder->L, decoder->base + slot)) {
        lua_newtable(decoder->L);
        lua_replace(decoder->L, decoder->base + slot);
    }
    return decoder->base + slot;
}

/* Fills the table on top. */
static void read_contents(struct decoder *decoder, size_t elements) {
    lua_State *L = decoder->L;
    for (size_t i = 1; i <= elements; i++) {
        read_value(decoder);
        lua_rawseti(L, -2, (lua_Integer)i);
    }
    while (*decoder->in != TAG_END) {
        read_value(decoder);
        read_value(decoder);
        lua_rawset(L, -3);
    }
    decoder->in++;
}

static size_t push_sized_table(struct decoder *decoder) {
    size_t elements = get_varint(&decoder->in), fields = get_varint(&decoder->in);
    lua_createtable(decoder->L, elements < INT_MAX ? (int)elements : 0, fields < INT_MAX ? (int)fields : 0);
    return elements;
}

static void read_name(struct decoder *decoder) {
    decoder->decoding->inert = false;
    size_t size;
    const char *name = get_text(&decoder->in, &size);
    names_resolve(decoder->L, decoder->transfer, name, size);
}

static void read_sentinel(struct decoder *decoder) {
    lua_State *L = decoder->L;
    uint64_t hash;
    read_name(decoder);
    get_bytes(&decoder->in, &hash, sizeof hash);
    int own = lua_gettop(L);
    push_sized_table(decoder);
    if (names_sentinel_hash(L, own) == hash)
        raw_store(L, table_in(decoder, SLOT_RESOLVED), own); /* the copy takes the body, and is dropped */
    else
        lua_remove(L, own);
}

static struct reference read_reference(struct decoder *decoder) {
    struct reference reference;
    get_bytes(&decoder->in, &reference, sizeof reference);
    return reference;
}

static void push_env(const struct decoder *decoder) {
    if (decoder->private_env)
        lua_pushvalue(decoder->L, decoder->base + SLOT_CARRIED);
    else
        lua_pushglobaltable(decoder->L);
}

static void read_bare(struct decoder *decoder, bool may_reuse) {
    const struct code *code = read_reference(decoder).object;
    decoder->decoding->inert &= code->inert;
    (may_reuse ? code_push_cached : code_push_closure)(decoder->L, decoder->transfer, code);
    if (may_reuse || code->upvalue_count == 0) return;
    push_env(decoder);
    lua_setupvalue(decoder->L, -2, 1);
}

static void read_handle(struct decoder *decoder) {
    lua_State *L = decoder->L;
    struct reference reference = read_reference(decoder);
    int top = lua_gettop(L);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    reference.type->push(L, reference.object);
    if (lua_gettop(L) != top + 1)
        luaL_error(L, "the push function of '%s' must push one value", reference.type->name);
}

static void read_object(struct decoder *decoder, uint8_t byte) {
    lua_State *L = decoder->L;
    int64_t number = decoder->start - (decoder->in - 1);
    enum tag tag = byte & ~TAG_KEPT;
    switch (tag) {
    case TAG_FLAT: read_contents(decoder, push_sized_table(decoder)); break;
    case TAG_TABLE: push_sized_table(decoder); break;
    case TAG_SENTINEL: read_sentinel(decoder); break;
    case TAG_CLOSURE: code_push_closure(L, decoder->transfer, read_reference(decoder).object); break;
    case TAG_BARE: read_bare(decoder, decoder->decoding->known_globals && number == -1); break;
    case TAG_NAMED: read_name(decoder); break;
    case TAG_HANDLE: read_handle(decoder); break;
    case TAG_GLOBALS: lua_pushglobaltable(L); break;
    case TAG_ENV: push_env(decoder); break;
    case TAG_NEW_KEY:
        push_text(decoder);
        lua_copy(L, -1, decoder->base + SLOT_COUNT + ++decoder->key_count);
        break;
    case TAG_SEEN:
        get_bytes(&decoder->in, &number, sizeof number);
        objects_get(L, decoder->base, number);
        break;
    default: read_scalar(decoder, tag); /* a string that is met again later */
    }
    if (tag == TAG_TABLE || tag == TAG_SENTINEL || tag == TAG_CLOSURE)
        objects_set(L, decoder->base, ++decoder->announced, lua_gettop(L));
    else if (byte & TAG_KEPT)
        objects_set(L, decoder->base, number, lua_gettop(L));
}

static void read_table_body(struct decoder *decoder, int table) {
    lua_State *L = decoder->L;
    int resolved = decoder->base + SLOT_RESOLVED;
    if (!lua_isnil(L, resolved) && raw_lookup(L, resolved, table) != LUA_TNIL) lua_replace(L, table);
    lua_settop(L, table);
    read_contents(decoder, get_varint(&decoder->in));
    read_value(decoder);
    if (lua_isnil(L, -1)) return;
    if (!lua_istable(L, -1))
        luaL_error(L, "a module's class is a %s in the receiving state", luaL_typename(L, -1));
    /* Lua looks for __gc once, at setmetatable; an empty metatable may not have had its body yet. */
    lua_pushnil(L);
    bool complete = lua_next(L, table + 1);
    lua_settop(L, table + 1);
    if (complete)
        transfer_set_metatable(L, decoder->transfer, table);
    else
        raw_store(L, table_in(decoder, SLOT_METATABLES), table);
}

static void read_closure_body(struct decoder *decoder, int closure) {
    lua_State *L = decoder->L;
    for (int i = 1; lua_getupvalue(L, closure, i); i++, lua_settop(L, closure)) {
        if (*decoder->in != TAG_JOINED) {
            read_value(decoder);
            lua_setupvalue(L, closure, i);
            continue;
        }
        decoder->in++;
        objects_get(L, decoder->base, (int64_t)get_varint(&decoder->in));
        lua_upvaluejoin(L, closure, i, -1, (int)get_varint(&decoder->in));
    }
}

static void read_global(struct decoder *decoder, bool missing) {
    lua_State *L = decoder->L;
    int name = lua_gettop(L) + 1, known = decoder->decoding->known_globals;
    push_text(decoder);
    read_value(decoder);
    push_registered(L, known ? known : LUA_RIDX_GLOBALS);
    if (raw_lookup(L, -1, name) != LUA_TNIL) return;
    lua_pop(L, 2);
    if (missing) lua_error(L);
    lua_rawset(L, decoder->base + SLOT_CARRIED);
}

static void read_parts(struct decoder *decoder) {
    lua_State *L = decoder->L;
    int top = lua_gettop(L), metatables = decoder->base + SLOT_METATABLES;
    int64_t bodies = 0;
    for (uint8_t tag; (tag = *decoder->in++) != TAG_END; lua_settop(L, top)) {
        if (tag != TAG_BODY) {
            read_global(decoder, tag == TAG_MISSING);
            continue;
        }
        objects_get(L, decoder->base, ++bodies);
        (lua_istable(L, top + 1) ? read_table_body : read_closure_body)(decoder, top + 1);
    }
    if (lua_isnil(L, metatables)) return;
    for (lua_pushnil(L); lua_next(L, metatables);) transfer_set_metatable(L, decoder->transfer, top + 1);
}

static void prepare_for_globals(struct decoder *decoder, int count) {
    lua_State *L = decoder->L;
    int carried = decoder->base + SLOT_CARRIED;
    lua_createtable(L, 0, count);
    lua_replace(L, carried);
    decoder->private_env = !decoder->decoding->known_globals;
    if (!decoder->private_env) {
        lua_copy(L, carried, decoder->decoding->carried);
        decoder->decoding->has_carried = true;
        return;
    }
    lua_createtable(L, 0, 2);
    lua_pushglobaltable(L);
    lua_setfield(L, -2, "__index");
    lua_pushglobaltable(L);
    lua_setfield(L, -2, "__newindex");
    lua_setmetatable(L, carried);
}

static void read_graph(struct decoder *decoder, int count) {
    lua_State *L = decoder->L;
    struct segment_header header;
    get_bytes(&decoder->in, &header, sizeof header);
    int scratch = SLOT_COUNT + header.keys, base = decoder->base = lua_gettop(L) + count;
    luaL_checkstack(L, count + scratch + WORKING_SLOTS, "not enough memory for the values");
    decoder->key_count = 0;
    decoder->announced = 0;
    lua_settop(L, base + scratch);
    if (header.globals) prepare_for_globals(decoder, header.globals);
    for (int i = 1; i <= count; i++) {
        read_value(decoder);
        lua_replace(L, base - count + i);
    }
    read_parts(decoder);
    lua_settop(L, base);
}

int transfer_decode(lua_State *L, struct transfer *transfer, struct decoding *decoding) {
    struct decoder decoder;
    decoder.L = L;
    decoder.transfer = transfer;
    decoder.decoding = decoding;
    decoder.start = decoder.in = decoding->next;
    decoder.private_env = false;
    size_t lead = get_varint(&decoder.in);
    int count = (int)(lead / 2);
    decoding->inert = lead % 2 == 0;
    if (lead % 2) {
        read_graph(&decoder, count);
    } else {
        if (unlikely(count > FEW_VALUES))
            luaL_checkstack(L, count + WORKING_SLOTS, "not enough memory for the values");
        for (int i = 0; i < count; i++) read_value(&decoder);
    }
    decoding->next = decoder.in;
    return count;
}
