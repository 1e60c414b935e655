/* What became of each task of a stress round, kept outside every Lua state so that no rollback or interrupt
 * can lose an entry. A task is known by its ticket. Threads: any, but `audit` needs the others to be idle. */
#ifndef STRESS_LEDGER_H
#define STRESS_LEDGER_H

#include <lauxlib.h>

/* Opens the Lua module `ledger`. */
int ledger_open(lua_State *L);
/* Says what went wrong, and in which round, and aborts: a core dump then has every thread as it was. */
_Noreturn void ledger_fail(const char *problem);
/* How many rounds have been audited. */
long ledger_rounds(void);

#endif
