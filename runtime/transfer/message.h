/* A message: encoded Lua values, and the references to C objects that they need. It belongs to no Lua
 * state, and any number of threads may decode a finished one at once. */
#ifndef LUAPOOL_MESSAGE_H
#define LUAPOOL_MESSAGE_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "luapool.h"
#include "os/os.h"

/* Zeroed, it is empty and valid. */
struct message {
    uint8_t *data;
    size_t size, capacity;
    uint64_t references_end : 62; /* the offset just past the last reference, or 0 */
    uint64_t owned : 1;           /* `data` is from malloc */
    uint64_t holds_objects : 1;   /* some reference is to more than code */
};

/* How a reference lies in the data, unaligned. */
struct reference {
    const luapool_type *type;
    void *object;
    size_t previous_end;
};

/* Starts in `storage`, and moves to the heap if it outgrows that. */
static inline void message_init(struct message *message, void *storage, size_t capacity) {
    *message = (struct message){.data = storage, .capacity = capacity};
}

bool message_grow(struct message *message, size_t more);

/* Room for `more` bytes at the end, or NULL. The caller adds what it wrote to `size`. */
static inline uint8_t *message_room(struct message *message, size_t more) {
    if (unlikely(more > message->capacity - message->size) && !message_grow(message, more)) return NULL;
    return message->data + message->size;
}

/* For a message that is used as a plain buffer. False if out of memory. */
bool message_append(struct message *message, const void *bytes, size_t size);

/* Takes over one reference to `object`. The room must be there. Copying a whole struct would read its fields
 * back in wider pieces, which waits for every earlier store. */
static inline void message_add_reference(struct message *message, const luapool_type *type, void *object) {
    uint8_t *at = message->data + message->size;
    size_t previous_end = message->references_end;
    memcpy(at + offsetof(struct reference, type), (const void *)&type, sizeof(void *));
    memcpy(at + offsetof(struct reference, object), (const void *)&object, sizeof object);
    memcpy(at + offsetof(struct reference, previous_end), &previous_end, sizeof previous_end);
    message->size += sizeof(struct reference);
    message->references_end = message->size;
}

/* Whether keeping it costs more than its inline storage. */
static inline bool message_is_heavy(const struct message *message) {
    return message->owned || message->holds_objects;
}

/* Releases its references to `object`, which must outlive it, and gives them a `type` that releases nothing.
 */
void message_weaken(struct message *message, const void *object, const luapool_type *type);
/* Drops all that follows `size`. */
void message_truncate(struct message *message, size_t size);
/* Leaves it empty, with no storage. */
void message_clear(struct message *message);

/* The reference count of an object that messages and states share. It comes first in the object. */
struct counted {
    atomic_size_t references;
    void (*destroy)(void *object);
};

static inline void *counted_retain(void *object) {
    if (object) atomic_fetch_add_explicit(&((struct counted *)object)->references, 1, memory_order_relaxed);
    return object;
}

/* Accepts NULL. */
static inline void counted_release(void *object) {
    struct counted *counted = object;
    if (counted && unlikely(atomic_fetch_sub_explicit(&counted->references, 1, memory_order_acq_rel) == 1))
        counted->destroy(object);
}
/* As message_clear, for a message that is not used again. Most are in their storage, with some code. */
static inline void message_dispose(struct message *message) {
    if (unlikely(message_is_heavy(message))) {
        message_clear(message);
        return;
    }
    struct reference reference = {.previous_end = message->references_end};
    while (reference.previous_end) {
        memcpy(&reference, message->data + reference.previous_end - sizeof reference, sizeof reference);
        counted_release(reference.object);
    }
}

/* Zeroed, with one reference. `destroy` frees it. */
void *counted_new(size_t size, void (*destroy)(void *object));

/* A message with several owners. */
struct shared_message {
    struct counted counted;
    struct message message;
};

struct shared_message *shared_message_new(void);

#endif
