/* Lua values to the bytes of format.h. */
#include "layout/layout.h"
#include "transfer/encoder.h"
#include "transfer/globals.h"
#include "transfer/names.h"
#include "transfer/refusal.h"

/* ---- Meeting an object ---- */

static int64_t number_in_place(const struct encoder *encoder) {
    return -(int64_t)(encoder->message->size - encoder->start);
}

static int64_t announce(struct encoder *encoder, int index) {
    objects_set(encoder->L, encoder->base, ++encoder->announced, index);
    return encoder->announced;
}

static bool push_name(struct encoder *encoder, int index) {
    if (!encoder->names_fresh && names_push_name(encoder->L, encoder->transfer, index)) return true;
    if (!encoder->names_fresh) names_refresh(encoder->L, encoder->transfer);
    encoder->names_fresh = true;
    return names_push_name(encoder->L, encoder->transfer, index);
}

/* The name is on top, and is popped. */
static void write_name(struct encoder *encoder, enum tag tag) {
    write_string_at(encoder, tag, -1);
    lua_pop(encoder->L, 1);
}

static void write_flat_body(struct encoder *encoder, const void *table, size_t elements) {
    for (size_t i = 0; i < elements; i++) {
        luapool_value element = layout_element(table, i);
        write_scalar(encoder, &element);
    }
    for (size_t i = 0, count = layout_node_count(table); i < count; i++) {
        luapool_value key, value;
        if (!layout_field(table, i, &key, &value)) continue;
        if (key.type == LUAPOOL_STRING)
            write_short_key(encoder, &key);
        else
            write_scalar(encoder, &key);
        write_scalar(encoder, &value);
    }
    write_tag(encoder, TAG_END);
}

/* Without the layout: sizes that give a list with holes the length that it has here. */
static struct table_shape shape_by_counting(lua_State *L, int table) {
    size_t length = lua_rawlen(L, table), entries = 0, fields = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1), entries++)
        fields += !lua_isinteger(L, -2) || (size_t)lua_tointeger(L, -2) - 1 >= length;
    return length <= 4 * entries + 64 ? (struct table_shape){length, fields, false}
                                      : (struct table_shape){0, entries, false};
}

static int64_t write_table(struct encoder *encoder, int index) {
    lua_State *L = encoder->L;
    int64_t in_place = number_in_place(encoder);
    struct table_shape shape = layout_shape(L, index);
    bool plain = shape.flat && shape.elements + shape.fields > 0 && !encoder->at_metatable,
         nested = encoder->written > 0;
    uint64_t hash = 0;
    if (!plain && push_name(encoder, index)) {
        if (*lua_tostring(L, -1) != NAME_SENTINEL) return write_name(encoder, TAG_NAMED), in_place;
        hash = names_sentinel_hash(L, index);
        if (hash) write_name(encoder, TAG_SENTINEL);
        if (hash) write_bytes(encoder, &hash, sizeof hash);
        if (!hash) lua_pop(L, 1);
    }
    /* A lookup may have run a finalizer, which may have changed the table. */
    if (!plain && shape.flat) shape = layout_shape(L, index);
    if (!hash) write_tag(encoder, shape.flat && nested ? TAG_FLAT : TAG_TABLE);
    if (!layout_known) shape = shape_by_counting(L, index);
    write_varint(encoder, shape.elements);
    write_varint(encoder, shape.fields);
    if (hash || !shape.flat || !nested) return announce(encoder, index);
    write_flat_body(encoder, lua_topointer(L, index), shape.elements);
    return in_place;
}

static bool is_environment(const char *upvalue_name) {
    return strcmp(upvalue_name, "_ENV") == 0 || upvalue_name[0] == '('; /* stripped code has no names */
}

static bool is_bare(struct encoder *encoder, const struct code *code, int index) {
    if (code->upvalue_count != 1 || code->reads.size > 0) return code->upvalue_count == 0;
    bool bare = is_environment(lua_getupvalue(encoder->L, index, 1)) &&
                lua_topointer(encoder->L, -1) == encoder->transfer->globals;
    lua_pop(encoder->L, 1);
    return bare;
}

static void write_code(struct encoder *encoder, enum tag tag, struct code *code, int index) {
    begin_reference(encoder, tag);
    end_reference(encoder, &code_type, code_retain(encoder->transfer, code));
    if (index == encoder->encoding->first) encoder->encoding->code = code;
}

