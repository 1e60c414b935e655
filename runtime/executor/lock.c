#include "executor/lock.h"

#define LONGEST_SLEEP (500 * MICROSECONDS)
enum { SPINS = 100 };

void lock_acquire_contended(struct lock *lock) {
    for (int i = 0; i < SPINS; i++) {
        os_relax();
        if (peek(&lock->word) == LOCK_FREE && lock_try(lock)) return;
    }
    while (atomic_exchange_explicit(&lock->word, LOCK_CONTENDED, memory_order_acquire) != LOCK_FREE)
        os_sleep_on(&lock->word, LOCK_CONTENDED, os_now() + LONGEST_SLEEP);
}
