/* The tasks that wait for a worker: a ring for the ordinary ones, a ranking for those with a priority or
 * that were accepted earlier. Submitters and workers hold different locks and write different cache
 * lines, so neither side waits for the other.
 *
 * Locks: queue_put and queue_reserve need pool->lock, queue_take needs take_lock, and the rest need both. */
#ifndef LUAPOOL_QUEUE_H
#define LUAPOOL_QUEUE_H

#include "executor/task.h"

struct queue {
    /* Changed under both locks. */
    _Alignas(OS_CACHE_LINE) struct task **ring; /* NULL where a task was removed */
    uint64_t ring_size;                         /* a power of two */

    /* The submitters' side. */
    _Alignas(OS_CACHE_LINE) uint64_t next_slot;
    uint64_t head_seen; /* at most `head`; read again only when the ring seems full */

    size_t bytes_in;

    /* What idle workers watch. Storing `tail` releases the slot and the task to queue_take. */
    _Alignas(OS_CACHE_LINE) _Atomic uint64_t tail;
    struct task *_Atomic newest; /* only ever prefetched */

    /* Every take reads these, so they are not beside `tail`. */
    _Alignas(OS_CACHE_LINE) _Atomic uint64_t ranked_in; /* ever; stored after `arrivals` */
    struct schedule *_Atomic arrivals; /* ranked tasks that a worker has yet to move into `ranked` */

    /* The workers' side. Storing `head` releases the slots before it to queue_put. */
    _Alignas(OS_CACHE_LINE) struct lock take_lock;
    _Atomic uint64_t head;
    uint64_t tail_seen, prefetched;
    _Atomic uint64_t ranked_out;
    atomic_size_t bytes_out;
    _Atomic uint64_t departed; /* the pool's count of former occupants, here to share the line */
    struct ranking ranked;
};

/* False if out of memory. */
bool queue_put(struct queue *queue, struct task *task);
/* Keeps room for `count` ranked tasks in all. Their queue_put needs it, and cannot fail. */
bool queue_reserve(struct queue *queue, size_t count);
/* The next to run, or NULL. */
struct task *queue_take(struct queue *queue);
void queue_remove(struct queue *queue, struct task *task);
/* The oldest task of the lowest priority that may be evicted, or NULL. It stays queued. */
struct task *queue_oldest(struct queue *queue);
/* Removes the periodic tasks, and returns them linked by next_dropped. */
struct task *queue_take_periodic(struct queue *queue);
void queue_free(struct queue *queue);

/* Under no lock. It may be true of a ring that holds only gaps. */
static inline bool queue_has_work(struct queue *queue) {
    return atomic_load(&queue->tail) != atomic_load(&queue->head) ||
           atomic_load(&queue->ranked_out) != atomic_load(&queue->ranked_in);
}

static inline bool task_is_queued(const struct task *task) {
    return task->place == PLACE_RING || task->place == PLACE_RANKED;
}

#endif