/* Only if it needs no body: it has a name, or captures nothing. */
static bool write_function_in_place(struct encoder *encoder, int index) {
    lua_State *L = encoder->L;
    struct code *code = lua_iscfunction(L, index) ? NULL : code_of(L, encoder->transfer, index);
    if (!code || !code->in_script) {
        luaL_checkstack(L, LUA_MINSTACK, NULL);
        if (push_name(encoder, index)) return write_name(encoder, TAG_NAMED), true;
        if (!code) return false;
        code = code_of(L, encoder->transfer, index); /* anew: the collector may have run */
    }
    return is_bare(encoder, code, index) && (write_code(encoder, TAG_BARE, code, index), true);
}

static int64_t write_function(struct encoder *encoder, int index) {
    int64_t in_place = number_in_place(encoder);
    if (write_function_in_place(encoder, index)) return in_place;
    if (lua_iscfunction(encoder->L, index)) return 0;
    write_code(encoder, TAG_CLOSURE, code_of(encoder->L, encoder->transfer, index), index);
    return announce(encoder, index);
}

static int64_t write_userdata(struct encoder *encoder, int index) {
    lua_State *L = encoder->L;
    int64_t in_place = number_in_place(encoder);
    const luapool_type *type = transfer_type_of(L, encoder->transfer, index);
    if (type) {
        begin_reference(encoder, TAG_HANDLE);
        int top = lua_gettop(L);
        void *object = type->take(L, index);
        lua_settop(L, top);
        if (object) return end_reference(encoder, type, object), in_place;
    }
    return push_name(encoder, index) ? (write_name(encoder, TAG_NAMED), in_place) : 0;
}

static void write_seen(struct encoder *encoder, int64_t number) {
    if (number < 0) encoder->message->data[encoder->start + (size_t)-number] |= TAG_KEPT;
    write_tag(encoder, TAG_SEEN);
    write_bytes(encoder, &number, sizeof number);
}

static void trace(struct encoder *encoder, int index) {
    lua_State *L = encoder->L;
    if (encoder->position >= 0)
        lua_pushinteger(L, encoder->position);
    else
        objects_get(L, encoder->base, encoder->written);
    raw_store(L, encoder->base + SLOT_PARENTS, index);
}

/* False if it cannot travel; the value is then left in the first object slot. */
static bool write_value(struct encoder *encoder, int index) {
    lua_State *L = encoder->L;
    int type = lua_type(L, index);
    luapool_value value = value_at(L, index, type);
    if (value.type != LUAPOOL_OBJECT && (type != LUA_TSTRING || value.as.string.size <= SHORT_STRING_MAX))
        return write_scalar(encoder, &value), true;
    const void *address = lua_topointer(L, index);
    if (address == encoder->transfer->globals) return write_tag(encoder, TAG_GLOBALS), true;
    struct sighting *sighting = seen_meet(L, &encoder->seen, address);
    if (sighting->number) return write_seen(encoder, sighting->number), true;
    if (unlikely(encoder->tracing)) trace(encoder, index);
    int64_t number = 0;
    if (type == LUA_TTABLE) number = write_table(encoder, index);
    if (type == LUA_TFUNCTION) number = write_function(encoder, index);
    if (type == LUA_TUSERDATA) number = write_userdata(encoder, index);
    if (type == LUA_TSTRING) {
        number = number_in_place(encoder);
        write_long_string(encoder, index, &value);
    }
    sighting->number = number;
    if (!number) lua_copy(L, index, encoder->base + 1);
    return number != 0;
}

/* ---- Bodies ---- */

static bool write_key(struct encoder *encoder, int index) {
    luapool_value key = value_at(encoder->L, index, lua_type(encoder->L, index));
    if (key.type != LUAPOOL_STRING || key.as.string.size > SHORT_STRING_MAX)
        return write_value(encoder, index);
    return write_short_key(encoder, &key), true;
}

static bool write_table_body(struct encoder *encoder, int table) {
    lua_State *L = encoder->L;
    struct table_shape shape = layout_shape(L, table);
    write_varint(encoder, shape.elements);
    if (shape.flat) {
        write_flat_body(encoder, lua_topointer(L, table), shape.elements);
        return write_tag(encoder, TAG_NIL), true;
    }
    for (size_t i = 1; i <= shape.elements; i++, lua_pop(L, 1)) {
        int type = lua_rawgeti(L, table, (lua_Integer)i);
        if (i == 1 && type == LUA_TTABLE) seen_reserve(L, &encoder->seen, shape.elements);
        if (!write_value(encoder, table + 1)) return false;
    }
    if (shape.elements > 0) /* lua_next goes through the array part first, in order */
        lua_pushinteger(L, (lua_Integer)shape.elements);
    else
        lua_pushnil(L);
    for (; lua_next(L, table); lua_pop(L, 1))
        if (!write_key(encoder, table + 1) || !write_value(encoder, table + 2)) return false;
    write_tag(encoder, TAG_END);
    if (!lua_getmetatable(L, table)) return write_tag(encoder, TAG_NIL), true;
    encoder->at_metatable = true;
    bool written = write_value(encoder, table + 1);
    encoder->at_metatable = false;
    return written;
}

