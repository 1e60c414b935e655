/* A binary heap of intrusive entries, lowest (key, order) first. It serves priorities and timers. */
#ifndef LUAPOOL_RANKING_H
#define LUAPOOL_RANKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rank {
    int64_t key;
    uint64_t order;  /* breaks ties */
    size_t position; /* from 1; 0 while it is in no ranking */
};

struct ranking {
    struct rank **entries;
    size_t count, capacity;
};

/* Makes room for `count` entries in all, so that adding cannot fail. */
bool ranking_reserve(struct ranking *ranking, size_t count);
void ranking_add(struct ranking *ranking, struct rank *rank);
/* Accepts an entry that is in no ranking. */
void ranking_remove(struct ranking *ranking, struct rank *rank);
void ranking_free(struct ranking *ranking);

static inline struct rank *ranking_first(const struct ranking *ranking) {
    return ranking->count ? ranking->entries[1] : NULL;
}

#endif
