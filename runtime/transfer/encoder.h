/* The encoder's state, and how it writes bytes, scalars and keys. Private to encode.c, and inline for speed.
 */
#ifndef LUAPOOL_ENCODER_H
#define LUAPOOL_ENCODER_H

#include "transfer/code.h"
#include "transfer/format.h"
#include "transfer/seen.h"
#include "transfer/transfer.h"

enum { MOST_VALUES = 250000, SMALLEST_BORROWED = 32 * 1024, KEY_TABLE = 2 * KEY_SLOTS };

/* Stack slots, counted from encoder->base, after those of the objects. */
enum {
    SLOT_SEEN = OBJECT_STACK + 1,
    SLOT_MISSING,               /* name -> why that global cannot travel */
    SLOT_PARENTS,               /* object -> what holds it, or its position; only while tracing */
    SLOT_WANTED = SLOT_PARENTS, /* the base of a second list of objects: each global's name and value */
    SLOT_COUNT = SLOT_WANTED + OBJECT_STACK,
};

struct encoder {
    lua_State *L;
    struct transfer *transfer;
    struct encoding *encoding;
    struct message *message;
    size_t start; /* of the segment */
    int base;
    int64_t announced, written; /* tables and closures, and how many of them have had their body */
    lua_Integer wanted, sent;   /* globals, and how many of them have been dealt with */
    int position;               /* of the top-level value that is being written */
    bool names_fresh, at_metatable;
    /* Paths cost memory that only a refusal needs, so a refusal starts the segment again with this on. */
    bool tracing;
    int key_count;
    struct seen seen;
    const char *keys[KEY_TABLE]; /* cleared when the first is added */
    uint8_t key_slots[KEY_TABLE];
};

/* ---- Bytes ---- */

static inline uint8_t *room(struct encoder *encoder, size_t size) {
    uint8_t *out = message_room(encoder->message, size);
    if (unlikely(!out)) raise_no_memory(encoder->L);
    return out;
}

static inline void commit(struct encoder *encoder, const uint8_t *end) {
    encoder->message->size = (size_t)(end - encoder->message->data);
}

static inline void write_tag(struct encoder *encoder, enum tag tag) {
    *room(encoder, 1) = (uint8_t)tag;
    encoder->message->size++;
}

static inline void write_bytes(struct encoder *encoder, const void *bytes, size_t size) {
    commit(encoder, put_bytes(room(encoder, size), bytes, size));
}

static inline void write_varint(struct encoder *encoder, size_t number) {
    commit(encoder, put_varint(room(encoder, VARINT_MAX), number));
}

static inline void write_text(struct encoder *encoder, enum tag tag, const char *text, size_t size) {
    uint8_t *out = room(encoder, size + VARINT_MAX + 2);
    *out = (uint8_t)tag;
    commit(encoder, put_text(out + 1, text, size));
}

static inline void write_string_at(struct encoder *encoder, enum tag tag, int index) {
    size_t size;
    const char *text = lua_tolstring(encoder->L, index, &size);
    write_text(encoder, tag, text, size);
}

/* Leaves room for the reference, so that the object cannot be lost between taking and adding it. */
static inline void begin_reference(struct encoder *encoder, enum tag tag) {
    *room(encoder, 1 + sizeof(struct reference)) = (uint8_t)tag;
}

static inline void end_reference(struct encoder *encoder, const luapool_type *type, void *object) {
    encoder->message->size++;
    message_add_reference(encoder->message, type, object);
    if (type != &code_type) encoder->message->holds_objects = true;
}

/* ---- Scalars ---- */

static inline void write_scalar(struct encoder *encoder, const luapool_value *value) {
    if (unlikely(!put_scalar(encoder->message, value))) raise_no_memory(encoder->L);
}

static inline void write_long_string(struct encoder *encoder, int index, const luapool_value *value) {
    static const luapool_type borrowed_type = {.name = "string", .release = counted_release};
    borrower *borrow = encoder->transfer->borrow ? encoder->transfer->borrow : encoder->encoding->borrow;
    if (borrow && value->as.string.size >= SMALLEST_BORROWED) {
        begin_reference(encoder, TAG_BORROWED);
        void *owner = borrow(encoder->L, index);
        encoder->encoding->borrowed += owner ? value->as.string.size : 0;
        if (owner) {
            end_reference(encoder, &borrowed_type, owner);
            write_bytes(encoder, &value->as.string, sizeof value->as.string);
            return;
        }
    }
    write_scalar(encoder, value);
}

/* A short string is interned, so its address says whether this key has been sent. The receiver then has it
 * on its stack, and need not hash it again. */
static inline void write_short_key(struct encoder *encoder, const luapool_value *key) {
    if (unlikely(encoder->key_count == 0)) memset(encoder->keys, 0, sizeof encoder->keys);
    size_t i = (uintptr_t)key->as.string.data * 0x9E3779B97F4A7C15U >> 56;
    while (encoder->keys[i] && encoder->keys[i] != key->as.string.data) i = (i + 1) % KEY_TABLE;
    if (encoder->keys[i]) {
        commit(encoder, put_bytes(room(encoder, 2), (uint8_t[]){TAG_KEY, encoder->key_slots[i]}, 2));
    } else if (encoder->key_count < KEY_SLOTS) {
        encoder->keys[i] = key->as.string.data;
        encoder->key_slots[i] = (uint8_t)encoder->key_count++;
        write_text(encoder, TAG_NEW_KEY, key->as.string.data, key->as.string.size);
    } else {
        write_scalar(encoder, key);
    }
}

#endif
