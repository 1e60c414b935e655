#include "executor/ranking.h"

#include <stdlib.h>

static bool before(const struct rank *a, const struct rank *b) {
    return a->key != b->key ? a->key < b->key : a->order < b->order;
}

static void put(struct ranking *ranking, struct rank *rank, size_t position) {
    ranking->entries[position] = rank;
    rank->position = position;
}

/* Moves `rank` up or down from the hole at `position` to where it belongs. */
static void place(struct ranking *ranking, struct rank *rank, size_t position) {
    struct rank **entries = ranking->entries;
    for (; position > 1 && before(rank, entries[position / 2]); position /= 2)
        put(ranking, entries[position / 2], position);
    for (size_t child; (child = position * 2) <= ranking->count; position = child) {
        if (child < ranking->count && before(entries[child + 1], entries[child])) child++;
        if (!before(entries[child], rank)) break;
        put(ranking, entries[child], position);
    }
    put(ranking, rank, position);
}

bool ranking_reserve(struct ranking *ranking, size_t count) {
    if (count < ranking->capacity) return true;
    size_t capacity = count * 2 + 16;
    struct rank **entries = realloc(ranking->entries, capacity * sizeof(struct rank *));
    if (!entries) return false;
    ranking->entries = entries;
    ranking->capacity = capacity;
    return true;
}

void ranking_add(struct ranking *ranking, struct rank *rank) { place(ranking, rank, ++ranking->count); }

void ranking_remove(struct ranking *ranking, struct rank *rank) {
    if (rank->position == 0) return;
    struct rank *last = ranking->entries[ranking->count--];
    if (last != rank) place(ranking, last, rank->position);
    rank->position = 0;
}

void ranking_free(struct ranking *ranking) { free(ranking->entries); }
