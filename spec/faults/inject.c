/* The linker's --wrap sends luapool's calls here, which works under a sanitizer too. */
#include "inject.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"

/* Relaxed throughout, so that ThreadSanitizer sees no order that luapool lacks. */
#define ADD(counter, amount) (atomic_fetch_add_explicit(&(counter), amount, memory_order_relaxed) + (amount))

static atomic_int failing = RESOURCE_COUNT;
static atomic_long requests, live_blocks;
static long first_refused;
static enum span refused_span;
static _Thread_local bool is_exempt, refuse_next;

void inject_arm(enum resource resource, long first, enum span span) {
    first_refused = first;
    refused_span = span;
    failing = (int)resource;
}

long inject_disarm(void) {
    failing = RESOURCE_COUNT;
    return requests;
}

void inject_exempt(bool exempt) { is_exempt = exempt; }

long inject_live_blocks(void) { return live_blocks; }

static bool refuses(enum resource resource) {
    if (atomic_load_explicit(&failing, memory_order_relaxed) != (int)resource || is_exempt) return false;
    long number = ADD(requests, 1);
    bool refused = number == first_refused || refuse_next ||
                   (refused_span == SPAN_ONWARDS && first_refused && number > first_refused);
    refuse_next = number == first_refused && refused_span == SPAN_TWICE;
    if (refused) errno = ENOMEM;
    return refused;
}

/* Unless a sanitizer has replaced malloc, this does, to reach what the C library allocates for itself. */
#if defined(__GLIBC__) && !OS_ADDRESS_SANITIZER && !OS_THREAD_SANITIZER
#define REAL(name) __libc_##name
#define REPLACES_MALLOC
#else
#define REAL(name) __real_##name
#endif

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *block, size_t size);
void REAL(free)(void *block);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_posix_memalign(void **block, size_t alignment, size_t size);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                          void *argument);

#define UNLESS_REFUSED(call) (refuses(RESOURCE_MALLOC) ? NULL : (call))

#ifdef REPLACES_MALLOC
#define EXPORTED __attribute__((visibility("default")))
EXPORTED void *malloc(size_t size) { return UNLESS_REFUSED(REAL(malloc)(size)); }
EXPORTED void *calloc(size_t count, size_t size) { return UNLESS_REFUSED(REAL(calloc)(count, size)); }
EXPORTED void *realloc(void *block, size_t size) { return UNLESS_REFUSED(REAL(realloc)(block, size)); }
#endif

static void *counted(void *block) {
    if (block) (void)ADD(live_blocks, 1);
    return block;
}

static void *resize(enum resource resource, void *block, size_t size) {
    if (refuses(resource)) return NULL;
    return block ? REAL(realloc)(block, size) : counted(REAL(malloc)(size));
}

void *__wrap_malloc(size_t size) { return resize(RESOURCE_MALLOC, NULL, size); }

void *__wrap_realloc(void *block, size_t size) { return resize(RESOURCE_MALLOC, block, size); }

void *__wrap_calloc(size_t count, size_t size) { return counted(UNLESS_REFUSED(REAL(calloc)(count, size))); }

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return counted(UNLESS_REFUSED(__real_aligned_alloc(alignment, size)));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    int error = refuses(RESOURCE_MALLOC) ? ENOMEM : __real_posix_memalign(block, alignment, size);
    if (!error) counted(*block);
    return error;
}

char *__wrap_strdup(const char *text) {
    char *copy = __wrap_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void __wrap_free(void *block) {
    if (block) (void)ADD(live_blocks, -1);
    REAL(free)(block);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                          void *argument) {
    return refuses(RESOURCE_THREAD) ? EAGAIN : __real_pthread_create(thread, attributes, start, argument);
}

static void *serve_lua(enum resource resource, void *block, size_t size) {
    if (size > 0) return resize(resource, block, size);
    __wrap_free(block);
    return NULL;
}

void *inject_host_heap(void *data, void *block, size_t old_size, size_t size) {
    (void)data, (void)old_size;
    return serve_lua(RESOURCE_HOST_HEAP, block, size);
}

void *inject_worker_heap(void *data, void *block, size_t old_size, size_t size) {
    (void)data, (void)old_size;
    return serve_lua(RESOURCE_WORKER_HEAP, block, size);
}