/* Notes the globals that the code reads through this upvalue, whose value is at `environment`. */
static void want_globals(struct encoder *encoder, int closure, int upvalue, int environment) {
    lua_State *L = encoder->L;
    int wanted = encoder->base + SLOT_WANTED, name = environment + 1;
    for (size_t offset = 0;; offset += sizeof(struct upvalue_read)) {
        const struct code *code =
            code_of(L, encoder->transfer, closure); /* anew: the collector may have run */
        if (offset == code->reads.size) return;
        const struct upvalue_read *read = (const void *)(code->reads.data + offset);
        if (read->upvalue != upvalue) continue;
        struct sighting *sighting = seen_meet(L, &encoder->seen, lua_pushlstring(L, read->name, read->size));
        if (!sighting->number && global_push(L, encoder->transfer, environment, name)) {
            sighting->number = ++encoder->wanted;
            objects_set(L, wanted, 2 * encoder->wanted - 1, name);
            objects_set(L, wanted, 2 * encoder->wanted, name + 1);
        }
        lua_settop(L, environment);
    }
}

static bool write_upvalue(struct encoder *encoder, int closure, int upvalue) {
    lua_State *L = encoder->L;
    int value = lua_gettop(L) + 1;
    bool is_env = is_environment(lua_getupvalue(L, closure, upvalue));
    enum environment_kind kind = is_env ? environment_kind(L, encoder->transfer, value) : ENVIRONMENT_SANDBOX;
    if (kind != ENVIRONMENT_SANDBOX || lua_topointer(L, value) == encoder->transfer->globals)
        want_globals(encoder, closure, upvalue, value);
    struct sighting *sighting = seen_meet(L, &encoder->seen, lua_upvalueid(L, closure, upvalue));
    if (sighting->number) {
        write_tag(encoder, TAG_JOINED);
        write_varint(encoder, (size_t)sighting->number);
        write_varint(encoder, (uint8_t)sighting->upvalue);
        return true;
    }
    sighting->number = encoder->written;
    sighting->upvalue = (int8_t)upvalue;
    return kind == ENVIRONMENT_GLOBALS ? (write_tag(encoder, TAG_ENV), true) : write_value(encoder, value);
}

static bool write_closure_body(struct encoder *encoder, int closure) {
    lua_State *L = encoder->L;
    for (int i = 1, count = code_of(L, encoder->transfer, closure)->upvalue_count; i <= count;
         i++, lua_settop(L, closure))
        if (!write_upvalue(encoder, closure, i)) return false;
    return true;
}

static bool write_bodies(struct encoder *encoder) {
    lua_State *L = encoder->L;
    int object = encoder->base + SLOT_COUNT + 1;
    for (encoder->position = -1; encoder->written < encoder->announced;) {
        lua_settop(L, object - 1);
        objects_get(L, encoder->base, ++encoder->written);
        write_tag(encoder, TAG_BODY);
        if (!(lua_istable(L, object) ? write_table_body : write_closure_body)(encoder, object)) return false;
    }
    lua_settop(L, object - 1);
    return true;
}

/* ---- Segments ---- */

static bool write_global(struct encoder *encoder) {
    lua_State *L = encoder->L;
    int name = lua_gettop(L) + 1, missing = encoder->base + SLOT_MISSING;
    objects_get(L, encoder->base + SLOT_WANTED, 2 * ++encoder->sent - 1);
    if (!lua_isnil(L, missing) && raw_lookup(L, missing, name) != LUA_TNIL) {
        write_string_at(encoder, TAG_MISSING, name);
        write_string_at(encoder, TAG_STRING, -1);
        return true;
    }
    write_string_at(encoder, TAG_GLOBAL, name);
    objects_get(L, encoder->base + SLOT_WANTED, 2 * encoder->sent);
    encoder->position = 0;
    return write_value(encoder, lua_gettop(L));
}

static bool write_graph(struct encoder *encoder) {
    const struct encoding *encoding = encoder->encoding;
    write_varint(encoder, (size_t)encoding->count * 2 + 1);
    size_t header_at = encoder->message->size;
    struct segment_header header = {0};
    write_bytes(encoder, &header, sizeof header);
    for (encoder->position = 0; encoder->position < encoding->count; encoder->position++)
        if (!write_value(encoder, encoding->first + encoder->position)) return false;
    if (!write_bodies(encoder)) return false;
    while (encoder->sent < encoder->wanted)
        if (!write_global(encoder) || !write_bodies(encoder)) return false;
    write_tag(encoder, TAG_END);
    header =
        (struct segment_header){(uint32_t)encoder->key_count,
                                encoder->wanted < MOST_COUNTED ? (uint32_t)encoder->wanted : MOST_COUNTED};
    memcpy(encoder->message->data + header_at, &header, sizeof header);
    return true;
}

