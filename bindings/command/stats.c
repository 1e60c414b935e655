/* --stats: a table for each pool, in a fixed amount of memory. */
#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "command.h"

enum { MOST_TABLES = 64, MOST_SLOWEST = 5, NAME_SIZE = 200, USUAL_COLUMNS = 80 };

struct name {
    char text[NAME_SIZE + sizeof "..."];
};

/* The longest run under one name. */
struct slow_run {
    double seconds;
    luapool_task_status status;
    struct name name;
};

struct table {
    struct lock lock; /* guards the rest */
    int64_t pools;    /* how many have given their stats */
    struct name name;
    luapool_stats stats;
    int slow_count;
    struct slow_run slowest[MOST_SLOWEST]; /* longest first */
};

/* Pools are numbered from 1. The last table sums up all that have none of their own. */
static struct table tables[MOST_TABLES + 1];
static struct table *const overflow = &tables[MOST_TABLES];

static struct table *lock_table(uint64_t pool_id) {
    struct table *table = pool_id <= MOST_TABLES ? &tables[pool_id - 1] : overflow;
    lock_acquire(&table->lock);
    return table;
}

/* ---- Gathering ---- */

static void set_name(struct name *name, const char *text) {
    size_t size = strnlen(text, NAME_SIZE);
    for (int i = 0; i < 3 && size > 0 && (text[size] & 0xC0) == 0x80; i++) size--;
    snprintf(name->text, sizeof name->text, "%.*s%s", (int)size, text, text[size] ? "..." : "");
}

/* A name that drops out can come back only with a longer run than it had, so the list is exact. */
static void rank_run(struct table *table, const luapool_task_event *event) {
    struct slow_run *slowest = table->slowest;
    double seconds = event->end - event->start;
    if (table->slow_count == MOST_SLOWEST && seconds <= slowest[MOST_SLOWEST - 1].seconds) return;
    int place = 0;
    struct name name;
    bool is_long = strnlen(event->task, NAME_SIZE + 1) > NAME_SIZE;
    if (is_long) set_name(&name, event->task);
    const char *shown = is_long ? name.text : event->task;
    while (place < table->slow_count && strcmp(slowest[place].name.text, shown) != 0) place++;
    if (place < table->slow_count && seconds <= slowest[place].seconds) return;
    if (place == MOST_SLOWEST) place--;
    if (place == table->slow_count) table->slow_count++;
    for (; place > 0 && slowest[place - 1].seconds < seconds; place--) slowest[place] = slowest[place - 1];
    slowest[place] = (struct slow_run){.seconds = seconds, .status = event->status};
    set_name(&slowest[place].name, event->task);
}

void stats_add_run(const luapool_task_event *event) {
    struct table *table = lock_table(event->pool_id);
    rank_run(table, event);
    lock_release(&table->lock);
}

static void add_counts(luapool_stats *sum, const luapool_stats *stats) {
    sum->submitted += stats->submitted;
    sum->done += stats->done;
    sum->failed += stats->failed;
    sum->cancelled += stats->cancelled;
    sum->rejected += stats->rejected;
    sum->expired += stats->expired;
    sum->stuck += stats->stuck;
}

void stats_add_pool(const char *name, uint64_t id, const luapool_stats *stats) {
    struct table *table = lock_table(id);
    table->pools++;
    if (table == overflow) {
        add_counts(&table->stats, stats);
    } else {
        set_name(&table->name, name);
        table->stats = *stats;
    }
    lock_release(&table->lock);
}

static void add_if_live(luapool_pool *pool, void *unused) {
    (void)unused;
    luapool_stats stats;
    luapool_pool_stats(pool, &stats);
    if (stats.state != LUAPOOL_POOL_TERMINATED) stats_add_pool(luapool_pool_name(pool), pool->id, &stats);
}

/* ---- Printing ---- */

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

/* Three figures, in nine columns. */
static void print_time(double seconds) {
    const char *unit = seconds < 999.5e-6 ? "us" : seconds < 0.9995 ? "ms" : "s";
    double amount = seconds * (*unit == 'u' ? 1e6 : *unit == 'm' ? 1e3 : 1);
    int decimals = amount < 9.995 ? 2 : amount < 99.95 ? 1 : 0;
    fprintf(stderr, " %*.*f %s", 7 - (int)strlen(unit), decimals, amount, unit);
}

static void print_timing(const char *label, const luapool_timing *timing) {
    if (timing->max <= 0) return;
    fprintf(stderr, "  %-7s", label);
    print_time(timing->p50);
    print_time(timing->p99);
    print_time(timing->max);
    fputc('\n', stderr);
}

/* On as many lines as the terminal needs. The rarer counts are left out when they are zero. */
static void print_counts(const luapool_stats *stats) {
    enum { ALWAYS_SHOWN = 3 };
    int64_t settled = stats->done + stats->failed + stats->cancelled + stats->rejected + stats->expired;
    const struct {
        const char *label;
        int64_t value;
    } counts[] = {{"submitted", stats->submitted},
                  {"done", stats->done},
                  {"failed", stats->failed},
                  {"cancelled", stats->cancelled},
                  {"rejected", stats->rejected},
                  {"expired", stats->expired},
                  {"unfinished", stats->submitted - settled},
                  {"stuck", stats->stuck}};
    int columns = terminal_columns(), used = 0;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        if (i >= ALWAYS_SHOWN && counts[i].value == 0) continue;
        char cell[48];
        int width = snprintf(cell, sizeof cell, "  %s %" PRId64, counts[i].label, counts[i].value);
        bool wraps = used > 0 && used + width > columns;
        fprintf(stderr, "%s%s", wraps ? "\n" : "", cell);
        used = wraps ? width : used + width;
    }
    fputc('\n', stderr);
}

static void print_slowest(const struct table *table) {
    for (int i = 0; i < table->slow_count; i++) {
        const struct slow_run *run = &table->slowest[i];
        fprintf(stderr, "  %-7s", i == 0 ? "slowest" : "");
        print_time(run->seconds);
        fputs("  ", stderr);
        text_write(stderr, run->name.text, "");
        if (run->status != LUAPOOL_DONE) fprintf(stderr, " (%s)", task_status_names[run->status]);
        fputc('\n', stderr);
    }
}

static void print_table(const struct table *table) {
    const luapool_stats *stats = &table->stats;
    fputc('\n', stderr);
    if (table == overflow) {
        fprintf(stderr, "%" PRId64 " more pool%s\n", table->pools, plural(table->pools));
    } else {
        text_write(stderr, table->name.text, "");
        fprintf(stderr, ": %" PRId64 " of %" PRId64 " worker%s used\n", stats->largest, stats->max,
                plural(stats->max));
    }
    print_counts(stats);
    if (stats->run.max > 0) fprintf(stderr, "%18s%9s%9s\n", "p50", "p99", "max");
    print_timing("wait", &stats->wait);
    print_timing("run", &stats->run);
    print_timing("reset", &stats->reset);
    print_slowest(table);
}

void stats_print(void) {
    bool printed = false;
    census_each(add_if_live, NULL);
    fflush(stdout); /* if both go to one place, the tables come last */
    for (uint64_t id = 1; id <= MOST_TABLES + 1; id++) {
        struct table *table = lock_table(id);
        if (table->pools > 0) print_table(table);
        printed |= table->pools > 0;
        lock_release(&table->lock);
    }
    if (!printed) complain("no stats: the script made no pool");
}
