#include "executor/channel.h"

#include <stdlib.h>

/* A blocked sender or receiver. Its peer moves the item for it and then stores `outcome`, so an item is
 * either delivered or still the sender's, whatever the race with a timeout. */
struct party {
    struct link link;
    struct channel_item *item;
    struct thread *parked; /* NULL while it spins */
    atomic_int outcome;    /* a luapool_status, or UNDECIDED; storing it releases *item */
};

enum { UNDECIDED = -1 };

void channel_init(struct channel *channel, size_t capacity) {
    *channel = (struct channel){.capacity = capacity};
    list_init(&channel->senders);
    list_init(&channel->receivers);
}

static struct party *first_party(struct link *list) {
    return list_empty(list) ? NULL : container_of(list->next, struct party, link);
}

static void dismiss(struct party *party, luapool_status outcome) {
    struct thread *parked = party->parked;
    list_remove(&party->link);
    atomic_store_explicit(&party->outcome, (int)outcome, memory_order_release);
    if (parked) thread_unpark(parked);
}

/* Called with the lock, which it releases. */
static luapool_status block(struct channel *channel, struct link *list, struct channel_item *item,
                            const struct wait *wait) {
    if (channel->closed || wait->deadline == 0) {
        luapool_status status = channel->closed ? LUAPOOL_CLOSED : LUAPOOL_TIMEOUT;
        lock_release(&channel->lock);
        return status;
    }
    struct party party = {.item = item, .outcome = UNDECIDED};
    list_append(list, &party.link);
    lock_release(&channel->lock);
    for (struct spin spin = {0}; spin_again(&spin);) {
        int outcome = atomic_load_explicit(&party.outcome, memory_order_acquire);
        if (outcome != UNDECIDED) return spin_won(), (luapool_status)outcome;
    }
    luapool_status status = LUAPOOL_OK;
    lock_acquire(&channel->lock);
    party.parked = &this_thread;
    while (status == LUAPOOL_OK && peek(&party.outcome) == UNDECIDED) {
        lock_release(&channel->lock);
        status = wait_park(wait, NANOS_NEVER);
        lock_acquire(&channel->lock);
    }
    list_remove(&party.link);
    lock_release(&channel->lock);
    return peek(&party.outcome) == UNDECIDED ? status : (luapool_status)peek(&party.outcome);
}

static struct channel_item *item_at(const struct channel *channel, size_t offset) {
    return &channel->ring[(channel->head + offset) & (channel->ring_size - 1)];
}

static bool store(struct channel *channel, const struct channel_item *item) {
    if (channel->count == channel->ring_size) {
        size_t size = channel->ring_size ? channel->ring_size * 2 : 4;
        struct channel_item *ring = aligned_alloc(OS_CACHE_LINE, size * sizeof *ring);
        if (!ring) return false;
        for (size_t i = 0; i < channel->count; i++) ring[i] = *item_at(channel, i);
        free(channel->ring);
        channel->ring = ring;
        channel->ring_size = size;
        channel->head = 0;
    }
    *item_at(channel, channel->count++) = *item;
    return true;
}

luapool_status channel_send(struct channel *channel, const struct channel_item *item,
                            const struct wait *wait) {
    luapool_status status = LUAPOOL_OK;
    lock_acquire(&channel->lock);
    struct party *receiver = first_party(&channel->receivers);
    if (receiver) {
        *receiver->item = *item;
        dismiss(receiver, LUAPOOL_OK);
    } else if (channel->closed || channel->count == channel->capacity) {
        return block(channel, &channel->senders, (struct channel_item *)item, wait);
    } else if (!store(channel, item)) {
        status = LUAPOOL_NO_MEMORY;
    }
    lock_release(&channel->lock);
    return status;
}

luapool_status channel_receive(struct channel *channel, struct channel_item *item, const struct wait *wait) {
    lock_acquire(&channel->lock);
    struct party *sender = first_party(&channel->senders);
    if (channel->count > 0) {
        *item = *item_at(channel, 0);
        channel->head++;
        channel->count--;
        if (sender) store(channel, sender->item); /* into the slot just freed */
    } else if (sender) {
        *item = *sender->item;
    } else {
        return block(channel, &channel->receivers, item, wait);
    }
    if (sender) dismiss(sender, LUAPOOL_OK);
    lock_release(&channel->lock);
    return LUAPOOL_OK;
}

void channel_close(struct channel *channel) {
    lock_acquire(&channel->lock);
    channel->closed = true;
    for (struct party *party; (party = first_party(&channel->senders));) dismiss(party, LUAPOOL_CLOSED);
    for (struct party *party; (party = first_party(&channel->receivers));) dismiss(party, LUAPOOL_CLOSED);
    lock_release(&channel->lock);
}

size_t channel_count(struct channel *channel) {
    lock_acquire(&channel->lock);
    size_t count = channel->count;
    lock_release(&channel->lock);
    return count;
}

void channel_destroy(struct channel *channel, void (*discard)(struct channel_item *item)) {
    for (size_t i = 0; i < channel->count; i++) discard(item_at(channel, i));
    free(channel->ring);
}
