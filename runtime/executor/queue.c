#include "executor/queue.h"

#include <stdlib.h>

enum { SMALLEST_RING = 256, AHEAD = 4, SLOTS_AHEAD = 24 };

static struct task **slot(const struct queue *queue, uint64_t position) {
    return &queue->ring[position & (queue->ring_size - 1)];
}

static struct task *ranked_task(struct rank *rank) { return container_of(rank, struct schedule, rank)->task; }

/* Moves the tasks to a ring twice their number, closing the gaps. They keep their order among themselves;
 * one may only lose a tie with a ranked task. */
static bool rebuild_ring(struct queue *queue) {
    lock_acquire(&queue->take_lock);
    uint64_t head = peek(&queue->head), live = 0, size = SMALLEST_RING;
    for (uint64_t i = head; i != queue->next_slot; i++) live += *slot(queue, i) != NULL;
    while (size < live * 2) size *= 2;
    struct task **ring = malloc(size * sizeof(struct task *));
    if (ring) {
        uint64_t position = queue->next_slot;
        for (uint64_t i = queue->next_slot; i != head; i--) {
            struct task *task = *slot(queue, i - 1);
            if (!task) continue;
            if (task->order != --position) task->order = position;
            ring[position & (size - 1)] = task;
        }
        free(queue->ring);
        queue->ring = ring;
        queue->ring_size = size;
        queue->head_seen = position;
        queue->tail_seen = queue->next_slot;
        poke(&queue->head, position);
    }
    lock_release(&queue->take_lock);
    return ring != NULL;
}

bool queue_reserve(struct queue *queue, size_t count) {
    lock_acquire(&queue->take_lock);
    bool reserved = ranking_reserve(&queue->ranked, count);
    lock_release(&queue->take_lock);
    return reserved;
}

static void put_ranked(struct queue *queue, struct task *task) {
    struct schedule *schedule = task->schedule;
    uint64_t order = peek(&queue->ranked_in);
    schedule->rank = (struct rank){.key = -(int64_t)schedule->priority, .order = order};
    task->place = PLACE_RANKED;
    poke(&queue->newest, task);
    schedule->next_arrival = peek(&queue->arrivals);
    while (!atomic_compare_exchange_weak(&queue->arrivals, &schedule->next_arrival, schedule)) {
    }
    atomic_store_explicit(&queue->ranked_in, order + 1, memory_order_release);
}

/* Before any use of `ranked`. */
static void rank_arrivals(struct queue *queue) {
    if (likely(!peek(&queue->arrivals))) return;
    for (struct schedule *next = atomic_exchange(&queue->arrivals, NULL); next; next = next->next_arrival)
        ranking_add(&queue->ranked, &next->rank);
}

bool queue_put(struct queue *queue, struct task *task) {
    size_t bytes = task->bytes;
    task->order = queue->next_slot;
    if (unlikely(task->schedule && (task->schedule->priority != 0 || task->schedule->promised))) {
        put_ranked(queue, task);
    } else {
        if (unlikely(queue->next_slot - queue->head_seen == queue->ring_size)) {
            queue->head_seen = atomic_load_explicit(&queue->head, memory_order_acquire);
            if (queue->next_slot - queue->head_seen >= queue->ring_size * 3 / 4 && !rebuild_ring(queue))
                return false;
        }
        task->place = PLACE_RING;
        *slot(queue, queue->next_slot) = task;
        os_prefetch_for_write(slot(queue, queue->next_slot + SLOTS_AHEAD));
        poke(&queue->newest, task);
        atomic_store_explicit(&queue->tail, ++queue->next_slot, memory_order_release);
    }
    queue->bytes_in += bytes;
    return true;
}

/* The ring's first task, after dropping the gaps before it. */
static struct task *ring_first(struct queue *queue) {
    for (uint64_t head = peek(&queue->head);;) {
        if (head == queue->tail_seen)
            queue->tail_seen = atomic_load_explicit(&queue->tail, memory_order_acquire);
        if (head == queue->tail_seen) return NULL;
        struct task *task = *slot(queue, head);
        if (task) return task;
        atomic_store_explicit(&queue->head, ++head, memory_order_release);
    }
}

static void leave(struct queue *queue, struct task *task) {
    task->place = PLACE_NONE;
    poke(&queue->bytes_out, peek(&queue->bytes_out) + task->bytes);
}

void queue_remove(struct queue *queue, struct task *task) {
    if (task->place == PLACE_RING) {
        *slot(queue, task->order) = NULL;
    } else {
        rank_arrivals(queue);
        ranking_remove(&queue->ranked, &task->schedule->rank);
        poke(&queue->ranked_out, peek(&queue->ranked_out) + 1);
    }
    leave(queue, task);
}

/* Fetching a task from another processor's cache can take longer than running a few. */
static void prefetch_ahead(struct queue *queue, uint64_t head) {
    if (queue->prefetched < head) queue->prefetched = head;
    for (; queue->prefetched < queue->tail_seen && queue->prefetched < head + AHEAD; queue->prefetched++)
        task_prefetch(*slot(queue, queue->prefetched));
}

struct task *queue_take(struct queue *queue) {
    struct task *task = ring_first(queue);
    rank_arrivals(queue);
    struct rank *rank = ranking_first(&queue->ranked);
    if (unlikely(rank) &&
        (!task || rank->key < 0 || (rank->key == 0 && ranked_task(rank)->order <= task->order))) {
        task = ranked_task(rank);
        queue_remove(queue, task);
    } else if (task) {
        uint64_t head = peek(&queue->head) + 1;
        prefetch_ahead(queue, head);
        atomic_store_explicit(&queue->head, head, memory_order_release);
        leave(queue, task);
    }
    return task;
}

struct task *queue_oldest(struct queue *queue) {
    struct task *oldest = ring_first(queue);
    for (uint64_t i = peek(&queue->head); i != queue->next_slot && (!oldest || oldest->blocks); i++)
        oldest = *slot(queue, i);
    if (oldest && oldest->blocks) oldest = NULL;
    rank_arrivals(queue);
    struct rank worst = {.key = oldest ? 0 : INT64_MIN};
    for (size_t i = 1; i <= queue->ranked.count; i++) {
        struct rank *rank = queue->ranked.entries[i];
        if (ranked_task(rank)->schedule->promised || ranked_task(rank)->blocks) continue;
        if (rank->key < worst.key || (rank->key == worst.key && rank->order > worst.order)) continue;
        worst = *rank;
        oldest = ranked_task(rank);
    }
    return oldest;
}

struct task *queue_take_periodic(struct queue *queue) {
    struct task *found = NULL;
    rank_arrivals(queue);
    for (size_t i = 1; i <= queue->ranked.count; i++) {
        struct task *task = ranked_task(queue->ranked.entries[i]);
        if (!task->schedule->period) continue;
        task->next_dropped = found;
        found = task;
    }
    for (struct task *task = found; task; task = task->next_dropped) queue_remove(queue, task);
    return found;
}

void queue_free(struct queue *queue) {
    free(queue->ring);
    ranking_free(&queue->ranked);
}
