#include "executor/tally.h"

#include "os/os.h"

static void histogram_merge(struct histogram *into, const struct histogram *from) {
    if (from->longest > into->longest) into->longest = from->longest;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) into->buckets[i] += from->buckets[i];
}

void tally_merge(struct tally *into, const struct tally *from) {
    for (int i = 0; i <= LUAPOOL_EXPIRED; i++) into->settled[i] += from->settled[i];
    histogram_merge(&into->wait, &from->wait);
    histogram_merge(&into->run, &from->run);
    histogram_merge(&into->reset, &from->reset);
}

/* In ticks: the middle of the bucket that holds that share of the samples. */
static double percentile(const struct histogram *histogram, double share) {
    int64_t total = 0, seen = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) total += histogram->buckets[i];
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if ((double)seen < share * (double)total) continue;
        double middle =
            (HISTOGRAM_STEPS + i % HISTOGRAM_STEPS + 0.5) * (double)(1LL << (i / HISTOGRAM_STEPS));
        if (middle < (double)histogram->longest) return middle;
        break;
    }
    return (double)histogram->longest;
}

static luapool_timing summarize(const struct histogram *histogram, double tick) {
    return (luapool_timing){percentile(histogram, 0.5) * tick, percentile(histogram, 0.99) * tick,
                            (double)histogram->longest * tick};
}

void tally_report(const struct tally *tally, luapool_stats *stats) {
    stats->done = tally->settled[LUAPOOL_DONE];
    stats->failed = tally->settled[LUAPOOL_FAILED];
    stats->cancelled = tally->settled[LUAPOOL_CANCELLED];
    stats->rejected = tally->settled[LUAPOOL_REJECTED];
    stats->expired = tally->settled[LUAPOOL_EXPIRED];
    double tick = os_tick_seconds();
    stats->wait = summarize(&tally->wait, tick);
    stats->run = summarize(&tally->run, tick);
    stats->reset = summarize(&tally->reset, tick);
}
