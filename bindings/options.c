/* Option tables to the structs of luapool.h. Types are checked here, and values by the host. */
#include <limits.h>

#include "bindings.h"

enum { LONGEST_COMPARED = 31 };

/* ---- Suggestions ---- */

/* Edits between two words; swapping neighbours is one. */
static size_t distance(const char *a, const char *b) {
    size_t rows = strnlen(a, LONGEST_COMPARED), columns = strnlen(b, LONGEST_COMPARED);
    size_t edits[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i && j ? edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]) : i + j;
            if (i && edits[i - 1][j] + 1 < best) best = edits[i - 1][j] + 1;
            if (j && edits[i][j - 1] + 1 < best) best = edits[i][j - 1] + 1;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] &&
                edits[i - 2][j - 2] + 1 < best)
                best = edits[i - 2][j - 2] + 1;
            edits[i][j] = best;
        }
    }
    return edits[rows][columns];
}

/* What people who know other pools write. */
static const char *const synonyms[][2] = {
    {"workers", "max"},        {"threads", "max"},    {"size", "max"},       {"min", "core"},
    {"timeout", "time_limit"}, {"policy", "on_full"}, {"interval", "every"}, {"period", "every"}};

struct guess {
    const char *name;
    size_t distance;
};

static struct guess nearest(const char *word, const char *const *names, struct guess best) {
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
        for (const char *const *name = names; name && *name && strcmp(word, synonyms[i][0]) == 0; name++)
            if (strcmp(*name, synonyms[i][1]) == 0) return (struct guess){*name, 1};
    for (; names && *names; names++) {
        size_t edits = distance(word, *names);
        if (edits > 2 && (strstr(word, *names) || (strlen(word) > 2 && strstr(*names, word))))
            edits = 2; /* max_workers, prio */
        if (edits < best.distance) best = (struct guess){*names, edits};
    }
    return best;
}

static bool is_listed(const char *word, size_t size, const char *const *names) {
    for (; names && *names; names++)
        if (strlen(*names) == size && memcmp(word, *names, size) == 0) return true;
    return false;
}

void check_option_names(lua_State *L, int table, const char *const *names, const char *const *more) {
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            luaL_error(L, "unknown option [%s]: options have names", luaL_tolstring(L, -2, NULL));
        size_t size;
        const char *word = lua_tolstring(L, -2, &size);
        if (is_listed(word, size, names) || is_listed(word, size, more)) continue;
        struct guess guess = nearest(word, more, nearest(word, names, (struct guess){NULL, SIZE_MAX}));
        luaL_error(L, "unknown option '%s' (did you mean '%s'?)", word, guess.name);
    }
}

/* ---- One option. Each leaves the stack as it was. ---- */

static bool push_option(lua_State *L, int table, const char *name, int type, const char *expected) {
    int found = lua_getfield(L, table, name);
    if (found == LUA_TNIL) return lua_pop(L, 1), false;
    if (found != type)
        luaL_error(L, "option '%s' must be %s, not a %s", name, expected, lua_typename(L, found));
    return true;
}

/* math.huge gives LUAPOOL_UNBOUNDED. */
int64_t option_integer(lua_State *L, int table, const char *name, int64_t least, int64_t absent) {
    if (!push_option(L, table, name, LUA_TNUMBER, "an integer")) return absent;
    int is_whole;
    int64_t value = lua_tointegerx(L, -1, &is_whole);
    if (lua_tonumber(L, -1) == HUGE_VAL)
        value = LUAPOOL_UNBOUNDED;
    else if (!is_whole)
        luaL_error(L, "option '%s' must be an integer, not %s", name, luaL_tolstring(L, -1, NULL));
    if (value < least)
        luaL_error(L, "option '%s' must be at least %I, not %I", name, (lua_Integer)least,
                   (lua_Integer)value);
    lua_pop(L, 1);
    return value;
}

static int option_int(lua_State *L, int table, const char *name, int least, int absent) {
    int64_t value = option_integer(L, table, name, least, absent);
    if (value > INT_MAX) luaL_error(L, "option '%s' is too large", name);
    return (int)value;
}

int option_boolean(lua_State *L, int table, const char *name, int absent) {
    if (!push_option(L, table, name, LUA_TBOOLEAN, "true or false")) return absent;
    int value = lua_toboolean(L, -1);
    return lua_pop(L, 1), value;
}

static double option_seconds(lua_State *L, int table, const char *name, double absent) {
    if (!push_option(L, table, name, LUA_TNUMBER, "a number of seconds")) return absent;
    double value = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return value == LUAPOOL_UNSET ? 2 * value : value; /* a script's -1 is just another negative number */
}

static const char *check_text(lua_State *L, const char *name) {
    size_t size;
    const char *text = lua_tolstring(L, -1, &size);
    if (strlen(text) != size) luaL_error(L, "option '%s' must not contain a zero byte", name);
    return text;
}

/* This one leaves the string on the stack. */
static const char *option_text(lua_State *L, int table, const char *name) {
    return push_option(L, table, name, LUA_TSTRING, "a string") ? check_text(L, name) : NULL;
}

static int option_choice(lua_State *L, int table, const char *name, const char *const *choices, int absent) {
    const char *word = option_text(L, table, name);
    if (!word) return absent;
    for (int i = 0; choices[i]; i++)
        if (strcmp(word, choices[i]) == 0) return lua_pop(L, 1), i;
    luaL_Buffer all;
    luaL_buffinit(L, &all);
    for (int i = 0; choices[i]; i++) {
        lua_pushfstring(L, "%s'%s'", i ? ", " : "", choices[i]);
        luaL_addvalue(&all);
    }
    luaL_pushresult(&all);
    return luaL_error(L, "option '%s' cannot be '%s' (did you mean '%s'?); it is one of %s", name, word,
                      nearest(word, choices, (struct guess){NULL, SIZE_MAX}).name, lua_tostring(L, -1));
}

