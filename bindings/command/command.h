/* The `luapool` command: a host that runs a script as the stock interpreter does. There is one script to
 * a process, so each file keeps its part in static data. Functions belong to the main thread unless they
 * say otherwise. */
#ifndef LUAPOOL_COMMAND_H
#define LUAPOOL_COMMAND_H

#include <stdio.h>

#include "host/host.h"

enum { EXIT_USAGE = 2, EXIT_INTERRUPTED = 130 };

/* ---- arguments.c ---- */

/* One of -e, -l and -W, which take effect in the order given. */
struct step {
    char letter;
    const char *text;
};

struct arguments {
    char **words;
    int word_count;
    int script;       /* the index of its word, or 0 if there is none */
    bool reads_stdin; /* for the script */
    struct step *steps;
    int step_count;
    bool ignores_environment, stats;
    const char *trace;
    luapool_options defaults;
};

/* Exits after a mistake, and when --help or --version leaves nothing to run. */
void arguments_parse(struct arguments *arguments, int count, char **words);

/* ---- script.c ---- */

/* Makes a state, runs everything in it and closes it. Returns false after an uncaught error. */
bool script_run(const struct arguments *arguments);
/* For a hook: whether the running function is the one that describes an uncaught error. */
bool script_is_failing(lua_State *L, lua_Debug *event);

/* ---- coroutines.c: the threads of the script's state ---- */

/* For a state that is fresh from luaL_newstate. Raises. */
void coroutines_track(lua_State *L);
/* Has each of them call `hook` as soon as it runs. For a signal handler on the main thread. */
void coroutines_hook_all(lua_Hook hook);
/* NULL unless the state is open. */
lua_State *coroutines_main(void);

/* ---- signals.c ---- */

/* Takes Ctrl-C. Returns false if the thread that this needs cannot start. */
bool signals_start(void);
/* Ends that thread, once the state is closed. */
void signals_stop(void);
/* Has the signals that usually end a process finish the trace first. */
void signals_guard_trace(void);
/* Whether Ctrl-C has been pressed. Any thread. */
bool signals_interrupted(void);

/* ---- stats.c: any thread ---- */

void stats_add_run(const luapool_task_event *event);
void stats_add_pool(const char *name, uint64_t id, const luapool_stats *stats);
void stats_print(void);

/* ---- trace.c ---- */

/* These two report a failure, and then return false. */
bool trace_open(const char *path);
bool trace_close(void);
/* Any thread. Does nothing once the trace is closed. */
void trace_add_run(const luapool_task_event *event);
/* trace_close for a signal handler: it says nothing, and gives up rather than wait long. */
void trace_close_in_haste(void);

/* ---- text.c: any thread ---- */

/* The length of the UTF-8 character that starts a C string, or 0 if it is malformed. */
size_t text_character_size(const char *text);
/* Writes controls and malformed bytes as \xNN, except for the controls in `allowed`. */
void text_write(FILE *stream, const char *text, const char *allowed);
/* A line on stderr, after the command's name. Unlike `report`, it may be of any length. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

#endif
