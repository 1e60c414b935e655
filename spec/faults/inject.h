/* Makes a chosen request for memory, or for a thread, fail. Threads: any, except for inject_arm. */
#ifndef FAULTS_INJECT_H
#define FAULTS_INJECT_H

#include <stdbool.h>
#include <stddef.h>

enum resource { RESOURCE_MALLOC, RESOURCE_HOST_HEAP, RESOURCE_WORKER_HEAP, RESOURCE_THREAD, RESOURCE_COUNT };

/* Lua collects and asks again after a refusal, so only a second one on that thread is an error there. */
enum span { SPAN_ONCE, SPAN_TWICE, SPAN_ONWARDS, SPAN_COUNT };

/* Refuses request number `first`, counted from 1, and those that `span` adds. With 0 it only counts. */
void inject_arm(enum resource resource, long first, enum span span);
/* Ends the refusals, and gives the number of requests since inject_arm. */
long inject_disarm(void);
/* While this is on, this thread's requests are neither refused nor counted. */
void inject_exempt(bool exempt);

/* How many blocks luapool and the Lua states hold. */
long inject_live_blocks(void);

/* Both are a lua_Alloc. */
void *inject_host_heap(void *data, void *block, size_t old_size, size_t size);
void *inject_worker_heap(void *data, void *block, size_t old_size, size_t size);

#endif
