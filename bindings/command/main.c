/* Puts the parts together, and decides the exit status. */
#include "command.h"

static struct arguments arguments;

/* A child that the script forks shares the trace's file, and may have copied a lock that was held. */
static bool is_forked(void) { return os_fork_generation != 0; }

static void on_task(const luapool_task_event *event, void *data) {
    (void)data;
    if (is_forked()) return;
    if (arguments.stats) stats_add_run(event);
    if (arguments.trace) trace_add_run(event);
}

static void on_terminated(const char *pool, uint64_t id, const luapool_stats *stats, void *data) {
    (void)data;
    if (!is_forked()) stats_add_pool(pool, id, stats);
}

/* Every way out passes here: the script's end, os.exit, and a C module's exit. It is registered before any
 * pool exists, so it runs after the runtime's own reports. The C library lets a handler call exit again: the
 * remaining handlers still run, and the last status counts. */
static void finish(int status, void *unused) {
    (void)unused;
    if (is_forked()) return;
    if (arguments.stats) stats_print();
    bool failed = arguments.trace && !trace_close();
    if (signals_interrupted()) exit(EXIT_INTERRUPTED);
    if (status == EXIT_SUCCESS && (failed || notices_unread_failures() > 0)) exit(EXIT_FAILURE);
}

int main(int count, char **words) {
    arguments_parse(&arguments, count, words);
    if (arguments.stats || arguments.trace) arguments.defaults.host.on_task = on_task;
    if (arguments.stats) arguments.defaults.host.on_terminated = on_terminated;
    if (arguments.trace && !trace_open(arguments.trace)) return EXIT_FAILURE;
    if (arguments.trace) signals_guard_trace();
    on_exit(finish, NULL);
    if (!signals_start()) return complain("cannot start a thread"), EXIT_FAILURE;
    bool ok = script_run(&arguments);
    if (!is_forked()) signals_stop();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