/* Leaves the array on the stack. The table in the options keeps the strings. */
static const char *const *option_keep(lua_State *L, int table) {
    if (!push_option(L, table, "keep", LUA_TTABLE, "a list of names")) return NULL;
    int list = lua_gettop(L);
    size_t count = lua_rawlen(L, list), seen = 0;
    const char **names = lua_newuserdatauv(L, (count + 1) * sizeof(char *), 0);
    for (lua_pushnil(L); lua_next(L, list); lua_pop(L, 1)) {
        if (!lua_isinteger(L, -2) || lua_type(L, -1) != LUA_TSTRING || seen == count)
            luaL_error(L, "option 'keep' must be a list of names, such as { \"app.cache\" }");
        names[seen++] = check_text(L, "keep");
    }
    names[seen] = NULL;
    return names;
}

/* ---- Whole tables ---- */

static bool read_sizing_values(lua_State *L, int table, luapool_sizing *sizing) {
    static const char *const policies[] = {"block",   "abort",          "caller_runs",
                                           "discard", "discard_oldest", NULL};
    sizing->core = option_int(L, table, "core", 0, sizing->core);
    sizing->max = option_int(L, table, "max", 1, sizing->max);
    sizing->keep_alive = option_seconds(L, table, "keep_alive", sizing->keep_alive);
    sizing->core_timeout = option_boolean(L, table, "core_timeout", sizing->core_timeout);
    sizing->queue = option_integer(L, table, "queue", 0, sizing->queue);
    lua_getfield(L, table, "on_full");
    bool custom = is_callable(L, -1);
    sizing->on_full = custom ? LUAPOOL_ABORT : option_choice(L, table, "on_full", policies, sizing->on_full);
    return custom;
}

static const char *const sizing_names[] = {"core",  "max",     "keep_alive", "core_timeout",
                                           "queue", "on_full", NULL};
static const char *const constant_names[] = {
    "name",       "queue_bytes", "grow",         "init",      "reset",      "keep", "before", "after",
    "terminated", "time_limit",  "memory_limit", "max_tasks", "stack_size", "nice", NULL};

bool read_sizing(lua_State *L, int table, luapool_sizing *sizing) {
    for (const char *const *name = constant_names; *name; name++, lua_pop(L, 1))
        if (lua_getfield(L, table, *name) != LUA_TNIL)
            luaL_error(L, "option '%s' cannot be changed on a live pool", *name);
    check_option_names(L, table, sizing_names, NULL);
    return read_sizing_values(L, table, sizing);
}

bool read_pool_options(lua_State *L, int table, luapool_options *options) {
    static const char *const grows[] = {"when_full", "eager", NULL};
    static const char *const resets[] = {"rollback", "fresh", "none", NULL};
    check_option_names(L, table, sizing_names, constant_names);
    options->name = option_text(L, table, "name");
    options->queue_bytes = option_integer(L, table, "queue_bytes", 1, options->queue_bytes);
    options->grow = option_choice(L, table, "grow", grows, options->grow);
    options->reset = option_choice(L, table, "reset", resets, options->reset);
    options->keep = option_keep(L, table);
    options->time_limit = option_seconds(L, table, "time_limit", options->time_limit);
    options->memory_limit = option_integer(L, table, "memory_limit", 1, options->memory_limit);
    options->max_tasks = option_integer(L, table, "max_tasks", 1, options->max_tasks);
    options->stack_size = option_integer(L, table, "stack_size", 1, options->stack_size);
    options->nice = option_int(L, table, "nice", INT_MIN, options->nice);
    options->hooks_index = table;
    return read_sizing_values(L, table, &options->sizing);
}

void read_task_options(lua_State *L, int table, luapool_task_options *options, const char *const *extra) {
    static const char *const names[] = {"name",  "time_limit", "start_within", "priority",
                                        "delay", "every",      "between",      NULL};
    luapool_task_options_init(options);
    unsigned given = extra ? ~0U : 0;
    for (lua_pushnil(L); !extra && lua_next(L, table);
         lua_pop(L, 1)) { /* cheaper than asking for all seven */
        int i = 0;
        while (names[i] && (lua_type(L, -2) != LUA_TSTRING || strcmp(lua_tostring(L, -2), names[i]) != 0))
            i++;
        given |= 1U << i;
    }
    if (given >> 7) check_option_names(L, table, names, extra);
    if (lua_getmetatable(L, table)) given = ~0U, lua_pop(L, 1);
    if (given & 1) options->name = option_text(L, table, names[0]);
    if (given & 2) options->time_limit = option_seconds(L, table, names[1], LUAPOOL_UNSET);
    if (given & 4) options->start_within = option_seconds(L, table, names[2], LUAPOOL_UNSET);
    if (given & 8) options->priority = option_int(L, table, names[3], INT_MIN, 0);
    if (given & 16) options->delay = option_seconds(L, table, names[4], 0);
    if (given & 32) options->every = option_seconds(L, table, names[5], LUAPOOL_UNSET);
    if (given & 64) options->between = option_seconds(L, table, names[6], LUAPOOL_UNSET);
    if (task_options_check(options) != LUAPOOL_OK) luaL_error(L, "%s", luapool_last_error());
}
