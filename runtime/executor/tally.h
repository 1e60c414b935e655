/* Counts and timing histograms. Each worker writes its own, and a reader adds them up. */
#ifndef LUAPOOL_TALLY_H
#define LUAPOOL_TALLY_H

#include "luapool.h"

/* Eight buckets to each power of two, so that a percentile is within 7% of the truth. */
enum { HISTOGRAM_STEPS = 8, HISTOGRAM_BUCKETS = 46 * HISTOGRAM_STEPS };

struct histogram {
    int64_t longest;
    int64_t buckets[HISTOGRAM_BUCKETS];
};

struct tally {
    int64_t settled[LUAPOOL_EXPIRED + 1]; /* by final status */
    struct histogram wait, run, reset;
};

static inline void histogram_add(struct histogram *histogram, int64_t ticks) {
    if (ticks < HISTOGRAM_STEPS) ticks = HISTOGRAM_STEPS;
    int octave = 60 - __builtin_clzll((uint64_t)ticks);
    int64_t bucket = (int64_t)(octave - 1) * HISTOGRAM_STEPS + (ticks >> octave);
    histogram->buckets[bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1]++;
    if (ticks > histogram->longest) histogram->longest = ticks;
}

void tally_merge(struct tally *into, const struct tally *from);
/* Fills in the counts by status and the timings. */
void tally_report(const struct tally *tally, luapool_stats *stats);

#endif