/* After a refusal while tracing. Raises it, unless it is in a global that the receiver may have. */
static void explain(struct encoder *encoder) {
    lua_State *L = encoder->L;
    const struct encoding *encoding = encoder->encoding;
    int chain = lua_gettop(L) + 1, missing = encoder->base + SLOT_MISSING;
    lua_newtable(L);
    lua_pushvalue(L, encoder->base + 1);
    for (lua_Integer i = 1; !lua_isinteger(L, -1); i++) {
        lua_pushvalue(L, -1);
        lua_rawseti(L, chain, i);
        lua_rawget(L, encoder->base + SLOT_PARENTS);
    }
    lua_Integer number = encoding->number + lua_tointeger(L, -1);
    if (encoder->sent > 0) {
        objects_get(L, encoder->base + SLOT_WANTED, 2 * encoder->sent - 1);
        lua_pushfstring(L, "global '%s'", lua_tostring(L, -1));
    } else {
        lua_pushfstring(L, encoding->number < 0 ? "%s" : number ? "%s %I" : "", encoding->noun, number);
    }
    refusal_push(L, chain, lua_tostring(L, -1));
    if (encoder->sent == 0 || encoding->strict_globals) luaL_error(L, "%s", lua_tostring(L, -1));
    if (lua_isnil(L, missing)) {
        lua_newtable(L);
        lua_replace(L, missing);
    }
    raw_store(L, missing, chain + 2);
}

static void encode_graph(struct encoder *encoder) {
    lua_State *L = encoder->L;
    luaL_checkstack(L, SLOT_COUNT + 2 * LUA_MINSTACK, "too many values to send");
    int base = encoder->base = lua_gettop(L);
    encoder->at_metatable = encoder->tracing = false;
    for (;;) {
        lua_settop(L, base + SLOT_COUNT);
        encoder->announced = encoder->written = encoder->wanted = encoder->sent = encoder->key_count = 0;
        encoder->seen.entries = NULL;
        encoder->seen.count = 0;
        encoder->seen.slot = base + SLOT_SEEN;
        encoder->encoding->borrowed = 0;
        if (likely(write_graph(encoder))) break;
        message_truncate(encoder->message, encoder->start);
        encoder->encoding->code = NULL;
        if (encoder->tracing) explain(encoder);
        encoder->tracing = true;
        lua_newtable(L);
        lua_replace(L, base + SLOT_PARENTS);
    }
    lua_settop(L, base);
}

/* A long string only if it is the first: the next may be the same one again. */
static bool write_if_scalar(struct encoder *encoder, int index, int type, bool *has_long_string) {
    luapool_value value = value_at(encoder->L, index, type);
    bool is_long = type == LUA_TSTRING && value.as.string.size > 1024;
    if (value.type == LUAPOOL_OBJECT || (is_long && *has_long_string)) return false;
    *has_long_string |= is_long;
    is_long ? write_long_string(encoder, index, &value) : write_scalar(encoder, &value);
    return true;
}

/* The common case needs no bookkeeping: scalars, perhaps after a function that has no body. */
static inline bool encode_simple(struct encoder *encoder) {
    lua_State *L = encoder->L;
    int first = encoder->encoding->first, count = encoder->encoding->count;
    bool has_long_string = false;
    write_varint(encoder, (size_t)count * 2);
    for (int index = first; index < first + count; index++) {
        if (lua_isinteger(L, index)) {
            if (unlikely(!put_integer(encoder->message, lua_tointeger(L, index)))) raise_no_memory(L);
            continue;
        }
        int type = lua_type(L, index);
        if (!(type == LUA_TFUNCTION && index == first
                  ? write_function_in_place(encoder, index)
                  : write_if_scalar(encoder, index, type, &has_long_string)))
            return false;
    }
    return true;
}

void transfer_encode(lua_State *L, struct transfer *transfer, struct encoding *encoding,
                     struct message *message) {
    if (unlikely(encoding->count > MOST_VALUES))
        luaL_error(L, "too many values to send (the limit is %d); put them in a table", MOST_VALUES);
    struct encoder encoder; /* too large to clear for every call */
    encoder.L = L;
    encoder.transfer = transfer;
    encoder.encoding = encoding;
    encoder.message = message;
    encoder.start = message->size;
    encoder.names_fresh = false;
    encoding->borrowed = 0;
    encoding->code = NULL;
    if (likely(encode_simple(&encoder))) return;
    message_truncate(message, encoder.start);
    encoding->code = NULL;
    encode_graph(&encoder);
}
