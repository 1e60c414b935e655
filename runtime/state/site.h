/* What any Lua state that submits tasks keeps, be it a host's or a worker's: what its tasks take along
 * besides their function and arguments. */
#ifndef LUAPOOL_SITE_H
#define LUAPOOL_SITE_H

#include "layout/layout.h"
#include "transfer/transfer.h"

/* A submitter's package.path, package.cpath and package.preload. Constant once made. */
struct environment;

/* It lives as long as the state. Each int is the registry slot of a table. */
struct site {
    struct transfer *transfer;
    uint64_t id; /* as in the `owner` of the pools that it made, which it waits for as it closes; or 0 */
    struct state *state; /* NULL in a host's own state */

    struct environment *environment; /* as last captured, or NULL */
    uint64_t fingerprint;
    struct snapshot snapshots[2]; /* a quicker way to tell that it is the same */
    int package, preload, anchors;
    const void *package_table, *preload_table;

    int locals, inherited; /* task-local -> its value, for the two kinds */
    bool has_locals, has_inherited;
    int pins; /* a list of the owners of the strings that site_pin has lent */
    size_t pins_after_pruning;
    bool closed;
};

/* Made on first use. Raises. */
struct site *site_of(lua_State *L);

/* A borrower for a message that is not read once this state has closed: it keeps the string in the state. */
void *site_pin(lua_State *L, int index);
/* Lets go of the strings that no message needs any more. Does not raise. */
void site_prune_pins(lua_State *L, struct site *site);

void environment_refresh(lua_State *L, struct site *site);
/* The state's environment now, borrowed until the next call. Raises. */
static inline struct environment *environment_capture(lua_State *L, struct site *site) {
    if (unlikely(!site->snapshots[0].table || snapshots_first_changed(site->snapshots, 2) < 2))
        environment_refresh(L, site);
    return site->environment;
}
/* For a host with no Lua state; either path may be NULL. NULL if out of memory. */
struct environment *environment_from_paths(const char *path, const char *cpath);
/* Makes it a worker's own. Raises. */
void environment_apply(lua_State *L, struct state *state, struct environment *environment);

#endif
