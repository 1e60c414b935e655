/* A task's failure, outside any Lua state and as the error table that scripts see. */
#ifndef LUAPOOL_ERROR_H
#define LUAPOOL_ERROR_H

#include "transfer/transfer.h"

#define ERROR_TYPE "luapool.error"

/* Constant once made. */
struct failure {
    struct counted counted;
    char *message, *traceback; /* `traceback` may be NULL */
    size_t message_size;
    const char *limit;    /* static, or NULL */
    struct message value; /* empty if what was raised could not travel */
};

/* Never NULL: out of memory, it gives a failure that says so. */
struct failure *failure_new(const char *message, size_t size, const char *traceback);
struct failure *failure_no_memory(void);

/* All of these raise. */

void error_open(lua_State *L);
/* Pushes an error table with no `value`. `task` may be NULL. */
void error_push(lua_State *L, const char *kind, const char *message, const char *task);
/* Pushes the words for a raised value. */
const char *error_push_message(lua_State *L, int value);

extern const char *const task_status_names[];

#endif
