/* A bounded queue of items between any number of threads. Items are opaque, and of one size. */
#ifndef LUAPOOL_CHANNEL_H
#define LUAPOOL_CHANNEL_H

#include "executor/wait.h"

enum { CHANNEL_ITEM_SIZE = 64 };

struct channel_item {
    _Alignas(void *) unsigned char bytes[CHANNEL_ITEM_SIZE];
};

struct channel {
    struct lock lock; /* guards all of it */
    bool closed;
    size_t capacity;
    struct channel_item *ring; /* grows on demand */
    size_t ring_size, head, count;
    struct link senders, receivers; /* blocked, oldest first */
};

/* A capacity of 0 is a rendezvous. */
void channel_init(struct channel *channel, size_t capacity);
/* On LUAPOOL_OK the channel has the item. LUAPOOL_CLOSED, LUAPOOL_TIMEOUT and the rest leave it the caller's.
 */
luapool_status channel_send(struct channel *channel, const struct channel_item *item,
                            const struct wait *wait);
/* A closed channel gives what it still holds, and then LUAPOOL_CLOSED. */
luapool_status channel_receive(struct channel *channel, struct channel_item *item, const struct wait *wait);
void channel_close(struct channel *channel);
size_t channel_count(struct channel *channel);
/* Hands the remaining items to `discard`. No other thread may be using the channel. */
void channel_destroy(struct channel *channel, void (*discard)(struct channel_item *item));

#endif
