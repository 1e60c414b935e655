/* The allocator of one worker state. It counts bytes for memory_limit, notices userdata that may have
 * finalizers, and lets other threads borrow long strings.
 *
 * One thread uses a state at a time and Lua gives the size of what it frees, so small blocks come from
 * the heap's own pages with no lock and no header. */
#ifndef LUAPOOL_HEAP_H
#define LUAPOOL_HEAP_H

#include "executor/pages.h"
#include "luapool.h"

enum { HEAP_HARMLESS = 2 };

struct heap {
    size_t used, limit;
    size_t smallest_unpaged; /* 0 if there are no pages */
    bool refused;            /* a request passed the limit */
    bool made_finalizable;
    void *last_userdata;                 /* not yet judged: its metatable is set after it is allocated */
    const void *harmless[HEAP_HARMLESS]; /* metatables whose finalizers no task can observe */
    const luapool_host *host;
    struct pages pages;
};

void heap_init(struct heap *heap, const luapool_host *host);
/* A lua_Alloc. */
void *heap_allocate(void *heap, void *block, size_t old_size, size_t new_size);
/* Whether a userdata that may have a finalizer was made since made_finalizable was cleared. */
bool heap_made_finalizable(struct heap *heap);
/* A counted reference to the block of a long string, or NULL. */
void *heap_borrow(const struct heap *heap, const char *string, size_t size);

#endif
