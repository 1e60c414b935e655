/* What luapool has to say when no caller can be told: to the host's log, or to stderr. */
#ifndef LUAPOOL_REPORT_H
#define LUAPOOL_REPORT_H

#include "luapool.h"

/* Control characters other than newline and tab are escaped, since the text may be a user's. */
__attribute__((format(printf, 2, 3))) void report(const luapool_host *host, const char *format, ...);

#endif
