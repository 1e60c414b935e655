#include "transfer/message.h"

enum { SMALLEST_BLOCK = 256, DEEPEST_CLEAR = 32 };

bool message_grow(struct message *message, size_t more) {
    if (more > SIZE_MAX / 4 - message->size) return false;
    size_t capacity = message->size + more + SMALLEST_BLOCK;
    if (capacity < message->capacity * 2) capacity = message->capacity * 2;
    uint8_t *data = realloc(message->owned ? message->data : NULL, capacity);
    if (!data) return false;
    if (!message->owned && message->size) memcpy(data, message->data, message->size);
    message->data = data;
    message->capacity = capacity;
    message->owned = true;
    return true;
}

bool message_append(struct message *message, const void *bytes, size_t size) {
    if (size == 0) return true;
    uint8_t *out = message_room(message, size);
    if (!out) return false;
    memcpy(out, bytes, size);
    message->size += size;
    return true;
}

void message_truncate(struct message *message, size_t size) {
    while (message->references_end > size) {
        struct reference reference;
        memcpy(&reference, message->data + message->references_end - sizeof reference, sizeof reference);
        message->references_end = reference.previous_end;
        if (reference.object) reference.type->release(reference.object);
    }
    message->size = size;
}

void message_weaken(struct message *message, const void *object, const luapool_type *type) {
    struct reference reference = {.previous_end = message->references_end};
    while (reference.previous_end) {
        uint8_t *place = message->data + reference.previous_end - sizeof reference;
        memcpy(&reference, place, sizeof reference);
        if (reference.object != object) continue;
        reference.type->release(reference.object);
        reference.type = type;
        memcpy(place, &reference, sizeof reference);
    }
}

static void clear_now(struct message *message) {
    message_truncate(message, 0);
    if (message->owned) free(message->data);
    *message = (struct message){0};
}

/* Releasing a channel clears the messages in it, which may hold a channel, and so on for any length. Past
 * a depth, messages wait in a list for the outermost call. */
struct postponed {
    struct postponed *next;
    struct message message;
    uint8_t storage[];
};

static OS_THREAD_LOCAL struct {
    int depth;
    struct postponed *postponed;
} clearing;

static bool postpone(struct message *message) {
    struct postponed *later = malloc(sizeof *later + (message->owned ? 0 : message->size));
    if (!later) return false;
    *later = (struct postponed){clearing.postponed, *message};
    if (!message->owned) later->message.data = memcpy(later->storage, message->data, message->size);
    clearing.postponed = later;
    *message = (struct message){0};
    return true;
}

void message_clear(struct message *message) {
    if (likely(!message->holds_objects)) {
        clear_now(message);
        return;
    }
    if (clearing.depth >= DEEPEST_CLEAR && postpone(message)) return;
    clearing.depth++;
    clear_now(message);
    for (struct postponed *later; clearing.depth == 1 && (later = clearing.postponed); free(later)) {
        clearing.postponed = later->next;
        clear_now(&later->message);
    }
    clearing.depth--;
}

void *counted_new(size_t size, void (*destroy)(void *object)) {
    struct counted *counted = calloc(1, size);
    if (counted) *counted = (struct counted){1, destroy};
    return counted;
}

static void destroy_shared(void *object) {
    message_clear(&((struct shared_message *)object)->message);
    free(object);
}

struct shared_message *shared_message_new(void) {
    return counted_new(sizeof(struct shared_message), destroy_shared);
}
