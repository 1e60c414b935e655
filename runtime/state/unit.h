/* Loading on the baseline, in the middle of a task.
 *
 * A module loads once per state and is pristine for each task. So the task's changes are set aside, the
 * module loads, what it made joins the baseline, and what it did to older objects is recorded and undone.
 * That record is a unit; `require` replays it for each task that asks. A worker_local is built the same way.
 *
 * A unit is a Lua list: the epoch of its last replay in a task and in a load, and then its steps, each a
 * list of changes or a unit that it required. It NEEDS the units whose tables it changed: one that it did
 * not require itself just happened to be there. */
#ifndef LUAPOOL_UNIT_H
#define LUAPOOL_UNIT_H

#include "state/state.h"

enum { LONE_MODULE = -3, NEEDS = -2, LOADER_DATA = -1, FIRST_STEP = 3 };
enum unit_kind { UNIT_MODULE, UNIT_VALUE, UNIT_INIT };

static inline bool rolls_back(const struct state *state) {
    return state->config->reset == LUAPOOL_RESET_ROLLBACK && !state->doomed && !state->fragile;
}

/* In all of these a unit is an absolute stack slot, and all raise. */

/* unit.c */

void unit_push_new(lua_State *L);
bool unit_is_replayed(lua_State *L, const struct state *state, int unit);
void unit_mark_replayed(lua_State *L, const struct state *state, int unit, bool replayed);
/* Makes the present the baseline for now. The changes go in the journal, which undoes them when the
 * outermost load ends, and become a step of the unit at stack slot `unit` unless that is 0. */
void unit_checkpoint(lua_State *L, struct state *state, int unit);
/* Gives the task, or the load under way, the unit's effects. False if they do not fit. */
bool unit_require(lua_State *L, struct state *state, int unit);

/* Most modules' loads do nothing but enter them in package.loaded. Such a unit is lone, and keeps its module.
 */
void unit_note_if_lone(lua_State *L, const struct state *state, int unit, int name);
/* unit_require for a module that package.loaded lacks, which it then pushes. */
bool unit_push_module(lua_State *L, struct state *state, int unit, int loaded, int name);

/* baseline.c */

void baseline_exempt_kept(lua_State *L, struct state *state);
void baseline_add_effects(lua_State *L, struct state *state, int unit, bool finished);
/* The load's result is on top. */
void baseline_extend(lua_State *L, struct state *state, int unit, enum unit_kind kind, const char *name);

/* loader.c */

/* Calls the function under its `count` arguments as a new unit. Leaves the unit and then two results, or
 * the error in place of both, and returns the status. */
int unit_load(lua_State *L, struct state *state, int count, enum unit_kind kind, const char *name);

#endif
