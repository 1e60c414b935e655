/* The bytes of a message. They never leave the process, so they are in its byte order and are trusted.
 *
 *   message  segment...
 *   segment  varint(count * 2)     value * count                    no table, handle or captured value
 *          | varint(count * 2 + 1) header, value * count, part..., END
 *   part     BODY varint(elements) contents value(metatable) | BODY value * upvalues
 *          | GLOBAL text(name) value | MISSING text(name) value(reason)
 *   contents value * elements, (value value)..., END
 *
 * A table or closure is announced where it is first met and numbered from 1. Its body comes later, in the
 * order of those numbers, so neither side recurses. What needs no body is written in place; if it is met
 * again its tag gets KEPT, and its number is minus its offset in the segment. */
#ifndef LUAPOOL_FORMAT_H
#define LUAPOOL_FORMAT_H

#include <lua.h>

#include "transfer/message.h"

enum tag {
    TAG_NIL,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INTEGER, /* 8 bytes, as are the next two */
    TAG_FLOAT,
    TAG_POINTER,
    TAG_STRING,   /* text: varint size, the bytes, a zero */
    TAG_BORROWED, /* a reference that keeps a string alive, its address, its size */
    TAG_NEW_KEY,  /* text, which takes the next key slot */
    TAG_KEY,      /* a key slot */
    TAG_SEEN,     /* 8 bytes: an object's number */
    TAG_TABLE,    /* varint elements, varint fields */
    TAG_FLAT,     /* the same, and the contents in place */
    TAG_SENTINEL, /* text (a name), 8 bytes (a content hash), then as TAG_TABLE */
    TAG_CLOSURE,  /* a reference to code */
    TAG_BARE,     /* the same, for a closure that captures nothing but its globals */
    TAG_NAMED,    /* text: see names.h */
    TAG_HANDLE,   /* a reference */
    TAG_GLOBALS,  /* _G as a value */
    TAG_ENV,      /* _G as a closure's _ENV */
    TAG_JOINED,   /* in place of an upvalue: varint closure number, upvalue index */
    TAG_BODY,
    TAG_GLOBAL,
    TAG_MISSING,
    TAG_END,
    TAG_KEPT = 0x80,
};

struct segment_header {
    uint32_t keys : 8;
    uint32_t globals : 8; /* how many come along, up to MOST_COUNTED */
};

enum { KEY_SLOTS = 128, MOST_COUNTED = 255, VARINT_MAX = 10, SHORT_STRING_MAX = 40 };

static inline uint8_t *put_varint(uint8_t *out, size_t number) {
    for (; unlikely(number >= 0x80); number >>= 7) *out++ = (uint8_t)(number | 0x80);
    *out++ = (uint8_t)number;
    return out;
}

static inline size_t get_varint(const uint8_t **in) {
    size_t number = *(*in)++;
    if (likely(number < 0x80)) return number;
    number &= 0x7F;
    for (int shift = 7;; shift += 7) {
        size_t byte = *(*in)++;
        number |= (byte & 0x7F) << shift;
        if (byte < 0x80) return number;
    }
}

static inline uint8_t *put_bytes(uint8_t *out, const void *bytes, size_t size) {
    memcpy(out, bytes, size);
    return out + size;
}

static inline void get_bytes(const uint8_t **in, void *bytes, size_t size) {
    memcpy(bytes, *in, size);
    *in += size;
}

static inline uint8_t *put_text(uint8_t *out, const char *text, size_t size) {
    out = put_bytes(put_varint(out, size), text, size);
    *out = 0;
    return out + 1;
}

static inline const char *get_text(const uint8_t **in, size_t *size) {
    *size = get_varint(in);
    const char *text = (const char *)*in;
    *in += *size + 1;
    return text;
}

/* Appends a value that is not a LUAPOOL_OBJECT. False if out of memory. */
static inline bool put_scalar(struct message *message, const luapool_value *value) {
    bool is_string = value->type == LUAPOOL_STRING;
    uint8_t *out = message_room(message, 2 + VARINT_MAX + (is_string ? value->as.string.size : 0));
    if (unlikely(!out)) return false;
    if (is_string) {
        *out = TAG_STRING;
        out = put_text(out + 1, value->as.string.data, value->as.string.size);
    } else if (value->type == LUAPOOL_NIL || value->type == LUAPOOL_BOOLEAN) {
        *out++ = value->type == LUAPOOL_NIL ? TAG_NIL : value->as.boolean ? TAG_TRUE : TAG_FALSE;
    } else {
        *out = value->type == LUAPOOL_INTEGER  ? TAG_INTEGER
               : value->type == LUAPOOL_NUMBER ? TAG_FLOAT
                                               : TAG_POINTER;
        out = put_bytes(out + 1, &value->as.integer, sizeof value->as.integer);
    }
    message->size = (size_t)(out - message->data);
    return true;
}

/* Integers are the commonest values, and going through a luapool_value would double their cost. */
static inline bool put_integer(struct message *message, int64_t integer) {
    uint8_t *out = message_room(message, 1 + sizeof integer);
    if (unlikely(!out)) return false;
    *out = TAG_INTEGER;
    put_bytes(out + 1, &integer, sizeof integer);
    message->size += 1 + sizeof integer;
    return true;
}

static inline int64_t get_integer(const uint8_t **in) {
    int64_t integer;
    get_bytes(in, &integer, sizeof integer);
    return integer;
}

/* Reads what follows `tag`. For a tag that is not a scalar's, reads nothing and gives LUAPOOL_OBJECT. */
static inline void get_scalar(enum tag tag, const uint8_t **in, luapool_value *value) {
    if (tag == TAG_INTEGER || tag == TAG_FLOAT || tag == TAG_POINTER) {
        value->type = tag == TAG_INTEGER ? LUAPOOL_INTEGER
                      : tag == TAG_FLOAT ? LUAPOOL_NUMBER
                                         : LUAPOOL_POINTER;
        value->as.integer = get_integer(in);
    } else if (tag == TAG_STRING) {
        value->type = LUAPOOL_STRING;
        value->as.string.data = get_text(in, &value->as.string.size);
    } else if (tag <= TAG_TRUE) {
        value->type = tag == TAG_NIL ? LUAPOOL_NIL : LUAPOOL_BOOLEAN;
        value->as.boolean = tag == TAG_TRUE;
    } else if (tag == TAG_BORROWED) {
        value->type = LUAPOOL_STRING;
        *in += sizeof(struct reference);
        get_bytes(in, &value->as.string, sizeof value->as.string);
    } else {
        value->type = LUAPOOL_OBJECT;
    }
}

/* The objects of one segment by number: the first few in stack slots, and the rest in a table that is made
 * on demand in the slot after those. */
enum { OBJECT_SLOTS = 6, OBJECT_STACK = OBJECT_SLOTS + 1 };

static inline void objects_get(lua_State *L, int base, int64_t number) {
    if (number > 0 && number <= OBJECT_SLOTS)
        lua_pushvalue(L, base + (int)number);
    else
        lua_rawgeti(L, base + OBJECT_STACK, number > 0 ? number - OBJECT_SLOTS : number);
}

static inline void objects_set(lua_State *L, int base, int64_t number, int index) {
    if (number > 0 && number <= OBJECT_SLOTS) {
        lua_copy(L, index, base + (int)number);
        return;
    }
    if (lua_isnil(L, base + OBJECT_STACK)) {
        lua_newtable(L);
        lua_replace(L, base + OBJECT_STACK);
    }
    lua_pushvalue(L, index);
    lua_rawseti(L, base + OBJECT_STACK, number > 0 ? number - OBJECT_SLOTS : number);
}

#endif
