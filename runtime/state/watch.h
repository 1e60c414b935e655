/* The baseline: a shadow of every table and upvalue that a task can reach, and the means to find and undo
 * what differs from it. Bytes are compared to find a change. An overwritten value is copied back, and
 * every other repair uses the public API. All but watch_is_clean and watch_free may raise. */
#ifndef LUAPOOL_WATCH_H
#define LUAPOOL_WATCH_H

#include "layout/layout.h"
#include "transfer/transfer.h"

struct watched_cell {
    const struct raw_upvalue *upvalue;
    struct raw_value copy;
    bool exempt;
};

/* Each int is the registry slot of a Lua table. */
struct watch {
    struct message tables, cells; /* arrays of snapshots, and of the struct above */
    int table_shadows;            /* three to a table: itself, its contents, its metatable */
    int cell_shadows;             /* two to an upvalue: a closure that holds it, its value */
    int bearers;                  /* two to any other value that can have a metatable: itself, that */
    lua_Integer bearer_count;
    bool bearers_touched; /* only then are they looked at */
    int seen;             /* object -> its position, true, or false if it is exempt */
    int known_cells;      /* upvalue id -> true, or its closure if it is exempt */
    int holder_factory;
    size_t bytes;

    bool bloated; /* a table has grown, and could not be shrunk */
};

#define watch_each(type, item, array)                                                                        \
    for (type *item = (void *)(array).data, *item##_end = item ? item + (array).size / sizeof *item : NULL;  \
         item != item##_end; item++) /* NOLINT(bugprone-macro-parentheses) */

static inline struct snapshot *watch_tables(const struct watch *watch) { return (void *)watch->tables.data; }
static inline size_t watch_table_count(const struct watch *watch) {
    return watch->tables.size / sizeof(struct snapshot);
}

/* walk.c */

void watch_open(lua_State *L, struct watch *watch);
void watch_free(struct watch *watch);

enum walk_mode {
    WALK_WATCH,
    WALK_EXEMPT,      /* what is reachable and not yet seen will never be watched */
    WALK_EXEMPT_DATA, /* the same, through keys and values that are tables only */
};

/* Walks from the value on top, and pops it. Under WALK_EXEMPT_DATA, a root that was watched is no more. */
void watch_walk(lua_State *L, struct watch *watch, enum walk_mode mode);
/* Watches the registry's named metatables and those of the basic types. */
void watch_walk_roots(lua_State *L, struct watch *watch);
/* Exempts the upvalues that still live on a coroutine's stack, when no load is under way. */
void watch_exempt_open_cells(struct watch *watch);
/* Pushes a closure whose one upvalue is that upvalue of the closure at `index`. */
void watch_push_holder(lua_State *L, const struct watch *watch, int index, int upvalue);

/* watch.c */

/* Under no protection. False may be a false alarm. If it `may_repair`, a value that was overwritten in its
 * place is put back and does not count. */
bool watch_is_clean(const struct watch *watch, bool may_repair);

enum settlement {
    SETTLE_COUNT,   /* change nothing */
    SETTLE_RESTORE, /* put the baseline back */
    SETTLE_ACCEPT,  /* make the present the baseline */
};

/* A list of changes is a Lua table with four slots to each, and their total at index 0. */
enum { CHANGE_TARGET = 1, CHANGE_KEY, CHANGE_OLD, CHANGE_NEW, CHANGE_SLOTS = CHANGE_NEW };

/* Appends each difference to the list at stack slot `changes`, unless that is 0. Returns their number. */
size_t watch_settle(lua_State *L, struct watch *watch, enum settlement settlement, int changes);
/* Of the table at `index` among those that are watched, from 1; or 0. */
size_t watch_position(lua_State *L, const struct watch *watch, int index);
/* Whether the table at that position differs from the baseline. A field that now holds what it holds in the
 * table at registry slot `expected`, unless that is 0, does not count. */
bool watch_table_differs(lua_State *L, struct watch *watch, size_t position, int expected);
/* Writes the CHANGE_NEW values of a list in order, or the CHANGE_OLD ones in reverse. */
void watch_apply(lua_State *L, struct watch *watch, int changes, int which);
/* Writes the new values, unless some place holds neither its old one nor the very object that is new. */
bool watch_apply_if_unchanged(lua_State *L, struct watch *watch, int changes);
lua_Integer changes_length(lua_State *L, int changes);

#endif
