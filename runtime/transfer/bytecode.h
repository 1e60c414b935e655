/* Reads what lua_dump wrote, in the format of Lua 5.4. */
#ifndef LUAPOOL_BYTECODE_H
#define LUAPOOL_BYTECODE_H

#include "transfer/message.h"

/* A constant key that a function, or one nested in it, reads from one of the function's upvalues. If that
 * upvalue holds the globals, this is the name of a global. */
struct upvalue_read {
    const char *name; /* into the dump; not terminated */
    size_t size;
    int upvalue; /* from 1 */
};

/* Appends each distinct read to `reads`, as an array of the struct above.
 *
 * Appends to `factory` a chunk that returns a new closure of the function each time it is called, with
 * upvalues of its own: Lua's API can only make a closure by loading its code again.
 *
 * False if out of memory, or if the dump is not in the expected format. */
bool bytecode_study(const uint8_t *dump, size_t size, struct message *reads, struct message *factory);

/* Whether the function only computes on its arguments and constants: it makes no call, table or closure,
 * and touches no table or upvalue. */
bool bytecode_is_inert(const uint8_t *dump, size_t size);

#endif
