#include "executor/inbox.h"

#include <unistd.h>

#include "executor/pool.h"

void inbox_init(struct inbox *inbox) {
    *inbox = (struct inbox){.event = -1, .fork_generation = os_fork_generation};
    list_init(&inbox->pending);
    list_init(&inbox->ready);
    list_init(&inbox->arrival);
}

static void deliver(struct listener *listener) {
    struct letter *letter = container_of(listener, struct letter, listener);
    struct inbox *inbox = letter->inbox;
    lock_acquire(&inbox->lock);
    list_remove(&letter->link);
    list_append(&inbox->ready, &letter->link);
    inbox->pending_count--;
    if (inbox->ready_count++ == 0 && inbox->event >= 0) os_event_set(inbox->event);
    condition_signal(&inbox->arrival);
    lock_release(&inbox->lock);
}

void inbox_add(struct inbox *inbox, struct letter *letter, struct task *task) {
    *letter = (struct letter){.listener = {.notify = deliver}, .inbox = inbox, .task = task};
    lock_acquire(&inbox->lock);
    list_append(&inbox->pending, &letter->link);
    inbox->pending_count++;
    inbox->has_own |= runner_in(task->pool) != NULL;
    lock_release(&inbox->lock);
    if (task_settled(task) || !task_listen(task, &letter->listener)) deliver(&letter->listener);
}

/* A pending task that this thread may have to run itself, or NULL. Whether a held one can run is not known
 * here, so each look starts where the last one ended. */
static struct task *needs_help(struct inbox *inbox) {
    for (size_t left = inbox->has_own ? inbox->pending_count : 0; left > 0; left--) {
        struct link *link = inbox->pending.next;
        struct task *task = container_of(link, struct letter, link)->task;
        list_remove(link);
        list_append(&inbox->pending, link);
        if (task_status(task) == LUAPOOL_QUEUED && runner_in(task->pool)) return task;
    }
    return NULL;
}

static luapool_status await_arrival(struct inbox *inbox, const struct wait *wait) {
    struct task *oldest = container_of(inbox->pending.next, struct letter, link)->task;

    if (wait->deadline == 0) return LUAPOOL_TIMEOUT;
    struct task *needed = needs_help(inbox);
    bool is_chained = needed && needed->schedule && needed->schedule->promised;
    enum help help = HELP_NONE;
    lock_release(&inbox->lock);
    luapool_status status = needed ? task_help(needed, wait, &help) : LUAPOOL_OK;
    worker_end_nap(oldest->pool);
    lock_acquire(&inbox->lock);
    if (status != LUAPOOL_OK || inbox->ready_count > 0 || help == HELP_RAN) return status;
    /* After lending a thread, wait for that task rather than lend another at once. */
    nanos until = needed && (help == HELP_NONE || is_chained) ? os_now() + HELP_EVERY : NANOS_NEVER;
    return condition_wait(&inbox->arrival, &inbox->lock, wait, until);
}

luapool_status inbox_take(struct inbox *inbox, const struct wait *wait, struct letter **letter) {
    if (inbox->fork_generation != os_fork_generation) return LUAPOOL_FORKED;
    luapool_status status = LUAPOOL_OK;
    lock_acquire(&inbox->lock);
    while (status == LUAPOOL_OK && inbox->ready_count == 0)
        status = list_empty(&inbox->pending) ? LUAPOOL_CLOSED : await_arrival(inbox, wait);
    if (status == LUAPOOL_OK) {
        *letter = container_of(inbox->ready.next, struct letter, link);
        list_remove(&(*letter)->link);
        if (--inbox->ready_count == 0 && inbox->event >= 0) os_event_clear(inbox->event);
    }
    lock_release(&inbox->lock);
    return status;
}

size_t inbox_ready(struct inbox *inbox) {
    lock_acquire(&inbox->lock);
    size_t count = inbox->ready_count;
    lock_release(&inbox->lock);
    return count;
}

int inbox_descriptor(struct inbox *inbox) {
    lock_acquire(&inbox->lock);
    if (inbox->event < 0) {
        inbox->event = os_event_open();
        if (inbox->event >= 0 && inbox->ready_count > 0) os_event_set(inbox->event);
    }
    int event = inbox->event;
    lock_release(&inbox->lock);
    return event;
}

void inbox_clear(struct inbox *inbox, void (*discard)(struct letter *letter)) {
    while (inbox->fork_generation == os_fork_generation) { /* a parent's thread may have held the lock */
        lock_acquire(&inbox->lock);
        struct link *list = list_empty(&inbox->pending) ? &inbox->ready : &inbox->pending;
        struct letter *letter = list_empty(list) ? NULL : container_of(list->next, struct letter, link);
        lock_release(&inbox->lock);
        if (!letter) break;
        task_unlisten(letter->task, &letter->listener);
        lock_acquire(&inbox->lock);
        list_remove(&letter->link);
        lock_release(&inbox->lock);
        discard(letter);
    }
    if (inbox->event >= 0) close(inbox->event);
    inbox_init(inbox);
}
