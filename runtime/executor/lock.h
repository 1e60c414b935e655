/* A mutex that is inlined and needs no set-up: zeroed is unlocked. A task passes through several, and
 * pthread_mutex_t costs twice as much for each. */
#ifndef LUAPOOL_LOCK_H
#define LUAPOOL_LOCK_H

#include "os/os.h"

enum { LOCK_FREE, LOCK_HELD, LOCK_CONTENDED };

struct lock {
    atomic_uint word;
};

void lock_acquire_contended(struct lock *lock);

static inline bool lock_try(struct lock *lock) {
    unsigned expected = LOCK_FREE;
    return atomic_compare_exchange_strong_explicit(&lock->word, &expected, LOCK_HELD, memory_order_acquire,
                                                   memory_order_relaxed);
}

static inline void lock_acquire(struct lock *lock) {
    if (unlikely(!lock_try(lock))) lock_acquire_contended(lock);
}

/* An exchange would wait until all that was written under the lock has left the processor. Without one, a
 * waiter that comes between the two steps is not woken, so waiters sleep only briefly. */
static inline void lock_release(struct lock *lock) {
    bool contended = atomic_load_explicit(&lock->word, memory_order_relaxed) == LOCK_CONTENDED;
    atomic_store_explicit(&lock->word, LOCK_FREE, memory_order_release);
    if (unlikely(contended)) os_wake_one(&lock->word);
}

/* For a value that a lock guards against writers, and that others read as a hint. */
#define peek(atomic) atomic_load_explicit(atomic, memory_order_relaxed)
#define poke(atomic, value) atomic_store_explicit(atomic, value, memory_order_relaxed)

#endif
